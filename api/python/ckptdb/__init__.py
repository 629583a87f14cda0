"""Versioned, memory-mapped checkpoints with crash-safe incremental commits.

>>> with ckptdb.open("run", "a") as store:
...     store.save({"model": model.state_dict()}, step=100)
...     state = store.load()
"""

import importlib as _importlib
import typing as _typing
from types import ModuleType as _ModuleType

from . import _public
from ._checkpoint_state import CheckpointState
from ._convert import export_file, import_file
from ._core import __version__
from ._errors import (
    ConflictError,
    CorruptionError,
    Error,
    InvalidArgumentError,
    MissingPathError,
    NoPermissionError,
    NotFoundError,
    OutOfRangeError,
    StorageError,
    UnsupportedError,
)
from ._instances import Record
from ._records import (
    CompactReport,
    DamagedTensor,
    LoadStatus,
    RepairReport,
    SnapshotDiff,
    SnapshotInfo,
    StoreStats,
    TensorChange,
    VerifyReport,
)
from ._snapshot import Snapshot, StoredTensor
from ._store import Store, open, repair
from ._tags import register_type
from ._transaction import Transaction

if _typing.TYPE_CHECKING:
    from . import accelerate as accelerate
    from . import dcp as dcp
    from . import jax as jax
    from . import lightning as lightning
    from . import remote as remote
    from . import torch as torch
    from . import transformers as transformers
    from . import vllm as vllm

__all__ = [
    "CheckpointState",
    "CompactReport",
    "ConflictError",
    "CorruptionError",
    "DamagedTensor",
    "Error",
    "InvalidArgumentError",
    "LoadStatus",
    "MissingPathError",
    "NoPermissionError",
    "NotFoundError",
    "OutOfRangeError",
    "Record",
    "RepairReport",
    "Snapshot",
    "SnapshotDiff",
    "SnapshotInfo",
    "StorageError",
    "Store",
    "StoreStats",
    "StoredTensor",
    "TensorChange",
    "Transaction",
    "UnsupportedError",
    "VerifyReport",
    "__version__",
    "export_file",
    "import_file",
    "open",
    "register_type",
    "repair",
]

_public.set_public_module(globals())


def __getattr__(name: str) -> _ModuleType:
    # On first use, so that `import ckptdb` needs no PyTorch.
    if name in ("torch", "accelerate", "dcp", "jax", "lightning", "transformers", "vllm", "remote"):
        return _importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
