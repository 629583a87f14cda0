"""Asynchronous saves: their futures, their order, and failures that nobody has looked at."""

import abc
import atexit
import concurrent.futures
import multiprocessing.util
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Container
from concurrent.futures import Future
from typing import Any

from . import _core
from ._adapter import Adapter
from ._arguments import SaveOptions
from ._errors import ConflictError
from ._records import SnapshotInfo


class SaveFuture(Future[SnapshotInfo]):
    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()
        self._captured: Future[None] = Future()

    def result(self, timeout: float | None = None) -> SnapshotInfo:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self.mark_as_seen()
        return error

    def mark_as_seen(self) -> None:
        """No later call then raises its failure."""
        _unseen.pop(self, None)

    def wait_for_capture(self) -> None:
        """Until the state may change, whether or not it was captured."""
        self._captured.exception()


_unseen: dict[SaveFuture, None] = {}
"""Saves that are running, or whose failure nobody has seen, oldest first."""


class _SaveThread(threading.Thread):
    pass


def _is_in_a_callback() -> bool:
    return isinstance(threading.current_thread(), _SaveThread)


class SaveLine:
    """One open store's saves. Each has a thread, which keeps its state's memory alive."""

    _futures: list[SaveFuture]
    _threads: list[_SaveThread]

    def __init__(self, native: _core.Store, in_flight: int) -> None:
        self.native = native
        self._in_flight = in_flight
        self._reset()
        _lines.add(self)

    def start(
        self,
        state: Any,
        options: SaveOptions,
        *,
        late: Container[int] | None = None,
        then: Callable[[], None] | None = None,
    ) -> SaveFuture:
        """With `late`, as for Adapter, it returns before those tensors are captured.

        `then` runs once the snapshot is durable, and before the future says so.
        """
        concurrent.futures.wait(self._futures[: 1 - self._in_flight or None])
        self.report()
        adapter = Adapter(to_fill=False, late=late)
        save = _Save(self.native, _core.Tree.of(state, adapter), adapter, options, then)
        return self.launch(save, until_captured=late is None)

    def launch(self, save: "BackgroundSave", *, until_captured: bool) -> SaveFuture:
        _drain_if_forked_worker()
        try:
            with self._lock:
                _unseen[save.future] = None
                thread = _SaveThread(target=save.run, args=self._futures[-1:], daemon=False)
                thread.start()
                self._threads = [each for each in self._threads if each.is_alive()] + [thread]
                self._futures.append(save.future)
            if until_captured:
                save.future._captured.result()
        except BaseException:
            save.is_abandoned = True
            _unseen.pop(save.future, None)
            raise
        return save.future

    def report(self) -> None:
        """Raise the first failure that nobody has seen, among the saves that have ended."""
        if _is_in_a_callback():
            return  # It would only be logged.
        with self._lock:
            while self._futures and self._futures[0].done():
                if (future := self._futures.pop(0)) in _unseen:
                    future.result()

    def flush(self) -> None:
        """Wait for every save and its callbacks, and report."""
        concurrent.futures.wait(list(self._futures))
        for thread in [] if _is_in_a_callback() else self._threads:
            thread.join()
        self.report()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._futures = []
        self._threads = []


class BackgroundSave(abc.ABC):
    def __init__(self) -> None:
        self.future = SaveFuture()
        self.is_abandoned = False

    def run(self, earlier: SaveFuture | None = None) -> None:
        outcome: SnapshotInfo | BaseException
        try:
            outcome = self._commit(earlier)
        except BaseException as error:
            outcome = error
        self._release()
        if not self.future._captured.done() and isinstance(outcome, BaseException):
            self.future._captured.set_exception(outcome)
        if earlier is not None:
            concurrent.futures.wait([earlier])
        if isinstance(outcome, BaseException):
            self.future.set_exception(outcome)
        else:
            _unseen.pop(self.future, None)
            self.future.set_result(outcome)

    @abc.abstractmethod
    def _commit(self, earlier: SaveFuture | None) -> SnapshotInfo: ...

    @abc.abstractmethod
    def _release(self) -> None:
        """Drops its copies, whose pinned buffers can then serve the next save."""


class _Save(BackgroundSave):
    def __init__(
        self,
        native: _core.Store,
        tree: _core.Tree,
        adapter: Adapter,
        options: SaveOptions,
        then: Callable[[], None] | None,
    ) -> None:
        super().__init__()
        self._native = native
        self._tree = tree
        self._adapter = adapter
        self._options = options
        self._then = then

    def _release(self) -> None:
        del self._adapter

    def _commit(self, earlier: SaveFuture | None) -> SnapshotInfo:
        if earlier is not None:
            earlier.wait_for_capture()
        self._adapter.wait_for_copies()
        pending = self._native.save_async(self._tree, self._options.native, self._check_capture)
        self.future._captured.set_result(None)
        self._adapter.release_originals()
        info = SnapshotInfo(*pending.get())
        if self._then is not None:
            self._then()
        return info

    def _check_capture(self) -> None:
        if self.is_abandoned:
            raise ConflictError("the save was interrupted")
        self._adapter.check_unchanged()


_lines: weakref.WeakSet[SaveLine] = weakref.WeakSet()


def _forget_the_parents_saves() -> None:
    _unseen.clear()
    for line in _lines:
        line._reset()


def _drain() -> bool:
    """Returns whether all is well."""
    errors = [error for future in list(_unseen) if (error := future.exception()) is not None]
    for error in errors:
        print("ckptdb: an asynchronous save failed, and nothing asked:", file=sys.stderr)
        traceback.print_exception(error)
    return not errors


def _drain_at_exit() -> None:
    if not _drain():
        _core.fail_at_exit()


def _drain_worker() -> None:
    if not _drain():
        sys.stdout.flush()
        os._exit(1)


_finalized_process: int | None = None


def _drain_if_forked_worker() -> None:
    """A forked multiprocessing worker runs its own finalizers, and no atexit handler."""
    global _finalized_process
    if multiprocessing.parent_process() is not None and _finalized_process != os.getpid():
        _finalized_process = os.getpid()
        multiprocessing.util.Finalize(None, _drain_worker, exitpriority=-sys.maxsize)


os.register_at_fork(after_in_child=_forget_the_parents_saves)
atexit.register(_drain_at_exit)
