"""The place where a framework keeps its checkpoints, and saves to it in the background.

A run has one store. In a folder, each checkpoint is also a folder that is linked to that store. In
a bucket it is only a snapshot that has the checkpoint's name among its properties. Either way a
checkpoint has its name only once it is durable, and an older one goes only after that.
"""

import abc
import contextlib
import functools
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from . import _checkpoints, _core, _pending, _store
from ._adapter import Adapter
from ._arguments import MAIN, PathArgument
from ._capture import Capture
from ._checkpoints import NAME, STORE_NAME, name_of
from ._errors import ConflictError, Error, NoPermissionError, NotFoundError
from ._pending import SaveFuture
from ._records import SnapshotInfo
from ._save_options import SaveOptions
from ._snapshot import Snapshot
from .distributed._group import Group
from .distributed._join import join_run
from .distributed._rank_state import RankState
from .distributed._save import DistributedSave

Then: TypeAlias = Callable[[Snapshot], None]
"""Runs in the background on rank 0, once the snapshot is durable."""

_saving: "weakref.WeakSet[Run]" = weakref.WeakSet()


class StateOnRanks(Protocol):
    def on_rank(self, group: Group, adapter: Adapter) -> RankState: ...


def wait_for_checkpoints() -> None:
    """For all that this process is saving. A failure is left for the run's own next call."""
    for run in list(_saving):
        run._wait_quietly()


class Run(abc.ABC):
    """For one thread at a time. It has one save in the background at most."""

    def __init__(self) -> None:
        self._store: _store.Store | None = None
        self._last: SaveFuture | None = None

    @abc.abstractmethod
    def path_of(self, name: str) -> str:
        """The path or URL of a checkpoint."""

    @abc.abstractmethod
    def has(self, name: str) -> bool: ...

    @abc.abstractmethod
    def open(self, name: str) -> Snapshot | None:
        """None if there is no such checkpoint, or it was not written through ckptdb."""

    def require(self, name: str) -> Snapshot:
        return _found(self.open(name), self.path_of(name))

    @abc.abstractmethod
    def _open_store(self) -> _store.Store: ...

    def _get_ready(self, store: _store.Store) -> None:  # noqa: B027
        """On rank 0, before each save."""

    def save(self, name: str, state: Any, options: SaveOptions, then: Then) -> None:
        """Returns once the state may change. It first waits, as `wait` does."""
        self.wait()
        native = self._ready_store()
        after = functools.partial(self._after_commit, then)
        self._last = _pending.start_save(native, state, self._native(name, options), then=after)

    def save_on_ranks(
        self,
        group: Group,
        name: str,
        prepare: Callable[[], tuple[StateOnRanks, SaveOptions]],
        then: Then,
    ) -> None:
        """As `save`, for all the ranks to call. What fails in `prepare` on one fails on all."""
        capture = Capture(None)

        def prepare_rank() -> tuple[RankState, _core.SaveOptions]:
            state, options = prepare()
            native = self._native(name, options) if group.rank == 0 else options.to_native()
            return state.on_rank(group, capture.adapter), native

        try:
            self.wait()
        finally:
            # Whatever has failed here, the other ranks may be saving now.
            after = functools.partial(self._after_commit, then)
            save = DistributedSave(
                group, self._ready_store(), capture, prepare_rank, join_run, after
            )
            self._last = save.start()
        if save.has_failed_to_prepare:
            self._last.result()

    def once_saved(self, work: Callable[[], object]) -> None:
        """Runs `work` now, or else when the pending save has succeeded. If that fails, never."""
        if (last := self._last) is None:
            work()
            return

        def if_it_has_succeeded(_: object) -> None:
            try:
                if last.report is not None and last.report.info is not None:
                    work()
            except (Error, OSError) as error:
                warnings.warn(f"an old checkpoint was not removed: {error}", stacklevel=1)

        last.add_done_callback(if_it_has_succeeded)

    def wait(self) -> None:
        """Waits for the pending save and what follows it, and raises its failure."""
        try:
            if self._store is not None:
                _pending.flush(self._store._open())
        finally:
            self._last = None

    def close(self) -> None:
        """Waits, and closes the store, which the next save opens again."""
        try:
            self.wait()
        finally:
            self._store = None
            _saving.discard(self)

    def _wait_quietly(self) -> None:
        if (last := self._last) is not None:
            _pending.wait_unseen(last)

    def _ready_store(self) -> _core.Store:
        if self._store is None:
            self._store = self._open_store()
            _saving.add(self)
        return self._store._open()

    def _native(self, name: str, options: SaveOptions) -> _core.SaveOptions:
        assert self._store is not None
        self._get_ready(self._store)
        native = options.with_properties({NAME: name}).to_native()
        native.pin_result(self._store._open())  # So that no other job's prune takes it unlinked.
        return native

    def _after_commit(self, then: Then, info: SnapshotInfo) -> None:
        assert self._store is not None
        with self._store.snapshot(info) as snap:
            then(snap)


class FolderRun(Run):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    def path_of(self, name: str) -> str:
        return str(self.folder / name)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def open(self, name: str) -> Snapshot | None:
        return _checkpoints.try_open(self.folder / name)

    def _open_store(self) -> _store.Store:
        _core.make_shared_folder(self.folder / STORE_NAME)
        return _store.open(self.folder / STORE_NAME, "a")

    def _get_ready(self, store: _store.Store) -> None:
        # Damage that a read has met in a checkpoint is in the store's own files.
        infos = store.snapshots()
        for name in {name_of(info) for info in infos if not _checkpoints.has_pointers(info)}:
            store._open().adopt_damage(self.folder / name)


class BucketRun(Run):
    def __init__(self, url: str, store_url: str | None = None) -> None:
        super().__init__()
        self.url = url.rstrip("/")
        self._store_url = store_url or f"{self.url}/{STORE_NAME}"

    @classmethod
    def find(cls, url: str) -> "tuple[BucketRun, str | None] | None":
        """The run that a URL names or lies in, and the checkpoint's name if it names one. The URL
        may also be that of the run's store, or of a copy of that store under any name.
        """
        parts = url.rstrip("/").split("/")
        for end in range(len(parts), 2, -1):
            top, name = "/".join(parts[:end]), "/".join(parts[end:]) or None
            for run in (cls(top.removesuffix(f"/{STORE_NAME}"), top), cls(top)):
                try:
                    if run._exists():
                        return (run, name) if name is None or run.has(name) else None
                except NoPermissionError:
                    if name is None:
                        raise
                    return None  # The keys are for a prefix below this one.
        return None

    def path_of(self, name: str) -> str:
        return f"{self.url}/{name}"

    def has(self, name: str) -> bool:
        return name in self.checkpoints()

    def open(self, name: str) -> Snapshot | None:
        info = self.checkpoints().get(name)
        return None if info is None else self.reader().snapshot(info)

    def checkpoints(self) -> dict[str, SnapshotInfo]:
        """By name, oldest first."""
        return _by_name(self.reader().snapshots()) if self._exists() else {}

    def prune(self, removed: Callable[[str], bool] = lambda name: False) -> None:
        """Removes those checkpoints, and the snapshots whose names have gone to later ones."""
        # A store of its own, since a change through the saving one would raise that save's failure.
        with self._open_store() as store:
            infos, heads = store.snapshots(), set(store.branches().values())
            kept = {info.id for name, info in _by_name(infos).items() if not removed(name)}
            for info in infos:
                if info.id in kept or _checkpoints.has_pointers(info):
                    continue
                # Another job may have removed it, or tagged it, meanwhile.
                with contextlib.suppress(NotFoundError, ConflictError):
                    if not info.tags and info.id not in heads:
                        store.delete(info)
                    elif name_of(info):
                        store.annotate(info, {NAME: ""})

    def reader(self) -> _store.Store:
        return self._store or self._read_only

    @functools.cached_property
    def _read_only(self) -> _store.Store:
        return _store.open(self._store_url)

    def _exists(self) -> bool:
        try:
            self.reader()
        except NotFoundError:
            return False
        return True

    def _open_store(self) -> _store.Store:
        return _store.open(self._store_url, "a")


def _by_name(infos: list[SnapshotInfo]) -> dict[str, SnapshotInfo]:
    latest = {name_of(info): info for info in _checkpoints.still_kept(infos) if name_of(info)}
    return dict(sorted(latest.items(), key=lambda item: item[1].id))


def try_open(path: PathArgument) -> Snapshot | None:
    """The snapshot of the checkpoint at a path or a URL, once this process has finished saving it.
    None if it was not written through ckptdb. Of a run's store, it gives the latest.
    """
    wait_for_checkpoints()
    if not _core.is_url(path):
        return _checkpoints.try_open(_core.local_path(path))
    if (found := BucketRun.find(str(path))) is None:
        return None
    run, name = found
    return run.reader().snapshot(MAIN) if name is None else run.open(name)


def require(path: PathArgument) -> Snapshot:
    return _found(try_open(path), path)


def _found(snap: Snapshot | None, path: PathArgument) -> Snapshot:
    if snap is None:
        raise NotFoundError(f"{str(path)!r} is missing, or was not written through ckptdb")
    return snap
