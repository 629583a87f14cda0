"""An optimizer's state under the names of its parameters, and back."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from .._errors import InvalidArgumentError

ParameterNames = Mapping[int, str]
"""By the id of each parameter."""


def names_in(optimizer: Optimizer, where: str, names: ParameterNames) -> list[list[str]]:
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
    numbered = optimizer.state_dict()
    groups = list(zip(numbered["param_groups"], names_in(optimizer, where, names), strict=True))
    name_of = {
        number: name
        for group, listed in groups
        for number, name in zip(group["params"], listed, strict=True)
    }
    return {
        "class": type(optimizer).__name__,
        **numbered,
        "param_groups": [group | {"params": listed} for group, listed in groups],
        "state": {name_of.get(key, key): slots for key, slots in numbered["state"].items()},
    }


def check_fits(optimizer: Optimizer, where: str, live: list[list[str]], stored: Any) -> None:
    if stored["class"] != type(optimizer).__name__:
        raise InvalidArgumentError(
            f"{where!r} was saved from {stored['class']}, and is now {type(optimizer).__name__}"
        )
    # Its state is flat vectors over all parameters, kept under the first.
    saved = [group["params"] for group in stored["param_groups"]]
    if isinstance(optimizer, torch.optim.LBFGS) and live != saved:
        raise InvalidArgumentError(
            f"{where!r} is LBFGS, and needs its parameters in their old order"
        )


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
    optimizer: Optimizer, live: list[list[str]], stored: Any, states: dict[str, Any], *, whole: bool
) -> None:
    """Sets the state of each parameter in `states`. Any other keeps what it has, and unless
    `whole`, so does a group that has any other.
    """
    current = optimizer.state_dict()
    groups, state = [], dict(current["state"])
    for position, (group, listed) in enumerate(zip(current["param_groups"], live, strict=True)):
        is_wanted = whole or states.keys() >= set(listed)
        saved = (is_wanted and source_of(position, live, stored)) or group
        kept = {key: group[key] for key in ("params", "param_names") if key in group}
        # Another system's optimizer has only some of the options.
        lacking = {
            key: group[key] for key in optimizer.defaults.keys() & group.keys() - saved.keys()
        }
        groups.append({k: v for k, v in saved.items() if k != "param_names"} | lacking | kept)
        for number, name in zip(group["params"], listed, strict=True):
            if name in states:
                state[number] = states[name]
    known = {name for group in stored["param_groups"] for name in group["params"]}
    state |= {key: value for key, value in stored["state"].items() if key not in known}
    state = {key: value for key, value in state.items() if value is not None}
    others = {key: value for key, value in stored.items() if key != "class"}

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimizer.load_state_dict currently casts")
        optimizer.load_state_dict(others | {"param_groups": groups, "state": state})
    for group, numbered in zip(optimizer.param_groups, groups, strict=True):
        for parameter, number in zip(group["params"], numbered["params"], strict=True):
            if number in state:
                optimizer.state[parameter] = _as_saved(state[number], optimizer.state[parameter])


def _as_saved(saved: Any, loaded: Any) -> Any:
    """PyTorch's loader casts each moment to its parameter's dtype, and mangles strings."""
    if isinstance(saved, torch.Tensor) and isinstance(loaded, torch.Tensor):
        return loaded if loaded.dtype == saved.dtype else saved.to(loaded.device)
    if isinstance(saved, dict) and isinstance(loaded, dict):
        return {key: _as_saved(saved.get(key), value) for key, value in loaded.items()}
    if type(saved) in (list, tuple) and type(loaded) is type(saved) and len(saved) == len(loaded):
        return type(saved)(map(_as_saved, saved, loaded))
    return saved if isinstance(saved, str) else loaded
