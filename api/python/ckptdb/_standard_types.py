"""Types of Python's standard library, as the content and detail of a tag."""

import argparse
import datetime
import io
import pathlib
import struct
import types
import zoneinfo
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ._errors import UnsupportedError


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


FIXED: dict[type, Codec] = {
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

CODECS: dict[type, Codec] = FIXED | {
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
