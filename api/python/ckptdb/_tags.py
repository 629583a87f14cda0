"""Types that are stored as a tag and plain content: Python's own, and the user's."""

import io
import struct
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import _frameworks, _numpy
from ._errors import InvalidArgumentError, UnsupportedError

T = TypeVar("T")

_ORDERED_DICT = "python.OrderedDict"
_TORCH_TAGS = ("torch.Size", "torch.dtype", "torch.device", "torch.sparse", "torch.quantized")
_RESERVED = ("ckptdb.", "numpy.", "python.", "torch.")
_NATIVE_TYPES = (type(None), bool, int, float, str, bytes, list, tuple, dict, np.ndarray)


class _Encoder(NamedTuple):
    tag: str
    encode: Callable[[Any], Any]


_BUILT_IN: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    OrderedDict: (dict, OrderedDict),
    Counter: (dict, Counter),
    set: (list, set),
    frozenset: (list, frozenset),
    bytearray: (bytes, bytearray),
    io.BytesIO: (io.BytesIO.getvalue, io.BytesIO),
    complex: (
        lambda number: struct.pack("<2d", number.real, number.imag),
        lambda packed: complex(*struct.unpack("<2d", packed)),
    ),
}
_encoders = {cls: _Encoder(f"python.{cls.__name__}", pair[0]) for cls, pair in _BUILT_IN.items()}
_decoders = {f"python.{cls.__name__}": pair[1] for cls, pair in _BUILT_IN.items()}


def register_type(
    cls: type[T], name: str, encode: Callable[[T], Any], decode: Callable[[Any], T]
) -> None:
    """Let states hold instances of exactly `cls`.

    `encode` turns one into anything that can be saved, tensors included, and `decode` turns that
    back. The store keeps only `name`, so a program that loads it registers the same name.
    `load_into` fills the tensors that `encode` returns, which must then be the instance's own.
    """
    if not (isinstance(cls, type) and callable(encode) and callable(decode)):
        raise UnsupportedError("register_type takes a class, a name and two functions")
    if cls in _NATIVE_TYPES or cls in _BUILT_IN or full_name(cls) in _TORCH_TAGS:
        raise InvalidArgumentError(f"{cls.__name__} is built in, and cannot be registered")
    if not isinstance(name, str) or not name or name.startswith(_RESERVED):
        raise InvalidArgumentError(
            f"{name!r} cannot name a type; give text that starts with none of {_RESERVED}"
        )
    for other, encoder in _encoders.items():
        # A class that is defined again, as in a notebook, may take its own name again.
        if encoder.tag == name and full_name(other) != full_name(cls):
            raise InvalidArgumentError(f"{name!r} is already registered for {full_name(other)}")
    _encoders[cls] = _Encoder(name, encode)
    _decoders[name] = decode


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")


def encode(value: Any) -> tuple[str, Any, Any] | None:
    """The tag, content and detail of a value whose type is built in or registered."""
    encoder = _encoders.get(type(value))
    if encoder is None:
        return None
    # A state_dict carries its modules' versions here, and load_state_dict reads them.
    detail = getattr(value, "_metadata", None) if encoder.tag == _ORDERED_DICT else None
    return encoder.tag, encoder.encode(value), detail


def decode(framework: _frameworks.FrameworkName, tag: str, content: Any, detail: Any) -> Any:
    if tag in _decoders:
        value = _decoders[tag](content)
        if tag == _ORDERED_DICT and detail is not None:
            value._metadata = detail
        return value
    if tag.startswith(_numpy.SCALAR_TAG):
        return _numpy.decode_scalar(tag, content)
    if tag not in _TORCH_TAGS:
        raise UnsupportedError(
            f"the snapshot holds a value of type {tag!r}; "
            "call ckptdb.register_type for it, or leave it out with root= or include="
        )
    if framework == "numpy" or _frameworks.torch_if_installed() is None:
        return content
    from . import _torch_values

    try:
        return _torch_values.DECODERS[tag](content)
    except (RuntimeError, LookupError, TypeError) as error:
        raise UnsupportedError(f"PyTorch refuses the stored {tag}: {error}") from error
