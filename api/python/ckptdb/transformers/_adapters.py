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

from .. import _checkpoints, _core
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
    applied: dict[str, Any] = {}
    if (base := options.pop("model", None)) is None:
        weights = _weights_of_base(source, config)
        base = _load_base(cls, source, config, weights, options)
        applied = _applied_to_the_base(config) if weights else {}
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


def _applied_to_the_base(adapter: dict[str, Any]) -> dict[str, Any]:
    """Values in place of the settings by which PEFT changes a base as it adds the adapter. A base
    that was saved with the adapter has those changes already.
    """
    applied: dict[str, Any] = (
        {"layer_replication": None} if adapter.get("layer_replication") else {}
    )
    if isinstance(adapter.get("init_lora_weights"), str):  # Such as PiSSA.
        applied["init_lora_weights"] = True
    return applied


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


def _load_base(
    cls: Any,
    source: Source,
    adapter: dict[str, Any],
    weights: dict[str, Weight],
    options: dict[str, Any],
) -> Any:
    named = adapter.get("base_model_name_or_path")
    files = recorded(source.files.snap, _pretrained.BASE_FILES) or {}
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
        return _load_named_base(cls, source, adapter, options)
    if not files and options.get("config") is None:
        options = options | {"config": named}
    return _models.build(cls, source._replace(folder=folder), weights, options)


def _load_named_base(cls: Any, source: Source, adapter: dict[str, Any], options: Any) -> Any:
    named = adapter["base_model_name_or_path"]
    if _core.is_url(named) or _checkpoints.is_store(Path(named)):
        raise NotFoundError(
            f"the adapter in {source.title} names the store {named!r} as its base, but no snapshot "
            "in it; load the base, and pass it as the option model"
        )
    revision = {"revision": adapter["revision"]} if adapter.get("revision") else {}
    base = _models.call_loader(cls, named, source, options | revision)
    if (rows := _rows_of_own_embeddings(base, source.files.weights)) is not None:
        base.resize_token_embeddings(rows, mean_resizing=False)
    return base


def _rows_of_own_embeddings(base: Any, adapter: dict[str, Weight]) -> int | None:
    """For an adapter with added tokens, if it has the values for every layer that they resize."""
    try:
        layers = list(filter(None, (base.get_input_embeddings(), base.get_output_embeddings())))
    except NotImplementedError:
        return None
    shapes = {_WRAPPERS_PARTS.sub("", key): weight.shape for key, weight in adapter.items()}
    rows = {
        id(layer.weight): shape[0]
        for name, layer in base.named_modules()
        if layer in layers and (shape := shapes.get(f"base_model.model.{name}.weight"))
    }
    if not rows or any(id(layer.weight) not in rows for layer in layers):
        return None
    return max(rows.values())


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


def _pattern_of_adapters(source: Source) -> re.Pattern[str]:
    """PEFT keeps an adapter's tensors under its name, in a container named for the method."""
    import peft

    methods = [*peft.mapping.PEFT_TYPE_TO_PREFIX_MAPPING.values(), "modules_to_save"]
    paths = (Path(name) for name in source.files.names)
    names = [path.parent.name or "default" for path in paths if path.name == ADAPTER_CONFIG]
    method, name = ("|".join(map(re.escape, each)) for each in (methods, names))
    return re.compile(rf"\.({method})\w*\.({name})(\.|$)|\.adaption_(prompt|gate)$")


def _weights_of_base(source: Source, adapter: dict[str, Any]) -> dict[str, Weight]:
    """Under the base's own names. An adapter that was imported has none."""
    snap = source.files.snap
    if (non_persistent := recorded(snap, NON_PERSISTENT)) is None:
        return {}
    left_out = set(non_persistent)
    of_an_adapter = _pattern_of_adapters(source)
    tree = snap._open().tree("model", [])
    keys = dict(zip(tree.children("model"), tree.keys(), strict=True))
    prefix = "base_model." if adapter.get("num_virtual_tokens") else "base_model.model."
    if not any(key.startswith(prefix) for key in keys.values()):
        prefix = ""  # Transformers puts an adapter into the model itself.
    weights = {}
    for info in map(TensorInfo._make, tree.tensors()):
        key = keys.get(info.name, "")
        is_of_base = not of_an_adapter.search(key) and info.name not in left_out
        if key and is_of_base and key.startswith(prefix):
            own_name = _WRAPPERS_PARTS.sub("", key).removeprefix(prefix)
            if adapter.get("peft_type") == "ADAPTION_PROMPT":
                own_name = own_name.replace("attn.model.", "attn.")
            weights[own_name] = Weight(as_plain_tensor(info))
    return weights
