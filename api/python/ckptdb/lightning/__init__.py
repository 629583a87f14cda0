"""Checkpoints for PyTorch Lightning.

>>> trainer = Trainer(plugins=[CheckpointIO()], callbacks=[RandomState()])
"""

from .. import _public
from . import _cli, _hooks
from ._checkpoint_io import CheckpointIO, snapshot_of
from ._load import load_from_checkpoint
from ._random_state import RandomState

__all__ = ["CheckpointIO", "RandomState", "load_from_checkpoint", "snapshot_of"]

_public.set_public_module(globals())
_hooks.install()
_cli.patch_checkpoint_parsing()
