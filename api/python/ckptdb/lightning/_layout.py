"""Lightning's checkpoint, which is a dict, as a snapshot and back.

The module's weights are under `model`. If the ranks have saved together, the snapshot is also that
of a run: it has a record, and each optimizer's state is by its parameters' names.
"""

from collections.abc import Container
from typing import Any

import torch

from .._errors import NotFoundError, UnsupportedError, list_some
from .._instances import FindClass
from .._run_record import MASTERS, RECORD, refuse_unequal
from .._snapshot import Snapshot
from ..torch import _optimizers
from ..torch._graph import ObjectGraph
from . import _hyperparameters

HAS_MODULE = "lightning.state_dict"
"""A property: whether `model` is the checkpoint's `state_dict`."""
OPTIMIZERS = "optimizer_states"
ENGINE = "deepspeed"


def _renamed(checkpoint: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if key == old else key: value for key, value in checkpoint.items()}


def state_of(checkpoint: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The state to save, and its property HAS_MODULE."""
    state = _hyperparameters.stored(checkpoint)
    # Under the name that export and load_module look for.
    has_module = "state_dict" in state and "model" not in state
    return _renamed(state, "state_dict", "model") if has_module else state, has_module


def read(snap: Snapshot, find_live: FindClass | None = None) -> dict[str, Any]:
    """The whole checkpoint. Its optimizers' states may need `numbered_states`."""
    state = _hyperparameters.loaded(snap._load("", None, False, False, find_live), find_live)
    if not snap.info.properties.get(HAS_MODULE):
        return state
    if _is_of_ranks(state):
        refuse_unequal(snap, {"model", OPTIMIZERS}, "resume it with the same strategy and ranks")
        state = {key: value for key, value in state.items() if key not in (RECORD, ENGINE)}
        _take_masters(state)
    return _renamed(state, "model", "state_dict")


def refuse_unless_whole(keys: Container[str], path: Any) -> None:
    """A snapshot may hold only weights, or the shards that an import has joined."""
    if "pytorch-lightning_version" not in keys:
        raise UnsupportedError(
            f"{str(path)!r} is no whole checkpoint of Lightning; "
            "take a snapshot's weights with ckptdb.torch.load_module"
        )


def _is_of_ranks(state: dict[str, Any]) -> bool:
    return isinstance(state.get(RECORD), dict) and "world_size" in state[RECORD]


def _take_masters(state: dict[str, Any]) -> None:
    """The weights in the module are only those, rounded."""
    weights = state["model"]
    masters: dict[int, torch.Tensor] = {}
    for optimizer in state.get(OPTIMIZERS, ()):
        held = optimizer.pop(MASTERS, {})
        masters |= {id(weights[name]): each for name, each in held.items() if name in weights}
    weights.update(
        {name: masters[id(each)] for name, each in weights.items() if id(each) in masters}
    )


def numbered_states(states: list[Any], optimizers: list[Any], module: torch.nn.Module) -> list[Any]:
    """Each optimizer's state as its own state_dict would be, if it was saved by names."""
    if not any(isinstance(each, dict) and "class" in each for each in states):
        return states
    parameters = ObjectGraph({"model": module}).parameters()
    names, numbered = {id(each): name for name, each in parameters.items()}, []
    for at, (optimizer, stored) in enumerate(zip(optimizers, states, strict=True)):
        live = _optimizers.names_in(optimizer, where := f"{OPTIMIZERS}/{at}", names)
        _optimizers.check_fits(optimizer, where, live, stored)
        saved = {name for group in stored["param_groups"] for name in group["params"]}
        trained = {name for group in live for name in group if parameters[name].requires_grad}
        if apart := sorted(trained - saved | stored["state"].keys() - {n for g in live for n in g}):
            raise NotFoundError(f"only one of {where!r} and the optimizer has {list_some(apart)}")
        numbered.append(_optimizers.by_number(stored, live, where))
    return numbered
