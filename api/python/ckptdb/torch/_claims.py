"""A job's claim on a branch. The Checkpointers of one process belong to one job, and share it."""

import os
import weakref

from .. import _core

_held: weakref.WeakValueDictionary[tuple[int, int, int, str], _core.BranchLock] = (
    weakref.WeakValueDictionary()
)


def claim(store: _core.Store, branch: str) -> _core.BranchLock:
    """It lasts while anything refers to it. Raises ConflictError if another process has one."""
    # The lock keeps its file open, so no other store can get this inode meanwhile.
    file = os.stat(store.path() / "lock")
    key = os.getpid(), file.st_dev, file.st_ino, branch
    if (lock := _held.get(key)) is None:
        lock = _held[key] = store.lock_branch(branch)
    return lock
