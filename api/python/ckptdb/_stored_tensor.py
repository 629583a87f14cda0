"""One tensor of a snapshot, read a slice at a time."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from ._errors import InvalidArgumentError, OutOfRangeError, UnsupportedError
from ._layout import TensorInfo, dense_strides
from ._loader import destination
from .arrays import Library


class StoredTensor:
    """A tensor in a snapshot. Indexing it reads and checks only the pages that the slice needs.

    It takes integers, slices, `...` and `None`, as NumPy does, and returns a new row-major tensor.
    A slice that overhangs the end is cut short; one that lies wholly outside is an error.
    """

    def __init__(
        self, snapshot: Callable[[], _core.Snapshot], info: TensorInfo, library: Library
    ) -> None:
        self._snapshot = snapshot
        self._info = info
        self._library = library

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def dtype(self) -> Any:
        """The `torch.dtype` or `numpy.dtype` of what indexing returns."""
        return self._library.dtype_of(self._info)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._info.shape

    @property
    def attributes(self) -> dict[str, Any]:
        """Such as `requires_grad` and `dim_order`."""
        return dict(self._info.attributes)

    def __repr__(self) -> str:
        return f"<ckptdb.StoredTensor {self.name!r} {self._info.dtype} {list(self.shape)}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise InvalidArgumentError(f"{self.name!r} is on disk, and reading it makes a copy")
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        ranges, result_shape = self._parse(key if isinstance(key, tuple) else (key,))
        result, address = self._library.allocate(
            self._info, result_shape, dense_strides(result_shape)
        )
        if 0 in result_shape:
            return result
        counts = [len(indices) for indices in ranges]
        strides = dense_strides(counts)
        rising = []
        for dim, indices in enumerate(ranges):
            # The engine reads upwards, so a falling range fills the result from its far end.
            if indices.step < 0:
                address += (counts[dim] - 1) * strides[dim] * self._info.item_size
                strides[dim] = -strides[dim]
            low, high = sorted((indices[0], indices[-1]))
            rising.append((low, high + 1, abs(indices.step) if low < high else 1))
        into = destination(self._info, counts, address, strides)
        self._snapshot().read([(self.name, into, rising)])
        return result

    def _parse(self, key: tuple[Any, ...]) -> tuple[list[range], list[int]]:
        """The indices to take along each dimension, and the shape to give the result."""
        ellipses = sum(part is Ellipsis for part in key)
        unnamed = len(self.shape) - sum(part is not None and part is not Ellipsis for part in key)
        if unnamed < 0 or ellipses > 1:
            raise OutOfRangeError(f"too many indices for {self.name!r}, of shape {self.shape}")
        ranges: list[range] = []
        result_shape: list[int] = []
        for part in key if ellipses else (*key, Ellipsis):
            if part is None:
                result_shape.append(1)
            elif part is Ellipsis:
                lengths = self.shape[len(ranges) : len(ranges) + unnamed]
                ranges.extend(map(range, lengths))
                result_shape.extend(lengths)
            else:
                ranges.append(self._indices(part, len(ranges)))
                if isinstance(part, slice):
                    result_shape.append(len(ranges[-1]))
        return ranges, result_shape

    def _indices(self, part: Any, dim: int) -> range:
        length = self.shape[dim]
        try:
            if isinstance(part, slice):
                indices = range(length)[part]
                bounds = [operator.index(b) for b in (part.start, part.stop) if b is not None]
                if indices or all(abs(bound) <= length for bound in bounds) or length == 0:
                    return indices
            elif isinstance(part, bool) or getattr(part, "ndim", 0) > 0:
                raise TypeError
            elif -length <= (index := operator.index(part)) < length:
                return range(index % length, index % length + 1)
        except TypeError:
            raise UnsupportedError(
                f"{self.name!r} takes integers, slices, ... and None as indices, not {part!r}"
            ) from None
        except ValueError as error:
            raise InvalidArgumentError(f"cannot slice {self.name!r}: {error}") from None
        raise OutOfRangeError(
            f"{part} is out of range for dimension {dim} of {self.name!r}, of length {length}"
        )
