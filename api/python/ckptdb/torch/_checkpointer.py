"""Saves and restores the objects of a training run."""

import functools
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, MutableMapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal

from torch.utils.hooks import RemovableHandle

from .. import _core, _pending, _store
from .._arguments import PathArgument, SaveOptions, integer, keep_best_rule, path_text
from .._errors import ConflictError, Error, InvalidArgumentError, UnsupportedError
from .._pending import SaveFuture
from .._records import Ref, SnapshotInfo
from .._snapshot import Snapshot
from ._choice import SnapshotChoice
from ._claims import claim
from ._deferred import Deferred
from ._graph import Graph
from ._layout import TrainingState
from ._overlap import hold_steps_for
from ._ranks import Ranks
from ._restore import DamagedSnapshot, Restoration

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class UnfinishedRestoreError(ConflictError):
    pass


class RestoreStatus:
    """What `Checkpointer.restore` did. After a deferred one, it follows the objects that appear."""

    def __init__(
        self,
        restoration: Restoration | None = None,
        deferred: Deferred | None = None,
        skipped: Iterable[int] = (),
    ) -> None:
        self._restoration = restoration
        self._deferred = deferred
        self.info = None if restoration is None else restoration.stored.snap.info
        """Of the snapshot. None if there was none."""
        self.step = None if self.info is None else self.info.step
        self.skipped = list(skipped)
        """The ids of the newer snapshots that were passed over as damaged, newest first."""

    @property
    def missing(self) -> list[str]:
        """The objects have these names, and the snapshot does not."""
        return list(now.missing) if (now := self._now()) else []

    @property
    def unexpected(self) -> list[str]:
        """The snapshot has these names, and nothing has used them."""
        return list(now.unexpected) if (now := self._now()) else []

    def __repr__(self) -> str:
        skipped = f" skipped={self.skipped}" if self.skipped else ""
        names = f"missing={self.missing} unexpected={self.unexpected}"
        return f"<RestoreStatus step={self.step} {names}{skipped}>"

    def _now(self) -> Restoration | None:
        if self._deferred is not None:
            self._deferred.catch_up()
        return self._restoration


class Checkpointer:
    """Keeps snapshots of `objects` in the store at `path`, which may be an open one.

    `objects` is a dict of modules, optimizers, generators, tensors, arrays, plain values, anything
    with a `state_dict`, and dicts, lists and dataclasses of these. Each call walks it afresh.

    After each commit the branch is pruned by `keep_last` and `keep_best`, as in `Store.prune`; the
    snapshot that was restored stays. `rng` includes the global generators, and `grads` the
    gradients. With `overlap`, `save` returns before parameters and moments have been copied, and
    the next step of any optimizer waits for that. For one thread at a time.

    From its first save until it is closed, it claims the branch: a Checkpointer in another process
    gets ConflictError from `save` and `rollback`.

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
        keep_best: tuple[str, Literal["min", "max"], int] | None = None,
        rng: bool = True,
        grads: bool = False,
        overlap: bool = False,
        distributed: "bool | ProcessGroup" = True,
    ) -> None:
        Graph(objects)  # Refuses what is wrong before a store is made.
        self._ranks = Ranks(distributed)
        self._keep_last = None if keep_last is None else integer("keep_last", keep_last, 1)
        self._keep_best = None if keep_best is None else keep_best_rule(keep_best)
        self._owns_store = not isinstance(path, _store.Store)
        if not isinstance(path, _store.Store):
            # An evaluator only restores, and must not hold the lock if it is stopped.
            path = _store.Store(_core.Store.open_without_clean_up(path_text(path)), None, None)
        self._store = path
        self._objects = objects
        self._branch = branch
        self._rng = bool(rng)
        self._grads = bool(grads)
        self._overlap = bool(overlap)
        self._saves = 0
        self._source: SnapshotInfo | None = None
        self._is_at_source = False
        self._deferred: Deferred | None = None
        self._pre_save_hooks: OrderedDict[int, Callable[[], object]] = OrderedDict()
        self._claims: dict[str, _core.BranchLock] = {}
        self._finish_capture: Callable[[], None] | None = None
        self._is_half_restored = False
        self._is_closed = False

    @property
    def store(self) -> _store.Store:
        return self._store

    def __getitem__(self, name: str) -> Any:
        return self._objects[name]

    def __setitem__(self, name: str, value: Any) -> None:
        """Add an object. If a deferred value waits for it, it gets that now."""
        Graph({name: value})
        self._objects[name] = value
        self._catch_up()

    __iter__ = None

    def restore(
        self, ref: Ref | None = None, *, strict: bool = True, deferred: bool = False
    ) -> RestoreStatus:
        """Load a snapshot into the objects: by default the branch's head, if it has one.

        Names, shapes, dtypes and checksums are checked first, and if they are wrong, nothing
        changes. A damaged head is passed over, with a warning, for the branch's newest sound
        snapshot; a damaged `ref` raises CorruptionError. If `strict`, a name that only one side has
        raises NotFoundError, and so does a snapshot that matches nothing in any case. With
        `deferred`, a value that has no object yet waits for one, until the next restore or `close`.
        """
        self._check_open()
        # A refusal by ckptdb changes nothing. A signal or a hook can raise at any point.
        before, self._is_half_restored = self._is_half_restored, True
        try:
            status = self._restore_newest_sound(ref, bool(strict), bool(deferred))
        except Error as error:
            self._is_half_restored = before or isinstance(error, UnfinishedRestoreError)
            raise
        self._is_half_restored = False
        return status

    def rollback(self, ref: Ref) -> RestoreStatus:
        """Restore a snapshot, and move the branch there."""
        self._check_open()
        self._ranks.on_all(self.wait)
        self._ranks.on_all(lambda: self._claim(self._branch))
        status = self.restore(self._branch if ref is None else ref)

        def move_branch() -> None:
            if self._ranks.rank == 0:
                self._store.branch(self._branch, status.info, force=True)

        self._ranks.on_all(move_branch)
        return status

    def save(self, step: int | None = None, **save_options: Any) -> Future[SnapshotInfo]:
        """Start to save the objects as they are now, with the options of `Store.save`.

        Without `step`, that is the number of saves so far, counting those before the restore.
        """
        self._check_open()
        if self._is_half_restored:
            raise UnfinishedRestoreError(
                "a restore has not finished, so a save would make half-filled objects the run's "
                "latest snapshot; restore again, or make a new Checkpointer"
            )
        branch = save_options.get("branch", self._branch)
        prune = functools.partial(self._prune, self._store._open(), branch)
        if self._ranks.is_in_a_job:
            try:
                self._flush()
            except Exception:
                # The other ranks may have seen that failure already, and be saving now.
                self._save_jointly(step, save_options, prune)
                raise
            return self._save_jointly(step, save_options, prune)
        state, options = self._prepare(step, save_options)
        late = state.steady if self._overlap else None
        future = _pending.start_save(
            self._store._open(), state.tree, options, late=late, then=prune
        )
        if self._overlap:
            hold_steps_for(future)
        return self._counted(future)

    def register_pre_save_hook(self, fn: Callable[[], object]) -> RemovableHandle:
        """Call `fn()` at the start of each save, until `.remove()` on the result."""
        if not callable(fn):
            raise UnsupportedError(f"a hook is a function, not {fn!r}")
        handle = RemovableHandle(self._pre_save_hooks)
        self._pre_save_hooks[handle.id] = fn
        return handle

    def wait(self) -> None:
        """Wait for every save, and raise the first failure that nobody has seen."""
        self._check_open()
        self._flush()
        self._catch_up()

    def close(self) -> None:
        """Wait, and then refuse further calls."""
        if self._is_closed:
            return
        try:
            self.wait()
        finally:
            self._is_closed = True
            self._claims.clear()
            self._stop_deferring()
            self._ranks.close()
            if self._owns_store:
                self._store.close()

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _restore_newest_sound(self, ref: Ref | None, strict: bool, deferred: bool) -> RestoreStatus:
        choice = SnapshotChoice(self._store, self._ranks, self._branch, ref, self.wait)
        restoration = None
        while restoration is None:
            try:
                if (snap := choice.open_next()) is None:
                    break
                restoration = self._restore(snap, strict, deferred)
            except DamagedSnapshot as damage:
                choice.pass_over(damage)
        choice.tell_of_damage(has_restored=restoration is not None)
        if restoration is None:
            return RestoreStatus()
        snap = restoration.stored.snap
        self._saves = restoration.stored.saves
        self._source, self._is_at_source = snap.info, True
        if deferred and restoration.unexpected:
            self._deferred = Deferred(restoration, self._objects)
        else:
            snap.close()
        return RestoreStatus(restoration, self._deferred, choice.skipped)

    def _restore(self, snap: Snapshot, strict: bool, deferred: bool) -> Restoration:
        snap._framework = None  # Tensors come back as they were, however the store was opened.
        restoration = Restoration(
            snap, self._ranks, rng=self._rng, grads=self._grads, deferred=deferred
        )
        self._stop_deferring()
        restoration.apply(Graph(self._objects), strict=strict)
        return restoration

    def _flush(self) -> None:
        # A signal's handler may have interrupted the call that the save is waiting for.
        if (finish_capture := self._finish_capture) is not None:
            finish_capture()
        _pending.flush(self._store._open())

    def _claim(self, branch: str) -> None:
        if self._ranks.rank == 0:
            self._claims[branch] = claim(self._store._open(), branch)

    def _prepare(
        self, step: int | None, save_options: dict[str, Any]
    ) -> tuple[TrainingState, SaveOptions]:
        self._catch_up()
        for hook in list(self._pre_save_hooks.values()):
            hook()
        saves = self._saves + 1
        defaults = {
            "step": saves if step is None else step,
            "branch": self._branch,
            "parent": self._source if self._is_at_source else None,
        }
        options = SaveOptions.of("save", defaults | save_options)
        self._claim(save_options.get("branch", self._branch))
        graph, count = Graph(self._objects), self._ranks.count
        return TrainingState(
            graph, saves=saves, rng=self._rng, grads=self._grads, world_size=count
        ), options

    def _save_jointly(
        self, step: int | None, save_options: dict[str, Any], prune: Callable[[], None]
    ) -> SaveFuture:
        """All ranks take their turn whatever fails, and learn of it from the future. Only a rank
        with a value that cannot be held is told at once.
        """
        from ._joint_save import JointSave
        from ._share import Share

        def prepare() -> tuple[Share, SaveOptions]:
            state, options = self._prepare(step, save_options)
            return Share(state, self._ranks.rank, self._ranks.count), options

        save = JointSave(self._store.path, self._store._threads, self._ranks, prepare, prune)
        try:
            self._finish_capture = save.capture
            save.launch(self._store._open())
        finally:
            save.capture()
            self._finish_capture = None
        self._counted(save.future)
        if save.refusal is not None:
            raise save.refusal
        return save.future

    def _counted(self, future: SaveFuture) -> SaveFuture:
        self._saves, self._is_at_source = self._saves + 1, False
        return future

    def _check_open(self) -> None:
        if self._is_closed:
            raise InvalidArgumentError("the Checkpointer is closed")

    def _catch_up(self) -> None:
        if self._deferred is not None:
            self._deferred.catch_up()

    def _stop_deferring(self) -> None:
        if self._deferred is not None:
            self._deferred.stop()
        self._deferred = None

    def _prune(self, native: _core.Store, branch: str) -> None:
        if self._keep_last is None and self._keep_best is None:
            return
        keep = [] if self._source is None else [self._source.id]
        try:
            native.prune(self._keep_last, None, self._keep_best, branch, False, keep)
        except Error as error:
            # The snapshot is durable, so its save has not failed.
            warnings.warn(f"old snapshots were not pruned: {error}", stacklevel=1)
