"""The Trainer's checkpoints, as folders that are linked to the run's store."""

import fnmatch
import math
import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import gather_object
from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME
from transformers.trainer_utils import (
    PREFIX_CHECKPOINT_DIR,
    get_last_checkpoint,
    rotate_checkpoints,
)

from .. import _checkpoints, _core, _store
from .._arguments import MAIN, PathArgument
from .._errors import NotFoundError, UnsupportedError, damage_in, list_some
from .._run_record import NOT_EXPORTED
from .._save_options import SaveOptions
from .._snapshot import Snapshot
from ..distributed._group import Group
from ..torch._graph import ObjectGraph
from ..torch._restore import Restore
from ..torch._stored_run import StoredRun
from ..torch._training_state import TrainingState
from . import _pretrained

_DRAFTS = "_unfinished"
_TO_RESUME = (
    TRAINER_STATE_NAME,
    TRAINING_ARGS_NAME,
    "rng_state*.pth",
    "optimizer.pt",
    "scheduler.pt",
    "scaler.pt",
)
_READ_FROM_THE_FOLDER = (TRAINER_STATE_NAME, "rng_state*.pth", "scaler.pt")


def snapshot_of(checkpoint: PathArgument) -> Snapshot:
    """Open the snapshot of a checkpoint-N folder."""
    return _checkpoints.require(Path(checkpoint))


def _folder_for(run: Path, step: int | None) -> Path:
    return run / f"{PREFIX_CHECKPOINT_DIR}-{step}"


def _others_in(folder: Path) -> dict[str, Path]:
    """What a callback or a subclass has put there, without an earlier checkpoint's state."""
    files = _checkpoints.files_in(folder)
    if TRAINER_STATE_NAME not in files:
        return files
    return {
        name: path
        for name, path in files.items()
        if not _matches(name, _checkpoints.WEIGHT_FILES + _TO_RESUME)
    }


def _link_keeping_folders(snap: Snapshot, folder: Path) -> None:
    """Attachments are files, so they bring back no empty folder and no link to a folder."""
    others = [path for path in sorted(folder.rglob("*")) if not path.is_file()]
    targets = {path: path.readlink() if path.is_symlink() else None for path in others}
    if folder.exists() and not _checkpoints.is_store(folder):
        _checkpoints.remove(folder)
    _checkpoints.link(snap, folder)
    for path, target in targets.items():
        if target is None:
            path.mkdir(exist_ok=True)
        else:
            path.symlink_to(target)


def _matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)


def _change_to_files(folder: Path) -> str | None:
    """The base class resumes from files that have no checksum but for their snapshot's copies."""
    if not _checkpoints.is_store(folder):
        return None
    with _checkpoints.require(folder) as snap:
        for name in snap.attachments:
            path = folder / name
            is_read = _matches(name, _READ_FROM_THE_FOLDER) and path.is_file()
            if is_read and path.read_bytes() != snap.attachments[name]:
                return f"{str(path)!r} is not as it was saved"
    return None


def _damage_of(folder: Path) -> str | None:
    if damage := _checkpoints.damage_of(folder):
        return damage
    change = _change_to_files(folder)
    return change and f"{change}; if you have edited it, name the checkpoint to resume from"


class Trainer(transformers.Trainer):
    """A Trainer whose checkpoints share their pages with one store in `output_dir`.

    Each checkpoint-N folder has the usual small files, and is itself a store, which holds the
    weights and the optimizer. It appears only once it is complete and durable. Ordinary checkpoints
    resume too, and `save_model` writes the usual files.
    """

    _drafts: Path | None = None
    """Where the base class is writing a checkpoint's small files."""
    _pretrained: dict[str, Any] | None = None
    """The record of the weights that `save_pretrained` would have written there."""
    _has_saved = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """Take the arguments of `transformers.Trainer`.

        DeepSpeed, FSDP, XLA and pushing checkpoints to the hub raise UnsupportedError.
        """
        for argument in (*arguments, *options.values()):
            if isinstance(argument, transformers.TrainingArguments) and argument.output_dir:
                _core.local_path(argument.output_dir)  # The base class makes a folder of a URL.
        super().__init__(*arguments, **options)
        if self.is_deepspeed_enabled or self.is_fsdp_enabled or self.args.device.type == "xla":
            raise UnsupportedError("DeepSpeed, FSDP and XLA write checkpoints of their own")
        if self.args.push_to_hub and self.args.hub_strategy != "end":
            raise UnsupportedError('the hub cannot load a store; use hub_strategy="end"')

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        """Train as the base class does, resuming from any kind of checkpoint or from a store.

        The store is a run's: one that is named, or the one in `output_dir` if there is no
        checkpoint beside it. With either, or with True, damaged checkpoints are passed over for the
        newest sound one.
        """
        if resume_from_checkpoint:
            if resume_from_checkpoint is not True:
                resume_from_checkpoint = str(_core.local_path(resume_from_checkpoint))
            self.accelerator.wait_for_everyone()
            store = self._store_to_resume_from(resume_from_checkpoint)
            self.accelerator.wait_for_everyone()
            last_step = math.inf
            if store is not None:
                with self.args.main_process_first(local=self.args.save_on_each_node):
                    last_step = self._link_checkpoints(store)
            if store is not None or resume_from_checkpoint is True:
                resume_from_checkpoint = self._latest_sound(last_step)
            elif change := _change_to_files(Path(resume_from_checkpoint)):
                warnings.warn(f"{change}, and is used as it is now", stacklevel=2)
        return super().train(resume_from_checkpoint, *arguments, **options)

    def _latest_sound(self, last_step: float) -> str | bool:
        """True if there is no checkpoint, for the base class to say so."""
        named = Path(self.args.output_dir).glob(f"{PREFIX_CHECKPOINT_DIR}-*")
        steps = {path: path.name.removeprefix(f"{PREFIX_CHECKPOINT_DIR}-") for path in named}
        folders = [
            p for p, n in steps.items() if n.isdecimal() and int(n) <= last_step and p.is_dir()
        ]
        folders.sort(key=lambda path: -int(steps[path]))

        def on_any_rank(folder: Path) -> str | None:
            return next(filter(None, gather_object([_damage_of(folder)])), None)

        return str(_checkpoints.first_sound(folders, on_any_rank)) if folders else True

    def _store_to_resume_from(self, given: Any) -> Path | None:
        run = Path(self.args.output_dir)
        if given is True:
            store = run / _checkpoints.STORE_NAME
            return store if _checkpoints.is_store(store) and not get_last_checkpoint(run) else None
        path = Path(given)
        has_files = (path / TRAINER_STATE_NAME).exists()
        return path if _checkpoints.is_store(path) and not has_files else None

    def _link_checkpoints(self, path: Path) -> float:
        """Gives each of the store's checkpoints its folder, and returns the step of the latest."""
        with _store.open(path) as store:
            steps = []

            def read_head() -> None:
                with store.snapshot() as head:
                    if TRAINER_STATE_NAME not in head.attachments or head.info.step is None:
                        raise NotFoundError(
                            f"the latest snapshot in {str(path)!r} is not a Trainer's"
                        )
                    steps.append(head.info.step)

            damage_in(read_head)  # Linking warns of it.
            _checkpoints.link_checkpoints(store, Path(self.args.output_dir))
        return steps[0] if steps else math.inf

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        run = Path(self._get_output_dir(trial))
        folder, drafts = _folder_for(run, self.state.global_step), run / _DRAFTS
        if self.args.should_save:
            shutil.rmtree(drafts, ignore_errors=True)
        self.accelerator.wait_for_everyone()
        self._drafts = drafts
        try:
            super()._save_checkpoint(model, trial)
        finally:
            self._drafts = None

        best = _folder_for(run, self.state.best_global_step)
        if best == folder or best.exists():
            self.state.best_model_checkpoint = str(best)
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            self.state.save_to_json(drafts / folder.name / TRAINER_STATE_NAME)
            self._publish(drafts / folder.name, folder)
        self.accelerator.wait_for_everyone()

    def _publish(self, draft: Path, folder: Path) -> None:
        graph = ObjectGraph(self._objects(with_optimizer=not self.args.save_only_model))
        state = TrainingState(graph, saves=0, rng=False, grads=False, world_size=1)
        if self._pretrained is not None:
            state.record |= self._pretrained
            self._pretrained = None
        own = _checkpoints.files_in(draft)
        files = _others_in(folder) | own
        state.record[NOT_EXPORTED] = [n for n in files if n not in own or _matches(n, _TO_RESUME)]
        options = SaveOptions(step=self.state.global_step, attachments={"*": None, **files})
        with _checkpoints.commit(folder.parent, folder, state.tree, options) as snap:
            _link_keeping_folders(snap, folder)
        shutil.rmtree(draft.parent)
        if self.args.save_total_limit:
            # A `verify` or a tag in an old checkpoint renews its folder's time.
            for each in folder.parent.glob(f"{PREFIX_CHECKPOINT_DIR}-*"):
                if infos := _checkpoints.snapshots_in(each):
                    _checkpoints.set_time(each, infos[0])
        rotate_checkpoints(
            output_dir=str(folder.parent),
            save_total_limit=self.args.save_total_limit,
            best_model_checkpoint=self.state.best_model_checkpoint,
            use_mtime=True,
        )
        _checkpoints.prune(folder.parent, MAIN)
        self._has_saved = True

    def _objects(self, *, with_optimizer: bool) -> dict[str, Any]:
        if not with_optimizer:
            return {"model": self.model}
        return {"model": self.model, "optimizer": self.optimizer, "scheduler": self.lr_scheduler}

    def _restore(self, folder: str | None, only: set[str]) -> bool:
        """False if it is an ordinary checkpoint."""
        snap = None if folder is None else _checkpoints.try_open(Path(folder))
        if snap is None:
            return False
        with snap:
            restore = Restore(StoredRun(snap, Group()))
            with_optimizer = "optimizer" in only and restore.stored.has("optimizer")
            graph = ObjectGraph(self._objects(with_optimizer=with_optimizer))
            restore.apply(graph, strict=True, only=only)
        if spare := [name for name in restore.unexpected if name.startswith("model/")]:
            warnings.warn(f"the model has no place for {list_some(spare)}", stacklevel=1)
        return True

    def _get_output_dir(self, trial: Any) -> str:
        return str(self._drafts or super()._get_output_dir(trial))

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if self._drafts is None:
            super()._save(output_dir, state_dict)
        elif self.args.should_save and output_dir is not None:
            self._save_small_files(Path(output_dir))

    def _save_small_files(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        weights = None
        if _pretrained.can_record(model):
            try:
                weights = _pretrained.save_without_weights(model, folder)
            except (RuntimeError, ValueError) as error:
                # The checkpoint resumes all the same.
                warnings.warn(
                    f"save_pretrained refuses the model, so an export will have only the names of "
                    f"its state_dict: {error}",
                    stacklevel=1,
                )
        config = getattr(model, "config", None) if weights is None else None
        tokenizer = getattr(self.data_collator, "tokenizer", None)
        for part in (config, tokenizer if self.processing_class is None else self.processing_class):
            if part is not None and hasattr(part, "save_pretrained"):
                part.save_pretrained(str(folder))
        self._pretrained = weights
        torch.save(self.args, folder / TRAINING_ARGS_NAME)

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
        """It may load the best checkpoint, and remove one more."""
        run = Path(self._get_output_dir(trial))
        # The path that a resumed run has read is stale if the run has been moved.
        best = _folder_for(run, self.state.best_global_step)
        if self.state.best_model_checkpoint is not None and best.exists():
            self.state.best_model_checkpoint = str(best)
        output = super()._finalize_training(trial, *arguments, **options)
        if self.args.should_save and self._has_saved:
            _checkpoints.prune(run, MAIN)
        self._has_saved = False
        return output
