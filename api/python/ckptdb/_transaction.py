"""Changing a snapshot in place.

Pages are row-major, but a fused optimizer silently goes wrong unless a parameter and its moments
keep one order of dimensions. So a permuted tensor is edited as a copy, which commits write back.
"""

import math
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _core, arrays
from ._adapter import Adapter
from ._arguments import integer, properties_of, shape_of
from ._layout import TensorInfo, is_row_major, row_major_strides, saved_strides
from ._records import SnapshotInfo
from ._save_options import Encoding, SaveOptions
from .arrays import Adapted, LibraryName


class _Copy(NamedTuple):
    info: TensorInfo
    buffer: NDArray[np.uint8]
    items: NDArray[Any]
    """Over `buffer`."""
    mapped_items: NDArray[Any]


def _items(buffer: Any, info: TensorInfo, strides: Any) -> NDArray[Any]:
    """As bits, which compare equal even where they are NaN."""
    dtype = f"u{info.item_size}" if info.item_size in (1, 2, 4, 8) else f"V{info.item_size}"
    return np.ndarray(info.shape, dtype, buffer, strides=[n * info.item_size for n in strides])


class _PermutedCopies:
    def __init__(self) -> None:
        self._copies: dict[int, _Copy] = {}
        """By the address of the mapping, which tied names share."""

    def has(self, mapping: Any) -> bool:
        return np.frombuffer(mapping, np.uint8).ctypes.data in self._copies

    def of(self, mapping: _core.Mapping, info: TensorInfo) -> tuple[NDArray[np.uint8], Any]:
        """The memory of the copy, and its strides."""
        mapped = _items(mapping, info, row_major_strides(info.shape))
        if (copy := self._copies.get(mapped.ctypes.data)) is None:
            buffer = np.empty(math.prod(info.shape) * info.item_size, np.uint8)
            copy = _Copy(info, buffer, _items(buffer, info, saved_strides(info)), mapped)
            copy.items[...] = mapped
            self._copies[mapped.ctypes.data] = copy
        return copy.buffer, saved_strides(copy.info)

    def write_back(self) -> None:
        """Only what has changed, so that the other pages stay shared."""
        for _, _, items, mapped in self._copies.values():
            np.copyto(mapped, items, where=items != mapped)

    def mapping_for(self, array: Any, described: _core.Tensor) -> _core.Tensor | None:
        """The mapping, if this array is the very view that stands for it."""
        library, given = arrays.owner_of(array), TensorInfo._make(described.info(""))
        for info, buffer, _, mapped in self._copies.values():
            if library is None or (info.dtype, info.shape) != (given.dtype, given.shape):
                continue
            copy = library.wrap(buffer, info, saved_strides(info))
            if library.view_of(copy) == library.view_of(array):
                self.write_back()
                return _core.Tensor(
                    info.dtype,
                    info.shape,
                    mapped.ctypes.data,
                    mapped.strides,
                    kind=info.kind,
                    attributes=info.attributes,
                )
        return None


class _EditAdapter(Adapter):
    """Gives the engine the mapping in place of its copy, so that assigning the copy is a tie."""

    def __init__(self, copies: _PermutedCopies) -> None:
        super().__init__()
        self._permuted = copies

    def __call__(self, value: Any, name: str) -> Adapted:
        adapted = super().__call__(value, name)
        if not isinstance(adapted, _core.Tensor):
            return adapted
        return self._permuted.mapping_for(value, adapted) or adapted


class Transaction:
    """An edit, which `Store.edit` begins. No reader sees a change until it is committed.

    As a context manager it commits on exit if anything has changed, and an exception drops what has
    not been committed. Nothing may write to its tensors during a commit. It cannot be iterated; use
    `names`.

    The dict `properties` has what the next commit will record. At first it has the properties of
    the snapshot that is being edited.
    """

    properties: dict[str, Any]
    __iter__ = None  # Otherwise Python would iterate by indexing with integers.

    def __init__(self, native: _core.Transaction, framework: LibraryName) -> None:
        self._native = native
        self._framework = framework
        self._closed = False
        self._permuted = _PermutedCopies()
        self.properties = native.properties()

    def names(self) -> list[str]:
        """Return the names of the edit's tensors as they now stand, sorted."""
        return self._native.names()

    def tensor(self, name: str) -> Any:
        """Return a tensor whose memory is a private mapping. Each commit finds what was written.

        A permuted tensor keeps its order of dimensions, and so is a copy. Either stays valid, as
        ordinary memory, after it is replaced or the edit ends.
        """
        mapping, fields = self._native.tensor(name)
        info = TensorInfo._make(fields)
        library = arrays.for_kind(self._framework, info.kind)
        if 0 in info.shape:
            return library.allocate(info, info.shape, saved_strides(info))[0]
        if is_row_major(info) and not self._permuted.has(mapping):
            return library.wrap(mapping, info, saved_strides(info))
        buffer, strides = self._permuted.of(mapping, info)
        return library.wrap(buffer, info, strides)

    def create(self, name: str, shape: int | Sequence[int], dtype: Any) -> Any:
        """Add a tensor of zeros, which take neither memory nor disk, and return it.

        `dtype` is PyTorch's, NumPy's or a name, and the first two also set the kind of tensor.
        """
        dtype_name, kind = arrays.describe_dtype(dtype)
        lengths = shape_of(shape)
        # A dtype that cannot be handed back is refused before anything is added.
        _core.Tensor(dtype_name, (), 0, ())
        arrays.for_kind(self._framework, kind).dtype_of(
            TensorInfo(name, name, dtype_name, 0, lengths, kind, {})
        )
        self._native.create(name, dtype_name, lengths, kind)
        return self.tensor(name)

    def set_attributes(self, name: str, attributes: Mapping[str, Any]) -> None:
        """Add attributes to a tensor, in place of any of the same names."""
        self._native.set_attributes(name, properties_of(attributes))

    def __getitem__(self, name: str) -> Any:
        """Return `tensor(name)`."""
        return self.tensor(name)

    def __setitem__(self, name: str, value: Any) -> None:
        """Add or replace anything that `save` takes. Tensors are copied now."""
        self._native.set(name, value, _EditAdapter(self._permuted))

    def __delitem__(self, name: str) -> None:
        """Remove a tensor or any other value."""
        self._native.erase(name)

    def __contains__(self, name: object) -> bool:
        """Return whether the edit now has anything of this name."""
        return isinstance(name, str) and self._native.contains(name)

    def commit(
        self,
        *,
        step: int | None = None,
        tag: str | None = None,
        encoding: Encoding = SaveOptions.encoding,
    ) -> SnapshotInfo:
        """Make the next snapshot on the branch, and return its info. The edit stays open.

        Without `step`, the step stays as it was. This raises ConflictError if the branch has moved.
        After any error the edit is as it was.
        """
        step = None if step is None else integer("step", step)
        properties = properties_of(self.properties)
        self._permuted.write_back()
        return SnapshotInfo(*self._native.commit(properties, step, tag, encoding, always=True))

    def close(self) -> None:
        """End the edit, and drop what has not been committed."""
        self._closed = True
        self._permuted = _PermutedCopies()
        self._native.close()

    def __enter__(self) -> "Transaction":
        """Return the edit."""
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        """Commit any changes, unless an exception was raised, and close the edit."""
        try:
            if kind is None and not self._closed:
                properties = properties_of(self.properties)
                self._permuted.write_back()
                self._native.commit(properties, None, None, SaveOptions.encoding, always=False)
        finally:
            self.close()
