"""Checkpoints of pytrees, for training with JAX."""

from .. import _public
from ._checkpointer import Checkpointer

__all__ = ["Checkpointer"]

_public.set_public_module(globals())
