"""NumPy's arrays and scalars."""

import functools
from collections.abc import Container, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import UnsupportedError
from .._instances import FindClass
from .._layout import TensorInfo, dim_order_attribute, is_broadcast
from ._library import Adapted, Describer, Library

_SCALAR_TAG = "numpy.scalar."

# Any other subclass means more than its items do, as a masked array does.
_ARRAY_TYPES = (np.ndarray, np.memmap)


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    # A structured dtype's name, such as void96, would not tell the user what is wrong.
    return dtype.name if dtype.names is None else str(dtype)


@functools.cache
def _find_dtype(name: str) -> np.dtype[Any] | None:
    scalar_type = np.bool_ if name == "bool" else np.sctypeDict.get(name)
    if scalar_type is None:
        try:
            import ml_dtypes
        except ModuleNotFoundError:
            return None
        scalar_type = getattr(ml_dtypes, name, None)
    is_dtype = isinstance(scalar_type, type) and issubclass(scalar_type, np.generic)
    return np.dtype(scalar_type) if is_dtype else None


def describe(array: NDArray[Any], like: TensorInfo | None = None) -> _core.Tensor:
    """`like` gives it the kind and attributes of a stored tensor."""
    flags = array.flags
    order = {} if flags.c_contiguous else dim_order_attribute(array.shape, array.strides)
    return _core.Tensor(
        _name_of(array.dtype),
        array.shape,
        array.__array_interface__["data"][0],
        array.strides,
        writable=flags.writeable,
        big_endian=array.dtype.byteorder == ">",
        kind="numpy.ndarray" if like is None else like.kind,
        attributes=order if like is None else like.attributes,
    )


def _encode_scalar(scalar: np.generic) -> tuple[str, Any, None]:
    if isinstance(scalar, np.str_ | np.bytes_):
        # NumPy's own conversions drop trailing NULs.
        plain = "".join([scalar]) if isinstance(scalar, str) else b"".join([scalar])
        return _SCALAR_TAG + type(scalar).__name__, plain, None
    describe(np.asarray(scalar))  # Refuses what no tensor could hold either.
    return _SCALAR_TAG + scalar.dtype.name, scalar.tobytes(), None


class _Describer(Describer):
    def __init__(self, to_fill: bool, read_later: Container[int] | None) -> None:
        super().__init__(to_fill, read_later)
        self._copies: dict[Hashable, NDArray[Any]] = {}
        """By view, so that tied arrays get one copy and stay tied."""
        self._forms: dict[Hashable, _core.Tensor] = {}

    def adapt(self, value: Any, name: str) -> Adapted | None:
        if type(value) not in _ARRAY_TYPES:
            return _encode_scalar(value) if isinstance(value, np.generic) else None
        self._originals.append(value)
        if self._read_later is not None:
            if (view := LIBRARY.view_of(value)) not in self._copies:
                self._copies[view] = value.copy("K")
            value = self._copies[view]
        # A model repeats a few forms many times.
        form = value.dtype, value.shape, value.strides, value.flags.writeable
        if (like := self._forms.get(form)) is None:
            like = self._forms[form] = describe(value)
        return like.at(value.__array_interface__["data"][0])


class _NumPy(Library):
    describer = _Describer

    def owns(self, value: object) -> bool:
        return issubclass(type(value), np.ndarray | np.generic)

    def describe_dtype(self, dtype: Any) -> tuple[str, str]:
        if isinstance(dtype, str):
            known = _find_dtype(dtype)
            return dtype if known is None else known.name, ""
        try:
            return _name_of(np.dtype(dtype)), "numpy.ndarray"
        except TypeError:
            raise UnsupportedError(f"{dtype!r} is not a dtype") from None

    def dtype_of(self, info: TensorInfo) -> np.dtype[Any]:
        dtype = _find_dtype(info.dtype)
        if dtype is None:
            raise UnsupportedError(
                f"{info.name!r} is {info.dtype}, which NumPy lacks; "
                'open the store with framework="torch", or pip install ml_dtypes'
            )
        return dtype

    def allocate(
        self, info: TensorInfo, shape: Sequence[int], strides: Sequence[int]
    ) -> tuple[Any, int]:
        outermost_first = sorted(range(len(shape)), key=lambda dim: -strides[dim])
        array = np.empty([shape[dim] for dim in outermost_first], self.dtype_of(info))
        if outermost_first != sorted(outermost_first):
            array = array.transpose(np.argsort(outermost_first))
        return array, array.__array_interface__["data"][0]

    def wrap(self, buffer: Any, info: TensorInfo, strides: Sequence[int]) -> Any:
        in_bytes = [stride * info.item_size for stride in strides]
        return np.ndarray(info.shape, self.dtype_of(info), buffer, strides=in_bytes)

    def decode(self, tag: str, content: Any, find_live: FindClass | None) -> Any:
        name = tag.removeprefix(_SCALAR_TAG)
        if name in ("str_", "bytes_"):
            return np.str_(content) if name == "str_" else np.bytes_(content)
        dtype = _find_dtype(name)
        if dtype is None:
            raise UnsupportedError(f"NumPy has no scalar of dtype {name!r}; ml_dtypes may add it")
        return np.frombuffer(content, dtype)[0]

    def view_of(self, array: Any) -> Hashable:
        return array.ctypes.data, array.dtype, array.shape, array.strides

    def can_fill(self, array: Any) -> bool:
        return array.flags.writeable and not is_broadcast(array.shape, array.strides)


LIBRARY = _NumPy()
