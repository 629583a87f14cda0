"""Training and serving with PyTorch."""

from .. import _public
from .._records import CheckpointerStats
from ._average import average
from ._checkpointer import Checkpointer
from ._follower import Follower
from ._load_module import load_module
from ._restore_status import RestoreStatus

__all__ = [
    "Checkpointer",
    "CheckpointerStats",
    "Follower",
    "RestoreStatus",
    "average",
    "load_module",
]

_public.set_public_module(globals())
