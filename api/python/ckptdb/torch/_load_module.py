"""`load_module`, which fills or replaces a module's tensors. Ties on either side stay ties."""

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
from .._load_plan import LoadPlan
from .._loader import load_tensors
from .._records import LoadStatus
from .._run_record import RANKS, RECORD, refuse_unequal
from .._snapshot import Snapshot
from ._modules import ModuleBackup, ModuleContents, refuse_if_in_deepspeed
from ._stored_module import StoredModule

_ADVICE = "put only the parameters on meta, as accelerate.init_empty_weights() does"


@dataclass
class _Target:
    """One parameter or buffer, under all the names that the module has for it."""

    tensor: torch.Tensor
    stored: dict[str, TensorInfo] = field(default_factory=dict)
    """By the module's name, for those that the snapshot has."""

    @property
    def source(self) -> TensorInfo:
        return next(iter(self.stored.values()))


@dataclass
class LoadOptions:
    mmap: bool = False
    verify: bool = True
    fill: Callable[[LoadPlan], None] = LoadPlan.fill
    """Fills the tensors that are read in place, once all the others have been read."""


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
    return LoadStatus([], load_with(LoadOptions(bool(mmap), bool(verify)), module, snap, root))


def load_with(options: LoadOptions, module: nn.Module, snap: Snapshot, root: str) -> list[str]:
    """As `load_module`. Returns the names that the module has no place for."""
    contents = ModuleContents(module)
    refuse_if_in_deepspeed("the module", contents.parameters.values())
    refuse_unequal(snap, {root}, f"load one rank's from the root '{RECORD}/{RANKS}/RANK/{root}'")
    match = StoredModule(snap, root, contents, root)
    without_values = [
        name
        for name, entry in contents.entries.items()
        if not entry.is_persistent and entry.value.is_meta and name not in match.direct
    ]
    is_tentative = match.needs_tentative_load
    if without_values or (match.missing and not is_tentative):
        raise _lacking(snap, root, contents, match.missing + without_values, match.unexpected)
    _refuse_meta(module, _plain_attributes)

    with contextlib.ExitStack() as undo:
        if is_tentative:
            undo.callback(ModuleBackup(module).undo)
        missing, unexpected = _load(contents, match, snap, options, is_tentative)
        if missing:
            raise _lacking(snap, root, contents, missing, unexpected)
        undo.pop_all()
    _refuse_meta(module, lambda owner: owner._parameters | owner._buffers)
    if unexpected:
        warnings.warn(f"the module has no place for {list_some(unexpected)}", stacklevel=3)
    return unexpected


def _load(
    contents: ModuleContents,
    match: StoredModule,
    snap: Snapshot,
    options: LoadOptions,
    is_tentative: bool,
) -> tuple[list[str], list[str]]:
    """Returns the names that are missing, and those that are unexpected."""
    mmap = options.mmap
    targets: dict[int, _Target] = {}
    for name, info in match.direct.items():
        tensor = contents.entries[name].value
        targets.setdefault(id(tensor), _Target(tensor)).stored[name] = info
    spare = {name: name for name in match.unexpected if is_tentative}
    values = match.load(match.indirect | spare, mmap=mmap, verify=options.verify)
    through_loader = [
        entry.value
        for name, entry in contents.entries.items()
        if (name in match.indirect or name in match.missing) and contents.is_own(entry.value)
    ]
    for name in match.indirect.keys() & contents.parameters.keys() if mmap else ():
        _check_mappable(name, contents.parameters[name])
    others = (contents.entries[name].value for name in (*match.indirect, *match.missing))
    assign = mmap or any(getattr(value, "is_meta", False) for value in others)

    _load_tensors(contents, list(targets.values()), snap, options)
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
    return missing, unexpected if is_tentative else match.unexpected + unexpected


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
            f"{list_some(left)} would be left on the meta device, being in no state_dict; {_ADVICE}"
        )


def _lacking(
    snap: Snapshot, root: str, contents: ModuleContents, missing: list[str], unexpected: list[str]
) -> NotFoundError:
    message = f"snapshot {snap.info.id} lacks {list_some(missing)} under {root!r}"
    if any(getattr(contents.entries[name].value, "is_meta", False) for name in missing):
        message += ", which would be left on the meta device"
    if not any(contents.entries[name].is_persistent for name in missing):
        return NotFoundError(
            f"{message}; no state_dict holds a non-persistent buffer, so {_ADVICE}"
        )
    return NotFoundError(message + (f"; it has {list_some(unexpected)}" if unexpected else ""))


def _check_mappable(name: str, tensor: torch.Tensor) -> None:
    if not (tensor.is_cpu or tensor.is_meta):
        raise InvalidArgumentError(f"{name!r} is on {tensor.device}, and mappings are on the CPU")


def _load_tensors(
    contents: ModuleContents, targets: list[_Target], snap: Snapshot, options: LoadOptions
) -> None:
    mmap = options.mmap
    ties: defaultdict[str, list[_Target]] = defaultdict(list)
    for target in targets:
        ties[target.source.tied_to].append(target)
        if mmap:
            _check_mappable(next(iter(target.stored)), target.tensor)
    # Of each tie, the tensor that the others become. One that can be filled in place is best.
    heads = [min(tie, key=lambda target: target.tensor.is_meta) for tie in ties.values()]
    plan, replaced = LoadPlan(snap._open, "module"), []
    for head, tie in zip(heads, ties.values(), strict=True):
        is_replaced = mmap or head.tensor.is_meta or nn.parameter.is_lazy(head.tensor)
        if is_replaced:
            replaced.append(head.source._replace(kind="torch.Tensor"))
        for target in tie:
            add = plan.check_replacement if is_replaced or target is not head else plan.add
            for info in target.stored.values():
                add(info, target.tensor)
    loaded = load_tensors(snap._open(), replaced, "torch", mmap, options.verify)
    options.fill(plan)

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
