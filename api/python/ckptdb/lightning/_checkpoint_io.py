"""The plug-in that keeps Lightning's checkpoints in their runs' stores."""

import contextlib
import contextvars
import functools
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io import TorchCheckpointIO

from .. import _checkpoints, _runs
from .._arguments import PathArgument
from .._runs import BucketRun, FolderRun, Run
from .._save_options import SaveOptions
from .._snapshot import Snapshot
from ..distributed._group import Group
from ..torch._group import GroupSource
from . import _layout, _places, _sharded
from ._places import FIT, place_of

MAY_RETURN_EARLY = contextvars.ContextVar("may_return_early", default=False)
"""Whether the code that has asked for a save is known not to look at the checkpoint yet."""


def snapshot_of(path: PathArgument) -> Snapshot:
    """Open the snapshot of the checkpoint at `path`, which may be a URL."""
    return _runs.require(place_of(path))


def _run_at(place: Path | str) -> Run:
    return FolderRun(place) if isinstance(place, Path) else BucketRun(place)


def _publish(run: Run, name: str, snap: Snapshot) -> None:
    if isinstance(run, FolderRun):
        _checkpoints.link(snap, run.folder / name)
        _checkpoints.prune(run.folder, snap.info.branch)
    elif isinstance(run, BucketRun):
        run.prune()


class _Fit:
    """What a plug-in has open while Lightning runs. None of it passes to another process."""

    def __init__(self) -> None:
        self.runs: dict[Path | str, Run] = {}
        self.groups = GroupSource(True)
        self.is_in_the_loop = False
        self.pending: set[Path | str] = set()
        """The checkpoints that are being saved or removed."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Fit, ()

    def wait(self) -> None:
        with contextlib.ExitStack() as each:
            for run in self.runs.values():
                each.callback(run.close)
            self.runs, self.pending = {}, set()


class CheckpointIO(TorchCheckpointIO):
    """A Lightning plug-in that keeps the checkpoints of each folder or URL in one store there.

    In a folder, each `.ckpt` is a folder that holds its own snapshot, in files that it shares with
    that store. An ordinary `.ckpt` file loads too. During a fit, a `ModelCheckpoint`'s saves run in
    the background. Under FSDP, DeepSpeed and `ModelParallelStrategy` the ranks save together.
    """

    _fit_id: object = None

    @functools.cached_property
    def _fit(self) -> _Fit:
        return _Fit()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: PathArgument, storage_options: Any = None
    ) -> None:
        """Commit a checkpoint under the name `path`. `storage_options` are as for `Store.save`."""
        self._save(checkpoint, path, storage_options, None)

    def load_checkpoint(
        self, path: PathArgument, *arguments: Any, **options: Any
    ) -> dict[str, Any]:
        """Return the checkpoint at `path`, with its tensors on the CPU.

        A run's store gets back the checkpoints that it lacks. A path that means the latest
        checkpoint passes over damage to its fit's newest sound one.
        """
        self._fit.wait()
        if (snap := self._try_open(path := _places.to_load(path))) is None:
            ordinary: dict[str, Any] = super().load_checkpoint(path, *arguments, **options)
            return ordinary
        with snap:
            return _layout.read(snap)

    def remove_checkpoint(self, path: PathArgument) -> None:
        """Remove a checkpoint, and prune from its run's store what nothing else holds.

        If a save is pending, this happens once that has succeeded.
        """
        remove = functools.partial(self._remove, place := place_of(path))
        if run := next(iter(self._fit.runs.values()), None):
            self._fit.pending.add(place)
            run.once_saved(remove)
        else:
            remove()

    def teardown(self) -> None:
        """Wait for the pending save, and raise its failure."""
        self._fit.is_in_the_loop = False
        with contextlib.closing(self._fit.groups):
            self._fit.wait()

    def _try_open(self, path: Any) -> Snapshot | None:
        if (snap := _places.try_open(path)) is not None:
            self._fit_id = snap.info.properties.get(FIT, self._fit_id)
        return snap

    def _save(
        self,
        checkpoint: dict[str, Any],
        path: PathArgument,
        storage_options: Any,
        on_ranks: tuple[Group, _sharded.ShardedCheckpoint] | None,
    ) -> None:
        place, name = _places.run_of(target := place_of(path), checkpoint)
        prepare = functools.partial(self._prepare, checkpoint, place, storage_options)
        self._fit.wait()
        run = _run_at(place)
        then = functools.partial(_publish, run, name)
        with contextlib.ExitStack() as at_once:
            at_once.callback(run.close)
            if on_ranks is None:
                state, _, options = prepare()
                run.save(name, state, options, then)
            else:
                run.save_on_ranks(on_ranks[0], name, _on_ranks(prepare, on_ranks[1]), then)
            if self._fit.is_in_the_loop and MAY_RETURN_EARLY.get():
                at_once.pop_all()
                self._fit.runs[place] = run
                self._fit.pending.add(target)

    def _prepare(
        self, checkpoint: dict[str, Any], run: Path | str, storage_options: Any
    ) -> tuple[dict[str, Any], bool, SaveOptions]:
        keywords = {"step": checkpoint.get("global_step"), **(storage_options or {})}
        options = SaveOptions.of("save_checkpoint", keywords)
        state, has_module = _layout.state_of(checkpoint)
        added: dict[str, Any] = {_layout.HAS_MODULE: has_module}
        if _layout.OPTIMIZERS in checkpoint:
            added[FIT] = self._fit_id = self._fit_id or uuid.uuid4().hex[:16]
        for last in _places.paths_of_savers(checkpoint, "last_model_path"):
            if isinstance(last, Path) and last.parent == run:
                added[_checkpoints.LAST] = last.name
        return state, has_module, options.with_properties(added)

    def _remove(self, place: Path | str) -> None:
        if isinstance(place, str):
            run, name = BucketRun.find(place) or (None, None)
            if run is not None and name is not None:
                run.prune(name.__eq__)
            else:
                super().remove_checkpoint(place)
        elif place.is_symlink():
            place.unlink()
        else:
            self._remove_folder(place)

    def _remove_folder(self, folder: Path) -> None:
        held = _checkpoints.snapshots_in(folder)
        if _checkpoints.is_store(folder):
            _checkpoints.remove(folder)
        else:
            super().remove_checkpoint(folder)
        runs = (each for each in folder.parents if (each / _checkpoints.STORE_NAME).is_dir())
        if held and (run := next(runs, None)) is not None:
            _checkpoints.prune(run, held[0].branch, removed=held[0])


def _on_ranks(
    prepare: Callable[[], tuple[dict[str, Any], bool, SaveOptions]],
    sharded: _sharded.ShardedCheckpoint,
) -> Callable[[], tuple[Any, SaveOptions]]:
    def prepare_rank() -> tuple[Any, SaveOptions]:
        state, has_module, options = prepare()
        return sharded.state_with(state, has_module), options

    return prepare_rank
