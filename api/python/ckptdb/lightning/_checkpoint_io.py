"""Lightning's checkpoints, as folders that are linked to the run's store."""

import os
import re
import traceback
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_only

from .. import _checkpoints, _store
from .._arguments import PathArgument, is_url
from .._errors import UnsupportedError
from .._instances import FindClass
from .._records import SnapshotInfo
from .._save_options import SaveOptions
from .._snapshot import Snapshot
from . import _hyperparameters

_HAS_MODULE = "lightning.state_dict"
_FIT = "lightning.fit"
"""The same for all the checkpoints of one fit, across its resumes. Only those with the state to
resume from have it."""
_THE_LATEST = re.compile(rf"last(-v\d+)?\.ckpt|hpc_ckpt_\d+\.ckpt|{_checkpoints.STORE_NAME}")
"""What ckpt_path="last" and "hpc" lead to, and a run's store. A plug-in is told only the path."""


def _try_local(path: Any) -> Path | None:
    if not isinstance(path, str | os.PathLike):
        return None
    text = os.fsdecode(path).removeprefix("file://")
    return None if is_url(text) else Path(os.path.abspath(os.path.expanduser(text)))


def _local(path: PathArgument) -> Path:
    if (local := _try_local(path)) is None:
        raise UnsupportedError(f"{str(path)!r} is not on a file system, where a store has to be")
    return local


def _renamed(checkpoint: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if key == old else key: value for key, value in checkpoint.items()}


def _paths_of_savers(checkpoint: dict[str, Any], key: str) -> list[Path]:
    """From the state of each ModelCheckpoint."""
    callbacks = checkpoint.get("callbacks")
    if isinstance(callbacks, Mapping):
        states = list(callbacks.values())
    else:
        # A checkpoint of only the weights has no states, and Lightning tells a plug-in no more.
        callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
        states = [vars(each) for each in callers if isinstance(each, ModelCheckpoint)]
    paths = (state.get(key) for state in states if isinstance(state, Mapping))
    return [local for path in paths if path and (local := _try_local(path))]


def _run_of(path: Path, checkpoint: dict[str, Any]) -> Path:
    """A ModelCheckpoint's folder, since a `/` in a file's name puts it in a folder of its own."""
    folders = _paths_of_savers(checkpoint, "dirpath")
    return next((parent for parent in path.parents if parent in folders), path.parent)


def snapshot_of(path: PathArgument) -> Snapshot:
    """Open the snapshot of the checkpoint at `path`."""
    return _checkpoints.require(_local(path))


def try_open(path: Any) -> Snapshot | None:
    """None for an ordinary checkpoint."""
    local = _try_local(path)
    return None if local is None else _checkpoints.try_open(local)


def _link_checkpoints_of(path: Path) -> None:
    if path.name == _checkpoints.STORE_NAME and os.access(path.parent, os.W_OK):
        with _store.open(path) as store:
            _checkpoints.link_checkpoints(store, path.parent)


def _describe(latest: Path) -> SnapshotInfo | None:
    """If it is too damaged to say what it held, its run's store does."""
    if infos := _checkpoints.snapshots_in(latest):
        return infos[-1]
    run = latest.parent
    infos = _checkpoints.snapshots_in(run / _checkpoints.STORE_NAME)
    held = [
        info for info in infos if (run / _checkpoints.name_of(info)).resolve() == latest.resolve()
    ]
    return held[-1] if held else None


def _newest_first(latest: Path) -> Iterator[Path]:
    """It, and then the earlier checkpoints of its fit. The folder may hold other fits too."""
    yield latest
    run, end = latest.parent, _describe(latest)
    if end is None or _FIT not in end.properties:
        return

    def is_earlier(info: SnapshotInfo) -> bool:
        is_of_the_fit = info.properties.get(_FIT) == end.properties[_FIT]
        return is_of_the_fit and info.time <= end.time and (info.step or 0) <= (end.step or 0)

    times = {
        folder: infos[-1].time
        for folder in {catalog.parent for catalog in run.rglob("catalog")}
        if folder.name != _checkpoints.STORE_NAME
        and not folder.samefile(latest)
        and (infos := _checkpoints.snapshots_in(folder))
        and run / _checkpoints.name_of(infos[-1]) == folder
        and is_earlier(infos[-1])
    }
    yield from sorted(times, key=lambda folder: -times[folder])


def read(snap: Snapshot, find_live: FindClass | None = None) -> dict[str, Any]:
    state = _hyperparameters.loaded(snap._load("", None, False, False, find_live), find_live)
    return (
        _renamed(state, "model", "state_dict") if snap.info.properties.get(_HAS_MODULE) else state
    )


class CheckpointIO(TorchCheckpointIO):
    """A Lightning plug-in that keeps the checkpoints of each folder in one store there.

    Each `.ckpt` is a folder that holds its own snapshot, in files that it shares with that store.
    An ordinary `.ckpt` file loads too.
    """

    _fit: object = None

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: PathArgument, storage_options: Any = None
    ) -> None:
        """Commit a checkpoint and link it at `path`. `storage_options` are as for `Store.save`."""
        folder = _local(path)
        run = _run_of(folder, checkpoint)
        keywords = {"step": checkpoint.get("global_step"), **(storage_options or {})}
        options = SaveOptions.of("save_checkpoint", keywords)
        state = _hyperparameters.stored(checkpoint)
        # Under the name that export and load_module look for.
        has_module = "state_dict" in state and "model" not in state
        state = _renamed(state, "state_dict", "model") if has_module else state
        added: dict[str, Any] = {_HAS_MODULE: has_module}
        if "optimizer_states" in checkpoint:
            added[_FIT] = self._fit = self._fit or uuid.uuid4().hex[:16]
        for last in _paths_of_savers(checkpoint, "last_model_path"):
            if last.parent == run:
                added[_checkpoints.LAST] = last.name
        with _checkpoints.commit(run, folder, state, options.with_properties(added)) as snap:
            _checkpoints.link(snap, folder)
        _checkpoints.prune(run, snap.info.branch)

    def load_checkpoint(
        self, path: PathArgument, *arguments: Any, **options: Any
    ) -> dict[str, Any]:
        """Return the checkpoint at `path`, with its tensors on the CPU.

        A run's store gets back the checkpoints that it lacks. A path that means the latest
        checkpoint passes over damage to its fit's newest sound one.
        """
        if (local := _try_local(path)) is not None and _checkpoints.is_store(local):
            rank_zero_only(_link_checkpoints_of)(local)
            if _THE_LATEST.fullmatch(local.name):
                path = _checkpoints.first_sound(_newest_first(local))
        if (snap := try_open(path)) is None:
            ordinary: dict[str, Any] = super().load_checkpoint(path, *arguments, **options)
            return ordinary
        with snap:
            self._fit = snap.info.properties.get(_FIT, self._fit)
            return read(snap)

    def remove_checkpoint(self, path: PathArgument) -> None:
        """Remove a checkpoint, and prune from its run's store what nothing else holds."""
        if (folder := _local(path)).is_symlink():
            folder.unlink()
            return
        held = _checkpoints.snapshots_in(folder)
        if _checkpoints.is_store(folder):
            _checkpoints.remove(folder)
        else:
            super().remove_checkpoint(path)
        runs = (each for each in folder.parents if (each / _checkpoints.STORE_NAME).is_dir())
        if held and (run := next(runs, None)) is not None:
            _checkpoints.prune(run, held[0].branch, removed=held[0])
