"""Fills a module from a snapshot."""

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .._errors import InvalidArgumentError, NotFoundError, UnsupportedError, list_some
from .._layout import TensorInfo
from .._loader import load_tensors
from .._records import LoadStatus
from .._run_record import RANKS, RECORD, refuse_unequal
from .._snapshot import Snapshot
from . import _deepspeed
from ._modules import Contents
from ._stored import read_into
from ._stored_module import StoredModule
from ._trial import Backup

_CURE = "put only the parameters on meta, as accelerate.init_empty_weights() does"


@dataclass
class _Target:
    """One parameter or buffer, under all the names that the module has for it."""

    tensor: torch.Tensor
    stored: dict[str, TensorInfo] = field(default_factory=dict)
    """By the module's name, for those that the snapshot has."""

    @property
    def source(self) -> TensorInfo:
        return next(iter(self.stored.values()))


def load_module(
    module: nn.Module,
    snap: Snapshot,
    *,
    root: str = "model",
    mmap: bool = False,
    verify: bool = True,
) -> LoadStatus:
    """Fill `module` from the state_dict at `root`, after checking every name and shape.

    A tensor that has memory is filled in place. One on the meta device, or with `mmap` any, is
    replaced by one of the stored dtype, so make the optimizer afterwards. With `mmap` that is a
    private mapping, whose pages are first read and checked unless `verify` is false; copies are
    always checked. Whatever is tied in the module or in the snapshot ends up tied.

    The module's load hooks run as they do in `load_state_dict`, and a non-persistent buffer is
    filled only if it is on the meta device. Anything that the snapshot lacks raises NotFoundError.
    Names that the module has no place for give a warning, and are returned.
    """
    if not isinstance(module, nn.Module) or not isinstance(snap, Snapshot):
        raise UnsupportedError("load_module takes a torch.nn.Module and store.snapshot(...)")
    contents = Contents(module)
    _deepspeed.refuse_if_in_an_engine("the module", contents.parameters.values())
    refuse_unequal(snap, {root}, f"load one rank's from the root '{RECORD}/{RANKS}/RANK/{root}'")
    match = StoredModule(snap, root, contents, root)
    without_values = [
        name
        for name, entry in contents.entries.items()
        if not entry.is_persistent and entry.value.is_meta and name not in match.direct
    ]
    is_a_trial = match.needs_a_trial
    if without_values or (match.missing and not is_a_trial):
        raise _lacking(snap, root, contents, match.missing + without_values, match.unexpected)
    _refuse_meta(module, _plain_attributes)

    with contextlib.ExitStack() as undo:
        if is_a_trial:
            undo.callback(Backup(module).put_back)
        missing, unexpected = _load(contents, match, snap, bool(mmap), bool(verify), is_a_trial)
        if missing:
            raise _lacking(snap, root, contents, missing, unexpected)
        undo.pop_all()
    _refuse_meta(module, lambda owner: owner._parameters | owner._buffers)
    if unexpected:
        warnings.warn(f"the module has no place for {list_some(unexpected)}", stacklevel=2)
    return LoadStatus([], unexpected)


def _load(
    contents: Contents,
    match: StoredModule,
    snap: Snapshot,
    mmap: bool,
    verify: bool,
    is_a_trial: bool,
) -> tuple[list[str], list[str]]:
    """Returns the names that are missing and unexpected."""
    targets: dict[int, _Target] = {}
    for name, info in match.direct.items():
        tensor = contents.entries[name].value
        targets.setdefault(id(tensor), _Target(tensor)).stored[name] = info
    spare = {name: name for name in match.unexpected if is_a_trial}
    values = match.load(match.indirect | spare, mmap=mmap, verify=verify)
    through_loader = [
        entry.value
        for name, entry in contents.entries.items()
        if (name in match.indirect or name in match.missing) and contents.is_own(entry.value)
    ]
    for name in match.indirect.keys() & contents.parameters.keys() if mmap else ():
        _check_mappable(name, contents.parameters[name])
    others = (contents.entries[name].value for name in (*match.indirect, *match.missing))
    assign = mmap or any(getattr(value, "is_meta", False) for value in others)

    _load_tensors(contents, list(targets.values()), snap, mmap, verify)
    missing, unexpected = contents.load(
        values, match.metadata(), absent=set(match.missing), assign=assign
    )
    # The loader assigns to each name apart, which unties them, and drops what was set on them.
    for old in through_loader if assign else ():
        new = next((each for each in contents.held_at(old) if each is not old), old)
        has_memory = not (mmap or old.is_meta or nn.parameter.is_lazy(old))
        if has_memory and new is not old and (new.dtype, new.shape) == (old.dtype, old.shape):
            old.detach().copy_(new.detach())
            new = old
        elif isinstance(old, nn.Parameter) and type(new) is type(old):
            vars(new).update(vars(old))
        contents.replace(old, new)
    return missing, unexpected if is_a_trial else match.unexpected + unexpected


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


def _check_mappable(name: str, tensor: torch.Tensor) -> None:
    if not (tensor.is_cpu or tensor.is_meta):
        raise InvalidArgumentError(f"{name!r} is on {tensor.device}, and mappings are on the CPU")


def _check_replaceable(target: _Target, mmap: bool) -> None:
    tensor, name = target.tensor, next(iter(target.stored))
    if mmap:
        _check_mappable(name, tensor)
    for info in target.stored.values():
        if not nn.parameter.is_lazy(tensor) and info.shape != tensor.shape:
            raise InvalidArgumentError(
                f"{info.name!r} has shape {list(info.shape)}, "
                f"but the module's {name!r} has {list(tensor.shape)}"
            )


def _load_tensors(
    contents: Contents, targets: list[_Target], snap: Snapshot, mmap: bool, verify: bool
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
    loaded = load_tensors(snap._open(), plain, "torch", mmap, verify)
    read_into(snap, [(h.source.name, h.tensor) for h in heads if h.source.name not in loaded])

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
