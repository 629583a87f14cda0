"""Checkpoints for frameworks that name, find and rotate them as paths.

Each is a folder that is a whole store of one snapshot, hard-linked to the one store of its run.
"""

import contextlib
import functools
import glob
import os
import re
import shutil
import uuid
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from . import _core, _pointers, _store
from ._arguments import MAIN
from ._errors import ConflictError, CorruptionError, Error, NotFoundError, damage_in, list_some
from ._records import SnapshotInfo
from ._snapshot import Snapshot

_Place = TypeVar("_Place", Path, str)

WEIGHT_FILES = (
    "model.safetensors*",
    "model-*-of-*.safetensors",
    "pytorch_model.bin*",
    "pytorch_model-*-of-*.bin",
    "adapter_model.*",
)
"""The patterns of the files in which Transformers keeps a model's weights."""

STORE_NAME = "_ckptdb"
"""The underscore keeps it out of what the Hugging Face Trainer uploads."""

# Properties of snapshots. A name is a path within the run.
NAME = "ckptdb.linked"
"""The name of its checkpoint. One that has pointers lacks this."""
_KEPT = "ckptdb.kept"
"""Of a branch's head: the ids of the snapshots whose checkpoints the run still has."""
LAST = "ckptdb.last"
"""The name that Lightning gives its last checkpoint."""

_REMOVED = ".ckptdb-removed-"
_USUAL_NAME = re.compile(r"checkpoint-\d+|([^./\0][^/\0]*/)*[^./\0][^/\0]*\.(ckpt|pt|pth)")
"""A store is untrusted, so it can have no other folder made beside it."""
_PARTS_OF_A_STORE = re.compile(
    r"catalog(\.new|\.\w+\.damaged)?|index\.(mdb|new)|lock|reserve|snapshots|segments|leases"
    r"|incoming|damage"
)


def is_store(path: Path) -> bool:
    return (path / "catalog").is_file() or all(
        (path / part).is_dir() for part in ("snapshots", "segments")
    )


def has_pointers(info: SnapshotInfo) -> bool:
    return NAME not in info.properties


def files_in(folder: Path) -> dict[str, Path]:
    """A folder's files by their paths in it, without a pointer or the parts of a store."""
    files = {str(p.relative_to(folder)): p for p in sorted(folder.rglob("*")) if p.is_file()}
    files.pop(_pointers.NAME_IN_A_FOLDER, None)
    if not is_store(folder):
        return files
    return {n: p for n, p in files.items() if not _PARTS_OF_A_STORE.fullmatch(n.split("/")[0])}


def link(snap: Snapshot, folder: Path) -> None:
    """Makes the folder a checkpoint, atomically and durably, in place of any earlier one there."""
    try:
        snap._open().link_to(folder)
    except ConflictError:
        if not _is_an_edited_checkpoint(folder):
            raise
        remove(folder)
        snap._open().link_to(folder)


def set_time(folder: Path, info: SnapshotInfo) -> None:
    """Dates a checkpoint by its save. Frameworks find the latest, and rotate, by folders' times."""
    with contextlib.suppress(OSError):  # It is another user's, or has just been removed.
        os.utime(folder, (info.time, info.time))


def _is_an_edited_checkpoint(folder: Path) -> bool:
    """An edited checkpoint has several snapshots, as any other store may."""
    names = (Path(name_of(info)).name for info in snapshots_in(folder))
    return folder.name != STORE_NAME and folder.name in names


def name_of(info: SnapshotInfo) -> str:
    return str(info.properties.get(NAME, ""))


def remove(folder: Path) -> None:
    """The folder loses its name first, so that a kill leaves no part of it to resume from."""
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
        _record_kept(store, branch, kept)


def _record_kept(store: _store.Store, branch: str, kept: list[int]) -> None:
    """Only the head has the list, or a run that keeps all would grow with its length squared."""
    for info in reversed(infos := store.snapshots(branch) if branch in store.branches() else []):
        listed = sorted({*kept, info.id}) if info is infos[-1] else []
        if info.properties.get(_KEPT, []) != listed:
            with contextlib.suppress(NotFoundError):  # Another job has pruned it.
                store.annotate(info, {_KEPT: listed})


def _is_in_its_place(run: Path, info: SnapshotInfo) -> bool:
    """Whether its checkpoint is where it was saved, be that as links or as a copy."""
    # Path.glob would raise if another job removed the folder meanwhile.
    manifests = run / name_of(info) / "snapshots"
    return not has_pointers(info) and bool(glob.glob(f"{info.id}.*", root_dir=manifests))


def is_same(info: SnapshotInfo, other: SnapshotInfo) -> bool:
    """Another run's store has the same ids."""
    return (info.id, info.time) == (other.id, other.time)


def try_open(path: Path) -> Snapshot | None:
    """None if `path` is neither a store nor a pointer. Of a run's store, it gives the latest."""
    return _store.open(path).snapshot() if is_store(path) else _pointers.follow(path)


def snapshots_in(path: Path) -> list[SnapshotInfo]:
    """Oldest first. An ordinary checkpoint has none, and nor has one that is damaged."""
    with contextlib.suppress(Error):
        if is_store(path):
            with _store.open(path) as store:
                return store.snapshots()
        if (snap := _pointers.follow(path)) is not None:
            with snap:
                return [snap.info]
    return []


def damage_of(
    open_it: Callable[[], Snapshot | None], share: tuple[int, int] = (0, 1)
) -> str | None:
    """What is wrong with a checkpoint. An ordinary one has no checksums, and passes. With a `share`
    of (i, n), this is the i-th of n ranks that check it between them.
    """
    rank, count = share

    def check() -> None:
        if (snap := open_it()) is None:
            return
        with snap:
            if count == 1:
                snap._open().check(None)
                return
            snap._open().check([(name, []) for name in snap.names()[rank::count]])
            snap._open().tree("", [])
            for name in list(snap.attachments)[rank::count]:
                snap.attachments[name]

    return damage_in(check)


def damage_at(path: Path, share: tuple[int, int] = (0, 1)) -> str | None:
    return damage_of(lambda: try_open(path), share)


def first_sound(
    newest_first: Iterable[_Place], find_damage: Callable[[_Place], str | None]
) -> _Place:
    """Warns of the checkpoints that it passes over, and raises CorruptionError if that is all."""
    skipped: dict[str, str] = {}
    for path in newest_first:
        if (damage := find_damage(path)) is None:
            if skipped:
                warnings.warn(
                    f"resuming from {str(path)!r}, since damage spoils the newer "
                    f"{list_some(list(skipped))}: {next(iter(skipped.values()))}",
                    stacklevel=2,
                )
            return path
        skipped[str(path)] = damage
    first = next(iter(skipped.values()))
    raise CorruptionError(f"every checkpoint is damaged, of {list_some(list(skipped))}: {first}")


def require(path: Path) -> Snapshot:
    if (snap := try_open(_core.local_path(path))) is None:
        raise NotFoundError(f"{str(path)!r} is missing, or was not written through ckptdb")
    return snap


def link_checkpoints(store: _store.Store, run: Path) -> None:
    """Gives a run the checkpoints of a store that came without them. A framework looks only at
    checkpoints, so it would otherwise resume from an older one, and its next save prune the best.

    Raises ConflictError, once the rest are linked, if a folder that must stay has the name of one.
    """
    infos = store.snapshots()
    named = {_name_to_link(store, info): info for info in still_kept(infos)}
    named = {name: info for name, info in named.items() if _USUAL_NAME.fullmatch(name)}
    in_the_way = []
    for name, info in named.items():
        held = snapshots_in(folder := run / name)
        if any(is_same(each, info) for each in held):
            continue
        if folder.exists() and not _is_outdated(folder, held, [i for i in infos if i.id < info.id]):
            in_the_way.append(str(folder))
            continue
        if damage := damage_in(functools.partial(_open_and_link, store, info, folder)):
            warnings.warn(f"damage keeps {str(folder)!r} from being made: {damage}", stacklevel=1)
            continue
        set_time(folder, info)
    if in_the_way:
        raise ConflictError(
            f"the store's checkpoints cannot replace {list_some(in_the_way)}, which are damaged "
            "or hold what it does not; move them away and try again"
        )
    _link_last(run, named)


def _open_and_link(store: _store.Store, info: SnapshotInfo, folder: Path) -> None:
    with store.snapshot(info) as snap:
        link(snap, folder)


def still_kept(infos: list[SnapshotInfo]) -> list[SnapshotInfo]:
    """A bucket also has those whose checkpoints have since been rotated away or deleted."""
    for last in reversed(infos):
        if isinstance(listed := last.properties.get(_KEPT), list) and listed:
            ids = set(listed)
            return [info for info in infos if info.id in ids or info.id >= last.id]
    return infos


def _name_to_link(store: _store.Store, info: SnapshotInfo) -> str:
    if not has_pointers(info) or info.branch != MAIN:
        return name_of(info)
    with store.snapshot(info) as snap:
        return f"checkpoint-{info.step}" if "trainer_state.json" in snap.attachments else ""


def _is_outdated(folder: Path, held: list[SnapshotInfo], older: list[SnapshotInfo]) -> bool:
    """Whether all that it holds is one of the older snapshots, so that nothing goes with it."""
    if len(held) != 1 or not any(is_same(held[0], each) for each in older):
        return False
    with require(folder) as snap:
        return files_in(folder).keys() <= snap.attachments.keys()


def _link_last(run: Path, named: dict[str, SnapshotInfo]) -> None:
    """Lightning may have made its last checkpoint a symbolic link, which no plug-in sees."""
    if not named:
        return
    latest = max(named, key=lambda name: named[name].id)
    name = str(named[latest].properties.get(LAST, ""))
    if _USUAL_NAME.fullmatch(name) and name not in named:
        if (link := run / name).is_symlink():
            link.unlink()
        if not link.exists() and link.parent.is_dir():
            link.symlink_to(os.path.relpath(run / latest, link.parent))
