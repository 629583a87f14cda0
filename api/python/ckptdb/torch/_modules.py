"""What a module holds and how it loads, under names that do not depend on its wrappers."""

import copy
import inspect
import itertools
import json
import re
import sys
from collections import OrderedDict
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from .._errors import InvalidArgumentError
from ..arrays._torch import is_sharded, is_wrapper
from ..arrays._torch_memory import view_of
from ._whole_view import whole_view_of

_CHECKPOINTED = "_checkpoint_wrapped_module"
_WRAPPER_PARTS = re.compile(rf"(?<![^.:])(_orig_mod|{_CHECKPOINTED})\.")
_WRAPPERS_HOOKS = (
    "torch.distributed.algorithms._checkpoint",
    "torch.distributed.fsdp._fully_shard",
)
"""The hooks from these packages leave every value as it is."""


class Entry(NamedTuple):
    key: str
    """As the module itself calls it, wrappers and all."""
    value: Any
    """The very parameter or buffer, where it is one."""
    is_persistent: bool


class _Owner(NamedTuple):
    """A module at one path. Each prefix is empty, or ends in a dot."""

    module: nn.Module
    path: str
    key: str
    """The prefix of its keys, from which an activation wrapper has removed its own part."""
    plain: str
    """The prefix without any wrapper's part. A child that is merely called `module` stays."""
    is_wrapper: bool


def without_wrappers(name: str) -> str:
    """For a stored name. DDP's part cannot be told from a child's own name, and so stays."""
    return _WRAPPER_PARTS.sub("", name)


def _wrapped_child(module: nn.Module) -> str | None:
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return "module"
    if _CHECKPOINTED in module._modules:
        return _CHECKPOINTED
    # Importing the compiler takes a second, and nothing is compiled unless that has been done.
    compiler = sys.modules.get("torch._dynamo")
    return "_orig_mod" if compiler and isinstance(module, compiler.OptimizedModule) else None


def unwrapped(module: Any) -> Any:
    """The module inside any wrappers, or else the value as it is."""
    while isinstance(module, nn.Module) and (child := _wrapped_child(module)):
        module = module._modules[child]
    return module


def _owners(module: nn.Module, path: str = "", key: str = "", plain: str = "") -> Iterator[_Owner]:
    wrapped = _wrapped_child(module) if module._modules else None
    yield _Owner(module, path, key, plain, wrapped is not None)
    for name, child in module._modules.items():
        if child is not None:
            yield from _owners(
                child,
                f"{path}{name}.",
                key if name == _CHECKPOINTED else f"{key}{name}.",
                plain if name == wrapped else f"{plain}{name}.",
            )


def prefixes_of(name: str) -> Iterator[str]:
    """Those of the modules that a dotted name could lie in, longest first."""
    end = len(name)
    while end >= 0:
        end = name.rfind(".", 0, end)
        yield name[: end + 1]


def _translated(name: str, prefixes: Mapping[str, str]) -> str:
    prefix = next(each for each in prefixes_of(name) if each in prefixes)
    return prefixes[prefix] + name[len(prefix) :]


def _has_own(hooks: Mapping[int, Callable[..., Any]]) -> bool:
    sources = (getattr(getattr(hook, "hook", hook), "__module__", None) for hook in hooks.values())
    return any(not (source or "").startswith(_WRAPPERS_HOOKS) for source in sources)


def _overrides(module: nn.Module, method: str) -> bool:
    return method in vars(module) or getattr(type(module), method) is not getattr(nn.Module, method)


def _takes(method: Callable[..., Any], keyword: str) -> bool:
    parameters = inspect.signature(method).parameters.values()
    return any(each.name == keyword or each.kind is each.VAR_KEYWORD for each in parameters)


def _state_dict_of(module: nn.Module) -> dict[str, Any]:
    """With the very parameters and buffers in it."""
    if _takes(module.state_dict, "keep_vars"):
        return module.state_dict(keep_vars=True)

    def view(value: Any) -> Any:
        is_dense = type(value) in (torch.Tensor, nn.Parameter) and value.layout == torch.strided
        return view_of(value) if is_dense else id(value)

    state = module.state_dict()
    own = {view(each): each for each in (*module.parameters(), *module.buffers())}
    state.update({key: own.get(view(value), value) for key, value in state.items()})
    return state


def _fill_4bit_offsets(parameters: Mapping[str, torch.Tensor], values: Mapping[str, Any]) -> None:
    """A 4-bit weight of bitsandbytes saves its scales' mean in JSON, and has no loader for it."""
    for name, value in values.items():
        weight, is_json, _ = name.partition(".quant_state.bitsandbytes__")
        state = getattr(parameters.get(weight), "quant_state", None)
        if is_json and state is not None and state.nested:
            state.offset.fill_(json.loads(value.numpy().tobytes())["nested_offset"])


class ModuleContents:
    """A module's state_dict, and its other buffers."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.view = whole_view_of(module)
        with self.view.applied():
            self._walk(self.module)

    def _walk(self, module: nn.Module) -> None:
        # First, since FSDP2 then puts its shards back in place of any whole parameters.
        state = _state_dict_of(module)
        self.parameters: dict[str, torch.Tensor] = {}
        self.unset_buffers: list[str] = []
        """The persistent ones that are None."""
        self._owners = list(_owners(module))
        self._attributes: dict[int, list[tuple[nn.Module, str]]] = {}
        self._buffers: dict[str, tuple[nn.Module, str]] = {}
        self.has_own_loader = _overrides(module, "load_state_dict")
        self._hooked: set[str] = {""} if self.has_own_loader else set()
        unlisted: dict[str, Entry] = {}
        for owner, _, key, plain, _ in self._owners:
            if _overrides(owner, "_load_from_state_dict") or _has_own(
                owner._load_state_dict_pre_hooks
            ):
                self._hooked.add(plain)
            for attribute, tensor in owner._parameters.items():
                if tensor is not None:
                    self._attributes.setdefault(id(tensor), []).append((owner, attribute))
                    self.parameters[plain + attribute] = tensor
            for attribute, buffer in owner._buffers.items():
                self._buffers[plain + attribute] = owner, attribute
                if buffer is not None:
                    self._attributes.setdefault(id(buffer), []).append((owner, attribute))
                if attribute not in owner._non_persistent_buffers_set:
                    self.unset_buffers += [plain + attribute] if buffer is None else []
                elif buffer is not None:
                    unlisted[plain + attribute] = Entry(key + attribute, buffer, False)

        self._plain_prefixes = {owner.key: owner.plain for owner in self._owners}
        self._metadata: dict[str, Any] = getattr(state, "_metadata", None) or {}
        self.entries = {
            self.plain_name(key): Entry(key, value, True) for key, value in state.items()
        }
        listed = {id(value) for value in state.values()}
        self.entries = self.entries | {
            name: entry
            for name, entry in unlisted.items()
            if id(entry.value) not in listed and name not in self.entries
        }

    @property
    def metadata(self) -> OrderedDict[str, Any]:
        """The `_metadata` of its state_dict, which has each module's version."""
        return OrderedDict(
            (owner.plain[:-1], self._metadata[owner.path[:-1]])
            for owner in self._owners
            if not owner.is_wrapper and owner.path[:-1] in self._metadata
        )

    @property
    def has_hooks(self) -> bool:
        return bool(self._hooked)

    @property
    def has_post_hooks(self) -> bool:
        """Such a hook may excuse any name that is missing or unexpected."""
        return any(_has_own(owner.module._load_state_dict_post_hooks) for owner in self._owners)

    def is_hooked(self, name: str) -> bool:
        """Whether any code of the module's sees this entry before it is copied into place."""
        return bool(self._hooked) and not self._hooked.isdisjoint(prefixes_of(name))

    def is_buffer(self, name: str) -> bool:
        return name in self._buffers

    def is_own(self, value: object) -> bool:
        """Whether it is a dense parameter or buffer, which can be filled or replaced directly."""
        return (
            id(value) in self._attributes
            and isinstance(value, torch.Tensor)
            and value.layout == torch.strided
            and not value.is_quantized
            and not is_wrapper(value)
        )

    def held_at(self, old: torch.Tensor) -> list[torch.Tensor]:
        """What the module now has in each place where it had `old`."""
        return [getattr(owner, attribute) for owner, attribute in self._attributes[id(old)]]

    def replace(self, old: torch.Tensor, new: torch.Tensor) -> None:
        """Wherever the module had `old`."""
        for owner, attribute in self._attributes[id(old)]:
            setattr(owner, attribute, new)

    def set_buffers(self, values: dict[str, torch.Tensor]) -> None:
        """Replaces each that `values` names, whatever shape it has now."""
        for name, value in values.items():
            owner, attribute = self._buffers[name]
            nearby = owner._buffers[attribute], *owner._parameters.values()
            tensors = itertools.chain(nearby, self.parameters.values())
            devices = (each.device for each in tensors if each is not None and not each.is_meta)
            setattr(owner, attribute, value.to(next(devices, None)))

    def load(
        self,
        values: dict[str, Any],
        metadata: Mapping[str, Any],
        *,
        absent: Container[str],
        assign: bool = False,
    ) -> tuple[list[str], list[str]]:
        """Runs the module's own loader, and returns the names that it finds missing and unexpected.

        An entry that is neither in `values` nor `absent` is given itself, which copies nothing.
        """
        with self.view.applied():
            return self._load(values, metadata, absent, assign)

    def backup(self) -> "ModuleBackup":
        with self.view.applied():
            return ModuleBackup(self.module)

    def _load(
        self,
        values: dict[str, Any],
        metadata: Mapping[str, Any],
        absent: Container[str],
        assign: bool,
    ) -> tuple[list[str], list[str]]:
        entries = ModuleContents(self.module).entries
        given = {n: e.value for n, e in entries.items() if e.is_persistent and n not in absent}
        key_prefixes = {owner.plain: owner.key for owner in self._owners}
        state: Any = OrderedDict(
            (entries[name].key if name in entries else _translated(name, key_prefixes), value)
            for name, value in (given | values).items()
        )
        state._metadata = {
            owner.path[:-1]: dict(metadata.get(owner.plain[:-1], {}))
            for owner in self._owners
            if not owner.is_wrapper
        }
        try:
            result = self._call_loader(state, {"assign": True} if assign else {})
        except RuntimeError as error:
            raise InvalidArgumentError(str(error)) from error
        missing, unexpected = (
            [self.plain_name(key) for key in getattr(result, side, ())]
            for side in ("missing_keys", "unexpected_keys")
        )
        # A module may keep a parameter out of its state_dict, and then nothing was lost.
        missing = [name for name in missing if name in entries]
        ignored = {n: values[n] for n in unexpected if n in entries and n in values}
        taken = self._fill_in_place(ignored) if ignored else set()
        return missing, [name for name in unexpected if name not in taken]

    def _call_loader(self, state: Any, options: dict[str, bool]) -> object:
        load = self.module.load_state_dict
        if not self.has_own_loader:
            return load(state, strict=False, **options)
        # An override may report nothing, or only on a part, so it is trusted only when strict.
        try:
            return load(copy.copy(state), **options)
        except RuntimeError:
            result = load(state, strict=False, **options) if _takes(load, "strict") else None
            missing = map(self.plain_name, getattr(result, "missing_keys", ()))
            unexpected = getattr(result, "unexpected_keys", ())
            if self.entries.keys().isdisjoint(missing) and state.keys().isdisjoint(unexpected):
                raise
            return result

    def _fill_in_place(self, values: dict[str, Any]) -> set[str]:
        """For entries that the module saves and its loader ignores, as with bitsandbytes' scales.
        Returns the names that have their values afterwards.
        """

        def alike() -> Iterator[tuple[str, torch.Tensor, torch.Tensor]]:
            entries = ModuleContents(self.module).entries
            for name, value in values.items():
                pair = entries[name].value, value
                if all(isinstance(each, torch.Tensor) for each in pair) and (
                    len({(each.dtype, each.shape) for each in pair}) == 1
                ):
                    yield name, *pair

        _fill_4bit_offsets(self.parameters, values)
        for _, live, value in alike():
            live.detach().copy_(value)
        return {name for name, live, value in alike() if torch.equal(live.cpu(), value)}

    def plain_name(self, key: str) -> str:
        return _translated(key.replace(f"{_CHECKPOINTED}.", ""), self._plain_prefixes)


class ModuleBackup:
    """A module's parameters, buffers and extra state, to be put back if a load is refused."""

    def __init__(self, module: nn.Module) -> None:
        owners = list(module.modules())
        self._members = [
            (members, dict(members))
            for owner in owners
            for members in (owner._parameters, owner._buffers)
        ]
        self._extra_states = [
            (owner, copy.deepcopy(owner.get_extra_state()))
            for owner in owners
            if type(owner).get_extra_state is not nn.Module.get_extra_state
            and type(owner).set_extra_state is not nn.Module.set_extra_state
        ]
        self._copies = [
            (
                each,
                each.detach().clone() if is_sharded(each) else each.detach().to("cpu", copy=True),
            )
            for each in (*module.parameters(), *module.buffers())
            if not nn.parameter.is_lazy(each) and not each.is_meta
        ]

    def undo(self) -> None:
        for members, held in self._members:
            members.clear()
            members.update(held)  # type: ignore[arg-type]
        for tensor, values in self._copies:
            if (tensor.dtype, tensor.shape) == (values.dtype, values.shape):
                tensor.detach().copy_(values)
            else:
                tensor.data = values.to(tensor.device)
        for owner, state in self._extra_states:
            owner.set_extra_state(state)
