"""Checkpoints for PyTorch Lightning.

>>> trainer = Trainer(plugins=[CheckpointIO()], callbacks=[RandomState()])
"""

from .. import _public
from ._checkpoint_io import CheckpointIO, snapshot_of
from ._random_state import RandomState

__all__ = ["CheckpointIO", "RandomState", "snapshot_of"]

_public.claim_exports(globals())
