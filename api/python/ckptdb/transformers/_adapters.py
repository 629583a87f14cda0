"""Loads a PEFT adapter, and makes sure that it got all of its weights."""

import inspect
import json
import sys
from typing import Any

import safetensors.torch
import torch

from .._errors import InvalidArgumentError, NotFoundError, UnsupportedError
from ..torch._model_folder import ADAPTER_CONFIG, MappedWeights
from . import _bases, _models
from ._bases import is_peft_class
from ._models import Source

_FOR_THE_ADAPTER = ("adapter_name", "is_trainable", "autocast_adapter_dtype")


def load(cls: Any, source: Source, options: dict[str, Any]) -> Any:
    """As in each library, a class of PEFT wraps the base, and one of Transformers takes the adapter
    into it. The option `model` is a base to use.
    """
    config = source.files.config(ADAPTER_CONFIG)
    if options.get("output_loading_info"):
        raise UnsupportedError("output_loading_info is not supported for an adapter")
    own = {name: options.pop(name) for name in _FOR_THE_ADAPTER if name in options}
    if is_peft_class(cls):
        own["config"] = options.pop("config", None)
    applied: dict[str, Any] = {}
    if (base := options.pop("model", None)) is None:
        weights = _bases.weights_in(source, config)
        base = _bases.load(cls, source, config, weights, options)
        applied = _bases.settings_applied(config) if weights else {}
    (source.folder / ADAPTER_CONFIG).write_text(json.dumps(config | applied), encoding="utf-8")

    # PEFT reads only files, and copies what it reads. An adapter is small.
    tensors = MappedWeights(source.files.snap, source.files.weights).check().tensors
    safetensors.torch.save_file(
        {key: each.clone(memory_format=torch.contiguous_format) for key, each in tensors.items()},
        source.folder / "adapter_model.safetensors",
    )
    if is_peft_class(cls):
        model = _wrap(base, source, own)
    else:
        report = base.load_adapter(str(source.folder), **own, ignore_mismatched_sizes=True)
        _models.check_report(
            report.to_dict(), "the adapter", source.title, source.is_strict, options
        )
        model = base
    # They stay in the config, which an export gives to those who have only the original base.
    vars(model.peft_config[own.get("adapter_name", "default")]).update(
        {name: config[name] for name in applied}
    )
    return model


def _wrap(base: Any, source: Source, options: dict[str, Any]) -> Any:
    loader = sys.modules["peft"].PeftModel.from_pretrained
    if "strict_adapter_check" not in inspect.signature(loader).parameters:
        raise UnsupportedError("this PEFT cannot refuse a missing weight: pip install 'peft>=0.22'")
    check = "error" if source.is_strict else "warn"
    try:
        return loader(base, str(source.folder), strict_adapter_check=check, **options)
    except (KeyError, RuntimeError) as error:
        is_missing = isinstance(error, KeyError) or "missing adapter keys" in str(error)
        kind = NotFoundError if is_missing else InvalidArgumentError
        raise kind(f"the adapter in {source.title} does not fit its model: {error}") from error
