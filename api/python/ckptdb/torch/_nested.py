"""Live objects within a state_dict, such as the scheduler that a warm-up scheduler holds.

A store cannot rebuild one. So it is saved as its own state, and that is loaded into the object
which the live state_dict has in the same place.
"""

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch

from .. import _tags
from .._errors import InvalidArgumentError
from .._instances import Record
from ._access import access_to
from ._refill import on_device_of

_OBJECT = "ckptdb.object"
"""Its one field is its state. It has none if that is saved elsewhere."""
_PARAMETER = "ckptdb.parameter"
"""As a key. Its one argument is the parameter's name."""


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
        if _tags.has_own_encoder(type(value)) or (access := access_to(value)) is None:
            return key, walk.into(value, change)
        if id(value) in saved_elsewhere or id(value) in seen:
            return key, Record(_OBJECT)
        seen[id(value)] = value
        return key, Record(_OBJECT, {"state": walk.into(access.get(), change)})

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
        if (access := access_to(live)) is None:
            raise InvalidArgumentError(
                f"{self._where!r} was saved holding an object with a state of its own, and now has "
                f"{live!r} in its place; nothing was restored"
            )
        if "state" in stored.fields:
            state = self.resolve(stored.fields["state"], access.get())
            self.steps.append(lambda: access.set(state))
        return live

    def _parameter(self, name: str) -> torch.Tensor:
        if name not in self._parameters:
            raise InvalidArgumentError(
                f"{self._where!r} has state for {name!r}, which is gone; nothing was restored"
            )
        return self._parameters[name]
