"""Values that are stored as a tag and plain content: which tag each has, and what rebuilds it."""

import dataclasses
import enum
import struct
from collections.abc import Callable
from typing import Any, TypeVar

from . import _instances, arrays
from ._errors import InvalidArgumentError, UnsupportedError
from ._instances import FindClass, full_name
from ._standard_types import CODECS, FIXED

T = TypeVar("T")

_KEY = "python.key"
_RECORD_TAGS = (_instances.OBJECT, _instances.ENUM, _instances.NAMED_TUPLE, _instances.SUBCLASS)
_RESERVED = ("ckptdb.", "python.", *(f"{name}." for name in arrays.NAMES))
_NATIVE_TYPES = (type(None), bool, int, float, str, bytes, list, tuple, dict)
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
)

_STANDARD = {f"python.{cls.__name__}": codec for cls, codec in CODECS.items()}
_encoders: dict[type, tuple[str, Callable[[Any], Any]]] = {}
_decoders: dict[str, Callable[[Any], Any]] = {}


def register_type(
    cls: type[T],
    name: str | None = None,
    encode: Callable[[T], Any] | None = None,
    decode: Callable[[Any], T] | None = None,
) -> type[T]:
    """Let instances of exactly `cls` be saved, and come back as `cls`. It returns `cls`.

    A dataclass, an enum or a named tuple needs nothing more. For any other class, `encode` turns an
    instance into anything that can be saved, tensors included, and `decode` turns that back. The
    store keeps only `name`, so a program that loads it registers the same name.
    """
    if not isinstance(cls, type):
        raise UnsupportedError(f"register_type takes a class, not {cls!r}")
    if (name, encode, decode) == (None, None, None) and (
        dataclasses.is_dataclass(cls)
        or issubclass(cls, enum.Enum)
        or _instances.is_named_tuple(cls)
    ):
        _instances.registered[full_name(cls)] = cls
        return cls
    if not (callable(encode) and callable(decode)):
        raise UnsupportedError(
            "register_type takes a class, a name and two functions; "
            "only a dataclass, an enum or a named tuple can be given alone"
        )
    if cls in _NATIVE_TYPES or cls in FIXED or arrays.is_built_in(full_name(cls)):
        raise InvalidArgumentError(f"{cls.__name__} is built in, and cannot be registered")
    if not isinstance(name, str) or not name or name.startswith(_RESERVED):
        raise InvalidArgumentError(
            f"{name!r} cannot name a type; give text that starts with none of {_RESERVED}"
        )
    for other, (tag, _) in _encoders.items():
        # A class that is defined again, as in a notebook, may take its own name again.
        if tag == name and full_name(other) != full_name(cls):
            raise InvalidArgumentError(f"{name!r} is already registered for {full_name(other)}")
    _encoders[cls] = name, encode
    _decoders[name] = decode
    _instances.registered[full_name(cls)] = cls  # For what was saved before this was called.
    return cls


def has_own_encoder(cls: type) -> bool:
    return cls in _encoders


def encode(value: Any) -> tuple[str, Any, Any] | None:
    """The tag, content and detail of a value whose type is standard or has its own encoder."""
    cls = type(value)
    if cls in _encoders:
        tag, encoder = _encoders[cls]
        return tag, encoder(value), None
    return (f"python.{cls.__name__}", *CODECS[cls].encode(value)) if cls in CODECS else None


def decode(
    framework: arrays.LibraryName,
    tag: str,
    content: Any,
    detail: Any,
    *,
    find_live: FindClass | None = None,
) -> Any:
    if tag in _decoders:
        return _decoders[tag](content)
    if tag == _KEY:
        return detail
    if tag not in _STANDARD and tag not in _RECORD_TAGS and arrays.owner_of_tag(tag) is None:
        raise UnsupportedError(
            f"the snapshot holds a value of type {tag!r}; "
            "call ckptdb.register_type for it, or leave it out with root= or include="
        )
    try:
        if tag in _STANDARD:
            return _STANDARD[tag].decode(content, detail)
        if tag in _RECORD_TAGS:
            content = _instances.decode(tag, content, detail)
        if tag.startswith("python."):
            return _instances.rebuilt(content, find_live)
        library = arrays.for_tag(framework, tag)
        return content if library is None else library.decode(tag, content, find_live)
    except _MALFORMED as error:
        raise UnsupportedError(f"the stored {tag} cannot be rebuilt: {error}") from error
