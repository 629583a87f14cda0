"""Gets and sets the state of objects that are neither modules nor optimizers.

A state may hold live objects, as a warm-up scheduler's holds another scheduler. A store cannot
rebuild one, so it is saved as its own state, and loaded into the live object in the same place.
"""

import copy
import random
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy.random  # Now, since a signal's handler that saves could interrupt a lazy import.
import torch
from torch.utils.data import DataLoader

from .. import _tags
from .._errors import InvalidArgumentError
from .._instances import Record
from ._refill import on_device_of

_OBJECT = "ckptdb.object"
"""Its one field is its state. It has none if that is saved elsewhere."""
_PARAMETER = "ckptdb.parameter"
"""As a key. Its one argument is the parameter's name."""
_POSITION = "accelerate"


class Accessor(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def generator_accessor(generator: object) -> Accessor | None:
    """None unless it is a generator."""
    if isinstance(generator, torch.Generator | numpy.random.RandomState):
        return Accessor(generator.get_state, generator.set_state)
    if isinstance(generator, random.Random):
        return Accessor(generator.getstate, generator.setstate)
    if isinstance(generator, numpy.random.Generator):
        bits = generator.bit_generator
        return Accessor(lambda: bits.state, lambda state: setattr(bits, "state", state))
    return None


def global_state() -> dict[str, Any]:
    """The state of the global generators of Python, NumPy and PyTorch."""
    state = {
        "python": random.getstate(),
        "numpy": numpy.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
    }
    # Asking would start CUDA in a program that does not use it.
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state_all()
    return state


def set_global_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    numpy.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if for_devices := "cuda" in state and state["cuda"][: torch.cuda.device_count()]:
        # When CUDA starts it applies the last seed, over any state that was set before that.
        torch.cuda.init()
        torch.cuda.set_rng_state_all(for_devices)


def has_state_dict(value: object) -> bool:
    # A dict may give its keys as attributes.
    holder = type(value) if isinstance(value, dict) else value
    return hasattr(holder, "state_dict") and not isinstance(value, Record | type)


def accessor_of(value: Any) -> Accessor | None:
    """None unless it is a generator, or can both give and load a state_dict."""
    if not (has_state_dict(value) and hasattr(value, "load_state_dict")):
        return generator_accessor(value)
    prepared = getattr(sys.modules.get("accelerate.data_loader"), "DataLoaderAdapter", ())
    if issubclass(type(value), prepared):
        return Accessor(lambda: _prepared_state(value), lambda state: _load_prepared(value, state))
    if isinstance(value, DataLoader):
        return Accessor(value.state_dict, lambda state: _load_loader(value, state))  # type: ignore[attr-defined]
    return Accessor(value.state_dict, value.load_state_dict)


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


def _rebuilt(container: Any, change: Callable[[Any, Any], tuple[Any, Any]]) -> Any:
    """With `change(key, item)` for each pair. The very same container if that changes nothing."""
    is_dict = isinstance(container, dict)
    old = list(container.items() if is_dict else enumerate(container))
    new = [change(key, item) for key, item in old]
    if all(a[0] is b[0] and a[1] is b[1] for a, b in zip(old, new, strict=True)):
        return container
    if not is_dict:
        return type(container)(item for _, item in new)
    changed = copy.copy(container)
    changed.clear()
    changed.update(new)
    return changed


class _Walk:
    """Over the plain containers of a state, once each."""

    def __init__(self) -> None:
        self._done: dict[int, tuple[Any, Any]] = {}

    def into(self, value: Any, change: Callable[[Any, Any], tuple[Any, Any]]) -> Any:
        if type(value) not in (dict, OrderedDict, defaultdict, list, tuple):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, value  # For a container that holds itself.
            self._done[id(value)] = value, _rebuilt(value, change)
        return self._done[id(value)][1]


def storable(state: Any, saved_elsewhere: Container[int], names: Mapping[int, str]) -> Any:
    """`saved_elsewhere` has the ids of objects, and `names` the parameters' names by their ids."""
    walk = _Walk()
    seen: dict[int, Any] = {}

    def change(key: Any, value: Any) -> tuple[Any, Any]:
        if id(key) in names:
            key = Record(_PARAMETER, args=[names[id(key)]])
        if type(value) in (int, float, str):
            return key, value
        if _tags.has_own_encoder(type(value)) or (accessor := accessor_of(value)) is None:
            return key, walk.into(value, change)
        if id(value) in saved_elsewhere or id(value) in seen:
            return key, Record(_OBJECT)
        seen[id(value)] = value
        return key, Record(_OBJECT, {"state": walk.into(accessor.get(), change)})

    return walk.into(state, change)


class Resolver:
    """Gives a stored state its live objects. None of them changes until `steps` have been run."""

    def __init__(self, where: str, parameters: Mapping[str, torch.Tensor]) -> None:
        self.steps: list[Callable[[], object]] = []
        self._where = where
        self._parameters = parameters
        self._walk = _Walk()

    def resolve(self, stored: Any, live: Any) -> Any:
        """It also moves each tensor to the device of the one in its place."""
        if isinstance(stored, Record) and stored.type_name == _OBJECT:
            return self._load(stored, live)
        if isinstance(stored, torch.Tensor):
            return on_device_of(live, stored)

        def change(key: Any, value: Any) -> tuple[Any, Any]:
            if isinstance(key, Record) and key.type_name == _PARAMETER:
                key = self._parameter(*key.args)
            if isinstance(live, Mapping):
                return key, self.resolve(value, live.get(key))
            is_there = isinstance(live, list | tuple) and type(key) is int and 0 <= key < len(live)
            return key, self.resolve(value, live[key] if is_there else None)

        return self._walk.into(stored, change)

    def _load(self, stored: Record, live: Any) -> Any:
        if (accessor := accessor_of(live)) is None:
            raise InvalidArgumentError(
                f"{self._where!r} was saved holding an object with a state of its own, and now has "
                f"{live!r} in its place; nothing was restored"
            )
        if "state" in stored.fields:
            state = self.resolve(stored.fields["state"], accessor.get())
            self.steps.append(lambda: accessor.set(state))
        return live

    def _parameter(self, name: str) -> torch.Tensor:
        if name not in self._parameters:
            raise InvalidArgumentError(
                f"{self._where!r} has state for {name!r}, which is gone; nothing was restored"
            )
        return self._parameters[name]
