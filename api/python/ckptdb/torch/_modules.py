"""What a module holds, under names that its wrappers leave no mark on."""

import sys
from collections import OrderedDict
from collections.abc import Iterator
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


def _owners(module: nn.Module, prefix: str, plain: str) -> Iterator[tuple[nn.Module, str, str]]:
    """Each module by every path, with the start of its keys, and the same without the parts that
    step into a wrapper. A child that is merely called `module` stays.
    """
    yield module, prefix, plain
    wrapped = _wrapped_child(module) if module._modules else None
    for name, child in module._modules.items():
        if child is not None:
            own = plain if name == wrapped else f"{plain}{name}."
            yield from _owners(child, f"{prefix}{name}.", own)


class Contents:
    """A module's state_dict, and its other buffers."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        # First, since FSDP then puts its shards back in place of any whole parameters.
        state = module.state_dict(keep_vars=True)
        self.parameters: dict[str, torch.Tensor] = {}
        self.unset_buffers: list[str] = []
        self._homes: dict[int, list[tuple[nn.Module, str]]] = {}
        self._buffers: dict[str, tuple[nn.Module, str]] = {}
        plain_prefixes: dict[str, str] = {}
        unlisted: dict[str, Entry] = {}
        for owner, prefix, plain in _owners(module, "", ""):
            plain_prefixes[prefix] = plain
            for attribute, tensor in owner._parameters.items():
                if tensor is not None:
                    self._homes.setdefault(id(tensor), []).append((owner, attribute))
                    self.parameters[plain + attribute] = tensor
            for attribute, buffer in owner._buffers.items():
                self._buffers[plain + attribute] = owner, attribute
                if buffer is None:
                    self.unset_buffers.append(plain + attribute)
                    continue
                self._homes.setdefault(id(buffer), []).append((owner, attribute))
                if attribute in owner._non_persistent_buffers_set:
                    unlisted[plain + attribute] = Entry(prefix + attribute, buffer, False)

        def plain_name(key: str) -> str:
            end = key.rfind(".") + 1
            while key[:end] not in plain_prefixes:
                end = key.rfind(".", 0, end - 1) + 1
            return plain_prefixes[key[:end]] + key[end:]

        self._versions = getattr(state, "_metadata", None)
        self.entries = {plain_name(key): Entry(key, value, True) for key, value in state.items()}
        listed = {id(value) for value in state.values()}
        self.entries |= {k: entry for k, entry in unlisted.items() if id(entry.value) not in listed}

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

    def set_buffers(self, values: dict[str, Any]) -> None:
        """Replaces each that `values` names, whatever shape it has now."""
        first = next(iter(self.parameters.values()), None)
        for name in values.keys() & self._buffers.keys():
            owner, attribute = self._buffers[name]
            like = next((t for t in (owner._buffers[attribute], first) if t is not None), None)
            setattr(owner, attribute, values[name].to(None if like is None else like.device))

    def load_others(self, values: dict[str, Any], *, assign: bool = False) -> None:
        """Runs the module's own loader: for its hooks, and for `values`, which are extra state and
        the like. Every other tensor is given itself, which copies nothing.
        """
        state: Any = OrderedDict(
            (entry.key, values.get(name, entry.value))
            for name, entry in Contents(self.module).entries.items()
            if entry.is_persistent
        )
        state._metadata = self._versions
        self.module.load_state_dict(state, strict=False, assign=assign)
