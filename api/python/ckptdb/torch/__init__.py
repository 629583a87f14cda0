"""Training and serving with PyTorch."""

from ._checkpointer import Checkpointer, RestoreStatus
from ._load_module import load_module

__all__ = ["Checkpointer", "RestoreStatus", "load_module"]

for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
