"""Checkpoints for the Hugging Face Trainer."""

from .. import _public
from ._trainer import Trainer, snapshot_of

__all__ = ["Trainer", "snapshot_of"]

_public.set_public_module(globals())
