"""JAX's arrays. They never change, so they are read through NumPy, and loaded as NumPy's first."""

from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.lax.lax import _convert_element_type
from numpy.typing import NDArray

from .._errors import InvalidArgumentError, UnsupportedError
from .._instances import FindClass
from .._layout import TensorInfo, spread
from . import _numpy
from ._library import Adapted, Describer, Library

KIND = "jax.Array"
KEY_TYPE = "jax.key_impl"
"""The attribute of a typed key, which is stored as its data: the name of its generator."""
_WEAK_TYPE = "jax.weak_type"
"""An array that was made from Python's numbers gives way to another's dtype in an operation."""
_ALIGNMENT = 64
"""On the host, JAX takes memory that is aligned like this without a copy."""


def is_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def key_type_of(dtype: Any) -> str:
    return str(dtype._impl.name)


def can_hold(dtype: np.dtype[Any]) -> bool:
    """Unless it is told otherwise, JAX cuts 64 bits down to 32 without a word."""
    return bool(jax.dtypes.canonicalize_dtype(dtype) == dtype)


def with_stored_type(array: Any, info: TensorInfo) -> Any:
    if isinstance(key_type := info.attributes.get(KEY_TYPE), str):
        try:
            return jax.random.wrap_key_data(array, impl=key_type)
        except (TypeError, ValueError) as error:
            raise UnsupportedError(f"the key {info.name!r} cannot be rebuilt: {error}") from None
    is_weak = info.attributes.get(_WEAK_TYPE) is True
    return _convert_element_type(array, array.dtype, weak_type=True) if is_weak else array


def _data_of(array: Any, name: str) -> Any:
    if isinstance(array, jax.core.Tracer):
        raise UnsupportedError(f"{name!r} is being traced; save it outside jax.jit")
    if array.is_deleted():
        raise InvalidArgumentError(
            f"{name!r} has been deleted, or donated to a function; save what that returned"
        )
    return jax.random.key_data(array) if is_key(array) else array


class _Describer(Describer):
    def __init__(self, to_fill: bool, read_later: Container[int] | None) -> None:
        super().__init__(to_fill, read_later)
        self._addresses: set[int] = set()
        self._copies: list[NDArray[Any]] = []

    def adapt(self, value: Any, name: str) -> Adapted | None:
        if self._to_fill:
            raise UnsupportedError("an array of JAX cannot change; load it instead")
        info, data = LIBRARY.info_of(value, name), _data_of(value, name)
        if not (data.is_fully_addressable or data.is_fully_replicated):
            raise UnsupportedError("it is sharded over processes; use ckptdb.jax.Checkpointer")
        host = np.asarray(data)
        # One array under two names is no tie, which a reader could then change through either.
        if host.ctypes.data in self._addresses or self._read_later is not None:
            self._copies.append(host := host.copy())
        self._addresses.add(host.ctypes.data)
        self._originals.append(host)
        return _numpy.describe(host, like=info)


class _Jax(Library):
    describer = _Describer
    is_immutable = True

    def owns(self, value: object) -> bool:
        return issubclass(type(value), jax.Array | jax.core.Tracer)

    def describe_dtype(self, dtype: Any) -> tuple[str, str]:
        return _numpy.LIBRARY.describe_dtype(dtype)[0], KIND

    def dtype_of(self, info: TensorInfo) -> np.dtype[Any]:
        return _numpy.LIBRARY.dtype_of(info)

    def allocate(
        self, info: TensorInfo, shape: Sequence[int], strides: Sequence[int]
    ) -> tuple[Any, int]:
        size = int(np.prod(shape, dtype=np.int64)) * info.item_size
        if size == 0:
            return _numpy.LIBRARY.allocate(info, shape, strides)
        buffer = np.empty(size + _ALIGNMENT, np.uint8)
        aligned = buffer[-buffer.ctypes.data % _ALIGNMENT :][:size]
        return self.wrap(aligned, info._replace(shape=tuple(shape)), strides), aligned.ctypes.data

    def wrap(self, buffer: Any, info: TensorInfo, strides: Sequence[int]) -> Any:
        return _numpy.LIBRARY.wrap(buffer, info, strides)

    def finished(self, array: Any, info: TensorInfo) -> Any:
        return with_stored_type(jax.device_put(array), info) if can_hold(array.dtype) else array

    def decode(self, tag: str, content: Any, find_live: FindClass | None) -> Any:
        raise UnsupportedError(f"JAX has no value with the tag {tag!r}")

    def view_of(self, array: Any) -> Hashable:
        return object() if self.owns(array) else _numpy.LIBRARY.view_of(array)

    def can_fill(self, array: Any) -> bool:
        return False

    def info_of(self, value: Any, name: str) -> TensorInfo:
        data = _data_of(value, name)
        attributes: dict[str, Any] = {_WEAK_TYPE: True} if data.weak_type else {}
        attributes |= {KEY_TYPE: key_type_of(value.dtype)} if is_key(value) else {}
        dtype = data.dtype
        return TensorInfo(name, name, dtype.name, dtype.itemsize, data.shape, KIND, attributes)

    def holders_of(self, array: Any) -> tuple[int, ...] | None:
        # An array on one process's devices may be part of every process's tree.
        if jax.process_count() == 1:
            return None
        return tuple(sorted({device.process_index for device in array.sharding.device_set}))

    def boxes_of(self, array: Any, name: str) -> Iterable[tuple[Sequence[int], Any]]:
        """Of a shard that several devices hold, only one device's is given."""
        data = _data_of(array, name)
        if data.size == 0:
            return []
        sharding = data.sharding
        replicas = sharding.num_devices * np.prod(sharding.shard_shape(data.shape)) // data.size
        chosen = spread(name, int(replicas))
        shards = [each for each in data.addressable_shards if each.replica_id == chosen]
        for shard in shards:
            shard.data.copy_to_host_async()
        return [
            ([part.start or 0 for part in each.index], np.asarray(each.data)) for each in shards
        ]


LIBRARY = _Jax()
