"""A checkpoint as the files that the base Trainer would have written, for its pushes to the hub."""

from pathlib import Path

import torch
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME

from .. import _convert
from .._snapshot import Snapshot
from ..torch import _optimizers
from ._folders import unpack


def write_usual_files(snap: Snapshot, folder: Path, *, to_resume: bool) -> None:
    """Without `to_resume`, only those of the model."""
    _convert.export_file(snap, folder, format="huggingface")
    if not to_resume:
        return
    unpack(snap, folder)
    if "optimizer" in snap._open().tree("", []).keys():  # noqa: SIM118
        # Mapped, since the state may be larger than this rank's memory.
        stored = snap.load(root="optimizer", mmap=True, verify=True)
        live = [group["params"] for group in stored["param_groups"]]
        torch.save(_optimizers.by_number(stored, live, "optimizer"), folder / OPTIMIZER_NAME)
        torch.save(snap.load(root="scheduler"), folder / SCHEDULER_NAME)
