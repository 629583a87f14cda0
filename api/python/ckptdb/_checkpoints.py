"""Checkpoints for frameworks that name, find and rotate them as paths.

Each is a folder that is a whole store of one snapshot, hard-linked to the one store of its run.
"""

import contextlib
import glob
import os
import re
import shutil
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _core, _pointers, _store
from ._adapter import Adapter
from ._arguments import MAIN, SaveOptions
from ._errors import ConflictError, Error, NotFoundError
from ._records import SnapshotInfo
from ._snapshot import Snapshot

STORE_NAME = "_ckptdb"
"""The underscore keeps it out of what the Hugging Face Trainer uploads."""

_NAME = "ckptdb.linked"
"""A property of each snapshot that was saved as a folder: that folder's path within its run."""
_USUAL_NAME = re.compile(r"checkpoint-\d+|([^./\0][^/\0]*/)*[^./\0][^/\0]*\.ckpt")
"""A store is untrusted, so it can have no other folder made beside it."""
_REMOVED = ".ckptdb-removed-"
_PARTS_OF_A_STORE = re.compile(
    r"catalog(\.new|\.\w+\.damaged)?|index\.(mdb|new)|lock|reserve|snapshots|segments|leases|incoming"
)


def is_store(path: Path) -> bool:
    return (path / "catalog").is_file() or all(
        (path / part).is_dir() for part in ("snapshots", "segments")
    )


def has_pointers(info: SnapshotInfo) -> bool:
    return _NAME not in info.properties


def files_in(folder: Path) -> dict[str, Path]:
    """By their paths in it, without a pointer or the parts of a store."""
    files = {str(p.relative_to(folder)): p for p in sorted(folder.rglob("*")) if p.is_file()}
    files.pop(_pointers.NAME_IN_A_FOLDER, None)
    if not is_store(folder):
        return files
    return {n: p for n, p in files.items() if not _PARTS_OF_A_STORE.fullmatch(n.split("/")[0])}


def commit(
    run: Path, folder: Path, state: Any, caller: str, options: Mapping[str, Any]
) -> Snapshot:
    """Saves to the run's store. While the result is open, no other job's prune removes it."""
    properties = {**(options.get("properties") or {}), _NAME: str(folder.relative_to(run))}
    checked = SaveOptions.of(caller, {**options, "properties": properties})
    adapter = Adapter(to_fill=False)
    tree = _core.Tree.of(state, adapter)  # Refuses what is wrong before a store is made.
    with _store.open(run / STORE_NAME, "a") as store:
        return Snapshot(store._open().save_and_open(tree, checked.native), None)


def link(snap: Snapshot, folder: Path) -> None:
    """Makes it a checkpoint, atomically and durably, in place of any earlier one there."""
    try:
        snap._open().link_to(folder)
    except ConflictError:
        if not _is_an_edited_checkpoint(folder):
            raise
        remove(folder)
        snap._open().link_to(folder)


def _is_an_edited_checkpoint(folder: Path) -> bool:
    """It then has several snapshots, as any other store may."""
    if folder.name == STORE_NAME or not is_store(folder):
        return False
    with _store.open(folder) as store:
        return any(Path(_name_of(info)).name == folder.name for info in store.snapshots())


def _name_of(info: SnapshotInfo) -> str:
    return str(info.properties.get(_NAME, ""))


def link_all(store: _store.Store, run: Path) -> None:
    """Gives `run` the checkpoints of a store that came without them.

    A framework looks only at checkpoints, so it would otherwise resume from an older one, or from
    none, and its next save would prune the best.
    """
    infos = store.snapshots()
    latest = {_name_of(info) or _name_in_a_trainer(store, info): info for info in infos}
    for name, info in latest.items():
        if _USUAL_NAME.fullmatch(name) and _is_free_for(folder := run / name, info, infos):
            with store.snapshot(info) as snap:
                link(snap, folder)
            # Frameworks tell the latest checkpoint by this.
            os.utime(folder, (info.time, info.time))


def _name_in_a_trainer(store: _store.Store, info: SnapshotInfo) -> str:
    with store.snapshot(info) as snap:
        is_of_one = info.branch == MAIN and "trainer_state.json" in snap.attachments
        return f"checkpoint-{info.step}" if is_of_one else ""


def _is_free_for(folder: Path, info: SnapshotInfo, infos: list[SnapshotInfo]) -> bool:
    """Only an older snapshot of the same store gives way, since that loses nothing."""
    if not folder.exists():
        return True
    held = info_of(folder)
    if held is not None and any(is_same(held, each) for each in infos):
        if held.id >= info.id:
            return False
        if folder.is_file() or is_store(folder):
            return True
    warnings.warn(f"{str(folder)!r} is in the way of snapshot {info.id}, and stays", stacklevel=4)
    return False


def remove(folder: Path) -> None:
    """It loses its name first, so that a kill leaves no part of a checkpoint to resume from."""
    folder.rename(folder.with_name(f"{_REMOVED}{uuid.uuid4().hex}"))
    for removed in folder.parent.glob(f"{_REMOVED}*"):
        shutil.rmtree(removed, ignore_errors=True)  # Another job may be removing it too.


def prune(run: Path, branch: str, removed: SnapshotInfo | None = None) -> None:
    """Removes from the run's store what has neither a checkpoint nor a tag. The branch's head stays
    too, unless it is the snapshot of the checkpoint that has been `removed`.
    """
    with _store.open(run / STORE_NAME, "a") as store:
        infos = store.snapshots()
        is_ours = removed is None or any(is_same(info, removed) for info in infos)
        if (head := store.branches().get(branch)) is None or not is_ours:
            return
        paths = run.iterdir() if any(map(has_pointers, infos)) else ()
        kept = [pointer.id for path in paths if (pointer := _pointers.read(path))]
        kept += [info.id for info in infos if _is_in_its_place(run, info)]
        store._open().prune_unlinked(branch, kept, removed is not None and removed.id == head)


def _is_in_its_place(run: Path, info: SnapshotInfo) -> bool:
    """Whether its checkpoint is where it was saved, be that as links or as a copy."""
    # Path.glob would raise if another job removed the folder meanwhile.
    manifests = run / _name_of(info) / "snapshots"
    return not has_pointers(info) and bool(glob.glob(f"{info.id}.*", root_dir=manifests))


def is_same(info: SnapshotInfo, other: SnapshotInfo) -> bool:
    """Another run's store has the same ids."""
    return (info.id, info.time) == (other.id, other.time)


def try_open(path: Path) -> Snapshot | None:
    """None if `path` is neither a store nor a pointer. Of a run's store, it gives the latest."""
    return _store.open(path).snapshot() if is_store(path) else _pointers.follow(path)


def info_of(path: Path) -> SnapshotInfo | None:
    """None for an ordinary checkpoint, and for one that is damaged."""
    with contextlib.suppress(Error):
        if (snap := try_open(path)) is not None:
            with snap:
                return snap.info
    return None


def require(path: Path) -> Snapshot:
    if (snap := try_open(path)) is None:
        raise NotFoundError(f"{str(path)!r} is missing, or was not written through ckptdb")
    return snap
