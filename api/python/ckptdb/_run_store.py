"""A Checkpointer's store, with its retention, its claims on branches and any mirror.

Every rank makes the same calls, and only rank 0 claims, pulls, prunes and uploads.
"""

import contextlib
import functools
import warnings
from typing import Literal, NamedTuple

from . import _core, _pending, _store
from ._arguments import PathArgument, integer, keep_best_rule, path_text
from ._buckets import connecting_with
from ._claims import BranchClaims
from ._errors import Error, InvalidArgumentError, NoPermissionError, damage_in
from ._mirror import Mirror
from ._records import SnapshotInfo
from .distributed._group import Group


class Retention(NamedTuple):
    last: int | None
    every: int | None
    best: tuple[str, str, int] | None

    @classmethod
    def checked(
        cls,
        last: int | None,
        every: int | None,
        best: tuple[str, Literal["min", "max"], int] | None,
    ) -> "Retention":
        return cls(
            None if last is None else integer("keep_last", last, 1),
            None if every is None else integer("keep_every", every, 1),
            None if best is None else keep_best_rule(best),
        )


def _open_store(path: str) -> tuple[_store.Store, NoPermissionError | None]:
    """An evaluator only restores. It must not hold the lock if it is stopped, and its keys to a
    bucket need not write. The error is what a save must then raise.
    """
    connect = connecting_with(None)
    try:
        native = _core.Store.open(path, append=True, cleans_up=False, connect=connect)
    except NoPermissionError as refusal:
        if _core.is_url(path):
            with contextlib.suppress(Error):
                return _store.open(path), refusal
        raise
    return _store.Store(native, None), None


def _open_mirror(
    path: PathArgument | _store.Store, mirror: PathArgument | _store.Store | None
) -> _store.Store | None:
    if mirror is None:
        return None
    if path._is_bucket if isinstance(path, _store.Store) else _core.is_url(path_text(path)):
        raise InvalidArgumentError("a Checkpointer with a mirror commits to a folder, not a bucket")
    return mirror if isinstance(mirror, _store.Store) else _store.open(mirror, "a")


class RunStore:
    def __init__(
        self,
        path: PathArgument | _store.Store,
        mirror: PathArgument | _store.Store | None,
        branch: str,
        retention: Retention,
    ) -> None:
        """`branch` is the one that the run restores from."""
        self._owns_store = not isinstance(path, _store.Store)
        bucket = _open_mirror(path, mirror)
        self._read_only_because: NoPermissionError | None = None
        if not isinstance(path, _store.Store):
            path, self._read_only_because = _open_store(path_text(path))
        self.store = path
        self.restored: SnapshotInfo | None = None
        """The snapshot that the run was last restored from, which is never pruned."""
        self.claims = BranchClaims(path, branch)
        self._branch = branch
        self._retention = retention
        self._mirror = None if bucket is None else Mirror(str(path.path), bucket)
        self._has_caught_up = False

    @property
    def has_mirror(self) -> bool:
        return self._mirror is not None

    def flush(self) -> None:
        _pending.flush(self.store._open())

    def claim(self, group: Group, branch: str) -> None:
        self.store._open()  # Every rank refuses a closed store.
        if self._read_only_because is not None:
            raise self._read_only_because
        if group.rank == 0:
            self.claims.claim(branch)

    def get_ready_to_save(self, group: Group, branch: str) -> None:
        self.claim(group, branch)
        if self._mirror is not None:
            self._mirror.check()
        if not self._has_caught_up:
            self._catch_up(group, None)

    def get_ready_to_restore(self, group: Group, ref: str | None) -> None:
        self.claims.begin_restore()
        self._catch_up(group, ref)

    def mend_from_mirror(self, group: Group) -> None:
        if self._mirror is not None and group.rank == 0:
            # The mirror may be damaged too, and an older local snapshot sound.
            damage_in(functools.partial(self._mirror.pull_branch, self.store._open(), self._branch))

    def move_branch(self, group: Group, to: SnapshotInfo | None) -> None:
        if group.rank == 0:
            self.store.branch(self._branch, to, force=True)
            if self._mirror is not None:
                self._mirror.start_upload(self._branch)

    def after_commit(self, native: _core.Store, saved: SnapshotInfo) -> None:
        """On rank 0, in the background. `native` is the store, which may be closing by now."""
        self._prune(saved.branch, native)
        if self._mirror is not None:
            self._mirror.start_upload(saved.branch, functools.partial(self._prune, saved.branch))

    def wait_for_mirror(self) -> None:
        if self._mirror is not None:
            self._mirror.wait()

    def close(self) -> None:
        self.claims.release()
        if self._owns_store:
            self.store.close()

    def _catch_up(self, group: Group, ref: str | None) -> None:
        if self._mirror is not None and group.rank == 0:
            self._mirror.catch_up(self.store._open(), self._branch, ref)
        self._has_caught_up = True

    def _prune(self, branch: str, native: _core.Store) -> None:
        if not any(self._retention):
            return
        keep = [] if self.restored is None else [self.restored.id]
        try:
            native.prune(*self._retention, branch, False, keep)
        except Error as error:
            # The snapshot is durable, so its save has not failed.
            warnings.warn(f"old snapshots were not pruned: {error}", stacklevel=1)
