"""The base model for an adapter: the one that was saved with it, or else the one that it names."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import transformers

from .. import _checkpoints, _core
from .._errors import NotFoundError
from .._layout import TensorInfo
from .._run_record import NON_PERSISTENT, recorded
from ..torch._model_folder import ADAPTER_CONFIG, Weight, as_plain_tensor
from . import _models, _pretrained
from ._models import Source

_WRAPPERS_PARTS = re.compile(r"(?<=\.)(base_layer|original_module|token_adapter)\.")


def is_peft_class(cls: type) -> bool:
    peft = sys.modules.get("peft")
    return peft is not None and issubclass(cls, (peft.PeftModel, peft.auto._BaseAutoPeftModel))


def settings_applied(adapter: dict[str, Any]) -> dict[str, Any]:
    """Values in place of the settings by which PEFT changes a base as it adds the adapter. A base
    that was saved with the adapter has those changes already.
    """
    applied: dict[str, Any] = {}
    if adapter.get("layer_replication"):
        applied["layer_replication"] = None
    if isinstance(adapter.get("init_lora_weights"), str):  # Such as PiSSA.
        applied["init_lora_weights"] = True
    return applied


def load(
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
        return _load_named(cls, source, adapter, options)
    if not files and options.get("config") is None:
        options = options | {"config": named}
    return _models.build(cls, source._replace(folder=folder), weights, options)


def _load_named(cls: Any, source: Source, adapter: dict[str, Any], options: Any) -> Any:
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
    wrapper = peft.MODEL_TYPE_TO_PEFT_MODEL_MAPPING.get(adapter.get("task_type"))
    for auto in vars(peft.auto).values():
        if wrapper and wrapper is getattr(auto, "_target_peft_class", None):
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


def weights_in(source: Source, adapter: dict[str, Any]) -> dict[str, Weight]:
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
