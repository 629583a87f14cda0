"""Values that are stored as a tag, content and detail: the standard library's types, and those
that a program registers. Decoding imports and runs no code that a store names.
"""

import argparse
import dataclasses
import datetime
import enum
import io
import pathlib
import struct
import types
import zoneinfo
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from . import _instances, arrays
from ._errors import InvalidArgumentError, UnsupportedError
from ._instances import FindClass, full_name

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


class Codec(NamedTuple):
    encode: Callable[[Any], tuple[Any, Any]]
    decode: Callable[[Any, Any], Any]


def _without_detail(encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> Codec:
    return Codec(lambda value: (encode(value), None), lambda content, _: decode(content))


def _decode_ordered_dict(content: Any, metadata: Any) -> Any:
    value: Any = OrderedDict(content)
    if metadata is not None:
        value._metadata = metadata
    return value


_FACTORIES = {
    cls.__name__: cls
    for cls in (bool, int, float, str, bytes, list, tuple, dict, set, Counter, OrderedDict, deque)
}


def _encode_defaultdict(value: defaultdict[Any, Any]) -> tuple[Any, str | None]:
    factory = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise UnsupportedError(
            f"it is a defaultdict whose factory, {factory!r}, is not a built-in type; "
            "a store holds no code, so convert it to a dict"
        )
    return dict(value), None if factory is None else factory.__name__


def _decode_defaultdict(content: Any, factory: str | None) -> Any:
    return defaultdict(None if factory is None else _FACTORIES[factory], content)


def _namespace(cls: type) -> Codec:
    def decode(content: Any) -> Any:
        value = cls()
        vars(value).update(content)
        return value

    return _without_detail(lambda value: dict(vars(value)), decode)


def _clock_time(cls: type[datetime.datetime | datetime.time]) -> Codec:
    def encode(value: Any) -> tuple[str, Any]:
        if value.tzinfo is not None and type(value.tzinfo) not in CODECS:
            raise UnsupportedError(f"its time zone, {value.tzinfo!r}, is no timezone or ZoneInfo")
        return value.isoformat(), (value.tzinfo, value.fold)

    return Codec(encode, lambda text, at: cls.fromisoformat(text).replace(tzinfo=at[0], fold=at[1]))


def _zone_name(zone: zoneinfo.ZoneInfo) -> str:
    if zone.key is None:
        raise UnsupportedError("its time zone was read from a file, and has no name")
    return zone.key


_FIXED: dict[type, Codec] = {
    # A state_dict carries its modules' versions in `_metadata`, and load_state_dict reads them.
    OrderedDict: Codec(lambda d: (dict(d), getattr(d, "_metadata", None)), _decode_ordered_dict),
    Counter: _without_detail(dict, Counter),
    set: _without_detail(list, set),
    frozenset: _without_detail(list, frozenset),
    bytearray: _without_detail(bytes, bytearray),
    io.BytesIO: _without_detail(io.BytesIO.getvalue, io.BytesIO),
    complex: _without_detail(
        lambda number: struct.pack("<2d", number.real, number.imag),
        lambda packed: complex(*struct.unpack("<2d", packed)),
    ),
}
"""A program may register its own functions for any other type, but not for these."""

CODECS: dict[type, Codec] = _FIXED | {
    defaultdict: Codec(_encode_defaultdict, _decode_defaultdict),
    deque: Codec(lambda items: (list(items), items.maxlen), deque),
    range: _without_detail(lambda r: (r.start, r.stop, r.step), lambda parts: range(*parts)),
    argparse.Namespace: _namespace(argparse.Namespace),
    types.SimpleNamespace: _namespace(types.SimpleNamespace),
    pathlib.PosixPath: _without_detail(str, pathlib.PosixPath),
    pathlib.PurePosixPath: _without_detail(str, pathlib.PurePosixPath),
    pathlib.PureWindowsPath: _without_detail(str, pathlib.PureWindowsPath),
    datetime.date: _without_detail(datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.datetime: _clock_time(datetime.datetime),
    datetime.time: _clock_time(datetime.time),
    datetime.timedelta: _without_detail(
        lambda span: (span.days, span.seconds, span.microseconds),
        lambda parts: datetime.timedelta(*parts),
    ),
    datetime.timezone: _without_detail(
        lambda zone: zone.__getinitargs__(), lambda parts: datetime.timezone(*parts)
    ),
    zoneinfo.ZoneInfo: _without_detail(_zone_name, zoneinfo.ZoneInfo),
}


_STANDARD = {f"python.{cls.__name__}": codec for cls, codec in CODECS.items()}
_encoders: dict[type, tuple[str, Callable[[Any], Any]]] = {}
_decoders: dict[str, Callable[[Any], Any]] = {}


def register_type(
    cls: type[T],
    name: str | None = None,
    encode: Callable[[T], Any] | None = None,
    decode: Callable[[Any], T] | None = None,
) -> type[T]:
    """Let instances of exactly `cls` be saved, and come back as `cls`. Return `cls`.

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
    if cls in _NATIVE_TYPES or cls in _FIXED or arrays.is_built_in(full_name(cls)):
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
