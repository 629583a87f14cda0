"""Wraps the methods in which Lightning handles checkpoints without asking its plug-in.

Each does as it always has unless the trainer's plug-in is ours.
"""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loops import _FitLoop
from lightning.pytorch.strategies import Strategy
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector

from .._errors import UnsupportedError
from .._runs import BucketRun, wait_for_checkpoints
from . import _layout, _places, _sharded
from ._checkpoint_io import MAY_RETURN_EARLY, CheckpointIO

_Method = Callable[..., Any]


def _plug_in_of(strategy: Any) -> CheckpointIO | None:
    plug_in = getattr(strategy, "_checkpoint_io", None)
    inner = getattr(plug_in, "checkpoint_io", plug_in)  # In an AsyncCheckpointIO.
    return inner if isinstance(inner, CheckpointIO) else None


def saves_on_each_rank(trainer: Any) -> bool:
    """Whether each rank's own checkpoint is kept, and not only that of rank 0."""
    strategy = trainer.strategy
    return isinstance(strategy, _sharded.STRATEGIES) and _plug_in_of(strategy) is not None


def _wrap(cls: type, name: str, strategy_of: Callable[..., Any], instead: _Method) -> None:
    """`instead` gets the plug-in, the usual method with its object, and that object."""
    usual = getattr(cls, name)

    @functools.wraps(usual)
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        if (plug_in := _plug_in_of(strategy_of(self, *arguments, **options))) is None:
            return usual(self, *arguments, **options)
        return instead(plug_in, functools.partial(usual, self), self, *arguments, **options)

    setattr(cls, name, method)


def _save(
    plug_in: CheckpointIO,
    usual: _Method,
    trainer: Any,
    filepath: Any,
    weights_only: bool | None = None,
    storage_options: Any = None,
) -> None:
    strategy = trainer.strategy
    if not saves_on_each_rank(trainer) or trainer.model is None:
        usual(filepath, weights_only, storage_options)
        return
    group = plug_in._fit.groups.current()
    sharded = _sharded.ShardedCheckpoint(strategy, group, weights_only=bool(weights_only))

    def save(checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        plug_in._save(checkpoint, strategy.broadcast(path), storage_options, (group, sharded))

    with mock.patch.multiple(
        strategy,
        lightning_module_state_dict=sharded.module_state,
        optimizer_state=sharded.optimizer_state,
        save_checkpoint=save,
    ):
        usual(filepath, weights_only, storage_options)


def _save_for_a_saver(
    plug_in: CheckpointIO, usual: _Method, saver: Any, trainer: Any, filepath: Any
) -> None:
    """A subclass might look at the checkpoint at once, and a symbolic link to it would dangle if
    the job died before it was durable.
    """
    is_plain = (
        type(saver) is ModelCheckpoint
        and type(trainer).save_checkpoint is Trainer.save_checkpoint
        and type(plug_in).save_checkpoint is CheckpointIO.save_checkpoint
    )
    token = MAY_RETURN_EARLY.set(is_plain and saver.save_last != "link")
    try:
        usual(trainer, filepath)
    finally:
        MAY_RETURN_EARLY.reset(token)


def _start_to_resume(
    plug_in: CheckpointIO, usual: _Method, connector: Any, *arguments: Any, **options: Any
) -> None:
    strategy = connector.trainer.strategy
    load_as_usual = strategy.load_checkpoint

    def load_whole(path: Any, *arguments: Any, **options: Any) -> Any:
        checkpoint = load_as_usual(path, *arguments, **options)
        _layout.refuse_unless_whole(checkpoint, path)
        return checkpoint

    def load_shards(path: Any, *arguments: Any, **options: Any) -> Any:
        plug_in._fit.wait()
        group = plug_in._fit.groups.current()
        path = group.on_all(lambda: _places.to_load(path) if group.rank == 0 else None)[0]
        if (snap := plug_in._try_open(path)) is None:
            return load_as_usual(path, *arguments, **options)
        with snap:
            return _sharded.restore(strategy, group, snap, path)

    load = load_shards if saves_on_each_rank(connector.trainer) else load_whole
    with mock.patch.object(strategy, "load_checkpoint", load):
        usual(*arguments, **options)


def _load_optimizers(plug_in: CheckpointIO, usual: _Method, strategy: Any, checkpoint: Any) -> None:
    stored, module = checkpoint[_layout.OPTIMIZERS], strategy.lightning_module
    states = _layout.numbered_states(stored, strategy.optimizers, module)
    usual({**checkpoint, _layout.OPTIMIZERS: states})


def _begin_loop(plug_in: CheckpointIO, usual: _Method, loop: Any) -> None:
    usual()
    plug_in._fit.is_in_the_loop = True


def _end_loop(plug_in: CheckpointIO, usual: _Method, loop: Any) -> None:
    """From here on, hooks on any rank may look for the last checkpoints."""
    plug_in._fit.is_in_the_loop = False
    plug_in._fit.wait()
    loop.trainer.strategy.barrier()
    usual()


def _tear_down(plug_in: CheckpointIO, usual: _Method, trainer: Any) -> None:
    """The strategies that shard do not tell their plug-in."""
    try:
        plug_in.teardown()
    finally:
        usual()


def _has_checkpoint(
    plug_in: CheckpointIO, usual: _Method, saver: Any, filepath: Any, trainer: Any
) -> bool:
    """A ModelCheckpoint asks this to give a new checkpoint a name of its own."""
    if (place := _places.try_place(filepath)) in plug_in._fit.pending:
        plug_in._fit.wait()
    if not isinstance(place, str):
        return bool(usual(filepath, trainer))
    run, name = _places.run_of(place, {"callbacks": {"": vars(saver)}})
    is_there = trainer.is_global_zero and BucketRun(str(run)).has(name)
    return bool(
        trainer.strategy.reduce_boolean_decision(is_there, all=False) or usual(filepath, trainer)
    )


def _find_path(
    plug_in: CheckpointIO, usual: _Method, connector: Any, *arguments: Any, **options: Any
) -> Any:
    """Lightning finds the last checkpoint by the times of files, which a bucket's do not have."""
    plug_in._fit.wait()
    trainer, given = connector.trainer, options.get("ckpt_path", (*arguments, None, None)[1])
    found: dict[str, float] = {}
    for saver in trainer.checkpoint_callbacks if given == "last" else ():
        if isinstance(saver, ModelCheckpoint):
            folder = saver._ModelCheckpoint__resolve_ckpt_dir(trainer)
            name, suffix = re.escape(saver.CHECKPOINT_NAME_LAST), re.escape(saver.FILE_EXTENSION)
            found |= _in_a_bucket(folder, rf"{name}(-v\d+)?{suffix}")
    return max(found, key=lambda url: found[url]) if found else usual(*arguments, **options)


def _in_a_bucket(folder: Any, pattern: str) -> dict[str, float]:
    """The time of each checkpoint there whose name matches, by its URL."""
    if not isinstance(url := _places.try_place(folder), str):
        return {}
    run = BucketRun(url)
    infos = run.checkpoints().items()
    return {run.path_of(name): info.time for name, info in infos if re.fullmatch(pattern, name)}


def _wait_when_asked_for(name: str) -> None:
    """Whoever reads one of a saver's paths, other than Lightning, is about to open it."""

    def get(saver: Any) -> Any:
        reader = sys._getframe(1).f_globals.get("__name__", "")
        if not reader.startswith(("lightning.", "ckptdb.")):
            wait_for_checkpoints()
        try:
            return vars(saver)[name]
        except KeyError:
            raise AttributeError(name) from None

    def put(saver: Any, value: Any) -> None:
        vars(saver)[name] = value

    setattr(ModelCheckpoint, name, property(get, put))


def _count_requeues_in_buckets() -> None:
    """Under SLURM, Lightning numbers and finds its hpc_ckpt_N.ckpt by listing files."""
    name = "_CheckpointConnector__max_ckpt_version_in_folder"
    usual = getattr(_CheckpointConnector, name)

    def highest(folder: Any, name_key: str = "ckpt_") -> int | None:
        numbers = [usual(folder, name_key)]
        # With no client for buckets, we have saved none there.
        with contextlib.suppress(UnsupportedError):
            urls = _in_a_bucket(folder, r"hpc_ckpt_\d+\.ckpt")
            numbers += [int(re.sub(r"\D", "", os.path.basename(url))) for url in urls]
        return max((each for each in numbers if each is not None), default=None)

    setattr(_CheckpointConnector, name, staticmethod(highest))


def install() -> None:
    def of_its_trainer(owner: Any, *arguments: Any, **options: Any) -> Any:
        return owner.trainer.strategy

    def of_the_given_trainer(*arguments: Any, **options: Any) -> Any:
        given = (*arguments, *options.values())
        return next((each.strategy for each in given if isinstance(each, Trainer)), None)

    _wrap(Trainer, "save_checkpoint", lambda trainer, *_, **__: trainer.strategy, _save)
    _wrap(Trainer, "_teardown", lambda trainer: trainer.strategy, _tear_down)
    _wrap(_CheckpointConnector, "resume_start", of_its_trainer, _start_to_resume)
    _wrap(_CheckpointConnector, "_parse_ckpt_path", of_its_trainer, _find_path)
    _wrap(Strategy, "load_optimizer_state_dict", lambda strategy, _: strategy, _load_optimizers)
    _wrap(_FitLoop, "on_run_start", of_its_trainer, _begin_loop)
    _wrap(_FitLoop, "on_run_end", of_its_trainer, _end_loop)
    _wrap(ModelCheckpoint, "_save_checkpoint", of_the_given_trainer, _save_for_a_saver)
    _wrap(ModelCheckpoint, "file_exists", of_the_given_trainer, _has_checkpoint)
    for name in ("best_model_path", "last_model_path", "kth_best_model_path", "best_k_models"):
        _wait_when_asked_for(name)
    _count_requeues_in_buckets()
