"""Which checkpoint a Trainer resumes from. Every rank makes the same calls, and gets the same."""

import math
import warnings
from pathlib import Path
from typing import Any

from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from .. import _checkpoints, _core, _store
from .._errors import NotFoundError, damage_in
from .._runs import BucketRun
from ..torch._group import from_all_ranks
from ._folders import change_to_files, step_of


class ResumeChoice:
    def __init__(self, arguments: Any, accelerator: Any) -> None:
        self._arguments = arguments
        self._accelerator = accelerator
        self._run = Path(arguments.output_dir)
        # Ranks that see the same files each check a share of them.
        is_apart = arguments.save_on_each_node
        self._share = (0, 1) if is_apart else (arguments.process_index, arguments.world_size)

    def in_a_folder(self, given: Any) -> str | bool:
        """`given` is True or a path. The result is True if there is no checkpoint, for the base
        class to say so.
        """
        if given is not True:
            given = str(_core.local_path(given))
        self._accelerator.wait_for_everyone()
        store = self._store_named_by(given)
        self._accelerator.wait_for_everyone()
        last_step = math.inf
        if store is not None:
            with self._arguments.main_process_first(local=self._arguments.save_on_each_node):
                last_step = self._link_checkpoints(store)
        if store is not None or given is True:
            return self._latest_sound(last_step)
        if change := change_to_files(Path(given)):
            warnings.warn(f"{change}, and is used as it is now", stacklevel=3)
        return str(given)

    def in_a_bucket(self, url: str) -> tuple[BucketRun, str]:
        """The run, and the checkpoint's name."""
        run, name = BucketRun.find(url) or (None, None)
        listed = [] if run is None else [n for n in run.checkpoints() if step_of(n) is not None]
        names = from_all_ranks(listed)[0]
        if run is None or not names:
            raise NotFoundError(f"{url!r} has no checkpoint of a Trainer to resume from")
        if name is not None:
            return run, name

        def damage_of(name: str) -> str | None:
            return self._on_any_rank(_checkpoints.damage_of(lambda: run.open(name), self._share))

        return run, _checkpoints.first_sound(reversed(names), damage_of)

    def _latest_sound(self, last_step: float) -> str | bool:
        named = self._run.glob(f"{PREFIX_CHECKPOINT_DIR}-*")
        steps = {p: n for p in named if (n := step_of(p.name)) is not None and p.is_dir()}
        folders = sorted((p for p in steps if steps[p] <= last_step), key=lambda p: -steps[p])
        return str(_checkpoints.first_sound(folders, self._damage_of)) if folders else True

    def _damage_of(self, folder: Path) -> str | None:
        if damage := self._on_any_rank(_checkpoints.damage_at(folder, self._share)):
            return damage
        change = self._on_any_rank(change_to_files(folder))
        return change and f"{change}; if you have edited it, name the checkpoint to resume from"

    def _store_named_by(self, given: Any) -> Path | None:
        if given is True:
            store = self._run / _checkpoints.STORE_NAME
            is_alone = _checkpoints.is_store(store) and not get_last_checkpoint(self._run)
            return store if is_alone else None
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
                            f"the latest snapshot in {str(path)!r} was not saved by this Trainer; "
                            "to resume from an imported checkpoint, export it to a folder first"
                        )
                    steps.append(head.info.step)

            damage_in(read_head)  # Linking warns of it.
            _checkpoints.link_checkpoints(store, self._run)
        return steps[0] if steps else math.inf

    def _on_any_rank(self, damage: str | None) -> str | None:
        return next(filter(None, from_all_ranks(damage)), None)
