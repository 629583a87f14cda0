"""Versioned, memory-mapped checkpoints with crash-safe incremental commits.

>>> with ckptdb.open("run", "a") as store:
...     store.save({"model": model.state_dict()}, step=100)
...     state = store.load()
"""

from ._convert import export_file, import_file
from ._core import __version__
from ._errors import (
    ConflictError,
    CorruptionError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    StorageError,
    UnsupportedError,
)
from ._records import DamagedTensor, LoadStatus, SnapshotInfo, VerifyReport
from ._snapshot import Snapshot
from ._store import Store, open, repair
from ._stored_tensor import StoredTensor
from ._tags import register_type

__all__ = [
    "ConflictError",
    "CorruptionError",
    "DamagedTensor",
    "Error",
    "InvalidArgumentError",
    "LoadStatus",
    "NotFoundError",
    "OutOfRangeError",
    "Snapshot",
    "SnapshotInfo",
    "StorageError",
    "Store",
    "StoredTensor",
    "UnsupportedError",
    "VerifyReport",
    "__version__",
    "export_file",
    "import_file",
    "open",
    "register_type",
    "repair",
]

# Tracebacks and pickles then use the public names, which outlast the private modules.
for _name in __all__:
    if callable(globals()[_name]):
        globals()[_name].__module__ = __name__
del _name
