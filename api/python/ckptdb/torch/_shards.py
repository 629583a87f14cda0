"""Tensors that are spread over ranks."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from .. import _core, _instances, _tags
from .._layout import TensorInfo
from ..arrays._torch import LIBRARY, is_sharded

MakeSharded: TypeAlias = Callable[[str, TensorInfo], Any]


def forms_of(tensor: Any) -> list[Any]:
    """What it may have in common with another, from the most to the least."""
    return [(tensor.device_mesh, tensor.placements, tensor.shape), tensor.device_mesh]


def sharded_like(model: Any, info: TensorInfo) -> Any:
    """An empty tensor for `info`, spread as `model` is. None unless that is sharded."""
    if not is_sharded(model):
        return None
    dtype = LIBRARY.dtype_of(info)
    with torch.no_grad():
        if model.shape == info.shape:
            return torch.empty_like(model, dtype=dtype)
        return model.new_zeros(info.shape, dtype=dtype)


def like_those_in(live: dict[str, Any]) -> MakeSharded | None:
    """Shards each tensor as the one of its name is. None if there is nothing to shard."""
    if not any(map(is_sharded, live.values())):
        return None
    return lambda name, info: sharded_like(live.get(name), info)


def sharded_in(state: Any) -> dict[str, Any]:
    """By their names in it."""
    found = {}

    def note(value: Any, name: str) -> tuple[str, Any, Any]:
        if is_sharded(value):
            found[name] = value
        elif (tagged := _tags.encode(value)) is not None:
            return tagged
        elif (held := _instances.record_of(value)) is not None:
            return _instances.encode(held)
        return "other", None, None

    _core.Tree.of(state, note)
    return found
