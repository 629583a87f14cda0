"""Checkpoints for frameworks that name, find and rotate them as paths.

Each is a folder that is a whole store of one snapshot, hard-linked to the one store of its run.
A run in format 1 may instead have pointers: small files that name a snapshot in the run's store.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _core, _store
from ._adapter import Adapter
from ._arguments import SaveOptions
from ._errors import NotFoundError
from ._records import SnapshotInfo
from ._snapshot import Snapshot

STORE_NAME = "_ckptdb"
"""The underscore keeps it out of what the Hugging Face Trainer uploads."""

_IS_LINKED = "ckptdb.linked"
"""A property of each snapshot that was saved as a folder, and so has no pointer."""
_POINTER_IN_A_FOLDER = "ckptdb.json"
_POINTER_START = b'{"ckptdb": '
_LONGEST_POINTER = 16384


def is_store(path: Path) -> bool:
    return (path / "catalog").is_file() or all(
        (path / part).is_dir() for part in ("snapshots", "segments")
    )


def has_pointers(info: SnapshotInfo) -> bool:
    return _IS_LINKED not in info.properties


def commit(run: Path, state: Any, caller: str, options: Mapping[str, Any]) -> Snapshot:
    """Saves to the run's store. While the result is open, no other job's prune removes it."""
    properties = {**(options.get("properties") or {}), _IS_LINKED: True}
    checked = SaveOptions.of(caller, {**options, "properties": properties})
    adapter = Adapter(to_fill=False)
    tree = _core.Tree.of(state, adapter)  # Refuses what is wrong before a store is made.
    with _store.open(run / STORE_NAME, "a") as store:
        return Snapshot(store._open().save_and_open(tree, checked.native), None)


def link(snap: Snapshot, folder: Path) -> None:
    """Makes it a checkpoint, atomically and durably, in place of any earlier one there."""
    snap._open().link_to(folder)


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
        pointed_to = [pointer[1] for path in paths if (pointer := _read_pointer(path))]
        store._open().prune_unlinked(branch, pointed_to, removed is not None and removed.id == head)


def is_same(info: SnapshotInfo, other: SnapshotInfo) -> bool:
    """Another run's store has the same ids."""
    return (info.id, info.time) == (other.id, other.time)


def try_open(path: Path) -> Snapshot | None:
    """None if `path` is neither a store nor a pointer. Of a run's store, it gives the latest."""
    if is_store(path):
        return _store.open(path).snapshot()
    if (pointer := _read_pointer(path)) is None:
        return None
    store, number, time = pointer
    try:
        snap = _store.open(store).snapshot(number)
        if snap.info.time == time:
            return snap
    except NotFoundError:
        pass
    raise NotFoundError(
        f"{str(path)!r} stands for a snapshot that {os.path.normpath(store)!r} does not have; "
        f"such a checkpoint can be moved only together with the {STORE_NAME} folder of its run"
    )


def require(path: Path) -> Snapshot:
    if (snap := try_open(path)) is None:
        raise NotFoundError(f"{str(path)!r} is missing, or was not written through ckptdb")
    return snap


def _read_pointer(path: Path) -> tuple[Path, int, float] | None:
    file = path / _POINTER_IN_A_FOLDER if path.is_dir() else path
    if not file.is_file():
        return None
    with file.open("rb") as opened:
        start = opened.read(_LONGEST_POINTER)
    if not start.startswith(_POINTER_START):
        return None
    fields = json.loads(start)
    return file.resolve().parent / fields["ckptdb"], fields["snapshot"], fields["time"]
