"""Checkpoints of all that an Accelerator has prepared or registered."""

from .. import _public
from ._checkpointer import Checkpointer

__all__ = ["Checkpointer"]

_public.set_public_module(globals())
