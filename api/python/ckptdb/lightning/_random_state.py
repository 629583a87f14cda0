"""The callback that saves the global generators, so that a Lightning run resumes bit for bit."""

from typing import Any

import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule, Trainer

from ..torch._stateful import global_state, set_global_state
from ._hooks import saves_on_each_rank


class RandomState(Callback):
    """Keeps the global generators, which Lightning leaves out of its checkpoints.

    Lightning may skip or repeat a validation when it resumes, so this also undoes whatever
    validation draws. Each rank gets its own state back, unless the number of ranks has changed.
    """

    def __init__(self) -> None:
        """Make the callback, which has no options."""
        self._restored: dict[str, Any] | None = None
        self._before_validation: dict[str, Any] | None = None

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Add the state of the global generators to the checkpoint."""
        saved = {"state": global_state(), "ends_epoch": trainer.is_last_batch}
        saved |= {"rank": trainer.global_rank, "world_size": trainer.world_size}
        if trainer.world_size > 1 and dist.is_initialized() and not saves_on_each_rank(trainer):
            saved["ranks"] = [None] * trainer.world_size if trainer.is_global_zero else None
            dist.gather_object(saved["state"], saved["ranks"])
        checkpoint["rng"] = saved

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Keep the checkpoint's state of the generators until training starts."""
        saved, self._restored = checkpoint.get("rng"), None
        if saved is None or saved.get("world_size", 1) != trainer.world_size:
            return
        if saved.get("ranks"):
            self._restored = saved | {"state": saved["ranks"][trainer.global_rank]}
        elif saved.get("rank", 0) == trainer.global_rank:
            self._restored = saved

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Restore the generators and the order of the data, if a checkpoint was loaded."""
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
        """Note the state of the generators, in case a validation follows."""
        self._before_validation = global_state()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Put the generators back as they were before the validation."""
        if self._before_validation is not None:
            set_global_state(self._before_validation)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Stop undoing what validation draws."""
        self._before_validation = None
        vars(trainer.fit_loop.epoch_loop.val_loop).pop("increment_progress_to_evaluation_end", None)
