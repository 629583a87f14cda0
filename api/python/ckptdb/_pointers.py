"""A checkpoint in format 1 may be a pointer: a small file that names a snapshot in its run's store.

Pointers are read, and never written.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from . import _store
from ._errors import NotFoundError
from ._snapshot import Snapshot

NAME_IN_A_FOLDER = "ckptdb.json"

_START = b'{"ckptdb": '
_LONGEST = 16384


class Pointer(NamedTuple):
    store: Path
    id: int
    time: float
    """It tells the snapshot from that of another store."""


def read(checkpoint: Path) -> Pointer | None:
    file = checkpoint / NAME_IN_A_FOLDER if checkpoint.is_dir() else checkpoint
    if not file.is_file():
        return None
    with file.open("rb") as opened:
        start = opened.read(_LONGEST)
    if not start.startswith(_START):
        return None
    fields = json.loads(start)
    return Pointer(file.resolve().parent / fields["ckptdb"], fields["snapshot"], fields["time"])


def follow(checkpoint: Path) -> Snapshot | None:
    """None if it is no pointer."""
    if (pointer := read(checkpoint)) is None:
        return None
    try:
        snap = _store.open(pointer.store).snapshot(pointer.id)
        if snap.info.time == pointer.time:
            return snap
    except NotFoundError:
        pass
    raise NotFoundError(
        f"{str(checkpoint)!r} stands for a snapshot that {os.path.normpath(pointer.store)!r} does "
        "not have; such a checkpoint can be moved only together with the store of its run"
    )
