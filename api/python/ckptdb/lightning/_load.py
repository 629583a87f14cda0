"""Building a module from a checkpoint, which Lightning does without asking any plug-in."""

import contextlib
import dataclasses
import inspect
import re
import sys
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar
from unittest import mock

import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch.core import saving

from .. import _checkpoints, _instances
from .._arguments import PathArgument
from .._errors import UnsupportedError
from .._instances import FindClass, Record
from ._hyperparameters import names_left_in, only_the_name_of
from ._layout import read, refuse_unless_whole
from ._places import try_open

_Module = TypeVar("_Module")
_REPR = re.compile(
    r"<[^ :]+[ :].*>|[\w.]+\(.*\)|[\[({](?=.*[\])}]\Z).*(\w\(|<[^ :<]+[ :]).*", re.DOTALL
)
"""That of an object, or of a container with an object in it."""


def load_from_checkpoint(cls: type[_Module], path: PathArgument, **overrides: Any) -> _Module:
    """Do as `cls.load_from_checkpoint(path, **overrides)` does, for any kind of checkpoint.

    The module is on the CPU unless `map_location` names a device. An instance among the
    hyperparameters is rebuilt if its class is an imported dataclass, or is known in the file of
    `cls`. It is a Record if its class is not imported. Any other, and any code, has to be in
    `overrides`, unless it is the default; if not, this raises UnsupportedError.
    """
    load: typing.Callable[..., _Module] = cls.load_from_checkpoint  # type: ignore[attr-defined]
    if (snap := try_open(path)) is None:
        return load(path, **overrides)
    parameters = inspect.signature(cls.__init__).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    with snap:
        checkpoint = read(snap, _classes_known_to(cls, defaults))
    refuse_unless_whole(checkpoint, path)
    if "hparams_file" not in overrides:
        given = checkpoint.get(cls.CHECKPOINT_HYPER_PARAMS_KEY, {})  # type: ignore[attr-defined]
        _supply_code(given, defaults, overrides, _checkpoints.has_pointers(snap.info))
    if isinstance(device := overrides.get("map_location"), str | torch.device):
        checkpoint = move_data_to_device(checkpoint, torch.device(device))

    usual = saving.pl_load

    def load_file(file: Any, *arguments: Any, **options: Any) -> Any:
        return checkpoint if file is path else usual(file, *arguments, **options)

    # Lightning does all the rest, so that the result is what it would have made.
    with mock.patch.object(saving, "pl_load", load_file):
        return load(path, **overrides)


def _classes_known_to(cls: type, defaults: Mapping[str, Any]) -> FindClass:
    in_its_file = getattr(sys.modules.get(cls.__module__), "__dict__", {}).values()
    known = [each for each in in_its_file if issubclass(type(each), type)]
    known += _declared_in(inspect.getattr_static(cls, "__init__"), set())
    find_known = _instances.finder_of(lambda: [*known, *_instances.classes_of(defaults)])

    def find(name: str) -> type | None:
        found = find_known(name)
        if found is None and dataclasses.is_dataclass(imported := _instances.imported_class(name)):
            found = imported
        # Dropping an instance would run that on stored data.
        return None if hasattr(found, "__del__") else found

    return find


def _declared_in(annotated: Any, seen: set[type]) -> Iterator[type]:
    """The classes that its annotations name, and those of dataclasses in turn."""
    hints = []
    with contextlib.suppress(NameError):  # Some name is imported only for type checkers.
        hints = list(typing.get_type_hints(annotated).values())
    while hints:
        hints += typing.get_args(hint := hints.pop())
        if isinstance(hint, type) and hint not in seen:
            seen.add(hint)
            yield hint
            yield from _declared_in(hint, seen) if dataclasses.is_dataclass(hint) else ()


def _supply_code(
    given: dict[str, Any],
    defaults: Mapping[str, Any],
    overrides: Mapping[str, Any],
    may_have_reprs: bool,
) -> None:
    for key in given.keys() - overrides.keys() if isinstance(given, dict) else ():
        value, default = given[key], defaults.get(key)
        is_code = inspect.isroutine(default) or inspect.isclass(default)
        if is_code and only_the_name_of(default) == value:
            given[key] = value = default
        records = (part for part in _instances.walk(value) if isinstance(part, Record))
        lost = list(names_left_in(value))
        lost += filter(_instances.imported_class, (each.type_name for each in records))
        if may_have_reprs:
            texts = (part for part in _parts_of(value) if isinstance(part, str))
            lost += filter(_REPR.fullmatch, texts)
        if lost:
            raise UnsupportedError(
                f"the hyperparameter {key!r} held {lost[0]}, which a checkpoint cannot rebuild; "
                f"pass {key}=... to load_from_checkpoint"
            )


def _parts_of(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for item in value.values():
            yield from _parts_of(item)
    else:
        yield value
