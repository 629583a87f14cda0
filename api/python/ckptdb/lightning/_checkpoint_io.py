"""Lightning's checkpoint files, as pointers into a store."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io import TorchCheckpointIO

from .. import _core, _pointers, _store
from .._adapter import Adapter
from .._arguments import PathArgument, SaveOptions, is_url
from .._errors import UnsupportedError
from .._snapshot import Snapshot

_HAS_MODULE = "lightning.state_dict"
_HYPERPARAMETERS = {
    "hyper_parameters",
    "hparams_type",
    "datamodule_hyper_parameters",
    "datamodule_hparams_type",
}


def _local(path: PathArgument) -> Path:
    if is_url(path):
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
        snap = None if is_url(path) else _pointers.follow(Path(path))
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
