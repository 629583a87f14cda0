"""The interface that each array library implements. Strides count items, not bytes."""

import abc
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from .. import _core
from .._instances import FindClass
from .._layout import TensorInfo

Adapted: TypeAlias = _core.Tensor | tuple[str, Any, Any]
"""An array's memory, or else the tag, content and detail of a value."""


class Describer:
    """Points the engine at one library's arrays for one call, and keeps their memory alive.

    With `to_fill` the engine will write to them. `read_later` is for a save that reads after its
    call returns: it has the ids of the arrays that may wait until then, and any other is copied
    unless it is on a GPU, where the caller waits for it to be captured.
    """

    def __init__(self, to_fill: bool, read_later: Container[int] | None) -> None:
        self._to_fill = to_fill
        self._read_later = read_later
        self._originals: list[Any] = []

    def adapt(self, value: Any, name: str) -> Adapted | None:
        """Returns None if the library cannot store a value of this type."""
        raise NotImplementedError

    def treat_like(self, array: Any, box: Any, name: str) -> None:
        """Says that `box`, which is about to be adapted, is a part of `array`."""

    def finish_filling(self) -> None:
        """Passes on to the arrays what the engine has written to their host copies."""

    def order_after_caller(self) -> None:
        """For arrays that were described a while ago: has the engine wait for the work that the
        caller has given their devices since.
        """

    def holds_up_the_caller(self) -> bool:
        """Whether any array that is not in `read_later` has been left for the engine to read."""
        return False

    def check_unchanged(self) -> None:
        """Raises ConflictError if an array in `read_later` has changed since it was described."""

    def stop_watching(self) -> None:
        """From now on, `check_unchanged` says what it would say now."""

    def release_originals(self) -> None:
        """Lets go of the arrays once they have been captured. The copies stay."""
        self._originals.clear()

    def close(self) -> int:
        """Lets go of everything. Returns how many bytes have come from devices."""
        self.release_originals()
        return 0


class Library(abc.ABC):
    """The defaults suit a library whose arrays are whole, on the host, and have no attributes."""

    describer: type[Describer]
    is_immutable = False
    """If so, `allocate` and `wrap` give arrays of NumPy, which `finished` turns into its own."""

    @abc.abstractmethod
    def owns(self, value: object) -> bool:
        """Whether the value is one of its arrays, or of its other types. Only the type decides."""

    @abc.abstractmethod
    def describe_dtype(self, dtype: Any) -> tuple[str, str]:
        """The stored name of a dtype, and the kind of array that it implies."""

    @abc.abstractmethod
    def dtype_of(self, info: TensorInfo) -> Any:
        """Raises UnsupportedError if the library has no such dtype."""

    @abc.abstractmethod
    def allocate(
        self, info: TensorInfo, shape: Sequence[int], strides: Sequence[int]
    ) -> tuple[Any, int]:
        """A new array on the host, not yet filled, and its address."""

    @abc.abstractmethod
    def wrap(self, buffer: Any, info: TensorInfo, strides: Sequence[int]) -> Any:
        """An array over `buffer`, which it keeps alive."""

    @abc.abstractmethod
    def decode(self, tag: str, content: Any, find_live: FindClass | None) -> Any:
        """Rebuilds a value that its describer has stored under a tag."""

    @abc.abstractmethod
    def view_of(self, array: Any) -> Hashable:
        """A key that is equal for two live arrays only if they are the same view of one memory."""

    @abc.abstractmethod
    def can_fill(self, array: Any) -> bool:
        """False for an array that is read-only, or broadcast so that its items overlap."""

    def assign(self, array: Any, values: Any) -> None:
        """Fills an array from another of its library and shape, which may have another dtype."""
        array[...] = values

    def finished(self, array: Any, info: TensorInfo) -> Any:
        """What a caller gets for an array from `allocate` or `wrap`, once that has its values."""
        return array

    def with_attributes(self, array: Any, info: TensorInfo) -> Any:
        """The same memory, as the kind and with the attributes that it was saved with."""
        return array

    def info_of(self, value: Any, name: str) -> TensorInfo | None:
        """How a plain or sharded array will be stored, if the library tells that without its data.
        Any other value is left to the describer.
        """
        return None

    def holders_of(self, array: Any) -> tuple[int, ...] | None:
        """The global ranks whose shards make up one copy of an array. None if it is not sharded."""
        return None

    def boxes_of(self, array: Any, name: str) -> Iterable[tuple[Sequence[int], Any]]:
        """Each box that this process holds: its offset, which is empty for a whole array, and a
        plain array over its memory.
        """
        return [((), array)]

    def is_lazy(self, array: Any) -> bool:
        """Whether the array has no dtype, shape or memory until `materialize` gives it those."""
        return False

    def materialize(self, array: Any, info: TensorInfo) -> None:
        raise NotImplementedError
