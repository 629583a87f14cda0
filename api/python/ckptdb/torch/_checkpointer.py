"""The Checkpointer, which saves and restores the objects of a training run.

It never saves objects that a restore has left half filled, or to a branch that another job claims.
"""

import contextlib
import enum
import functools
import signal
from collections import OrderedDict
from collections.abc import Callable, MutableMapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal

from torch.utils.hooks import RemovableHandle

from .. import _core, _pending, _store
from .._arguments import PathArgument, integer, ref_text
from .._capture import Capture
from .._errors import (
    ConflictError,
    Error,
    InvalidArgumentError,
    UnsupportedError,
)
from .._pending import SaveFuture
from .._records import CheckpointerStats, Ref, SnapshotInfo
from .._run_store import Retention, RunStore
from .._save_options import SaveOptions
from .._stepping import Stepper
from ..arrays._torch_gpu import wait_for_gpus
from ..distributed._choice import DamagedSnapshotError, SnapshotChoice
from ..distributed._group import Group
from ..distributed._join import join_run
from ..distributed._rank_state import RankState
from ..distributed._save import DistributedSave
from ..distributed._schedule import Action
from ._graph import ObjectGraph
from ._group import GroupSource
from ._loader_workers import spare_loader_workers
from ._overlap import block_steps_until_captured
from ._restore import DeferredRestore, Restore
from ._restore_status import RestoreStatus
from ._stored_run import StoredRun
from ._training_state import TrainingState

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class _Objects(enum.IntEnum):
    """What restores have left of a Checkpointer's objects. Only whole objects may be saved."""

    WHOLE = 0
    IN_DOUBT = 1
    """A restore has begun, and has neither finished nor been refused."""
    HALF_FILLED = 2
    """A restore stopped while it was changing the objects."""


class UnfinishedRestoreError(ConflictError):
    """A save was asked for while the objects may be half filled."""


class Checkpointer:
    """Keeps snapshots of `objects` in the store at `path`: a folder, a URL or an open store.

    `objects` is a dict of modules, optimizers, generators, tensors, arrays, plain values, anything
    with a `state_dict`, and dicts, lists and dataclasses of these. Each call walks it afresh.
    The Checkpointer gives and takes objects by name, and cannot be iterated.

    After each commit the branch is pruned by `keep_last`, `keep_every` and `keep_best`, as in
    `Store.prune`; the snapshot that was restored stays. `overhead` is the fraction of the run's
    time that `step` may spend on saves. `rng` includes the global generators, and `grads` the
    gradients. With `overlap`, `save` returns before parameters and moments have been copied, and
    the next step of any optimizer waits for that. One thread may use it at a time.

    From its first save until it is closed, it claims the branch: a Checkpointer in another process
    gets ConflictError from `save` and `rollback`. In a bucket it gets that instead once another job
    has moved the branch since it was made, or last restored the head.

    `mirror` is a URL or an open store. Saves are then committed to the folder `path`, and uploaded
    there in the background with the same retention. A restore first pulls what the folder lacks.

    Under torch.distributed every rank makes the same calls, and they share each save. `distributed`
    may name another process group, or be False for a process that acts alone.
    """

    def __init__(
        self,
        path: PathArgument | _store.Store,
        objects: MutableMapping[Any, Any],
        *,
        branch: str = "main",
        keep_last: int | None = None,
        keep_every: int | None = None,
        keep_best: tuple[str, Literal["min", "max"], int] | None = None,
        overhead: float = 0.01,
        rng: bool = True,
        grads: bool = False,
        overlap: bool = False,
        distributed: "bool | ProcessGroup" = True,
        mirror: PathArgument | _store.Store | None = None,
    ) -> None:
        """Check the objects, and open the store or create it. Nothing is restored yet."""
        graph = ObjectGraph(objects)  # Refuses what is wrong before a store is made.
        if grads:
            graph.refuse_hidden_gradients()
        self._groups = GroupSource(distributed)
        retention = Retention.checked(keep_last, keep_every, keep_best)
        self._stepper = Stepper(overhead, retention.every)
        self._run = RunStore(path, mirror, branch, retention)
        self._store = self._run.store
        self._should_stop = False
        self._objects = objects
        self._branch = branch
        self._rng = bool(rng)
        self._grads = bool(grads)
        self._overlap = bool(overlap)
        self._saves = 0
        self._is_at_source = False
        self._deferred: DeferredRestore | None = None
        self._pre_save_hooks: OrderedDict[int, Callable[[], object]] = OrderedDict()
        self._state = _Objects.WHOLE
        self._is_restoring = False
        self._is_closed = False

    @property
    def store(self) -> _store.Store:
        """This is the open `Store` that the snapshots go to."""
        return self._store

    @property
    def stats(self) -> CheckpointerStats:
        """This has the sums over the saves so far. Any thread may read it."""
        return self._stepper.meter.stats

    @property
    def should_stop(self) -> bool:
        """This is true once `step` has answered a signal with a durable snapshot, and after `close`
        if a signal has come too late for that.
        """
        return self._should_stop

    def __getitem__(self, name: str) -> Any:
        """Return the object of this name."""
        return self._objects[name]

    def __setitem__(self, name: str, value: Any) -> None:
        """Add an object. If a deferred value waits for it, it gets that now."""
        ObjectGraph({name: value})
        self._objects[name] = value
        self._apply_deferred()

    __iter__ = None  # Otherwise Python would iterate by indexing with integers.

    def restore(
        self, ref: Ref | None = None, *, strict: bool = True, deferred: bool = False
    ) -> RestoreStatus:
        """Load a snapshot into the objects: by default the branch's head, if it has one.

        Names, shapes, dtypes and checksums are checked first, and if they are wrong, nothing
        changes. A damaged head is passed over, with a warning, for the branch's newest sound
        snapshot; a damaged `ref` raises CorruptionError. If `strict`, a name that only one side has
        raises NotFoundError, and so does a snapshot that matches nothing in any case. With
        `deferred`, a value that has no object yet waits for one, until the next restore or `close`.

        If a restore fails once it has begun to change the objects, `save` raises ConflictError
        until a later restore succeeds.
        """
        self._check_open()
        # The state is set first, since a signal's handler or a hook can save or raise at any point.
        before, self._state = self._state, max(self._state, _Objects.IN_DOUBT)
        try:
            self._is_restoring = True
            status = self._restore_newest_sound(ref, bool(strict), bool(deferred))
            if self._store._is_bucket and ref in (None, self._branch):
                self._groups.current().on_all(self._run.claims.go_on_from_head)
        except Error as error:
            if self._state is _Objects.IN_DOUBT and not isinstance(error, UnfinishedRestoreError):
                self._state = before
            raise
        finally:
            self._is_restoring = False
        # An empty branch mends nothing.
        if status.info is not None or self._state is _Objects.IN_DOUBT:
            self._state = _Objects.WHOLE
        return status

    def rollback(self, ref: Ref) -> RestoreStatus:
        """Restore a snapshot, and move the branch there."""
        self._check_open()
        group = self._groups.current()
        group.on_all(self._finish_saves)
        group.on_all(lambda: self._run.claim(group, self._branch))
        status = self.restore(self._branch if ref is None else ref)
        group.on_all(lambda: self._run.move_branch(group, status.info))
        return status

    def save(self, step: int | None = None, **save_options: Any) -> Future[SnapshotInfo]:
        """Start to save the objects as they are now, with the options of `Store.save`.

        Without `step`, the step is the number of saves so far, counting those before the restore.
        The result is a future that gives the `SnapshotInfo` once the snapshot is durable.
        """
        self._check_open()
        if self._is_restoring:
            self._check_whole()  # At once, since the other ranks are in the restore's collectives.
        group, native = self._groups.current(), self._store._open()
        prepare = functools.partial(self._prepare, group, step, save_options)
        then = functools.partial(self._run.after_commit, native)
        with self._stepper.meter.blocking() as began:
            if not group.is_in_a_job:
                state, options = prepare()
                later = state.learned_ids if self._overlap else None
                future = _pending.start_save(
                    native, state.tree, options, read_later=later, then=then
                )
                return self._counted(began, future)
            try:
                self._run.flush()
            except Exception:
                # The other ranks may have seen that failure already, and be saving now.
                self._save_on_ranks(began, group, prepare, then)
                raise
            return self._save_on_ranks(began, group, prepare, then)

    def step(self, step: int, **save_options: Any) -> Future[SnapshotInfo] | None:
        """Call this after every optimizer step. It returns `save`'s future if it saves, else None.

        It saves the first step, each multiple of `keep_every`, and otherwise as often as `overhead`
        allows, judging by how much the last save slowed the run. The last step may go unsaved, so
        call `save` at the end. After a signal that `save_on_signal` has named, it saves, waits
        until the snapshot is durable, and sets `should_stop`.

        It raises an earlier save's failure that nobody has seen, after any save of its own.
        """
        self._check_open()
        SaveOptions.check_names("step", save_options)
        action = self._stepper.decide(self._groups.current(), integer("step", step))
        future, meter = None, self._stepper.meter
        try:
            if meter.take_new_failure() or action is Action.SAVE_AND_STOP:
                with meter.blocking():
                    self._run.flush()
        finally:
            if action is not Action.NOTHING:
                # The save would wait for the step's own work, which is no part of its cost.
                wait_for_gpus()
                future = self.save(step, **save_options)
                if action is Action.SAVE_AND_STOP:
                    self._stop_after(future)
        return future

    def save_on_signal(self, *signals: int) -> None:
        """Have `step` save and set `should_stop` after one of these signals, by default SIGTERM.

        Call it on the main thread, and before a DataLoader forks its workers, which then outlive
        the signal. A signal to any one rank makes all the ranks save the same step. A signal's
        earlier handler is called once that save is durable, and is put back by `close`.
        """
        self._check_open()
        self._stepper.stop_request.listen(signals or [signal.SIGTERM])
        spare_loader_workers()

    def register_pre_save_hook(self, fn: Callable[[], object]) -> RemovableHandle:
        """Call `fn()` at the start of each save, until `.remove()` on the result."""
        if not callable(fn):
            raise UnsupportedError(f"a hook is a function, not {fn!r}")
        handle = RemovableHandle(self._pre_save_hooks)
        self._pre_save_hooks[handle.id] = fn
        return handle

    def wait(self) -> None:
        """Wait for every save and the mirror, and raise the first failure that nobody has seen."""
        self._check_open()
        try:
            self._finish_saves()
        finally:
            self._run.wait_for_mirror()

    def close(self) -> None:
        """Wait for every save, give up the claim on the branch, and refuse further calls."""
        if self._is_closed:
            return
        with contextlib.ExitStack() as last:
            last.callback(self._stop_listening)
            last.callback(self._run.close)
            last.callback(self._groups.close)
            last.callback(self._stop_deferring)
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

    def _restore_newest_sound(self, ref: Ref | None, strict: bool, deferred: bool) -> RestoreStatus:
        group = self._groups.current()
        get_ready = functools.partial(self._get_ready_to_restore, group, ref)
        choice = SnapshotChoice(self._store, group, self._branch, ref, get_ready)
        may_mend = self._run.has_mirror
        while True:
            try:
                if (stored := choice.open_next(lambda snap: StoredRun(snap, group))) is None:
                    choice.report_damage(has_restored=False)
                    return RestoreStatus()
                restore = Restore(stored, rng=self._rng, grads=self._grads, deferred=deferred)
                self._stop_deferring()
                try:
                    restore.apply(ObjectGraph(self._objects), strict=strict)
                finally:
                    if restore.is_half_done:
                        self._state = _Objects.HALF_FILLED
                break
            except DamagedSnapshotError as damage:
                if may_mend:
                    may_mend = False
                    group.on_all(functools.partial(self._run.mend_from_mirror, group))
                else:
                    choice.skip(damage)
        choice.report_damage(has_restored=True)
        self._saves = stored.saves
        self._run.restored, self._is_at_source = stored.snap.info, True
        if deferred and restore.unexpected:
            self._deferred = DeferredRestore(restore, self._objects)
        else:
            stored.snap.close()
        return RestoreStatus(restore, self._deferred, choice.skipped)

    def _get_ready_to_restore(self, group: Group, ref: Ref | None) -> None:
        self._finish_saves()
        self._run.get_ready_to_restore(group, None if ref is None else ref_text(ref))

    def _finish_saves(self) -> None:
        self._run.flush()
        self._apply_deferred()

    def _prepare(
        self, group: Group, step: int | None, keywords: dict[str, Any]
    ) -> tuple[TrainingState, _core.SaveOptions]:
        self._check_whole()
        self._apply_deferred()
        for hook in list(self._pre_save_hooks.values()):
            hook()
        saves = self._saves + 1
        defaults = {
            "step": saves if step is None else step,
            "branch": self._branch,
            "parent": self._run.restored if self._is_at_source else None,
        }
        options = SaveOptions.of("save", defaults | keywords)
        native = options.to_native()
        self._run.get_ready_to_save(group, options.branch)
        graph, count = ObjectGraph(self._objects), group.count
        state = TrainingState(
            graph, saves=saves, rng=self._rng, grads=self._grads, world_size=count
        )
        return state, native

    def _stop_after(self, last: Future[SnapshotInfo]) -> None:
        with self._stepper.meter.blocking():
            last.result()
            self.wait()
        self._should_stop = True
        self._stepper.stop_request.finish()

    def _stop_listening(self) -> None:
        self._should_stop |= self._stepper.stop_request.is_pending
        self._stepper.stop_request.close()

    def _save_on_ranks(
        self,
        began: float,
        group: Group,
        prepare: Callable[[], tuple[TrainingState, _core.SaveOptions]],
        then: Callable[[SnapshotInfo], None],
    ) -> SaveFuture:
        """All ranks take their turn whatever fails, and learn of it from the future. Only a rank
        with a value that cannot be held is told at once.
        """
        read_later: set[int] = set()
        capture = Capture(read_later if self._overlap else None)

        def prepare_rank() -> tuple[RankState, _core.SaveOptions]:
            state, options = prepare()
            read_later.update(state.learned_ids)
            return state.on_rank(group, capture.adapter), options

        self._stepper.schedule.note_save()
        save = DistributedSave(group, self._store._open(), capture, prepare_rank, join_run, then)
        self._counted(began, save.start())
        if save.refusal is not None:
            raise save.refusal
        return save.future

    def _counted(self, began: float, future: SaveFuture) -> SaveFuture:
        self._saves, self._is_at_source = self._saves + 1, False
        self._stepper.meter.add(began, future)
        if self._overlap:
            block_steps_until_captured(future, self._stepper.meter)
        return future

    def _check_open(self) -> None:
        if self._is_closed:
            raise InvalidArgumentError("the Checkpointer is closed")

    def _check_whole(self) -> None:
        if self._state is not _Objects.WHOLE:
            raise UnfinishedRestoreError(
                "a restore has not finished, so a save would make half-filled objects the run's "
                "latest snapshot; restore again, or make a new Checkpointer"
            )

    def _apply_deferred(self) -> None:
        if self._deferred is not None:
            self._deferred.apply_deferred()

    def _stop_deferring(self) -> None:
        if self._deferred is not None:
            self._deferred.stop()
        self._deferred = None
