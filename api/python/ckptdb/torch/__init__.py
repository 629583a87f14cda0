"""Training and serving with PyTorch."""

from .. import _public
from ._checkpointer import Checkpointer, RestoreStatus
from ._follower import Follower
from ._load_module import load_module

__all__ = ["Checkpointer", "Follower", "RestoreStatus", "load_module"]

_public.set_public_module(globals())
