"""What a module holds, under names that its wrappers leave no mark on."""

import sys
from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch import nn


class Entry(NamedTuple):
    key: str
    """As the module itself calls it, wrappers and all."""
    value: Any
    """The very parameter or buffer, where it is one."""
    is_persistent: bool


def _wrapped_child(module: object) -> str | None:
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return "module"
    # Importing the compiler takes a second, and nothing is compiled unless that has been done.
    compiler = sys.modules.get("torch._dynamo")
    return "_orig_mod" if compiler and isinstance(module, compiler.OptimizedModule) else None


def plain_name(module: nn.Module, key: str) -> str:
    """`key` without the parts that step into a wrapper. A child merely called `module` stays."""
    parts = []
    owner: object = module
    for part in key.split("."):
        if part != _wrapped_child(owner):
            parts.append(part)
        owner = getattr(owner, part, None) if isinstance(owner, nn.Module) else None
    return ".".join(parts)


class Contents:
    """A module's state_dict, and its other buffers."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        state = module.state_dict(keep_vars=True)
        self._versions = getattr(state, "_metadata", None)
        self.entries = {plain_name(module, key): Entry(key, state[key], True) for key in state}
        listed = {id(value) for value in state.values()}
        self._homes: dict[int, list[tuple[nn.Module, str]]] = {}
        for path, owner in module.named_modules(remove_duplicate=False):
            for attribute, tensor in (*owner._parameters.items(), *owner._buffers.items()):
                if tensor is None:
                    continue
                self._homes.setdefault(id(tensor), []).append((owner, attribute))
                if attribute in owner._non_persistent_buffers_set and id(tensor) not in listed:
                    key = f"{path}.{attribute}".removeprefix(".")
                    self.entries[plain_name(module, key)] = Entry(key, tensor, False)

    def is_own(self, value: object) -> bool:
        """Whether it is a dense parameter or buffer, which can be filled or replaced directly."""
        return (
            id(value) in self._homes
            and isinstance(value, torch.Tensor)
            and value.layout == torch.strided
            and not value.is_quantized
        )

    def replace(self, old: torch.Tensor, new: torch.Tensor) -> None:
        """Wherever the module has `old`."""
        for owner, attribute in self._homes[id(old)]:
            setattr(owner, attribute, new)

    def load_others(self, values: dict[str, Any], *, assign: bool = False) -> None:
        """Extra state and the like, by name, which only the module's own loader understands."""
        if not values:
            return
        state: Any = OrderedDict(
            (entry.key, values.get(name, entry.value))
            for name, entry in Contents(self.module).entries.items()
            if entry.is_persistent
        )
        state._metadata = self._versions
        self.module.load_state_dict(state, strict=False, assign=assign)
