"""Internal: the registry of array libraries. Nothing in this package is public.

Core modules ask here which library owns a value, a stored kind, a tag or a dtype. A library is one
module with a `Library` in it and one entry in `_ENTRIES`, and is imported only when it is needed.
"""

import functools
import importlib
import re
import sys
from typing import Any, Literal, NamedTuple, TypeAlias

from .._errors import UnsupportedError
from ._library import Adapted as Adapted
from ._library import Describer as Describer
from ._library import Library as Library

LibraryName: TypeAlias = Literal["numpy", "torch", "jax"] | None
"""The `framework` argument. With None, each tensor comes back as the kind it was saved from."""


class _Entry(NamedTuple):
    """What is known of a library without importing it."""

    title: str
    tags: str
    """A pattern for the tags of its values that are not plain arrays."""
    built_in_types: str
    """A pattern for the full names of its classes that `register_type` refuses."""


# A key is the library's import name, and starts the kind of each array that it stores.
_ENTRIES = {
    "numpy": _Entry("NumPy", r"numpy\.scalar\..*", r"numpy\.ndarray"),
    "torch": _Entry(
        "PyTorch",
        r"torch\.(Size|dtype|device|sparse|quantized|subclass)",
        r"torch\.(Size|dtype|device)",
    ),
    "jax": _Entry("JAX", r"(?!)", r"jax(lib)?\..*Array(Impl)?"),
}
_DEFAULT = "numpy"
"""It is always installed, and stands in for any library that is not."""

NAMES = tuple(_ENTRIES)

_owners: dict[type, Library] = {}
"""A save asks several times about each of its arrays."""


@functools.cache
def _import(name: str) -> Library | None:
    try:
        library: Library = importlib.import_module(f"._{name}", __name__).LIBRARY
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return None
    return library


def import_those_in_use() -> None:
    """Called ahead of the first save, where a signal's handler could find one half imported."""
    for name in filter(sys.modules.get, NAMES):
        _import(name)


def owner_of(value: object) -> Library | None:
    """The library whose array, scalar or dtype this is. Only one that is imported can have any."""
    if (known := _owners.get(type(value))) is not None:
        return known
    for name in NAMES:
        if sys.modules.get(name) and (library := _import(name)) and library.owns(value):
            return _owners.setdefault(type(value), library)
    return None


@functools.cache
def for_kind(framework: LibraryName, kind: str) -> Library:
    """The library that gives back an array which was stored with this kind."""
    saved_from = next((each for each in NAMES if kind.startswith(f"{each}.")), _DEFAULT)
    name = framework or saved_from
    if (library := _import(name)) is not None:
        return library
    if framework is not None:
        title = _ENTRIES[name].title
        raise UnsupportedError(f'framework="{name}" needs {title}: pip install {name}')
    return for_kind(None, "")


@functools.lru_cache(maxsize=256)
def owner_of_tag(tag: str) -> str | None:
    """The name of the library whose values have this tag."""
    return next((name for name, entry in _ENTRIES.items() if re.fullmatch(entry.tags, tag)), None)


def for_tag(framework: LibraryName, tag: str) -> Library | None:
    """The library that rebuilds a tagged value. None if the value stays as its plain content."""
    name = owner_of_tag(tag)
    return _import(name) if name == _DEFAULT or (name and framework in (None, name)) else None


def is_built_in(type_name: str) -> bool:
    return any(re.fullmatch(entry.built_in_types, type_name) for entry in _ENTRIES.values())


def describe_dtype(dtype: Any) -> tuple[str, str]:
    """The stored name of any library's dtype, and the kind of array that it implies, if any."""
    return (owner_of(dtype) or for_kind(None, "")).describe_dtype(dtype)
