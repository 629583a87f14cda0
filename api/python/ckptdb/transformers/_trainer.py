"""The Trainer's checkpoint folders, as pointers into a store."""

import shutil
from pathlib import Path
from typing import Any

import transformers
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, rotate_checkpoints

from .. import _pointers, _store
from .._arguments import PathArgument
from .._errors import UnsupportedError
from .._snapshot import Snapshot
from ..torch._graph import Graph
from ..torch._layout import TrainingState
from ..torch._ranks import Ranks
from ..torch._restore import Restoration

_POINTER = "ckptdb.json"
_DRAFTS = "_unfinished"


def snapshot_of(checkpoint: PathArgument) -> Snapshot:
    """Open the snapshot that a checkpoint-N folder stands for."""
    return _pointers.require(Path(checkpoint) / _POINTER)


class Trainer(transformers.Trainer):
    """A Trainer whose checkpoints share one store in `output_dir`.

    Each checkpoint-N folder has the usual small files, and a pointer in place of the weights and
    the optimizer. It appears only once it is complete and durable. Ordinary checkpoints resume too,
    and `save_model` writes the usual files.
    """

    _drafts: Path | None = None
    """Where the base class is writing a checkpoint's small files."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.is_deepspeed_enabled or self.is_fsdp_enabled or self.args.device.type == "xla":
            raise UnsupportedError("DeepSpeed, FSDP and XLA write checkpoints of their own")
        if self.args.push_to_hub and self.args.hub_strategy != "end":
            raise UnsupportedError('checkpoints hold no weights to push; use hub_strategy="end"')

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        run = Path(self._get_output_dir(trial))
        name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
        drafts = run / _DRAFTS
        if self.args.should_save:
            shutil.rmtree(drafts, ignore_errors=True)
        self.accelerator.wait_for_everyone()
        self._drafts = drafts
        try:
            super()._save_checkpoint(model, trial)
        finally:
            self._drafts = None

        best = run / f"{PREFIX_CHECKPOINT_DIR}-{self.state.best_global_step}"
        if best.name == name or best.exists():
            self.state.best_model_checkpoint = str(best)
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            self.state.save_to_json(drafts / name / TRAINER_STATE_NAME)
            self._publish(drafts / name, run)
        self.accelerator.wait_for_everyone()

    def _publish(self, draft: Path, run: Path) -> None:
        files = {str(p.relative_to(draft)): p for p in sorted(draft.rglob("*")) if p.is_file()}
        graph = Graph(self._objects(with_optimizer=not self.args.save_only_model))
        state = TrainingState(graph, saves=0, rng=False, grads=False, world_size=1)
        with _store.open(run / _pointers.STORE_NAME, "a") as store:
            info = store.save(state.tree, step=self.state.global_step, attachments=files)
            for file in files.values():
                _pointers.sync(file)
            _pointers.write(draft / _POINTER, f"../{_pointers.STORE_NAME}", info)
            if (run / draft.name).exists():
                (run / draft.name).rename(draft.with_name("replaced"))
            draft.rename(run / draft.name)
            _pointers.sync(run)
            shutil.rmtree(draft.parent)
            rotate_checkpoints(
                output_dir=str(run),
                save_total_limit=self.args.save_total_limit,
                best_model_checkpoint=self.state.best_model_checkpoint,
                use_mtime=True,
            )
        _sweep(run)

    def _objects(self, *, with_optimizer: bool) -> dict[str, Any]:
        if not with_optimizer:
            return {"model": self.model}
        optimizer = getattr(self.optimizer, "optimizer", self.optimizer)  # Under Accelerate's.
        return {"model": self.model, "optimizer": optimizer, "scheduler": self.lr_scheduler}

    def _restore(self, folder: str | None, only: set[str]) -> bool:
        """False if it is an ordinary checkpoint."""
        snap = None if folder is None else _pointers.follow(Path(folder) / _POINTER)
        if snap is None:
            return False
        with snap:
            restoration = Restoration(snap, Ranks(False), rng=False, grads=False, deferred=False)
            with_optimizer = "optimizer" in only and restoration.stored.has("optimizer")
            graph = Graph(self._objects(with_optimizer=with_optimizer))
            restoration.apply(graph, strict=True, only=only)
        return True

    def _get_output_dir(self, trial: Any) -> str:
        return str(self._drafts or super()._get_output_dir(trial))

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if self._drafts is None:
            super()._save(output_dir, state_dict)
        elif self.args.should_save and output_dir is not None:
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
            for part in (getattr(model, "config", None), self.processing_class):
                if part is not None and hasattr(part, "save_pretrained"):
                    part.save_pretrained(output_dir)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if self._drafts is None:
            super()._save_optimizer_and_scheduler(output_dir)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        if not self._restore(resume_from_checkpoint, {"model"}):
            super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if not self._restore(checkpoint, {"optimizer", "scheduler"}):
            super()._load_optimizer_and_scheduler(checkpoint)

    def _load_best_model(self) -> None:
        if not self._restore(self.state.best_model_checkpoint, {"model"}):
            super()._load_best_model()

    def _finalize_training(self, trial: Any, *arguments: Any, **options: Any) -> Any:
        """It may remove one more checkpoint."""
        output = super()._finalize_training(trial, *arguments, **options)
        run = Path(self._get_output_dir(trial))
        if self.args.should_save and (run / _pointers.STORE_NAME).exists():
            _sweep(run)
        return output


def _sweep(run: Path) -> None:
    _pointers.sync(run)
    with _store.open(run / _pointers.STORE_NAME, "a") as store:
        _pointers.sweep(store, run.glob(f"*/{_POINTER}"))
