"""Checkpoints for the Hugging Face Trainer, and models that load and save without an export."""

from .. import _public
from ._load import from_pretrained
from ._save import save_pretrained
from ._trainer import Trainer, snapshot_of

__all__ = ["Trainer", "from_pretrained", "save_pretrained", "snapshot_of"]

_public.set_public_module(globals())
