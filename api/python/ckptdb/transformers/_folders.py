"""A Trainer's checkpoint-N folders: their small files, and how they are linked and rotated."""

import fnmatch
import shutil
from pathlib import Path
from typing import Any

from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, rotate_checkpoints

from .. import _checkpoints
from .._arguments import MAIN
from .._runs import BucketRun, FolderRun, Run
from .._snapshot import Snapshot

TO_RESUME = (
    TRAINER_STATE_NAME,
    TRAINING_ARGS_NAME,
    "rng_state*.pth",
    "optimizer.pt",
    "scheduler.pt",
    "scaler.pt",
)
"""The files of a checkpoint that are the run's, and not the model's."""
_READ_FROM_THE_FOLDER = (TRAINER_STATE_NAME, "rng_state*.pth", "scaler.pt")


def name_for(step: int | None) -> str:
    return f"{PREFIX_CHECKPOINT_DIR}-{step}"


def step_of(name: str) -> int | None:
    """None if it is not the name of a Trainer's checkpoint."""
    number = name.removeprefix(f"{PREFIX_CHECKPOINT_DIR}-")
    return int(number) if number != name and number.isdecimal() else None


def matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)


def others_in(folder: Path) -> dict[str, Path]:
    """What a callback or a subclass has put there, without an earlier checkpoint's state."""
    files = _checkpoints.files_in(folder)
    if TRAINER_STATE_NAME not in files:
        return files
    stale = _checkpoints.WEIGHT_FILES + TO_RESUME
    return {name: path for name, path in files.items() if not matches(name, stale)}


def take_files(draft: Path) -> dict[str, bytes]:
    """Those of a rank's draft of a checkpoint, which is then removed with its parent folder."""
    files = {name: path.read_bytes() for name, path in _checkpoints.files_in(draft).items()}
    shutil.rmtree(draft.parent, ignore_errors=True)
    return files


def unpack(snap: Snapshot, folder: Path) -> None:
    """Writes the attachments. The engine has refused any name that leads outside the folder."""
    for name in snap.attachments:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(snap.attachments[name])


def change_to_files(folder: Path) -> str | None:
    """The base class resumes from files that have no checksum but for their snapshot's copies."""
    if not _checkpoints.is_store(folder):
        return None
    with _checkpoints.require(folder) as snap:
        for name in snap.attachments:
            path = folder / name
            is_read = matches(name, _READ_FROM_THE_FOLDER) and path.is_file()
            if is_read and path.read_bytes() != snap.attachments[name]:
                return f"{str(path)!r} is not as it was saved"
    return None


def _link_keeping_others(snap: Snapshot, folder: Path) -> None:
    """Attachments bring back no empty folder, no link to a folder, and no file that has come since
    the save began.
    """
    others = [path for path in sorted(folder.rglob("*")) if not path.is_file()]
    targets = {path: path.readlink() if path.is_symlink() else None for path in others}
    attached = snap.attachments
    late = {path: path.read_bytes() for n, path in others_in(folder).items() if n not in attached}
    if folder.exists() and not _checkpoints.is_store(folder):
        _checkpoints.remove(folder)
    _checkpoints.link(snap, folder)
    for path, target in targets.items():
        if target is None:
            path.mkdir(exist_ok=True)
        else:
            path.symlink_to(target)
    for path, content in late.items():
        path.write_bytes(content)


def publish(run: Run, name: str, limit: int | None, best: str | None, snap: Snapshot) -> None:
    """Gives a durable snapshot its checkpoint, and then rotates as the base class does."""
    if isinstance(run, BucketRun):
        names = [each for each in run.checkpoints() if step_of(each) is not None]
        spare = [each for each in names if each not in (name, best)]
        excess = len(names) - limit if limit and limit > 0 else 0
        run.prune(set(spare[: max(excess, 0)]).__contains__)
        return
    assert isinstance(run, FolderRun)
    _link_keeping_others(snap, run.folder / name)
    if limit:
        # A `verify` or a tag in an old checkpoint renews its folder's time.
        for each in run.folder.glob(f"{PREFIX_CHECKPOINT_DIR}-*"):
            if infos := _checkpoints.snapshots_in(each):
                _checkpoints.set_time(each, infos[0])
    rotate_checkpoints(
        output_dir=str(run.folder),
        save_total_limit=limit,
        best_model_checkpoint=best and run.path_of(best),
        use_mtime=True,
    )
    _checkpoints.prune(run.folder, MAIN)


def prune_at_the_end(run: Run, limit: int | None, state: Any) -> None:
    """With a limit of one, the base class keeps only the best. In a folder it has done so."""
    best = name_for(state.best_global_step)
    if isinstance(run, FolderRun):
        _checkpoints.prune(run.folder, MAIN)
    elif isinstance(run, BucketRun) and limit == 1 and run.has(best):
        run.prune(lambda name: name != best and step_of(name) is not None)
