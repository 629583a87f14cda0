"""What `save_pretrained` would write, recorded so that an export can write the same without Python.

The real `save_pretrained` runs, and writes its small files. Its weights are intercepted: it
renames, drops, splits and transposes them, so nearly every one is a view of a tensor that the
snapshot has already, and is recorded as that. Any other is stored.
"""

import contextlib
import copy
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from .. import _core
from ..arrays._torch import KINDS, is_sharded
from ..arrays._torch_memory import span_of, view_of
from ..torch._modules import ModuleContents

# In the record of a run.
_WEIGHTS = "pretrained"
BASE_FILES = "base_files"
"""For a model with adapters, the text of its base's config files, which PEFT does not write."""

_WRITERS = {"transformers.modeling_utils": "PreTrainedModel", "peft.peft_model": "PeftModel"}
"""The modules whose `safe_save_file` writes weights, and the class that calls it in each."""


class _WithoutCopies(TorchFunctionMode):
    """Keeps a view from being made contiguous, after which its source could not be told."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.Tensor.contiguous:
            return args[0]
        if func is torch.Tensor.view and not args[0].is_contiguous():
            args = (args[0].contiguous(), *args[1:])
        return func(*args, **(kwargs or {}))


class _Sources:
    """The tensors of the module that the snapshot has as `model`."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._whole: dict[Any, dict[str, str]] = {}
        self._by_storage: dict[Any, list[tuple[str, torch.Tensor]]] = {}
        contents = ModuleContents(model)
        # Memory that is never touched stands in for a sharded tensor, and is all that is gathered.
        self._stand_ins = {
            id(tensor): torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            for _, tensor, _ in contents.entries.values()
            if is_sharded(tensor)
        }
        self.state_dict = {
            key: self._stand_ins.get(id(value), value)
            for key, value, is_persistent in (contents.entries.values() if self._stand_ins else ())
            if is_persistent
        }
        """For `save_pretrained` to take in place of the model's own. Empty if that serves."""
        for key, (_, live, _) in contents.entries.items():
            tensor = self._stand_ins.get(id(live), live)
            if type(tensor) in KINDS and contents.is_own(live) and tensor.data_ptr():
                name = _core.child_name("model", key)
                self._whole.setdefault(view_of(tensor), {})[key] = name
                if tensor.is_contiguous():
                    self._by_storage.setdefault(_storage_of(tensor), []).append((name, tensor))

    def of(self, key: str, tensor: torch.Tensor) -> Any:
        """The name of the tensor that it is, or how to cut it from one, or else itself."""
        if names := self._whole.get(view_of(tensor)):
            return names.get(key) or next(iter(names.values()))
        for name, whole in self._by_storage.get(_storage_of(tensor), ()):
            offset = int(tensor.storage_offset() - whole.storage_offset())
            if 0 <= offset <= whole.numel() - span_of(tensor):
                form = {"shape": list(tensor.shape), "strides": list(tensor.stride())}
                return {"of": name, "whole": list(whole.shape), "offset": offset, **form}
        if self._stand_ins:
            raise ValueError(f"it computes {key!r} from the whole of a sharded model")
        return tensor.detach()


def _storage_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.device, tensor.untyped_storage().data_ptr(), tensor.dtype


def can_record(model: torch.nn.Module) -> bool:
    kinds = (getattr(sys.modules.get(module), name, ()) for module, name in _WRITERS.items())
    return isinstance(model, tuple(kinds))


def save_without_weights(model: Any, folder: Path) -> dict[str, Any]:
    """Returns entries for the record of a run. A file of weights goes by its path in `folder`."""
    sources, weights = _Sources(model), {}
    given = {"state_dict": dict(sources.state_dict)} if sources.state_dict else {}

    def in_place_of(write: Callable[..., None]) -> Callable[..., None]:
        def record(
            tensors: Mapping[str, torch.Tensor],
            file: str,
            metadata: Mapping[str, str] | None = None,
        ) -> None:
            if not Path(file).is_relative_to(folder):
                write(tensors, file, metadata=metadata)  # Another thread's.
                return
            weights[str(Path(file).relative_to(folder))] = {
                "metadata": dict(metadata or {}),
                "tensors": {key: sources.of(key, tensors[key]) for key in sorted(tensors)},
            }

        return record

    with contextlib.ExitStack() as stack:
        for module in filter(None, map(sys.modules.get, _WRITERS)):
            stack.enter_context(
                mock.patch.object(module, "safe_save_file", in_place_of(module.safe_save_file))
            )
        with _WithoutCopies():
            # It is the export that cuts shards.
            model.save_pretrained(str(folder), max_shard_size=sys.maxsize, **given)
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    if getattr(model, "peft_config", None) and hasattr(base, "save_pretrained"):
        return {_WEIGHTS: weights, BASE_FILES: _config_files_of(base)}
    return {_WEIGHTS: weights}


def try_to_save_without_weights(model: Any, folder: Path) -> dict[str, Any] | None:
    """For a checkpoint, which resumes all the same if its model cannot be recorded."""
    try:
        return save_without_weights(model, folder) if can_record(model) else None
    except (RuntimeError, ValueError) as error:
        warnings.warn(
            f"save_pretrained refuses the model, so an export will have only the names of its "
            f"state_dict: {error}",
            stacklevel=1,
        )
        return None


def _config_files_of(model: Any) -> dict[str, str]:
    config = copy.deepcopy(model.config)
    config.architectures, config.dtype = [type(model).__name__.removeprefix("FSDP")], model.dtype
    files = {"config.json": config.to_json_string()}
    if model.can_generate():
        files["generation_config.json"] = model.generation_config.to_json_string()
    return files
