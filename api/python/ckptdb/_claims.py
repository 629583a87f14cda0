"""A Checkpointer's claims, which keep two jobs from saving on one branch.

In a folder a claim is a lock. In a bucket it locks nothing, and notes the head that the job goes on
from.
"""

import contextlib
import os
import weakref
from typing import TypeAlias

from . import _core
from ._errors import ConflictError, InvalidArgumentError
from ._store import Store

_Key: TypeAlias = tuple[int, int, int, str]

_claims: weakref.WeakValueDictionary[_Key, _core.BranchLock] = weakref.WeakValueDictionary()
"""The Checkpointers of one process belong to one job, and share its claim on a branch."""
_just_taken: dict[_Key, _core.BranchLock] = {}
"""Where a signal's handler finds a claim that is still on its way into `_claims`."""


def _claim_branch(store: _core.Store, branch: str) -> _core.BranchLock:
    """A claim lasts while anything refers to it. Raises ConflictError if another process has it."""
    # The lock keeps its file open, so no other store can get this inode meanwhile.
    file = os.stat(store.path() + b"/lock")
    key = os.getpid(), file.st_dev, file.st_ino, branch
    if (lock := _find(key)) is not None:
        return lock
    try:
        # One call of C code takes the lock and records it, so no handler can run between the two.
        _just_taken.update(zip([key], map(store.lock_branch, [branch]), strict=True))
        lock = _claims[key] = _just_taken[key]
    except ConflictError:
        if (lock := _find(key)) is None:  # Unless a handler has taken it meanwhile.
            raise
    finally:
        _just_taken.pop(key, None)
    return lock


def _find(key: _Key) -> _core.BranchLock | None:
    return _just_taken.get(key) or _claims.get(key)


class BranchClaims:
    def __init__(self, store: Store, branch: str) -> None:
        """`branch` is the one that the job restores from."""
        self._store = store
        self._branch = branch
        self._held: dict[str, _core.BranchLock] = {}
        self._head_before_restore: int | None = None
        self._is_overtaken = False
        self._renew()

    def claim(self, branch: str) -> None:
        """Raises ConflictError if another job has the branch."""
        native = self._store._open()
        if self._is_overtaken and branch == self._branch:
            raise ConflictError(
                f"another job has moved the branch {branch!r} of {self._store.path!r} during the "
                "restore; stop one of the jobs, restore again, or choose another branch"
            )
        if not self._store._is_bucket:
            self._held[branch] = _claim_branch(native, branch)
        elif branch not in self._held:
            self._held[branch] = native.lock_branch(branch)

    def begin_restore(self) -> None:
        if self._store._is_bucket:
            self._head_before_restore = self._store.branches().get(self._branch)

    def go_on_from_head(self) -> None:
        """For a bucket. Only a job that has restored the head may follow another job's saves."""
        self._is_overtaken = True  # Until the head that is claimed proves to be the restored one.
        self._renew()
        self._is_overtaken = self._store.branches().get(self._branch) != self._head_before_restore

    def release(self) -> None:
        self._held.clear()

    def _renew(self) -> None:
        if self._store._is_bucket:
            with contextlib.suppress(InvalidArgumentError):  # The store is open for reading.
                self._held[self._branch] = self._store._open().lock_branch(self._branch)
