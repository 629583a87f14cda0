"""`load_module`, which fills or replaces a module's tensors. Ties on either side stay ties."""

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .._arguments import Globs
from .._errors import InvalidArgumentError, NotFoundError, UnsupportedError, list_some
from .._layout import TensorInfo
from .._load_plan import LoadPlan
from .._loader import load_tensors
from .._records import LoadStatus
from .._run_record import RANKS, RECORD, refuse_unequal
from .._snapshot import Snapshot
from ..arrays._torch import is_sharded
from . import _deepspeed
from ._modules import ModuleContents
from ._selection import Rename, Selection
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
    strict: bool = True
    selection: Selection | None = None
    cast: bool = False
    fill: Callable[[LoadPlan], None] = LoadPlan.fill
    """Fills the tensors that are read in place, once all the others have been read."""


def load_module(
    module: nn.Module,
    snap: Snapshot,
    *,
    root: str = "model",
    mmap: bool = False,
    verify: bool = True,
    strict: bool = True,
    rename: Rename = None,
    exclude: Globs = None,
    cast: bool = False,
) -> LoadStatus:
    """Fill `module` from the state_dict at `root`, after checking every name and shape.

    A tensor that has memory is filled in place. One on the meta device, or with `mmap` any, is
    replaced by one of the stored dtype, so make the optimizer afterwards. With `mmap` that is a
    private mapping, whose pages are first read and checked unless `verify` is false; copies are
    always checked. Whatever is tied in the module or in the snapshot ends up tied.

    The module's load hooks run as they do in `load_state_dict`, and a non-persistent buffer is
    filled only if it is on the meta device.

    `rename` is a dict from prefixes of stored names to the module's, or a function from a stored
    name to the module's; None drops an entry. `exclude` has globs over the module's names, which
    are left as they are. With `cast`, each tensor gets the dtype that the module has for it.

    If `strict`, anything that the snapshot lacks raises NotFoundError, and names that the module
    has no place for give a warning. Both kinds of name are returned. A snapshot in which no name
    matches raises NotFoundError in any case.
    """
    if not isinstance(module, nn.Module) or not isinstance(snap, Snapshot):
        raise UnsupportedError("load_module takes a torch.nn.Module and store.snapshot(...)")
    selection = None if rename is None and exclude is None else Selection(rename, exclude)
    options = LoadOptions(bool(mmap), bool(verify), bool(strict), selection, bool(cast))
    return load_with(options, module, snap, root)


def load_with(options: LoadOptions, module: nn.Module, snap: Snapshot, root: str) -> LoadStatus:
    """As `load_module`."""
    contents = ModuleContents(module)
    _deepspeed.refuse_if_in_an_engine("the module", module, contents.view.engines)
    if options.mmap and (
        contents.view.engines or any(map(is_sharded, contents.parameters.values()))
    ):
        raise UnsupportedError("the parameters of a sharded module or an engine cannot be mapped")
    refuse_unequal(snap, {root}, f"load one rank's from the root '{RECORD}/{RANKS}/RANK/{root}'")
    match = StoredModule(snap, root, contents, root, options.selection)
    _check_names(options, contents, match, snap, root)
    _refuse_meta(module, _plain_attributes)

    contents.view.get_ready_to_fill()
    with contextlib.ExitStack() as undo:
        if is_tentative := match.needs_tentative_load:
            undo.callback(contents.backup().undo)
        missing, unexpected = _load(contents, match, snap, options, is_tentative)
        left = {*missing, *match.excluded}
        loaded = {
            id(e.value) for n, e in contents.entries.items() if e.is_persistent and n not in left
        }
        if missing and (options.strict or not loaded):
            raise _lacking(snap, root, contents, missing, unexpected)
        undo.pop_all()
    for engine in contents.view.engines:
        _deepspeed.refresh_masters(engine, contents.view.stand_ins, loaded)
    _refuse_meta(module, lambda owner: owner._parameters | owner._buffers)
    if unexpected and options.strict:
        warnings.warn(f"the module has no place for {list_some(unexpected)}", stacklevel=3)
    return LoadStatus(missing, unexpected)


def _check_names(
    options: LoadOptions, contents: ModuleContents, match: StoredModule, snap: Snapshot, root: str
) -> None:
    """As far as that can be done before the module's own loader has run."""
    entries, matched = contents.entries, {*match.direct, *match.indirect}
    filled = {id(entries[name].value): name for name in matched}
    for name in sorted(match.excluded):
        if isinstance(value := entries[name].value, torch.Tensor) and id(value) in filled:
            raise InvalidArgumentError(
                f"{name!r} is excluded, but is tied to {filled[id(value)]!r}; "
                "exclude both or neither"
            )
        if getattr(value, "is_meta", False):
            raise InvalidArgumentError(
                f"{name!r} is excluded, and would be left on the meta device"
            )
    lacking = [
        name
        for name, entry in entries.items()
        if not entry.is_persistent and entry.value.is_meta and name not in match.direct
    ]
    if not match.needs_tentative_load:
        are_needed = options.strict or not matched
        lacking[:0] = [
            n for n in match.missing if are_needed or getattr(entries[n].value, "is_meta", False)
        ]
    if lacking:
        raise _lacking(snap, root, contents, lacking, match.unexpected)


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
    for name in match.indirect if options.cast else ():
        live = contents.entries[name].value
        if isinstance(live, torch.Tensor) and type(values[name]) is torch.Tensor:
            values[name] = values[name].to(live.dtype)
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
    ties: defaultdict[tuple[Any, ...], list[_Target]] = defaultdict(list)
    for target in targets:
        # A shard cannot be replaced, and a tie has one dtype.
        apart = id(target) if is_sharded(target.tensor) else options.cast and target.tensor.dtype
        ties[target.source.tied_to, apart].append(target)
        if mmap:
            _check_mappable(next(iter(target.stored)), target.tensor)
    # Of each tie, the tensor that the others become. One that can be filled in place is best.
    heads = [min(tie, key=lambda target: target.tensor.is_meta) for tie in ties.values()]
    plan, replaced = LoadPlan(snap._open, "module", casts=options.cast), []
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
        if options.cast and tensor is not head.tensor:
            tensor = tensor.to(head.tensor.dtype)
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
