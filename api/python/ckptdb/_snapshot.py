"""Snapshot and StoredTensor, the handles for reading a commit. Neither changes the history."""

import operator
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from . import _core, arrays
from ._arguments import Globs, globs, ref_text
from ._errors import InvalidArgumentError, NotFoundError, OutOfRangeError, UnsupportedError
from ._instances import FindClass
from ._layout import TensorInfo, dense_strides
from ._load_plan import LoadPlan
from ._loader import destination, load_tree
from ._records import LoadStatus, Ref, SnapshotDiff, SnapshotInfo, TensorChange
from .arrays import Library, LibraryName


class _Attachments(Mapping[str, bytes]):
    def __init__(self, snapshot: Callable[[], _core.Snapshot]) -> None:
        self._snapshot = snapshot
        self._names = [os.fsdecode(name) for name in snapshot().attachments()]

    def __getitem__(self, name: str) -> bytes:
        if not isinstance(name, str):
            raise NotFoundError(f"there is no attachment named {name!r}")
        return self._snapshot().attachment(os.fsencode(name))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<attachments {self._names}>"


class Snapshot:
    """One immutable commit, which `Store.snapshot` opens.

    Its files stay in place until it is closed or dropped and no tensor mapped from it is left. Any
    number of threads may read it at once.
    """

    def __init__(self, native: _core.Snapshot, framework: LibraryName) -> None:
        self._native: _core.Snapshot | None = native
        self._framework = framework
        self._info = SnapshotInfo(*native.info())

    @property
    def info(self) -> SnapshotInfo:
        """This is the snapshot's `SnapshotInfo`, as it was when the snapshot was opened."""
        return self._info

    @property
    def attachments(self) -> Mapping[str, bytes]:
        """This maps the name of each attached file to its bytes, which are read when asked for."""
        return _Attachments(self._open)

    def names(self) -> list[str]:
        """Return the names of the snapshot's tensors, sorted."""
        return self._open().names()

    def tensor(self, name: str) -> "StoredTensor":
        """Return one tensor as a `StoredTensor`, which reads nothing until it is indexed."""
        info = TensorInfo._make(self._open().tensor(name))
        return StoredTensor(self._open, info, arrays.for_kind(self._framework, info.kind))

    def load(
        self,
        *,
        root: str = "",
        include: Globs = None,
        mmap: bool = False,
        verify: bool | None = None,
    ) -> Any:
        """Return the state, or the part of it under `root`, with its tensors on the CPU.

        `include` keeps only what matches one of its globs, in which `*` crosses `/`.

        Copies are always checked. With `mmap`, tensors are paged in as they are touched, and are
        checked only if `verify` is true. Writing to them never changes the store.
        """
        return self._load(root, include, bool(mmap), bool(verify), None)

    def _load(
        self, root: str, include: Globs, mmap: bool, verify: bool, find_live: FindClass | None
    ) -> Any:
        native = self._open()
        tree = native.tree(root, globs(include))
        return load_tree(native, tree, self._framework, find_live, mmap=mmap, verify=verify)

    def load_into(
        self,
        state: Any,
        *,
        root: str = "",
        strict: bool = True,
        since: "Snapshot | Ref | None" = None,
    ) -> LoadStatus:
        """Fill the tensors of `state` in place. It may hold whatever `save` takes.

        Every name, shape, dtype and tie is checked before any tensor is written. If `strict`, a
        name that only one side has raises NotFoundError, and in any case so does a state in which
        no name matches.

        `since` is the snapshot that the tensors hold now, and then only what differs is read. If it
        has been pruned, and is not given as an open Snapshot, everything is. A name may have moved,
        so with one the tensors are hashed to see what they really hold.
        """
        held = None if since is None else _native_or_ref(since)
        return LoadPlan(self._open).fill_tree(state, root, bool(strict), held)

    def diff(self, other: "Snapshot | Ref") -> SnapshotDiff:
        """Return which tensors are new, gone or changed since `other`, by their checksums."""
        return SnapshotDiff(*self._open().diff(_native_or_ref(other)))

    def changes(self, since: "Snapshot | Ref", *, root: str = "model") -> list[TensorChange]:
        """Return the values under `root` that differ from those of `since`, tensor by tensor.

        A tensor comes whole if it is new, has another dtype, shape or shards, or differs in most of
        its values. Every tensor does if `since` has been pruned, and is not an open Snapshot. Both
        versions of each page that differs are read and checked.
        """
        found = []
        for name, fields, indices, values in self._open().changes(_native_or_ref(since), root):
            info = TensorInfo._make(fields)
            library = arrays.for_kind(self._framework, info.kind)
            if indices is not None:
                info = info._replace(shape=indices.shape)
                indices = _array_over(indices, info._replace(dtype="int64", item_size=8), library)
            found.append(TensorChange(name, indices, _array_over(values, info, library)))
        return found

    def close(self) -> None:
        """Release the snapshot. Tensors that were mapped from it stay valid."""
        self._native = None

    def __enter__(self) -> "Snapshot":
        """Return the snapshot."""
        return self

    def __exit__(self, *exception: object) -> None:
        """Close the snapshot."""
        self.close()

    def __repr__(self) -> str:
        return f"<ckptdb.Snapshot {self._info.id} on {self._info.branch!r}>"

    def _open(self) -> _core.Snapshot:
        native = self._native
        if native is None:
            raise InvalidArgumentError(f"snapshot {self._info.id} is closed")
        return native


def _array_over(buffer: Any, info: TensorInfo, library: Library) -> Any:
    strides = dense_strides(info.shape)
    if 0 in info.shape:
        array = library.allocate(info, info.shape, strides)[0]
    else:
        array = library.wrap(buffer, info, strides)
    return library.finished(array, info._replace(attributes={}))


def _native_or_ref(snapshot: Snapshot | Ref) -> _core.Snapshot | str:
    return snapshot._open() if isinstance(snapshot, Snapshot) else ref_text(snapshot)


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
        """This is the tensor's name in its snapshot."""
        return self._info.name

    @property
    def dtype(self) -> Any:
        """This is the `torch.dtype` or `numpy.dtype` of what indexing returns."""
        return self._library.dtype_of(self._info)

    @property
    def shape(self) -> tuple[int, ...]:
        """This is the shape of the whole tensor."""
        return self._info.shape

    @property
    def attributes(self) -> dict[str, Any]:
        """This is a copy of the tensor's attributes, such as `requires_grad` and `dim_order`."""
        return dict(self._info.attributes)

    def __repr__(self) -> str:
        return f"<ckptdb.StoredTensor {self.name!r} {self._info.dtype} {list(self.shape)}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Read the whole tensor as a NumPy array, as `numpy.asarray` asks."""
        if copy is False:
            raise InvalidArgumentError(f"{self.name!r} is on disk, and reading it makes a copy")
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        """Read and check a slice, and return it as a new tensor."""
        ranges, result_shape = self._parse(key if isinstance(key, tuple) else (key,))
        result, address = self._library.allocate(
            self._info, result_shape, dense_strides(result_shape)
        )
        if 0 in result_shape:
            return self._library.finished(result, self._as_plain())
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
        return self._library.finished(result, self._as_plain())

    def _as_plain(self) -> TensorInfo:
        return self._info._replace(attributes={})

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
