"""Checkpoints for PyTorch Lightning.

>>> trainer = Trainer(plugins=[CheckpointIO()], callbacks=[RandomState()])
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from . import _core, _pointers, _store
from ._adapter import Adapter
from ._arguments import PathArgument, SaveOptions
from ._errors import UnsupportedError
from ._snapshot import Snapshot
from .torch._random_state import global_state, set_global_state

__all__ = ["CheckpointIO", "RandomState", "snapshot_of"]

_HAS_MODULE = "lightning.state_dict"
_HYPERPARAMETERS = {
    "hyper_parameters",
    "hparams_type",
    "datamodule_hyper_parameters",
    "datamodule_hparams_type",
}


def _local(path: PathArgument) -> Path:
    if "://" in str(path):
        raise UnsupportedError(f"{str(path)!r} is not on a file system, where a store has to be")
    return Path(path)


def _renamed(checkpoint: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if key == old else key: value for key, value in checkpoint.items()}


def _storable(value: Any) -> Any:
    try:
        _core.Tree.of(value, Adapter(to_fill=False))
    except UnsupportedError:
        is_mapping = isinstance(value, Mapping)
        return {key: _storable(item) for key, item in value.items()} if is_mapping else repr(value)
    return value


def snapshot_of(path: PathArgument) -> Snapshot:
    """Open the snapshot that a .ckpt file stands for."""
    return _pointers.require(_local(path))


class CheckpointIO(TorchCheckpointIO):
    """Keeps the checkpoints of each folder in one store there. Each .ckpt file is a small pointer
    to its snapshot, and an ordinary .ckpt file loads as before.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: PathArgument, storage_options: Any = None
    ) -> None:
        """`storage_options` are those of `Store.save`."""
        file = _local(path)
        options = {"step": checkpoint.get("global_step"), **(storage_options or {})}
        SaveOptions.of("save_checkpoint", options)
        # Only load_from_checkpoint reads hyperparameters, so any type may stand as its repr.
        checkpoint = {
            key: _storable(value) if key in _HYPERPARAMETERS else value
            for key, value in checkpoint.items()
        }
        # Under the name that export and load_module look for.
        has_module = "state_dict" in checkpoint and "model" not in checkpoint
        state = _renamed(checkpoint, "state_dict", "model") if has_module else checkpoint
        options["properties"] = {**options.get("properties", {}), _HAS_MODULE: has_module}
        file.parent.mkdir(parents=True, exist_ok=True)
        with _store.open(file.parent / _pointers.STORE_NAME, "a") as store:
            _pointers.write(file, _pointers.STORE_NAME, store.save(state, **options))
            _pointers.sweep(store, file.parent.iterdir())

    def load_checkpoint(
        self, path: PathArgument, *arguments: Any, **options: Any
    ) -> dict[str, Any]:
        """Tensors come back on the CPU."""
        snap = None if "://" in str(path) else _pointers.follow(Path(path))
        if snap is None:
            ordinary: dict[str, Any] = super().load_checkpoint(path, *arguments, **options)
            return ordinary
        with snap:
            state: dict[str, Any] = snap.load()
        return (
            _renamed(state, "model", "state_dict") if snap.info.properties[_HAS_MODULE] else state
        )

    def remove_checkpoint(self, path: PathArgument) -> None:
        file = _local(path)
        super().remove_checkpoint(path)
        if (file.parent / _pointers.STORE_NAME).is_dir():
            _pointers.sync(file.parent)
            with _store.open(file.parent / _pointers.STORE_NAME, "a") as store:
                _pointers.sweep(store, file.parent.iterdir())


class RandomState(Callback):
    """Keeps the global generators, which Lightning leaves out of its checkpoints.

    Lightning may skip or repeat a validation when it resumes, so this also undoes whatever
    validation draws. Only one process's state is saved, so a run on several is left as it is.
    """

    def __init__(self) -> None:
        self._restored: dict[str, Any] | None = None
        self._before_validation: dict[str, Any] | None = None

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["rng"] = {"state": global_state(), "ends_epoch": trainer.is_last_batch}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._restored = checkpoint.get("rng") if trainer.world_size == 1 else None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        restored, self._restored = self._restored, None
        if restored is None:
            return
        loop = trainer.fit_loop
        # Lightning forgets stateful loaders between epochs, though their order depends on the past.
        if forgotten := loop._combined_loader_states_to_load:
            loop._combined_loader._load_state_dicts(forgotten)
            loop._combined_loader_states_to_load = []
            iter(loop._data_fetcher)
        set_global_state(restored["state"])
        finishes_old_epoch = loop.restarting and not loop.epoch_loop.restarted_on_train_batch_end
        if restored["ends_epoch"] and not finishes_old_epoch:
            # It also began the next epoch's data too early, and with other seeds.
            iter(loop._data_fetcher)
        self._before_validation = global_state()

        # Even a validation that it skips draws a seed, and no hook follows that.
        validation = loop.epoch_loop.val_loop
        skip = type(validation).increment_progress_to_evaluation_end

        def skip_without_a_trace() -> None:
            skip(validation)
            self.on_validation_end(trainer, pl_module)

        validation.increment_progress_to_evaluation_end = skip_without_a_trace

    def on_train_batch_end(self, *arguments: Any) -> None:
        self._before_validation = global_state()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._before_validation is not None:
            set_global_state(self._before_validation)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._before_validation = None
        vars(trainer.fit_loop.epoch_loop.val_loop).pop("increment_progress_to_evaluation_end", None)
