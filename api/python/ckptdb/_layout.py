"""TensorInfo, and the strides that a stored tensor comes back with, whatever the array library."""

import functools
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple


class TensorInfo(NamedTuple):
    name: str
    tied_to: str
    dtype: str
    item_size: int
    shape: tuple[int, ...]
    kind: str
    attributes: dict[str, Any]


@functools.lru_cache(maxsize=1024)
def row_major_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Remembered, because a model repeats a few shapes many times."""
    return tuple(dense_strides(shape))


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> list[int]:
    """Strides in items, with the dimensions in `order` from outermost to innermost."""
    strides = [1] * len(shape)
    step = 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= shape[dim] or 1
    return strides


def dim_order_attribute(shape: Sequence[int], strides: Sequence[int]) -> dict[str, Any]:
    """Records the order of a permuted tensor's dimensions. A broadcast one has no order."""
    dims = range(len(shape))
    if 0 in shape or any(strides[dim] == 0 for dim in dims):
        return {}
    order = sorted(dims, key=lambda dim: (-abs(strides[dim]), shape[dim] == 1))
    return {} if order == list(dims) else {"dim_order": order}


def _saved_dim_order(info: TensorInfo) -> list[int] | None:
    order = info.attributes.get("dim_order")
    is_valid = (
        isinstance(order, list)
        and all(type(dim) is int for dim in order)
        and sorted(order) == list(range(len(info.shape)))
    )
    return order if is_valid else None


def saved_strides(info: TensorInfo) -> Sequence[int]:
    """The strides that a tensor comes back with."""
    if "dim_order" not in info.attributes:
        return row_major_strides(info.shape)
    return dense_strides(info.shape, _saved_dim_order(info))


def is_row_major(info: TensorInfo) -> bool:
    """Whether the stored bytes can serve as they are. Dimensions of length one lie anywhere."""
    if "dim_order" not in info.attributes:
        return True
    order = [dim for dim in _saved_dim_order(info) or () if info.shape[dim] != 1]
    return order == sorted(order)


def spread(name: str, choices: int) -> int:
    """Picks one of several equal copies to write, so that their holders share the work."""
    return zlib.crc32(name.encode(errors="surrogatepass")) % choices


def is_broadcast(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether several items lie at one address, because a dimension's stride is zero."""
    if 0 not in strides or 0 in shape:
        return False
    return any(length > 1 and stride == 0 for length, stride in zip(shape, strides, strict=True))
