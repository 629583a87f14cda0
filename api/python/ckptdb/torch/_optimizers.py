"""Converts an optimizer's state_dict to and from one that is keyed by parameters' names."""

import contextlib
import itertools
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from .. import _instances
from .._errors import InvalidArgumentError
from .._run_record import MASTERS
from ._refill import on_device_of

ParameterNames = Mapping[int, str]
"""By the id of each parameter."""

OWN_STATE = "state_dict"
"""Has the whole of a state_dict that is not laid out as PyTorch's are."""
_USUAL_KEYS = ("class", "state", "param_groups")
_KEEP_DTYPES = getattr(torch.optim, "preserve_state_dtype_on_load", None)
"""Only a recent PyTorch can be asked to."""


def unwrapped(optimizer: Any) -> Any:
    """Accelerate's wrappers have no state of their own."""
    wrappers = (
        getattr(sys.modules.get("accelerate.optimizer"), "AcceleratedOptimizer", None),
        getattr(sys.modules.get("accelerate.utils.deepspeed"), "DeepSpeedOptimizerWrapper", None),
    )
    return unwrapped(optimizer.optimizer) if type(optimizer) in wrappers else optimizer


def _is_redundancy_free(optimizer: Any) -> bool:
    module = sys.modules.get("torch.distributed.optim.zero_redundancy_optimizer")
    return isinstance(optimizer, getattr(module, "ZeroRedundancyOptimizer", ()))


def local_part(optimizer: Any, ranks: int) -> Any:
    """Of a ZeroRedundancyOptimizer whose ranks all take part, the plain optimizer that steps this
    rank's parameters. Any other is its own.
    """
    whole = unwrapped(optimizer)
    if not _is_redundancy_free(whole) or ranks < whole.world_size:
        return optimizer
    copy_options(whole, whole.optim)
    return whole.optim


def copy_options(source: Any, destination: Any) -> None:
    for group, other in zip(source.param_groups, destination.param_groups, strict=True):
        other.update(options_for(other, group))


def options_for(group: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """The options of a saved group, without its parameters, as the live group needs them."""
    return {
        # A scheduler adds the likes of `initial_lr`, which belong where `lr` is.
        key: on_device_of(group.get(key, group.get("lr")), value)
        if isinstance(value, torch.Tensor)
        else value
        for key, value in saved.items()
        if not _stays_live(group, key)
    }


def _stays_live(group: dict[str, Any], key: str) -> bool:
    """DeepSpeed finds the ranks that share a group of experts by the group's name."""
    return key in ("params", "param_names") or (key == "name" and bool(group.get("moe")))


def has_own_state_dict(optimizer: Optimizer) -> bool:
    return type(unwrapped(optimizer)).state_dict is not Optimizer.state_dict


def may_hold_weights(optimizer: Optimizer) -> bool:
    """Whether its own state_dict may have the tensors that it steps, as with master weights."""
    return has_own_state_dict(optimizer) and not _is_redundancy_free(unwrapped(optimizer))


def _is_usual(numbered: Any, listed: list[list[str]]) -> bool:
    """Whether a state_dict numbers the parameters of each group, and keeps their state by that."""
    if not isinstance(numbered, dict) or numbered.keys() & {"class", OWN_STATE}:
        return False
    groups = numbered.get("param_groups")
    return (
        isinstance(numbered.get("state"), dict)
        and isinstance(groups, list)
        and [len(group.get("params", ())) for group in groups] == list(map(len, listed))
        and all(type(number) is int for group in groups for number in group.get("params", ()))
    )


def names_in(optimizer: Any, where: str, names: ParameterNames) -> list[list[str]]:
    """Those of each group's parameters."""
    for number, group in enumerate(optimizer.param_groups):
        for position, parameter in enumerate(group["params"]):
            if id(parameter) not in names:
                raise InvalidArgumentError(
                    f"parameter {position} of group {number} in {where!r} belongs to none of the "
                    "Checkpointer's objects, so it would not be saved; add its module, or itself"
                )
    return [[names[id(p)] for p in group["params"]] for group in optimizer.param_groups]


def by_name(optimizer: Optimizer, where: str, names: ParameterNames) -> dict[str, Any]:
    live, kind = names_in(optimizer, where, names), type(unwrapped(optimizer)).__name__
    numbered = optimizer.state_dict()
    if not _is_usual(numbered, live):
        order = [{"params": listed} for listed in live]
        return {"class": kind, "param_groups": order, "state": {}, OWN_STATE: numbered}
    groups = list(zip(numbered["param_groups"], live, strict=True))
    name_of = {
        number: name
        for group, listed in groups
        for number, name in zip(group["params"], listed, strict=True)
    }
    return {
        "class": kind,
        **numbered,
        "param_groups": [with_names(group, listed) for group, listed in groups],
        "state": {name_of.get(key, key): slots for key, slots in numbered["state"].items()},
    }


def with_names(group: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """A restore keeps the live `param_names`, which have wrappers' parts."""
    return group | {key: list(names) for key in ("params", "param_names") if key in group}


def check_fits(optimizer: Optimizer, where: str, live: list[list[str]], stored: Any) -> None:
    kind = type(unwrapped(optimizer)).__name__
    local = unwrapped(optimizer).optim if _is_redundancy_free(unwrapped(optimizer)) else optimizer
    if stored.get("class") not in (None, kind, type(optimizer).__name__, type(local).__name__):
        raise InvalidArgumentError(f"{where!r} was saved from {stored['class']}, and is now {kind}")
    saved = [group["params"] for group in stored["param_groups"]]
    if live != saved and _goes_by_position(optimizer, stored):
        pairs = itertools.zip_longest(itertools.chain(*saved), itertools.chain(*live))
        first = next((f": {now!r} is where {old!r} was" for old, now in pairs if old != now), "")
        raise InvalidArgumentError(
            f"{where!r} is {kind}, and needs its parameters in their old order and groups{first}"
        )


def _goes_by_position(optimizer: Optimizer, stored: Any) -> bool:
    """LBFGS keeps flat vectors over all parameters. State under any other key may do the like."""
    others = [value for key, value in stored.items() if key not in _USUAL_KEYS]
    return (
        isinstance(unwrapped(optimizer), torch.optim.LBFGS)
        or OWN_STATE in stored
        or any(isinstance(part, torch.Tensor) and part.dim() for part in _instances.walk(others))
    )


def live_like(live: dict[str, Any], stored: Any) -> Any:
    """A state_dict, with what is neither state nor options where `stored` has it."""
    if OWN_STATE in stored:
        return {OWN_STATE: live}
    return {key: value for key, value in live.items() if key not in _USUAL_KEYS}


def source_of(position: int, live: list[list[str]], stored: Any) -> dict[str, Any] | None:
    """The stored group that had the parameters of this live one, and those of no other."""
    groups: list[dict[str, Any]] = stored["param_groups"]
    wanted = set(live[position])
    if not wanted:
        return groups[position] if position < len(groups) else None
    holders = [group for group in groups if not wanted.isdisjoint(group["params"])]
    if len(holders) != 1:
        return None
    had = set(holders[0]["params"])
    return holders[0] if sum(not had.isdisjoint(listed) for listed in live) == 1 else None


def load(
    optimizer: Optimizer,
    current: dict[str, Any],
    live: list[list[str]],
    stored: Any,
    states: dict[str, Any],
    *,
    whole: bool,
) -> None:
    """Sets the state of each parameter in `states`. Any other keeps what it has in `current`, its
    present state_dict, and unless `whole`, so does a group that has any other.
    """
    if OWN_STATE in stored:
        with _keeping_dtypes():
            optimizer.load_state_dict(stored[OWN_STATE])
        return
    groups, state = [], dict(current["state"])
    defaults = getattr(optimizer, "defaults", {}).keys()
    for position, (group, listed) in enumerate(zip(current["param_groups"], live, strict=True)):
        is_wanted = whole or states.keys() >= set(listed)
        saved = (is_wanted and source_of(position, live, stored)) or group
        kept = {key: value for key, value in group.items() if _stays_live(group, key)}
        # Another system's optimizer has only some of the options.
        lacking = {key: group[key] for key in defaults & group.keys() - saved.keys()}
        groups.append(options_for(group, saved) | lacking | kept)
        for number, name in zip(group["params"], listed, strict=True):
            if name in states:
                state[number] = states[name]
    known = {name for group in stored["param_groups"] for name in group["params"]}
    state |= {key: value for key, value in stored["state"].items() if key not in known}
    state = {key: value for key, value in state.items() if value is not None}
    others = {key: value for key, value in stored.items() if key != "class"}

    with _keeping_dtypes():
        optimizer.load_state_dict(others | {"param_groups": groups, "state": state})
    # What a loader of its own has made of the state stands, if PyTorch's has cast nothing.
    loaded = {} if has_own_loader(optimizer) and _KEEP_DTYPES else getattr(optimizer, "state", {})
    for group, numbered in zip(optimizer.param_groups, groups, strict=True):
        for parameter, number in zip(group["params"], numbered["params"], strict=True):
            if number in state and parameter in loaded:
                loaded[parameter] = _as_saved(state[number], loaded[parameter])


def by_number(stored: Any, live: list[list[str]], where: str) -> Any:
    """A stored state as the state_dict of an optimizer that has the parameters `live`."""
    if OWN_STATE in stored:
        return stored[OWN_STATE]
    number_of = {name: at for at, name in enumerate(itertools.chain(*live))}
    groups = []
    for position, listed in enumerate(live):
        if (saved := source_of(position, live, stored)) is None:
            raise InvalidArgumentError(f"{where!r} was saved with other groups of parameters")
        groups.append(options_for({}, saved) | {"params": [number_of[name] for name in listed]})
    others = {key: value for key, value in stored.items() if key not in ("class", MASTERS)}
    state = {number_of.get(name, name): slots for name, slots in stored["state"].items()}
    return others | {"state": state, "param_groups": groups}


def has_own_loader(optimizer: Optimizer) -> bool:
    return type(unwrapped(optimizer)).load_state_dict is not Optimizer.load_state_dict


def _keeping_dtypes() -> contextlib.AbstractContextManager[object]:
    return (_KEEP_DTYPES or contextlib.nullcontext)()


def _as_saved(saved: Any, loaded: Any) -> Any:
    """PyTorch's loader casts each moment to its parameter's dtype, and mangles strings."""
    if isinstance(saved, torch.Tensor) and isinstance(loaded, torch.Tensor):
        return loaded if loaded.dtype == saved.dtype else saved.to(loaded.device)
    if isinstance(saved, dict) and isinstance(loaded, dict):
        return {key: _as_saved(saved.get(key), value) for key, value in loaded.items()}
    if type(saved) in (list, tuple) and type(loaded) is type(saved) and len(saved) == len(loaded):
        return type(saved)(map(_as_saved, saved, loaded))
    return saved if isinstance(saved, str) else loaded
