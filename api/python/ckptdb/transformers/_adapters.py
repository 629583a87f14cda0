"""Loads a PEFT adapter, on the base model that was saved with it, or else on the one it names."""

import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from .._errors import InvalidArgumentError, NotFoundError, UnsupportedError
from .._layout import TensorInfo
from .._run_record import NON_PERSISTENT, recorded
from ..torch._model_folder import ADAPTER_CONFIG, MappedWeights, Weight, as_plain_tensor
from . import _models, _pretrained
from ._models import Source

_FOR_THE_ADAPTER = ("adapter_name", "is_trainable", "autocast_adapter_dtype")
_WRAPPERS_PARTS = re.compile(r"(?<=\.)(base_layer|original_module|token_adapter)\.")


def is_peft_class(cls: type) -> bool:
    peft = sys.modules.get("peft")
    return peft is not None and issubclass(cls, (peft.PeftModel, peft.auto._BaseAutoPeftModel))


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
    if (base := options.pop("model", None)) is None:
        base = _load_base(cls, source, config, options)

    # PEFT reads only files, and copies what it reads. An adapter is small.
    tensors = MappedWeights(source.files.snap, source.files.weights).check().tensors
    safetensors.torch.save_file(
        {key: each.clone(memory_format=torch.contiguous_format) for key, each in tensors.items()},
        source.folder / "adapter_model.safetensors",
    )
    if is_peft_class(cls):
        return _wrap(base, source, own)
    report = base.load_adapter(str(source.folder), **own, ignore_mismatched_sizes=True)
    _models.check_report(report.to_dict(), "the adapter", source.title, source.is_strict, options)
    return base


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


def _load_base(cls: Any, source: Source, adapter: dict[str, Any], options: dict[str, Any]) -> Any:
    named = adapter.get("base_model_name_or_path")
    files = recorded(source.files.snap, _pretrained.BASE_FILES) or {}
    weights = _weights_of_base(source, adapter)
    if not named and not (weights and files):
        raise NotFoundError(
            f"the adapter in {source.title} names no base model; pass one as the option model"
        )
    folder = source.folder / ".base"
    folder.mkdir(exist_ok=True)
    for name in (transformers.CONFIG_NAME, transformers.utils.GENERATION_CONFIG_NAME):
        if name in files:
            (folder / name).write_text(files[name], encoding="utf-8")
    if is_peft_class(cls):
        cls = _class_of_base(cls, adapter, files)
    if not weights:
        revision = {"revision": adapter["revision"]} if adapter.get("revision") else {}
        return _models.call_loader(cls, named, source, options | revision)

    if isinstance(adapter.get("init_lora_weights"), str):
        # PiSSA and its like change the base as they start, and the saved base has that change.
        config = json.dumps(adapter | {"init_lora_weights": True})
        (source.folder / ADAPTER_CONFIG).write_text(config, encoding="utf-8")
    if not files and options.get("config") is None:
        options = options | {"config": named}
    return _models.build(cls, source._replace(folder=folder), weights, options)


def _class_of_base(cls: Any, adapter: dict[str, Any], files: dict[str, str]) -> Any:
    peft = sys.modules["peft"]
    if target := getattr(cls, "_target_class", None):
        return target
    for auto in vars(peft.auto).values():
        wrapper = getattr(auto, "_target_peft_class", None)
        if wrapper and wrapper is peft.MODEL_TYPE_TO_PEFT_MODEL_MAPPING.get(
            adapter.get("task_type")
        ):
            return auto._target_class
    # Only Transformers is searched, since a store must not choose what gets imported.
    names = json.loads(files.get(transformers.CONFIG_NAME, "{}")).get("architectures") or [
        (adapter.get("auto_mapping") or {}).get("base_model_class")
    ]
    found = getattr(transformers, str(names[0]), None)
    if not isinstance(found, type) or not _models.is_model_class(found):
        raise NotFoundError("the adapter names no class for its base; pass one as the option model")
    return found


def _weights_of_base(source: Source, adapter: dict[str, Any]) -> dict[str, Weight]:
    """Under the base's own names. An adapter that was imported has none."""
    snap = source.files.snap
    if (non_persistent := recorded(snap, NON_PERSISTENT)) is None:
        return {}
    left_out = set(non_persistent)
    adapters = {
        Path(name).parent.name or "default"
        for name in source.files.names
        if Path(name).name == ADAPTER_CONFIG
    }
    tree = snap._open().tree("model", [])
    keys = dict(zip(tree.children("model"), tree.keys(), strict=True))
    prefix = "base_model." if adapter.get("num_virtual_tokens") else "base_model.model."
    if not any(key.startswith(prefix) for key in keys.values()):
        prefix = ""  # Transformers puts an adapter into the model itself.
    weights = {}
    for info in map(TensorInfo._make, tree.tensors()):
        key = keys.get(info.name, "")
        is_of_base = adapters.isdisjoint(key.split(".")) and info.name not in left_out
        if key and is_of_base and key.startswith(prefix):
            own_name = _WRAPPERS_PARTS.sub("", key).removeprefix(prefix)
            weights[own_name] = Weight(as_plain_tensor(info))
    return weights
