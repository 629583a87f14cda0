"""The Checkpointer for JAX, which saves pytrees and restores them onto any mesh."""

import contextlib
import functools
from concurrent.futures import Future
from typing import Any, Literal

from .. import _core, _store
from .._arguments import PathArgument, ref_text
from .._capture import Capture
from .._errors import InvalidArgumentError, NotFoundError
from .._records import Ref, SnapshotInfo
from .._run_store import Retention, RunStore
from .._save_options import SaveOptions
from .._snapshot import Snapshot
from ..distributed._choice import DamagedSnapshotError, SnapshotChoice
from ..distributed._group import Group
from ..distributed._rank_state import RankState, SharedObject, Sharing
from ..distributed._save import DistributedSave
from ._group import new_group
from ._processes import join
from ._restore import TreeRestore
from ._tree import state_of


class Checkpointer:
    """Keeps snapshots of a pytree in the store at `path`: a folder, a URL or an open store.

    After each commit the branch is pruned by `keep_last`, `keep_every` and `keep_best`, as in
    `Store.prune`; the snapshot that was restored stays. From its first save until it is closed, it
    claims the branch, as `ckptdb.torch.Checkpointer` does. One thread may use it at a time.

    In a job of several processes, each makes the same calls, and they share each save.
    """

    def __init__(
        self,
        path: PathArgument | _store.Store,
        *,
        branch: str = "main",
        keep_last: int | None = None,
        keep_best: tuple[str, Literal["min", "max"], int] | None = None,
        keep_every: int | None = None,
    ) -> None:
        """Open the store, or create it."""
        self._run = RunStore(
            path, None, branch, Retention.checked(keep_last, keep_every, keep_best)
        )
        self._branch = branch
        self._is_at_source = False
        self._has_passed_over_head = False
        self._is_closed = False

    @property
    def store(self) -> _store.Store:
        """This is the open `Store` that the snapshots go to."""
        return self._run.store

    @property
    def latest_step(self) -> int | None:
        """This is the step of the branch's head once pending saves have ended, or None if there is
        no head. After a restore that has passed over a damaged head, it is the restored step.
        """
        self.wait()
        if self._has_passed_over_head and self._run.restored is not None:
            return self._run.restored.step
        head = self.store.branches().get(self._branch)
        return next((info.step for info in self.store.snapshots() if info.id == head), None)

    def save(self, step: int, tree: Any, **save_options: Any) -> Future[SnapshotInfo]:
        """Start to save a pytree, with the options of `Store.save`.

        It returns once what has changed is copied, so the arrays may then be donated or deleted.
        The result is a future that gives the `SnapshotInfo` once the snapshot is durable. A failure
        that nobody has taken from its future is raised by the next call.
        """
        self._check_open()
        capture, native = Capture(None), self.store._open()
        prepare = functools.partial(self._prepare, capture, step, tree, save_options)
        then = functools.partial(self._run.after_commit, native)
        try:
            self._run.flush()
        finally:
            # Whatever has failed here, the other processes may be saving now.
            save = DistributedSave(
                self._group, native, capture, prepare, join, then, raises_at_once=Exception
            )
            future = save.start()
        if save.refusal is not None:
            raise save.refusal
        self._is_at_source = self._has_passed_over_head = False
        return future

    def restore(self, template: Any = None, ref: Ref | None = None) -> Any:
        """Return a snapshot's tree: by default that of the branch's head.

        The result has the structure of `template`. Its leaves are arrays or ShapeDtypeStructs,
        which must have the stored shapes and dtypes, and give each array its sharding. A template
        that is a dict may leave out some of the stored keys at its top. With no template, each
        array is whole and on the default device, and each custom node is a dict.

        A damaged head is passed over, with a warning, for the branch's newest sound snapshot. If
        there is no snapshot, or names do not match, this raises NotFoundError.
        """
        self._check_open()
        group = self._group
        get_ready = functools.partial(self._get_ready_to_restore, ref)
        choice = SnapshotChoice(self.store, group, self._branch, ref, get_ready)

        def read(snap: Snapshot) -> tuple[SnapshotInfo, Any]:
            with snap:
                return snap.info, TreeRestore(snap, group, template).read()

        while True:
            try:
                found = choice.open_next(read)
                break
            except DamagedSnapshotError as damage:
                choice.skip(damage)
        choice.report_damage(has_restored=found is not None)
        if found is None:
            raise NotFoundError(
                f"the branch {self._branch!r} of {str(self.store.path)!r} has no snapshot; "
                "latest_step is None until it has one"
            )
        if self.store._is_bucket and ref in (None, self._branch):
            group.on_all(self._run.claims.go_on_from_head)
        self._run.restored, tree = found
        self._is_at_source, self._has_passed_over_head = True, bool(choice.skipped)
        return tree

    def wait(self) -> None:
        """Wait for every save, and raise the first failure that nobody has seen."""
        self._check_open()
        self._run.flush()

    def close(self) -> None:
        """Wait for every save, give up the claim on the branch, and refuse further calls."""
        if self._is_closed:
            return
        with contextlib.closing(self._run):
            try:
                self.wait()
            finally:
                self._is_closed = True

    def __enter__(self) -> "Checkpointer":
        """Return the Checkpointer."""
        return self

    def __exit__(self, *exception: object) -> None:
        """Close the Checkpointer."""
        self.close()

    @functools.cached_property
    def _group(self) -> Group:
        return new_group()

    def _get_ready_to_restore(self, ref: Ref | None) -> None:
        self._run.flush()
        self._run.get_ready_to_restore(self._group, None if ref is None else ref_text(ref))

    def _prepare(
        self, capture: Capture, step: int, tree: Any, keywords: dict[str, Any]
    ) -> tuple[RankState, _core.SaveOptions]:
        parent = self._run.restored if self._is_at_source else None
        defaults = {"step": step, "branch": self._branch, "parent": parent}
        options = SaveOptions.of("save", defaults | keywords)
        native = options.to_native()
        self._run.get_ready_to_save(self._group, options.branch)
        shared = {"": SharedObject(state_of(tree), Sharing.WHOLE, is_learned=True)}
        return RankState(self._group, capture.adapter, shared, lambda whole: whole[""]), native

    def _check_open(self) -> None:
        if self._is_closed:
            raise InvalidArgumentError("the Checkpointer is closed")
