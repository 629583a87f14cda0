"""Reading one snapshot."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import _core, _tags, arrays
from ._arguments import Globs, globs, ref_text
from ._errors import InvalidArgumentError, NotFoundError
from ._instances import FindClass
from ._layout import TensorInfo
from ._load_plan import LoadPlan
from ._loader import load_tensors, map_tensors
from ._records import LoadStatus, Ref, SnapshotDiff, SnapshotInfo
from ._stored_tensor import StoredTensor
from .arrays import LibraryName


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
    """One immutable commit, from `Store.snapshot`.

    Its files stay in place until it is closed or dropped and no tensor mapped from it is left.
    Any number of threads may read it at once.
    """

    def __init__(self, native: _core.Snapshot, framework: LibraryName) -> None:
        self._native: _core.Snapshot | None = native
        self._framework = framework
        self._info = SnapshotInfo(*native.info())

    @property
    def info(self) -> SnapshotInfo:
        return self._info

    @property
    def attachments(self) -> Mapping[str, bytes]:
        """The files kept with it, each read when it is asked for."""
        return _Attachments(self._open)

    def names(self) -> list[str]:
        """The names of its tensors, sorted."""
        return self._open().names()

    def tensor(self, name: str) -> StoredTensor:
        """One tensor, unread. Index it to read a slice."""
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
        """The state, or the part of it under `root`, with its tensors on the CPU.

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
        if mmap:
            tensors = map_tensors(native, tree, self._framework, verify)
        else:
            infos = map(TensorInfo._make, tree.tensors())
            tensors = load_tensors(native, infos, self._framework, mmap=False, verify=False)
        return tree.build(
            tensors, functools.partial(_tags.decode, self._framework, find_live=find_live)
        )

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
        return LoadPlan(self._open()).fill_tree(state, root, bool(strict), held)

    def diff(self, other: "Snapshot | Ref") -> SnapshotDiff:
        """Which tensors are new, gone or changed since `other`, found from their checksums."""
        return SnapshotDiff(*self._open().diff(_native_or_ref(other)))

    def close(self) -> None:
        """Release the snapshot. Tensors that were mapped from it stay valid."""
        self._native = None

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ckptdb.Snapshot {self._info.id} on {self._info.branch!r}>"

    def _open(self) -> _core.Snapshot:
        native = self._native
        if native is None:
            raise InvalidArgumentError(f"snapshot {self._info.id} is closed")
        return native


def _native_or_ref(snapshot: Snapshot | Ref) -> _core.Snapshot | str:
    return snapshot._open() if isinstance(snapshot, Snapshot) else ref_text(snapshot)
