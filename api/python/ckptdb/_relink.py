"""Gives a run the checkpoints of a store that came without them.

A framework looks only at checkpoints, so it would otherwise resume from an older one, or from none,
and its next save would prune the best.
"""

import functools
import os
import re
import warnings
from pathlib import Path

from . import _checkpoints, _store
from ._arguments import MAIN
from ._errors import ConflictError, damage_in, list_some
from ._records import SnapshotInfo

_USUAL_NAME = re.compile(r"checkpoint-\d+|([^./\0][^/\0]*/)*[^./\0][^/\0]*\.(ckpt|pt|pth)")
"""A store is untrusted, so it can have no other folder made beside it."""


def link_checkpoints(store: _store.Store, run: Path) -> None:
    """Raises ConflictError, once the rest are linked, if something that it must not replace has the
    name of one.
    """
    infos = store.snapshots()
    named = {_name_of(store, info): info for info in _still_kept(infos)}
    named = {name: info for name, info in named.items() if _USUAL_NAME.fullmatch(name)}
    in_the_way = []
    for name, info in named.items():
        held = _checkpoints.snapshots_in(folder := run / name)
        if any(_checkpoints.is_same(each, info) for each in held):
            continue
        if folder.exists() and not _is_outdated(folder, held, [i for i in infos if i.id < info.id]):
            in_the_way.append(str(folder))
            continue
        if damage := damage_in(functools.partial(_link, store, info, folder)):
            warnings.warn(f"damage keeps {str(folder)!r} from being made: {damage}", stacklevel=1)
            continue
        _checkpoints.set_time(folder, info)
    if in_the_way:
        raise ConflictError(
            f"the store's checkpoints cannot replace {list_some(in_the_way)}, which are damaged "
            "or hold what it does not; move them away and try again"
        )
    _link_last(run, named)


def _link(store: _store.Store, info: SnapshotInfo, folder: Path) -> None:
    with store.snapshot(info) as snap:
        _checkpoints.link(snap, folder)


def _still_kept(infos: list[SnapshotInfo]) -> list[SnapshotInfo]:
    """A bucket also has those whose checkpoints have since been rotated away or deleted."""
    for last in reversed(infos):
        if isinstance(listed := last.properties.get(_checkpoints.KEPT), list) and listed:
            ids = set(listed)
            return [info for info in infos if info.id in ids or info.id >= last.id]
    return infos


def _name_of(store: _store.Store, info: SnapshotInfo) -> str:
    if not _checkpoints.has_pointers(info) or info.branch != MAIN:
        return _checkpoints.name_of(info)
    with store.snapshot(info) as snap:
        return f"checkpoint-{info.step}" if "trainer_state.json" in snap.attachments else ""


def _is_outdated(folder: Path, held: list[SnapshotInfo], older: list[SnapshotInfo]) -> bool:
    """Whether all that it holds is one of the older snapshots, so that nothing goes with it."""
    if len(held) != 1 or not any(_checkpoints.is_same(held[0], each) for each in older):
        return False
    with _checkpoints.require(folder) as snap:
        return _checkpoints.files_in(folder).keys() <= snap.attachments.keys()


def _link_last(run: Path, named: dict[str, SnapshotInfo]) -> None:
    """Lightning may have made its last checkpoint a symbolic link, which no plug-in sees."""
    if not named:
        return
    latest = max(named, key=lambda name: named[name].id)
    name = str(named[latest].properties.get(_checkpoints.LAST, ""))
    if _USUAL_NAME.fullmatch(name) and name not in named:
        if (link := run / name).is_symlink():
            link.unlink()
        if not link.exists() and link.parent.is_dir():
            link.symlink_to(os.path.relpath(run / latest, link.parent))
