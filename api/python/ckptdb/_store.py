"""Store, the handle for saving and for looking after the history, and the functions that open
or repair a store.
"""

import os
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Literal

from . import _core, _pending, arrays
from ._adapter import Adapter
from ._arguments import (
    Globs,
    PathArgument,
    best_rule,
    byte_count,
    globs,
    integer,
    keep_best_rule,
    one_of,
    path_text,
    properties_of,
    ref_text,
    seconds,
)
from ._buckets import StorageOptions, connecting_with
from ._errors import InvalidArgumentError
from ._records import (
    CompactReport,
    DamagedTensor,
    Ref,
    RepairReport,
    SnapshotInfo,
    StoreStats,
    VerifyReport,
)
from ._save_options import Attachment, Encoding, SaveOptions
from ._snapshot import Snapshot
from ._transaction import Transaction
from .arrays import LibraryName


def open(
    path: PathArgument,
    mode: Literal["r", "a"] = "r",
    *,
    framework: LibraryName = None,
    threads: int | None = None,
    private_memory_limit: int | None = None,
    staging_budget: int | None = None,
    saves_in_flight: int = 2,
    storage_options: StorageOptions = None,
    cache: PathArgument | None = None,
    cache_limit: int | None = None,
) -> "Store":
    """Open the store at `path`, which is a folder or an s3://, gs:// or az:// URL.

    Mode "r" reads a store that exists. Mode "a" also writes, and creates the store if the place
    is missing or has only hidden files. `framework` is the kind of tensor to give back; by default,
    the kind that each was saved from, else NumPy. `threads` is for each save or read.
    `private_memory_limit` is the bytes that one mapping call may take for what it has to copy.
    `staging_budget` is the bytes that asynchronous saves may hold between them, and
    `saves_in_flight` how many may be unfinished. The defaults follow this rank's part of the cores
    and the memory that its container allows.

    A bucket's credentials and endpoint come from the usual variables, or from `storage_options`,
    which are obstore's. Its pages are cached in the folder `cache`, by default $CKPTDB_CACHE or
    ~/.cache/ckptdb/pages, in up to `cache_limit` bytes.
    """
    one_of("mode", mode, ("r", "a"))
    one_of("framework", framework, (*arrays.NAMES, None))
    count = 0 if threads is None else integer("threads", threads, 1, 4096)
    limit = byte_count("private_memory_limit", private_memory_limit)
    budget = byte_count("staging_budget", staging_budget)
    in_flight = integer("saves_in_flight", saves_in_flight, 1, 64)
    native = _core.Store.open(
        path_text(path),
        mode == "a",
        count,
        limit,
        budget,
        in_flight,
        connect=connecting_with(storage_options),
        cache=None if cache is None else path_text(cache),
        cache_limit=byte_count("cache_limit", cache_limit),
    )
    return Store(native, framework)


def repair(path: PathArgument, *, storage_options: StorageOptions = None) -> RepairReport:
    """Rebuild the store's index from its files, mend its catalog or log, and verify it.

    Nothing is removed but the old index. The result lists what is lost or still wrong, and its
    `done` says what was mended.
    """
    return RepairReport(*_core.repair(path_text(path), connecting_with(storage_options)))


class Store:
    """The snapshots in a folder or a bucket, from `ckptdb.open`.

    Any number of threads and processes may use it at once, and each call sees the commits before
    it. Every change is atomic, and durable when its call returns. A ref is an id, a tag, a branch
    or a SnapshotInfo; None is the head of main.
    """

    def __init__(self, native: _core.Store, framework: LibraryName) -> None:
        self._is_bucket = _core.is_url(path := os.fsdecode(native.path()))
        self._path = path if self._is_bucket else Path(path)
        self._final_stats: StoreStats | None = None
        self._native: _core.Store | None = native
        self._framework = framework
        arrays.import_those_in_use()

    @property
    def path(self) -> Any:
        """This is the absolute `Path` of the store's folder, or its URL as a string."""
        return self._path

    @property
    def stats(self) -> StoreStats:
        """These are the bytes and requests of this open store, and of its snapshots, so far."""
        return self._final_stats or StoreStats(*self._open().stats())

    def save(
        self,
        state: Any,
        *,
        step: int | None = SaveOptions.step,
        properties: Mapping[str, Any] | None = SaveOptions.properties,
        attachments: Mapping[str, Attachment | None] | None = SaveOptions.attachments,
        tag: str | None = SaveOptions.tag,
        branch: str = SaveOptions.branch,
        parent: Ref | None = SaveOptions.parent,
        encoding: Encoding = SaveOptions.encoding,
        full: bool = SaveOptions.full,
    ) -> SnapshotInfo:
        """Commit `state`, writing only what `parent` lacks, and return the new snapshot's info.

        `step` and `properties` describe the snapshot. `attachments` maps file names to bytes, text
        or a Path to read, and adds them to the parent's. A name or glob that maps to None drops the
        parent's, and an empty dict drops them all.

        `tag` is set, or moved, in the same commit. `parent` defaults to the head of `branch`, or
        for a new branch the head of main. `encoding` is "auto", "raw" or "packed". With `full`, the
        snapshot shares no page with anything.
        """
        options = SaveOptions(
            step=step,
            properties=properties,
            attachments=attachments,
            tag=tag,
            branch=branch,
            parent=parent,
            encoding=encoding,
            full=full,
        )
        return SnapshotInfo(*self._open().save(state, Adapter(), options.to_native()))

    def save_async(self, state: Any, **options: Any) -> Future[SnapshotInfo]:
        """Do as `save` does, but return a future as soon as what has changed is copied.

        The commit runs in the background, and any later change through this store waits for it. A
        failure that nobody has taken from its future is raised by the next change, or by `close`.
        At exit pending saves are finished, and such a failure makes the status 1.
        """
        native = SaveOptions.of("save_async", options).to_native()
        return _pending.start_save(self._open(), state, native)

    def edit(
        self,
        ref: Ref | None = None,
        *,
        branch: str | None = None,
        private_memory_budget: int | None = None,
    ) -> Transaction:
        """Change a snapshot in place: by default the head of `branch`, or else of main.

        Anything but a head needs a new `branch`. `private_memory_budget` is the bytes of written
        memory that its tensors may keep after a commit, by default 1 GiB.
        """
        budget = byte_count("private_memory_budget", private_memory_budget)
        native = self._open().edit(None if ref is None else ref_text(ref), branch, budget)
        return Transaction(native, self._framework)

    def wait(
        self, after: Ref | None, *, branch: str = "main", timeout: float | None = None
    ) -> SnapshotInfo | None:
        """Wait for `branch` to have a head newer than `after`, or to be rolled back from it.

        If `after` is None, any head will do. Return the head's info, or None if `timeout` seconds
        pass first.
        """
        known = "0" if after is None else ref_text(after)
        fields = self._open().wait(known, branch, seconds("timeout", timeout))
        return None if fields is None else SnapshotInfo(*fields)

    def snapshots(self, branch: str | None = None) -> list[SnapshotInfo]:
        """Return the info of all snapshots, or of those saved on `branch`, oldest first."""
        return [SnapshotInfo(*fields) for fields in self._open().snapshots(branch)]

    def find(
        self,
        *,
        step: int | None = None,
        best: tuple[str, Literal["min", "max"]] | None = None,
        branch: str = "main",
    ) -> SnapshotInfo:
        """Return the info of the snapshot on `branch` that has this `step`, or is the `best`.

        Of several with one step, that is the latest. `best=("loss", "min")` ranks by a property, as
        `keep_best` does. With neither, the result is the head. If no snapshot fits, this raises
        NotFoundError.
        """
        name, goal = (None, "min") if best is None else best_rule(best)
        wanted = None if step is None else integer("step", step)
        return SnapshotInfo(*self._open().find(wanted, name, goal == "min", branch))

    def snapshot(self, ref: Ref | None = None) -> Snapshot:
        """Open a snapshot, which stays pinned until it is closed or dropped."""
        return Snapshot(self._open().snapshot(ref_text(ref)), self._framework)

    def load(self, ref: Ref | None = None, **options: Any) -> Any:
        """Return a snapshot's state. This is short for `store.snapshot(ref).load(**options)`."""
        with self.snapshot(ref) as snapshot:
            return snapshot.load(**options)

    def tag(self, name: str, ref: Ref | None = None) -> None:
        """Point the tag `name` at `ref`. The tag is moved if it exists."""
        self._open().tag(name, ref_text(ref))

    def untag(self, name: str) -> None:
        """Remove a tag. Its snapshot stays until it is pruned or deleted."""
        self._open().untag(name)

    def branch(self, name: str, ref: Ref | None = None, *, force: bool = False) -> None:
        """Start a branch at `ref`. If it exists, raise ConflictError, or with `force` move it."""
        self._open().branch(name, ref_text(ref), bool(force))

    def branches(self) -> dict[str, int]:
        """Return the id of each branch's head, by the branch's name."""
        return self._open().branches()

    def delete_branch(self, name: str) -> None:
        """Remove a branch's name. Its snapshots stay until they are pruned or deleted."""
        self._open().delete_branch(name)

    def annotate(self, ref: Ref | None, properties: Mapping[str, Any]) -> None:
        """Add properties to a snapshot, in place of any of the same names."""
        self._open().annotate(ref_text(ref), properties_of(properties))

    def delete(self, ref: Ref) -> None:
        """Remove one snapshot. This raises ConflictError if a branch or tag points to it."""
        self._open().delete(ref_text(ref))

    def prune(
        self,
        *,
        keep_last: int | None = None,
        keep_every: int | None = None,
        keep_best: tuple[str, Literal["min", "max"], int] | None = None,
        branch: str | None = None,
        dry_run: bool = False,
        grace: float | None = None,
    ) -> list[int]:
        """Remove the snapshots that no rule keeps, reclaim their space, and return their ids.

        Rules count each branch apart, in commit order. `keep_every` keeps steps that are multiples
        of it, and `keep_best=("loss", "min", 2)` the two best; NaN is never best. Heads, tagged
        snapshots and a branch's last sound one always stay. A snapshot that is open anywhere stays
        readable there: in a bucket for `grace` seconds, by default a day, and a later prune then
        deletes its objects. A `grace` that is given also applies to earlier removals, and
        with no rule it only deletes their objects.
        """
        return self._open().prune(
            None if keep_last is None else integer("keep_last", keep_last, 0),
            None if keep_every is None else integer("keep_every", keep_every, 1),
            None if keep_best is None else keep_best_rule(keep_best),
            branch,
            bool(dry_run),
            [],
            seconds("grace", grace),
        )

    def compact(
        self, *, drop: Globs = None, archive: bool = False, dry_run: bool = False
    ) -> CompactReport:
        """Shrink the history without loss, and make heads and tags map with no copy.

        `drop` is globs over names, removed for good from snapshots that are neither head nor
        tagged. `archive` compresses heads and tags too. `dry_run` only estimates the result. It is
        safe beside readers and writers, and may be interrupted and run again.
        """
        patterns = globs(drop, may_be_empty=True)
        return CompactReport(*self._open().compact(patterns, bool(archive), bool(dry_run)))

    def verify(self) -> VerifyReport:
        """Check every page and manifest, and the index against the files.

        Like any read, it records the damaged pages, so that the next save writes them afresh.
        """
        damaged, problems = self._open().verify()
        return VerifyReport([DamagedTensor(*fields) for fields in damaged], problems)

    def close(self) -> None:
        """Finish pending saves, and refuse further calls. Snapshots and mappings stay valid."""
        try:
            if self._native is not None:
                _pending.flush(self._native)
        finally:
            self._final_stats = self.stats
            self._native = None

    def __enter__(self) -> "Store":
        """Return the store."""
        return self

    def __exit__(self, *exception: object) -> None:
        """Close the store, which finishes pending saves."""
        self.close()

    def __repr__(self) -> str:
        return f"<ckptdb.Store {str(self.path)!r}>"

    def _open(self) -> _core.Store:
        native = self._native
        if native is None:
            raise InvalidArgumentError(f"the store {str(self.path)!r} is closed")
        return native
