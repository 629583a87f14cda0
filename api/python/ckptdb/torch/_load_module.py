"""Fills a module from a snapshot."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .. import _core
from .._errors import InvalidArgumentError, NotFoundError, UnsupportedError, list_some
from .._layout import TensorInfo
from .._loader import load_tensors
from .._records import LoadStatus
from .._snapshot import Snapshot
from ._modules import Contents

_CURE = "put only the parameters on meta, as accelerate.init_empty_weights() does"


@dataclass
class _Target:
    """One parameter or buffer, under all the names that the module has for it."""

    tensor: torch.Tensor
    names: list[str] = field(default_factory=list)
    stored: dict[str, TensorInfo] = field(default_factory=dict)
    """By key, for the names that the snapshot has."""
    is_optional: bool = True

    @property
    def source(self) -> TensorInfo:
        return next(iter(self.stored.values()))


def load_module(
    module: nn.Module, snap: Snapshot, *, root: str = "model", mmap: bool = False
) -> LoadStatus:
    """Fill `module` from the state_dict at `root`, after checking every name and shape.

    A tensor that has memory is filled in place. One on the meta device, or with `mmap` any, is
    replaced by one of the stored dtype, so make the optimizer afterwards. With `mmap` that is a
    private mapping. Whatever is tied in the module or in the snapshot ends up tied.

    Anything that the snapshot lacks raises NotFoundError, but for a non-persistent buffer that has
    values already. Names that the module has no place for give a warning, and are returned.
    """
    if not isinstance(module, nn.Module) or not isinstance(snap, Snapshot):
        raise UnsupportedError("load_module takes a torch.nn.Module and store.snapshot(...)")
    native = snap._open()
    tree = native.tree(root, [])
    stored = {info.name: info for info in map(TensorInfo._make, tree.tensors())}
    keys = dict.fromkeys(tree.keys())
    contents = Contents(module)

    targets: dict[int, _Target] = {}
    others: dict[str, str] = {}
    missing = []
    for name, entry in contents.entries.items():
        key = name if name in keys else entry.key
        if contents.is_own(entry.value):
            target = targets.setdefault(id(entry.value), _Target(entry.value))
            target.names.append(name)
            target.is_optional &= not entry.is_persistent and not entry.value.is_meta
            if info := stored.get(_core.child_name(root, key)):
                target.stored[key] = info
        elif key in keys:
            others[name] = key
        else:
            missing.append(name)
    missing += [t.names[0] for t in targets.values() if not t.stored and not t.is_optional]
    found = [target for target in targets.values() if target.stored]
    used = {key for target in found for key in target.stored} | set(others.values())
    unexpected = [str(key) for key in keys if key not in used]
    if missing:
        raise _lacking(snap, root, contents, missing, unexpected)

    _refuse_meta(module, _plain_attributes)

    values = {
        name: snap.load(root=_core.child_name(root, key), mmap=mmap) for name, key in others.items()
    }
    is_on_meta = any(getattr(contents.entries[name].value, "is_meta", False) for name in others)
    _load_tensors(contents, found, snap, root, bool(mmap))
    contents.load_others(values, assign=bool(mmap) or is_on_meta)
    _refuse_meta(module, lambda owner: owner._parameters | owner._buffers)
    if unexpected:
        warnings.warn(f"the module has no place for {list_some(unexpected)}", stacklevel=2)
    return LoadStatus([], unexpected)


def _plain_attributes(owner: nn.Module) -> dict[str, Any]:
    # Some modules work out `weight` before each pass, from the likes of `weight_orig`.
    sources = {name.rpartition("_")[0] for name in owner._parameters}
    return {name: value for name, value in vars(owner).items() if name not in sources}


def _refuse_meta(module: nn.Module, members: Callable[[nn.Module], dict[str, Any]]) -> None:
    left = [
        f"{path}.{name}".removeprefix(".")
        for path, owner in module.named_modules()
        for name, value in members(owner).items()
        if isinstance(value, torch.Tensor) and value.is_meta
    ]
    if left:
        raise NotFoundError(
            f"{list_some(left)} would be left on the meta device, being in no state_dict; {_CURE}"
        )


def _lacking(
    snap: Snapshot, root: str, contents: Contents, missing: list[str], unexpected: list[str]
) -> NotFoundError:
    message = f"snapshot {snap.info.id} lacks {list_some(missing)} under {root!r}"
    if any(getattr(contents.entries[name].value, "is_meta", False) for name in missing):
        message += ", which would be left on the meta device"
    if not any(contents.entries[name].is_persistent for name in missing):
        return NotFoundError(f"{message}; no state_dict holds a non-persistent buffer, so {_CURE}")
    return NotFoundError(message + (f"; it has {list_some(unexpected)}" if unexpected else ""))


def _check_replaceable(target: _Target, mmap: bool) -> None:
    tensor, name = target.tensor, target.names[0]
    if mmap and not (tensor.is_cpu or tensor.is_meta):
        raise InvalidArgumentError(f"{name!r} is on {tensor.device}, and mappings are on the CPU")
    for info in target.stored.values():
        if not nn.parameter.is_lazy(tensor) and info.shape != tensor.shape:
            raise InvalidArgumentError(
                f"{info.name!r} has shape {list(info.shape)}, "
                f"but the module's {name!r} has {list(tensor.shape)}"
            )


def _load_tensors(
    contents: Contents, targets: list[_Target], snap: Snapshot, root: str, mmap: bool
) -> None:
    ties: defaultdict[str, list[_Target]] = defaultdict(list)
    for target in targets:
        _check_replaceable(target, mmap)
        first, *rest = target.stored.values()
        for info in rest:
            if not snap._open().hold_the_same(first.name, info.name):
                raise InvalidArgumentError(
                    f"{first.name!r} and {info.name!r} differ, but are tied in the module"
                )
        ties[first.tied_to].append(target)
    # Of each tie, the tensor that the others become. One that can be filled in place is best.
    heads = [min(tie, key=lambda target: target.tensor.is_meta) for tie in ties.values()]
    replaced = [h for h in heads if mmap or h.tensor.is_meta or nn.parameter.is_lazy(h.tensor)]
    plain = [head.source._replace(kind="torch.Tensor") for head in replaced]
    loaded = load_tensors(snap._open(), plain, "torch", mmap, verify=False)
    filled = {next(iter(h.stored)): h.tensor for h in heads if h.source.name not in loaded}
    snap.load_into(filled, root=root, strict=False)

    for head, tie in zip(heads, ties.values(), strict=True):
        tensor = loaded.get(head.source.name, head.tensor)
        for target in sorted(tie, key=lambda target: target is not head):
            if target.tensor is not tensor:
                tensor = _in_the_role_of(target.tensor, tensor)
                contents.replace(target.tensor, tensor)


def _in_the_role_of(old: torch.Tensor, new: Any) -> torch.Tensor:
    if not isinstance(old, nn.Parameter):
        return torch.Tensor.detach(new)
    if isinstance(new, nn.Parameter):
        return new
    can_train = new.is_floating_point() or new.is_complex()
    parameter = nn.Parameter(new, old.requires_grad and can_train)
    vars(parameter).update(vars(old))
    return parameter
