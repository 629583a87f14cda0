"""What every way of serving has in common: finding the store, and the head of a branch in it."""

import time
from pathlib import Path

from . import _checkpoints, _core, _pointers, _store
from ._arguments import PathArgument, path_text, seconds
from ._errors import InvalidArgumentError
from ._records import Ref, SnapshotInfo
from ._runs import BucketRun
from ._snapshot import Snapshot
from ._store import Store


def _folder_at(path: PathArgument | Store) -> Path | None:
    if isinstance(path, Store) or _core.is_url(path_text(path)):
        return None
    return _core.local_path(path_text(path))


def open_store(path: PathArgument | Store) -> Store:
    """`path` may also be an open store, or the folder in which a framework keeps its run."""
    if isinstance(path, Store):
        return path
    if (folder := _folder_at(path)) is None:
        run, name = BucketRun.find(path_text(path)) or (None, None)
        if run is not None and name is None:
            return run.reader()
    if folder and not _checkpoints.is_store(folder) and (folder / _checkpoints.STORE_NAME).is_dir():
        return _store.open(folder / _checkpoints.STORE_NAME)
    return _store.open(path)


def is_pointer(path: PathArgument | Store) -> bool:
    return (folder := _folder_at(path)) is not None and _pointers.read(folder) is not None


def locate(path: PathArgument | Store, ref: Ref | None) -> tuple[Store, Snapshot]:
    """As `open_store`, with the snapshot. `path` may also be a checkpoint that is a pointer."""
    if (folder := _folder_at(path)) and (pointer := _pointers.read(folder)):
        if ref is not None:
            raise InvalidArgumentError(f"{str(folder)!r} is one snapshot, and has no refs")
        return _store.open(pointer.store), _checkpoints.require(folder)
    if folder is None and not isinstance(path, Store) and ref is None:
        run, name = BucketRun.find(path_text(path)) or (None, None)
        if run is not None:
            return run.reader(), run.require(name) if name else run.reader().snapshot()
    store = open_store(path)
    is_a_run = folder is not None and not _checkpoints.is_store(folder)
    if folder and is_a_run and ref is None and (own := _weight_files_in(folder)):
        raise InvalidArgumentError(
            f"{str(folder)!r} has a run's store, and also {own[0].name!r}, which may be another "
            "model; pass ref='main' for the latest checkpoint, or name a checkpoint's folder"
        )
    return store, store.snapshot(ref)


def _weight_files_in(folder: Path) -> list[Path]:
    patterns = *_checkpoints.WEIGHT_FILES, "*model*.safetensors"
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def moved_head(
    store: Store, branch: str, held: SnapshotInfo | None, timeout: float | None
) -> Snapshot | None:
    """The head of `branch` unless it is `held`, within `timeout` seconds, or with None at once."""
    deadline = time.monotonic() + (seconds("timeout", timeout) or 0)
    while True:
        head = store.snapshot(branch)
        if held is None or not _checkpoints.is_same(head.info, held):
            return head
        head.close()
        if (left := deadline - time.monotonic()) <= 0:
            return None
        # A wait does not see every move to an older snapshot of another branch.
        store.wait(held, branch=branch, timeout=min(left, 1))
