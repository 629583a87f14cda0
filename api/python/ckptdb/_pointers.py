"""Small files that stand for snapshots, for frameworks that name, find and rotate checkpoints as
files. A snapshot in such a store lasts for as long as a pointer beside the store leads to it.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from . import _store
from ._errors import NotFoundError
from ._records import SnapshotInfo
from ._snapshot import Snapshot

STORE_NAME = "_ckptdb"
"""The underscore keeps it out of what the Hugging Face Trainer uploads."""

_START = b'{"ckptdb": '
_LONGEST = 16384


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: Path, store: str, info: SnapshotInfo) -> None:
    """Atomic and durable. `store` is relative to the pointer's folder."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(json.dumps({"ckptdb": store, "snapshot": info.id, "time": info.time}) + "\n")
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def _read(path: Path) -> tuple[Path, int, float] | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(_LONGEST)
    if not start.startswith(_START):
        return None
    fields = json.loads(start)
    return path.resolve().parent / fields["ckptdb"], fields["snapshot"], fields["time"]


def follow(path: Path) -> Snapshot | None:
    """None if there is no pointer at `path`."""
    if (pointer := _read(path)) is None:
        return None
    store, number, time = pointer
    try:
        snap = _store.open(store).snapshot(number)
        # Another run's store has the same ids.
        if snap.info.time == time:
            return snap
    except NotFoundError:
        pass
    raise NotFoundError(
        f"{str(path)!r} stands for a snapshot that {os.path.normpath(store)!r} does not have; "
        f"a checkpoint can be moved only together with the {STORE_NAME} folder of its run"
    )


def require(path: Path) -> Snapshot:
    if (snap := follow(path)) is None:
        raise NotFoundError(f"{str(path)!r} is missing, or was not written through ckptdb")
    return snap


def sweep(store: _store.Store, candidates: Iterable[Path]) -> None:
    """Removes the snapshots that none of these files leads to, but for heads and tagged ones."""
    # Listed first, so that a save which commits meanwhile is left alone.
    ids = {info.id for info in store.snapshots()}
    kept = {pointer[1] for path in candidates if (pointer := _read(path)) is not None}
    kept |= {*store.branches().values(), *(info.id for info in store.snapshots() if info.tags)}
    for number in sorted(ids - kept):
        store.delete(number)
