"""How to get and set the state of an object that is neither a module nor an optimizer."""

import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from .._instances import Record

_POSITION = "accelerate"


class Access(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def generator_access(generator: object) -> Access | None:
    """None unless it is a generator."""
    if isinstance(generator, torch.Generator | np.random.RandomState):
        return Access(generator.get_state, generator.set_state)
    if isinstance(generator, random.Random):
        return Access(generator.getstate, generator.setstate)
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return Access(lambda: bits.state, lambda state: setattr(bits, "state", state))
    return None


def has_state_dict(value: object) -> bool:
    # A dict may give its keys as attributes.
    holder = type(value) if isinstance(value, dict) else value
    return hasattr(holder, "state_dict") and not isinstance(value, Record | type)


def access_to(value: Any) -> Access | None:
    """None unless it is a generator, or can both give and load a state_dict."""
    if not (has_state_dict(value) and hasattr(value, "load_state_dict")):
        return generator_access(value)
    prepared = getattr(sys.modules.get("accelerate.data_loader"), "DataLoaderAdapter", ())
    if issubclass(type(value), prepared):
        return Access(lambda: _prepared_state(value), lambda state: _load_prepared(value, state))
    if isinstance(value, DataLoader):
        return Access(value.state_dict, lambda state: _load_loader(value, state))  # type: ignore[attr-defined]
    return Access(value.state_dict, value.load_state_dict)


def _load_loader(loader: Any, state: Any) -> None:
    loader.load_state_dict(state)
    # A stateful loader draws a seed when it next makes an iterator, which the saved run had done
    # already. Asking for its state makes one now, before the generators are restored.
    loader.state_dict()


def _prepared_state(loader: Any) -> dict[str, Any]:
    """Of a loader from Accelerate, whose own state_dict lacks what orders each epoch, or fails."""
    is_at_last_batch = loader.end_of_dataloader and any(
        each is loader for each in loader.gradient_state.dataloader_references
    )
    generator = _generator_of(loader)
    position = {
        "epoch": getattr(loader, "iteration", 0) + is_at_last_batch,
        "seed": getattr(_sampler_of(loader), "initial_seed", None),
        "generator": None if generator is None else generator.get_state(),
    }
    return {**(loader.state_dict() if loader.use_stateful_dataloader else {}), _POSITION: position}


def _load_prepared(loader: Any, state: dict[str, Any]) -> None:
    if position := state.get(_POSITION):
        if hasattr(loader, "set_epoch"):
            loader.set_epoch(position["epoch"])
        if position["seed"] is not None and hasattr(_sampler_of(loader), "initial_seed"):
            _sampler_of(loader).initial_seed = position["seed"]
        generator = _generator_of(loader)
        if position["generator"] is not None and generator is not None:
            generator.set_state(position["generator"])
    if own := {key: value for key, value in state.items() if key != _POSITION}:
        _load_loader(loader.base_dataloader, own)
        loader.dl_state_dict = own


def _generator_of(loader: Any) -> torch.Generator | None:
    """The one that shuffles, if that is not the global one."""
    shared = getattr(loader, "synchronized_generator", None)
    generator = shared or getattr(_sampler_of(loader), "generator", None)
    return generator if isinstance(generator, torch.Generator) else None


def _sampler_of(loader: Any) -> Any:
    """Under any batch samplers."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    while (
        inner := getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    ) is not None:
        sampler = inner
    return sampler
