"""Checks what callers pass, and turns it into what the extension takes."""

import numbers
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from ._errors import InvalidArgumentError, UnsupportedError
from ._records import Property, Ref, SnapshotInfo

Progress: TypeAlias = Callable[[int, int], object]
PathArgument: TypeAlias = str | os.PathLike[str]
Globs: TypeAlias = str | Iterable[str] | None

MAIN = "main"


def is_url(path: PathArgument) -> bool:
    """A Path makes one slash of a URL's two."""
    return re.search(r"://|^[^/]+:/", str(path)) is not None


def path_text(path: PathArgument) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise UnsupportedError(f"{path!r} is not a path")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise InvalidArgumentError(f"{text!r} is not a path")
    return text


def one_of(what: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        listed = " or ".join(map(repr, choices))
        raise InvalidArgumentError(f"{what} must be {listed}, not {value!r}")


def integer(what: str, value: Any, lowest: int = -(2**63), highest: int = 2**63 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UnsupportedError(f"{what} must be an integer, not {value!r}") from None
    if not lowest <= number <= highest:
        raise InvalidArgumentError(f"{what} must be from {lowest} to {highest}")
    return number


def byte_count(what: str, value: Any) -> int | None:
    return None if value is None else integer(what, value, 0)


def seconds(what: str, value: Any) -> float | None:
    if value is not None and not isinstance(value, numbers.Real):
        raise UnsupportedError(f"{what} must be a number of seconds, not {value!r}")
    if value is not None and not float(value) >= 0:
        raise InvalidArgumentError(f"{what} must be zero or more seconds, not {value!r}")
    return None if value is None else float(value)


def shape_of(shape: Any) -> tuple[int, ...]:
    lengths = shape if isinstance(shape, Iterable) else (shape,)
    return tuple(integer("each length of a shape", length, 0) for length in lengths)


def ref_text(ref: Ref | None) -> str:
    if ref is None:
        return MAIN
    if isinstance(ref, str):
        return ref
    # An open snapshot stands for its info.
    if isinstance(info := getattr(ref, "info", ref), SnapshotInfo):
        return str(info.id)
    if isinstance(ref, bool) or not hasattr(ref, "__index__"):
        raise UnsupportedError(f"a ref is an id, a name or a SnapshotInfo, not {ref!r}")
    return str(integer("a snapshot id", ref))


def best_rule(rule: Any) -> tuple[str, str]:
    if not isinstance(rule, tuple | list) or len(rule) != 2 or not isinstance(rule[0], str):
        raise InvalidArgumentError(f'best is like ("loss", "min"), not {rule!r}')
    one_of("the goal of best", rule[1], ("min", "max"))
    return rule[0], rule[1]


def keep_best_rule(rule: Any) -> tuple[str, str, int]:
    if not isinstance(rule, tuple | list) or len(rule) != 3:
        raise InvalidArgumentError(f'keep_best is like ("loss", "min", 2), not {rule!r}')
    one_of("the goal of keep_best", rule[1], ("min", "max"))
    return rule[0], rule[1], integer("the count of keep_best", rule[2], 1)


def globs(include: Globs, *, may_be_empty: bool = False) -> list[str]:
    if include is None:
        return []
    listed = (
        list(include)
        if isinstance(include, Iterable) and not isinstance(include, str)
        else [include]
    )
    if not listed and not may_be_empty:
        raise InvalidArgumentError("include is empty; pass None to take everything")
    return listed


def _scalar_property(name: str, value: Any) -> bool | int | float | str:
    # A metric often arrives as a NumPy scalar, or as a tensor of no dimensions.
    if getattr(value, "shape", None) == () and not getattr(value, "is_meta", False):
        value = value.item()
    if isinstance(value, bool | float | str):
        return value
    if isinstance(value, int):
        return integer(f"the property {name!r}", value)
    raise UnsupportedError(
        f"the property {name!r} holds a {type(value).__name__}; "
        "a property is a number, a string, or a list of one of those"
    )


def _property(name: str, value: Any) -> Property:
    if not isinstance(value, list | tuple):
        return _scalar_property(name, value)
    items: list[Any] = [_scalar_property(name, item) for item in value]
    if all(isinstance(item, str) for item in items) or all(type(item) is int for item in items):
        return items
    if any(isinstance(item, str | bool) for item in items):
        raise UnsupportedError(f"the property {name!r} must list only numbers or only strings")
    if any(isinstance(item, int) and float(item) != item for item in items):
        raise UnsupportedError(
            f"the property {name!r} lists floats, and an integer too large for one"
        )
    return [float(item) for item in items]


def named_items(what: str, mapping: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    if not isinstance(mapping, Mapping) or not all(isinstance(name, str) for name in mapping):
        raise UnsupportedError(f"{what} must be a dict with string keys")
    return mapping.items()


def properties_of(given: Mapping[str, Any]) -> dict[str, Property]:
    return {name: _property(name, value) for name, value in named_items("properties", given)}
