"""Reads stored tensors into arrays that exist already, for every caller that loads in place.

Adding an array checks it and changes nothing, so one that does not fit is refused before `fill`.
"""

import functools
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from . import _core, arrays
from ._adapter import Adapter
from ._errors import InvalidArgumentError, UnsupportedError
from ._layout import TensorInfo, dense_strides
from ._records import LoadStatus
from .arrays import Library

_Ranges: TypeAlias = list[tuple[int, int, int]]
"""The start, stop and step along each dimension. No ranges at all mean the whole tensor."""
_Request: TypeAlias = tuple[str, _core.Tensor, _Ranges]

_MASTER_OF = "ckptdb.master_of"
"""The attribute of an imported master weight: the dtype to which its engine had rounded it."""


def _ranges_of(offset: Sequence[int], lengths: Sequence[int]) -> _Ranges:
    return [(at, at + length, 1) for at, length in zip(offset, lengths, strict=False)]


def _library_of(array: Any, name: str) -> Library:
    if (library := arrays.owner_of(array)) is None:
        raise UnsupportedError(f"cannot fill {name!r} into a {type(array).__name__}")
    return library


def _dtype_of(array: Any, library: Library) -> str:
    return library.describe_dtype(array.dtype)[0]


def _boxes_of(array: Any, name: str) -> Iterator[tuple[Any, _Ranges]]:
    for offset, box in _library_of(array, name).boxes_of(array, name):
        yield box, _ranges_of(offset, box.shape) if offset else []


class Reads:
    """A plan's reads into its arrays, which it keeps alive. If the engine reaches them all in
    place, the same reads can be made again from other snapshots.
    """

    def __init__(
        self, requests: list[_Request], adapter: Adapter, casts: list[tuple[Any, Any]]
    ) -> None:
        self._requests = requests
        self._adapter = adapter
        self._casts = casts

    def read(self, snapshot: _core.Snapshot) -> None:
        snapshot.read(self._requests)
        self._finish()

    def update(
        self, snapshot: _core.Snapshot, since: _core.Snapshot, once_checked: Callable[[], object]
    ) -> None:
        """For arrays that hold `since`. Only what differs is read, and nothing is written until it
        has all been checked and `once_checked` has returned.
        """
        self._adapter.order_after_caller()
        snapshot.update(self._converted, since, once_checked)
        self._finish()

    @functools.cached_property
    def _converted(self) -> _core.Requests:
        return _core.Requests(self._requests)

    def _finish(self) -> None:
        self._adapter.finish_filling()
        for array, values in self._casts:
            _library_of(array, "").assign(array, values)


class LoadPlan:
    """Pairs of a stored tensor and a live array. Of a sharded array, only this rank's shards are
    read. `holder` is what messages call the owner of the arrays.
    """

    def __init__(
        self, snapshot: Callable[[], _core.Snapshot], holder: str = "state", *, casts: bool = False
    ) -> None:
        """With `casts`, an array may have another dtype than its source."""
        self._casts = casts
        self._snapshot = snapshot
        """A getter, so that a plan which outlives its load keeps no closed snapshot pinned."""
        self._holder = holder
        self._first_names: dict[Hashable, tuple[str, Any]] = {}
        """By its memory, an array's first name, and the array, which keeps that key valid."""
        self._targets: dict[int, tuple[TensorInfo, Any, Hashable]] = {}
        """By the id of each array that is still to be filled: its source, itself and its memory."""
        self._boxes: list[tuple[TensorInfo, _Ranges, Any]] = []
        self._loaded_elsewhere: list[tuple[str, Any]] = []

    def add(self, info: TensorInfo, array: Any) -> None:
        """Plans to fill an array, which must have the stored dtype and shape unless it is lazy."""
        library = _library_of(array, info.name)
        if library.is_lazy(array):
            library.dtype_of(info)
        elif (
            (dtype := _dtype_of(array, library)) != info.dtype
            and not self._casts
            and dtype != info.attributes.get(_MASTER_OF)
        ) or array.shape != info.shape:
            raise InvalidArgumentError(
                f"{info.name!r} was saved as {info.dtype} {list(info.shape)}, "
                f"and is now {dtype} {list(array.shape)}; nothing was restored"
            )
        elif not library.can_fill(array):
            raise InvalidArgumentError(f"cannot fill {info.name!r}: it is read-only or broadcast")
        self._check_tie(memory := library.view_of(array), info.name, array)
        self._targets.setdefault(id(array), (info, array, memory))

    def check_replacement(self, info: TensorInfo, array: Any) -> None:
        """Checks an array that the caller will replace, so that its dtype does not matter."""
        if not _library_of(array, info.name).is_lazy(array) and array.shape != info.shape:
            raise InvalidArgumentError(
                f"{info.name!r} has shape {list(info.shape)}, "
                f"but the {self._holder} has {list(array.shape)}"
            )
        self._check_tie(id(array), info.name, array)

    def add_box(
        self, info: TensorInfo, offset: Sequence[int], lengths: Sequence[int], array: Any
    ) -> None:
        """Plans to fill a plain array from a box of a tensor, by the rules of DCP: values are cast
        to the array's dtype, and of the boxes that go to one memory the last wins.
        """
        self._boxes.append((info, _ranges_of(offset, lengths), array))

    def add_to_page_check(self, name: str, like: Any = None) -> None:
        """Has `check_pages` cover a tensor that the caller will load itself: all of it, or only the
        boxes that this rank holds of the array `like`.
        """
        self._loaded_elsewhere.append((name, like))

    def check_pages(self) -> None:
        """Reads all that `fill` will and keeps nothing, so that damage is met before any change."""
        requests = [(info.name, ranges) for info, ranges, _ in self._boxes]
        for name, like in (*self.arrays(), *self._loaded_elsewhere):
            if like is None or _library_of(like, name).holders_of(like) is None:
                requests.append((name, []))
            else:
                requests += ((name, ranges) for _, ranges in _boxes_of(like, name))
        self._snapshot().check(requests)

    def fill(self, only: Container[int] | None = None) -> None:
        """Fills the arrays, or those whose ids are in `only`, and takes them out of the plan."""
        for key, (info, array, _) in list(self._targets.items()):
            may_differ = self._casts or _MASTER_OF in info.attributes
            if may_differ and _dtype_of(array, _library_of(array, info.name)) != info.dtype:
                # One at a time, since each is read whole before it is cast.
                del self._targets[key]
                apart = LoadPlan(self._snapshot)
                apart._boxes = [(info, ranges, box) for box, ranges in _boxes_of(array, info.name)]
                apart.fill()
        self.take_reads(only).read(self._snapshot())

    def arrays(self) -> Iterator[tuple[str, Any]]:
        """Each array that `add` has planned to fill, after the name of its source."""
        return ((info.name, array) for info, array, _ in self._targets.values())

    def take_reads(self, only: Container[int] | None = None) -> Reads:
        """As `fill`, but leaves the reading to the caller."""
        adapter = Adapter(to_fill=True)
        # Tied arrays are read once. Each is described all the same, so that it learns of the write.
        requests: dict[Hashable, _Request] = {}
        for key in [key for key in self._targets if only is None or key in only]:
            info, array, memory = self._targets.pop(key)
            if (library := _library_of(array, info.name)).is_lazy(array):
                library.materialize(array, info)
            for number, (box, ranges) in enumerate(_boxes_of(array, info.name)):
                requests[memory, number] = info.name, adapter.describe(box, info.name), ranges

        boxes, self._boxes, casts = self._boxes, [], []
        for info, ranges, array in boxes:
            library, into = _library_of(array, info.name), array
            if _dtype_of(array, library) != info.dtype:
                into, _ = library.allocate(info, array.shape, dense_strides(array.shape))
                casts.append((array, into))
            described = adapter.describe(into, info.name)
            requests[library.view_of(into), 0] = info.name, described, ranges
        return Reads(list(requests.values()), adapter, casts)

    def fill_tree(
        self, state: Any, root: str, strict: bool, since: _core.Snapshot | str | None
    ) -> LoadStatus:
        """Matches, checks and fills all the arrays of a state by the rules of `add`. The engine
        does that in one call, which is quick and can read only what has changed `since`.
        """
        adapter = Adapter(to_fill=True)
        status = LoadStatus(*self._snapshot().load_into(state, adapter, root, strict, since))
        adapter.finish_filling()
        return status

    def _check_tie(self, memory: Hashable, name: str, array: Any) -> None:
        first, _ = self._first_names.setdefault(memory, (name, array))
        if first != name and not self._snapshot().hold_the_same(first, name):
            raise InvalidArgumentError(
                f"{first!r} and {name!r} differ, but are tied in the {self._holder}"
            )
