"""A 4-bit weight of bitsandbytes saves the mean of its scales in JSON, and has no loader for it."""

import json
from collections.abc import Mapping
from typing import Any

import torch


def fill_offsets(parameters: Mapping[str, torch.Tensor], values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        weight, is_json, _ = name.partition(".quant_state.bitsandbytes__")
        state = getattr(parameters.get(weight), "quant_state", None)
        if is_json and state is not None and state.nested:
            state.offset.fill_(json.loads(value.numpy().tobytes())["nested_offset"])
