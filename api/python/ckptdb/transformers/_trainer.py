"""The Trainer, whose checkpoints are snapshots in its run's store."""

import contextlib
import copy
import functools
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME

from .. import _checkpoints, _core, _runs
from .._arguments import PathArgument
from .._errors import UnsupportedError, list_some
from .._run_record import NOT_EXPORTED
from .._runs import BucketRun, FolderRun, Run
from .._save_options import SaveOptions
from .._snapshot import Snapshot
from ..arrays._torch import is_sharded
from ..distributed._group import Group
from ..torch._graph import ObjectGraph
from ..torch._group import GroupSource, from_all_ranks, rank_in_the_job
from ..torch._restore import Restore
from ..torch._stored_run import StoredRun
from ..torch._training_state import TrainingState
from ..torch._whole_view import whole_view_of
from . import _folders, _hub, _pretrained
from ._bucket_output import BucketOutput, upload
from ._folders import name_for
from ._resume import ResumeChoice

_DRAFTS = "_unfinished-"
_FOR_THE_HUB = "_hub"
_UPLOAD_SWITCHES = {
    "WandbCallback": lambda callback: callback._log_model == "checkpoint",
    "MLflowCallback": lambda callback: getattr(callback, "_log_artifacts", False),
    "TrackioCallback": lambda callback: False,
}
"""The usual loggers read a checkpoint's folder only if they are told to upload it."""


def snapshot_of(checkpoint: PathArgument) -> Snapshot:
    """Open the snapshot of a checkpoint-N, by its folder or its URL."""
    return _runs.require(checkpoint)


def _reads_checkpoints(callback: Any) -> bool:
    hook = getattr(type(callback), "on_save", None)
    if hook in (None, transformers.TrainerCallback.on_save):
        return False
    switch = _UPLOAD_SWITCHES.get(hook.__qualname__.partition(".")[0])
    return switch is None or bool(switch(callback))


class Trainer(transformers.Trainer):
    """A Trainer whose checkpoints share their pages with one store in `output_dir`.

    Each checkpoint-N folder has the usual small files, and is itself a store, which holds the
    weights and the optimizer. It is saved in the background, and appears only once it is complete
    and durable. Under FSDP and DeepSpeed the ranks save it together, with whole tensors. Ordinary
    checkpoints resume too, and `save_model` and pushes to the hub write the usual files.
    """

    _drafts: Path | None = None
    """Where the base class is writing a checkpoint's small files."""
    _pretrained: dict[str, Any] | None = None
    """The record of the weights that `save_pretrained` would have written there."""
    _bucket: BucketOutput | None = None
    _resumed_from: tuple[BucketRun, Path] | None = None
    """A run in a bucket, and the folder with the small files of one of its checkpoints."""
    _has_saved = False
    _is_training = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """Take the arguments of `transformers.Trainer`. Its `output_dir` may be a bucket's URL.

        XLA raises UnsupportedError, and so does `save_on_each_node` with a sharded model.
        """
        self._runs: dict[str, Run] = {}
        self._groups = GroupSource(True)
        arguments = tuple(map(self._with_a_folder, arguments))
        super().__init__(*arguments, **{k: self._with_a_folder(v) for k, v in options.items()})
        if self.args.device.type == "xla":
            raise UnsupportedError("XLA writes checkpoints of its own")
        if self.args.save_on_each_node and (self._bucket or self._is_sharded()):
            raise UnsupportedError(
                "save_on_each_node cannot be used with a sharded model or a bucket, where all the "
                "ranks share one store; give output_dir a shared folder or a bucket's URL"
            )

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        """Train as the base class does, resuming from any kind of checkpoint or from a store.

        The store is a run's: one that is named by its path or URL, or the one in `output_dir` if
        there is no checkpoint beside it. With either, or with True, damaged checkpoints are passed
        over for the newest sound one. However the call ends, it first waits for the last save.
        """
        with contextlib.ExitStack() as stack:
            stack.callback(self._finish_saving)
            if resume_from_checkpoint:
                resume_from_checkpoint = self._choose(resume_from_checkpoint, stack)
            stack.enter_context(self._restoring_engines())
            self._is_training = True
            return super().train(resume_from_checkpoint, *arguments, **options)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Write the usual files, as the base class does. `output_dir` may be a bucket's URL."""
        if self._drafts is not None:
            self._save(output_dir)  # The base class would first gather a sharded model.
        elif output_dir is not None and _core.is_url(output_dir):
            with tempfile.TemporaryDirectory(prefix="ckptdb-") as folder:
                super().save_model(folder, _internal_call)
                upload(Path(folder), output_dir, list(_checkpoints.files_in(Path(folder))))
        else:
            super().save_model(output_dir, _internal_call)
            self._upload_output()

    def save_state(self) -> None:
        """Write the Trainer's state to `output_dir`, as the base class does."""
        super().save_state()
        self._upload_output()

    def save_metrics(self, *arguments: Any, **options: Any) -> None:
        """Write metrics to `output_dir`, as the base class does."""
        super().save_metrics(*arguments, **options)
        self._upload_output()

    def create_model_card(self, *arguments: Any, **options: Any) -> None:
        """Write a model card to `output_dir`, as the base class does."""
        super().create_model_card(*arguments, **options)
        self._upload_output()

    def _with_a_folder(self, argument: Any) -> Any:
        if not isinstance(argument, transformers.TrainingArguments) or not argument.output_dir:
            return argument
        if not _core.is_url(argument.output_dir):
            # This refuses any other URL, of which the base class would make a folder.
            self._bucket = BucketOutput.holding(_core.local_path(argument.output_dir))
            return argument
        self._bucket = BucketOutput(argument.output_dir)
        local = copy.copy(argument)
        local.output_dir = str(self._bucket.folder)
        return local

    def _upload_output(self) -> None:
        if self._bucket is not None:
            self._bucket.upload_changes()

    def _run_for(self, trial: Any) -> Run:
        if (place := super()._get_output_dir(trial)) not in self._runs:
            folder, bucket = Path(place), self._bucket
            self._runs[place] = BucketRun(bucket.url_of(folder)) if bucket else FolderRun(folder)
        return self._runs[place]

    def _is_sharded(self) -> bool:
        if self.is_deepspeed_enabled or self.is_fsdp_enabled:
            return True
        return self.model is not None and any(map(is_sharded, self.model.parameters()))

    def _group(self) -> Group:
        """A model that every rank has whole is saved by one of them, and restored by each alone."""
        return self._groups.current() if self._is_sharded() else Group()

    def _objects(self, *, with_optimizer: bool, with_engine: bool) -> dict[str, Any]:
        is_in_an_engine = with_engine and self.is_deepspeed_enabled
        model = {"model": self.model_wrapped if is_in_an_engine else self.model}
        others = {"optimizer": self.optimizer, "scheduler": self.lr_scheduler}
        return model | others if with_optimizer else model

    # Saving.

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        run, name = self._run_for(trial), name_for(self.state.global_step)
        run.wait()
        # A folder for each rank, since with a bucket the ranks share none.
        drafts = Path(self._get_output_dir(trial)) / f"{_DRAFTS}{rank_in_the_job()}"
        shutil.rmtree(drafts, ignore_errors=True)
        self._drafts = drafts
        try:
            super()._save_checkpoint(model, trial)
        finally:
            self._drafts = None

        group = self._group()
        has_the_files = group.rank == 0 and self.args.should_save
        own = {} if has_the_files else _folders.take_files(drafts / name)
        by_rank = from_all_ranks((own, self._needs_the_folder()))
        self._find_best(run, or_else=name)
        if has_the_files:
            self.state.save_to_json(drafts / name / TRAINER_STATE_NAME)
            sent = {name: content for files, _ in by_rank for name, content in files.items()}
            self._start_save(run, group, name, sent | _checkpoints.files_in(drafts / name))
            shutil.rmtree(drafts)
        elif group.is_in_a_job:
            self._start_save(run, group, name, None)
        if any(is_needed for _, is_needed in by_rank):
            run.wait()
            self.accelerator.wait_for_everyone()
        if self._is_push_due():
            self._push(run, name)

    def _start_save(self, run: Run, group: Group, name: str, own: dict[str, Any] | None) -> None:
        """`own` has the base class's small files, on the rank that attaches them."""

        def prepare() -> tuple[TrainingState, SaveOptions]:
            whole = not self.args.save_only_model
            graph = ObjectGraph(self._objects(with_optimizer=whole, with_engine=whole))
            state = TrainingState(graph, saves=0, rng=False, grads=False, world_size=group.count)
            if own is None:
                return state, SaveOptions()
            others = _folders.others_in(run.folder / name) if isinstance(run, FolderRun) else {}
            files = others | own
            state.record |= self._pretrained or {}
            state.record[NOT_EXPORTED] = [
                each
                for each in files
                if each not in own or _folders.matches(each, _folders.TO_RESUME)
            ]
            return state, SaveOptions(step=self.state.global_step, attachments={"*": None, **files})

        best = self.state.best_model_checkpoint and name_for(self.state.best_global_step)
        then = functools.partial(_folders.publish, run, name, self.args.save_total_limit, best)
        if group.is_in_a_job:
            run.save_on_ranks(group, name, prepare, then)
        else:
            state, options = prepare()
            run.save(name, state.tree, options, then)
        self._pretrained, self._has_saved = None, own is not None

    def _needs_the_folder(self) -> bool:
        """Whether any code is about to look for the checkpoint that is being saved."""
        return (
            not self._is_training
            or type(self)._save_checkpoint is not Trainer._save_checkpoint
            or any(map(_reads_checkpoints, self.callback_handler.callbacks))
        )

    def _find_best(self, run: Run, or_else: str | None = None) -> None:
        """The path that a resumed run has read is stale if the run has been moved."""
        if self.state.best_global_step is None:
            return
        best = name_for(self.state.best_global_step)
        if best == or_else or run.has(best):
            self.state.best_model_checkpoint = run.path_of(best)
        elif self._resumed_from is not None and self._resumed_from[0].has(best):
            self.state.best_model_checkpoint = self._resumed_from[0].path_of(best)

    def _finish_saving(self) -> None:
        with contextlib.ExitStack() as last:
            last.callback(self._upload_output)
            last.callback(self._groups.close)
            for run in self._runs.values():
                last.callback(run.close)
            self._runs, self._is_training, self._resumed_from = {}, False, None

    def _get_output_dir(self, trial: Any) -> str:
        return str(self._drafts or super()._get_output_dir(trial))

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if self._drafts is None:
            super()._save(output_dir, state_dict)
        elif self.args.should_save and output_dir is not None:
            self._save_small_files(Path(output_dir))
        elif self._is_sharded():
            # The model's save_pretrained may wait for every rank.
            with tempfile.TemporaryDirectory(prefix="ckptdb-") as folder:
                self._save_small_files(Path(folder))

    def _save_small_files(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        inner, view = whole_view_of(self.model)
        with view.applied():
            model = self.accelerator.unwrap_model(inner, keep_torch_compile=False)
            self._pretrained = _pretrained.try_to_save_without_weights(model, folder)
        config = getattr(model, "config", None) if self._pretrained is None else None
        tokenizer = getattr(self.data_collator, "tokenizer", None)
        for part in (config, tokenizer if self.processing_class is None else self.processing_class):
            if part is not None and hasattr(part, "save_pretrained"):
                part.save_pretrained(str(folder))
        torch.save(self.args, folder / TRAINING_ARGS_NAME)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if self._drafts is None:
            super()._save_optimizer_and_scheduler(output_dir)

    # Pushing to the hub.

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self._drafts is None:
            super()._push_from_checkpoint(checkpoint_folder)

    def _is_pushing(self) -> bool:
        return self.push_in_progress is not None and not self.push_in_progress.is_done()

    def _is_push_due(self) -> bool:
        if not self.args.push_to_hub or self.args.hub_strategy == "end":
            return False
        return self.is_world_process_zero() and (
            self.args.hub_always_push or not self._is_pushing()
        )

    def _push(self, run: Run, name: str) -> None:
        """An upload reads its files in the background, so they stay until no push is left."""
        run.wait()
        exports = Path(self.args.output_dir) / _FOR_THE_HUB
        shutil.rmtree(exports / name if self._is_pushing() else exports, ignore_errors=True)
        exports.mkdir(exist_ok=True)
        to_resume = self.args.hub_strategy in ("checkpoint", "all_checkpoints")
        with run.require(name) as snap:
            _hub.write_usual_files(snap, exports / name, to_resume=to_resume)
        self._push_from_checkpoint(str(exports / name))

    # Restoring.

    def _choose(self, given: Any, stack: contextlib.ExitStack) -> Any:
        choice = ResumeChoice(self.args, self.accelerator)
        if given is True and self._bucket:
            given = self._bucket.url_of(Path(self.args.output_dir))
        if given is True or not _core.is_url(given):
            return choice.in_a_folder(given)
        run, name = choice.in_a_bucket(str(given))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ckptdb-"))) / name
        with run.require(name) as snap:
            _folders.unpack(snap, folder)
        self._resumed_from = run, folder
        return str(folder)

    def _try_open(self, checkpoint: str | None) -> Snapshot | None:
        if self._resumed_from is not None and checkpoint == str(self._resumed_from[1]):
            return self._resumed_from[0].open(self._resumed_from[1].name)
        return None if checkpoint is None else _runs.try_open(checkpoint)

    def _restore(self, checkpoint: str | None, only: set[str]) -> bool:
        """False if it is an ordinary checkpoint."""
        if (snap := self._try_open(checkpoint)) is None:
            return False
        with snap:
            restore = Restore(StoredRun(snap, self._group()))
            with_optimizer = "optimizer" in only and restore.stored.has("optimizer")
            wanted = {name for name in only if name == "model" or restore.stored.has(name)}
            graph = ObjectGraph(self._objects(with_optimizer=with_optimizer, with_engine=True))
            restore.apply(graph, strict=True, only=wanted)
        if spare := [name for name in restore.unexpected if name.startswith("model/")]:
            warnings.warn(f"the model has no place for {list_some(spare)}", stacklevel=1)
        return True

    @contextlib.contextmanager
    def _restoring_engines(self) -> Iterator[None]:
        """The base class resumes DeepSpeed through a function, where it has no method."""
        usual = transformers.trainer.deepspeed_load_checkpoint

        def load(engine: Any, checkpoint: str, *arguments: Any, **options: Any) -> None:
            if engine is not self.model_wrapped or not self._restore(checkpoint, {"model"}):
                usual(engine, checkpoint, *arguments, **options)

        patch = mock.patch.object(transformers.trainer, "deepspeed_load_checkpoint", load)
        with patch if self.is_deepspeed_enabled else contextlib.nullcontext():
            yield

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        if not self._restore(resume_from_checkpoint, {"model"}):
            super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if not self._restore(checkpoint, {"optimizer", "scheduler", "deepspeed"}):
            super()._load_optimizer_and_scheduler(checkpoint)

    def _load_best_model(self) -> None:
        if not self._restore(self.state.best_model_checkpoint, {"model"}):
            super()._load_best_model()

    def _finalize_training(self, trial: Any, *arguments: Any, **options: Any) -> Any:
        """It may load the best checkpoint, and remove one more."""
        (run := self._run_for(trial)).wait()
        self.accelerator.wait_for_everyone()
        self._find_best(run)
        output = super()._finalize_training(trial, *arguments, **options)
        if self.is_world_process_zero():  # No other has waited for the pushes.
            shutil.rmtree(Path(self.args.output_dir) / _FOR_THE_HUB, ignore_errors=True)
        if self._has_saved:
            _folders.prune_at_the_end(run, self.args.save_total_limit, self.state)
        self._has_saved = False
        return output
