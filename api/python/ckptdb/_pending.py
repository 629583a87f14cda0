"""Saves that run in the background, as jobs in the engine's queue, and their futures.

The queue orders them, limits how many are unfinished and reports the failures that nobody has seen.
A signal's handler may save while the main thread is anywhere in here, so a job never waits for a
lock that the main thread could be holding.
"""

import abc
import atexit
import contextlib
import multiprocessing.util
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Container
from concurrent.futures import Future
from typing import Any, NamedTuple

from . import _core
from ._capture import Capture
from ._errors import ConflictError
from ._records import SnapshotInfo


class SaveReport(NamedTuple):
    ended: float
    """As from `time.perf_counter`."""
    info: SnapshotInfo | None
    """None if the save has failed."""
    bytes_from_device: int


class SaveFuture(Future[SnapshotInfo]):
    def __init__(self, capture: Capture) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()
        self.capture = capture
        self.report: SaveReport | None = None
        """Set before anyone can learn that the save has ended."""
        self._has_ended = False
        self._mark_as_seen: Callable[[], None] | None = None
        _futures.add(weakref.ref(self, _futures.discard))

    def done(self) -> bool:
        """The next change may return a moment before this has been given its result."""
        return self._has_ended or super().done()

    def result(self, timeout: float | None = None) -> SnapshotInfo:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(None if self._has_ended else timeout)
        mark, self._mark_as_seen = self._mark_as_seen, None
        if mark is not None:
            mark()
        return error


_futures: set[weakref.ref[SaveFuture]] = set()
"""Those with no result yet. A WeakSet cannot be read while another thread adds to it."""


class BackgroundSave(abc.ABC):
    def __init__(self, capture: Capture) -> None:
        self.future = SaveFuture(capture)
        self._capture = capture
        self._outcome: SnapshotInfo | BaseException = ConflictError("the save has not ended")

    def launch(self, store: _core.Store) -> None:
        """Waits while too many saves are unfinished, and raises a failure that nobody has seen.
        Returns once the capture lets the caller go on.
        """
        _report_if_a_worker_exits()
        try:
            _core.start_job(store, self._run, self._deliver)
            self._capture.wait()
        except BaseException:
            self._capture.is_abandoned = True
            raise

    def _run(self, is_inline: bool) -> None:
        try:
            self._outcome = self._commit(is_inline)
        except BaseException as error:
            self._outcome = error
            if not self._is_raised_by_the_call():
                raise
        finally:
            info = self._outcome if isinstance(self._outcome, SnapshotInfo) else None
            moved = self._capture.adapter.close()
            self._release()
            self.future.report = SaveReport(time.perf_counter(), info, moved)
            self.future._has_ended = True
            self._capture.end()

    def _deliver(self, mark_as_seen: Callable[[], None]) -> None:
        if isinstance(self._outcome, BaseException):
            self.future._mark_as_seen = mark_as_seen
            self.future.set_exception(self._outcome)
        else:
            self.future.set_result(self._outcome)
        _futures.discard(weakref.ref(self.future))

    @abc.abstractmethod
    def _commit(self, is_inline: bool) -> SnapshotInfo:
        """While the interpreter exits, it runs in `launch` and on the caller's thread."""

    @abc.abstractmethod
    def _is_raised_by_the_call(self) -> bool:
        """Whether the caller learns of a failure that comes now, so that nobody else needs to."""

    @abc.abstractmethod
    def _release(self) -> None:
        """Drops what a failure's traceback would otherwise keep alive."""


class _Save(BackgroundSave):
    def __init__(
        self,
        store: _core.Store,
        state: Any,
        options: _core.SaveOptions,
        read_later: Container[int] | None,
        then: Callable[[SnapshotInfo], None] | None,
    ) -> None:
        super().__init__(Capture(read_later))
        self._store = store
        self._tree = _core.Tree.of(state, self._capture.adapter)
        self._options = options
        self._then = then
        self._blocks_the_caller = read_later is None

    def start(self) -> SaveFuture:
        self.launch(self._store)
        if self._blocks_the_caller and isinstance(self._outcome, BaseException):
            raise self._outcome
        return self.future

    def _commit(self, is_inline: bool) -> SnapshotInfo:
        if is_inline:
            self._blocks_the_caller = False
            fields = self._store.save_and_open(self._tree, self._options).info()
        else:
            pending = self._store.save_async(self._tree, self._options, self._capture)
            self._blocks_the_caller = False
            self._capture.end()
            fields = pending.get()
        info = SnapshotInfo(*fields)
        if self._then is not None:
            self._then(info)
        return info

    def _is_raised_by_the_call(self) -> bool:
        capture = self._capture
        return self._blocks_the_caller or (capture.is_abandoned and not capture.ended.is_set)

    def _release(self) -> None:
        del self._store, self._tree, self._options


def start_save(
    store: _core.Store,
    state: Any,
    options: _core.SaveOptions,
    *,
    read_later: Container[int] | None = None,
    then: Callable[[SnapshotInfo], None] | None = None,
) -> SaveFuture:
    """With `read_later`, as for an Adapter, it returns before those tensors are captured.

    `then` runs once the snapshot is durable, and before any later change.
    """
    _core.wait_for_room(store)  # First, since some tensors may be about to be copied.
    return _Save(store, state, options, read_later, then).start()


def wait_unseen(future: SaveFuture) -> None:
    """Waits for a save to end, and leaves its failure for the next change to raise."""
    Future.exception(future)


def flush(store: _core.Store) -> None:
    """Wait for every save and its callbacks, and raise the first failure that nobody has seen."""
    # A handler that has interrupted a future's own code would wait for that future for ever.
    futures: list[Any] = [each() for each in _futures.copy()]
    holds_one = any(each is not None and each._condition._is_owned() for each in futures)
    _core.flush(store, not holds_one)


def _exit_worker_on_failure() -> None:
    if not _core.report_jobs():
        sys.stdout.flush()
        os._exit(1)


_finalized_process: int | None = None


def _report_if_a_worker_exits() -> None:
    """A forked multiprocessing worker runs its own finalizers, and no atexit handler."""
    global _finalized_process
    if multiprocessing.parent_process() is not None and _finalized_process != os.getpid():
        _finalized_process = os.getpid()
        multiprocessing.util.Finalize(None, _exit_worker_on_failure, exitpriority=-sys.maxsize)


class _ExitHandler:
    """One that another exit handler registers, by importing this, is never called. It is still
    dropped with the others, while threads can run.
    """

    def __init__(self) -> None:
        self._process = os.getpid()

    def __call__(self) -> None:
        _core.begin_exit()

    def __del__(self) -> None:
        if os.getpid() == self._process:  # A multiprocessing worker drops them as it starts.
            _core.begin_exit()


atexit.register(_ExitHandler())
with contextlib.suppress(RuntimeError):  # The exit has begun.
    # fsspec needs it, and an exit handler that pushes would be too late to import it.
    import concurrent.futures.thread  # noqa: F401

    # Before any exit handler, which may upload the store or destroy the process group.
    threading._register_atexit(_core.prepare_for_exit_handlers)  # type: ignore[attr-defined]
