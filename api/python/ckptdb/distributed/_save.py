"""A background save that all ranks write, in three exchanges with rank 0.

Ranks send summaries of their tensors, and get their assignments. Once they have staged what has
changed in their parts they get the ticket, so training does not wait for the store's lock. Last,
they send receipts and get the published snapshot. A failure in any exchange reaches them all.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from .. import _core
from .._capture import Capture
from .._errors import UnsupportedError
from .._latch import Latch
from .._pending import BackgroundSave, SaveFuture
from .._records import SnapshotInfo
from ._assignment import Assignment, TensorSummary, assign
from ._commit import CommitInParts
from ._group import Group
from ._rank_state import RankOutline, RankState

_WAIT_SECONDS = 1.0
"""How long the capture waits for its assignments, beyond the time that hashing takes."""

Join: TypeAlias = Callable[[list[RankOutline], list[str]], Any]
"""Makes the snapshot's outline from each rank's, and the names of the tensors that are unequal."""


class _Instructions(NamedTuple):
    """Rank 0's answer in the second exchange."""

    ticket: bytes
    root_digests: dict[str, bytes]


class DistributedSave(BackgroundSave):
    """A rank that cannot save is launched all the same, so that it takes its turn."""

    def __init__(
        self,
        group: Group,
        store: _core.Store,
        capture: Capture,
        prepare: Callable[[], tuple[RankState, _core.SaveOptions]],
        join: Join,
        then: Callable[[SnapshotInfo], None],
        *,
        raises_at_once: type[Exception] = UnsupportedError,
    ) -> None:
        """`prepare` uses the capture's adapter. `then` runs on rank 0 after the commit."""
        super().__init__(capture)
        self._group = group
        self._store = store
        self._in_parts = CommitInParts()
        self._join = join
        self._then = then
        self._assignments: dict[str, Assignment] | None = None
        self._has_answer = Latch()
        self._error: Exception | None = None
        self._state: RankState | None = None
        self._options: Any = None
        self._root_outline: RankOutline | None = None
        self._staged: _core.StagedParts | None = None
        self._capturer: threading.Thread | None = None
        self._began = time.monotonic()
        try:
            self._state, self._options = prepare()
        except Exception as error:
            self._error = error
        self.has_failed_to_prepare = self._error is not None
        self.refusal = self._error if isinstance(self._error, raises_at_once) else None
        """An error of `prepare` that the caller is to raise: by default, only that this rank has a
        value which a store cannot hold."""

    def start(self) -> SaveFuture:
        """All ranks take their turn whatever fails, and learn of it from the future."""
        self.launch(self._store)
        return self.future

    def _commit(self, is_inline: bool) -> SnapshotInfo:
        try:
            self._assignments = self._group.coordinate(self._summarize, self._assign)
            self._has_answer.set()
            instructions = self._group.coordinate(self._wait_for_staging, self._begin)
            info = self._group.coordinate(lambda: self._write(instructions), self._publish)
        finally:
            self._end_staging()
        if self._group.rank == 0:
            self._then(info)
        return info

    def _sound_state(self) -> RankState:
        """No local keeps the result, or a failure's traceback would keep it alive."""
        if self._error is not None:
            raise self._error
        assert self._state is not None
        return self._state

    def _staged_parts(self) -> _core.StagedParts:
        assert self._staged is not None
        return self._staged

    def _summarize(self) -> dict[str, TensorSummary]:
        self._staged = _core.stage_parts(self._store, self._sound_state().parts, self._options)
        summaries = self._sound_state().summarize(self._staged)
        # The other ranks have as much to hash.
        timeout = _WAIT_SECONDS + time.monotonic() - self._began
        try:
            (capturer := threading.Thread(target=self._stage, args=[timeout])).start()
            self._capturer = capturer
        except RuntimeError:
            # With no thread to be had, as at exit, the write reads the caller's own memory.
            self._staged.capture([None] * len(self._sound_state().parts), self._capture)
        return summaries

    def _stage(self, timeout: float) -> None:
        """On a thread of its own, since an exchange cannot time out. If the other ranks are late,
        it stages all that has changed, so that training does not wait for them.
        """
        is_late = not self._has_answer.wait(timeout)
        try:
            if is_late or self._assignments is not None:
                places = self._sound_state().places(self._assignments or {})
                self._staged_parts().capture(places, self._capture)
        except Exception as error:
            self._error = error
        finally:
            self._capture.end()

    def _end_staging(self) -> None:
        self._has_answer.set()
        if self._staged is not None:
            self._staged.finish()
        if self._capturer is not None:
            self._capturer.join()
        self._staged = None

    @contextlib.contextmanager
    def _beside_the_capture(self) -> Iterator[None]:
        """A capture that has failed stops the writer, and its own error says why."""
        try:
            yield
        except Exception:
            self._end_staging()
            self._sound_state()
            raise

    def _wait_for_staging(self) -> None:
        with self._beside_the_capture():
            self._staged_parts().wait_to_start()

    def _assign(self, summaries: list[dict[str, TensorSummary]]) -> list[dict[str, Assignment]]:
        by_rank, self._unequal = assign(summaries)
        return by_rank

    def _begin(self, ranks: list[None]) -> list[_Instructions]:
        assert self._assignments is not None
        self._root_outline = self._sound_state().outline(self._assignments, {})
        digests = {name: each.digest for name, each in self._root_outline.objects.items()}
        ticket = self._in_parts.begin(self._store, self._options)
        return [_Instructions(ticket, digests)] * len(ranks)

    def _write(self, instructions: _Instructions) -> tuple[bytes, RankOutline | None]:
        """Returns the receipt, and this rank's outline unless it is rank 0."""
        assignments, (ticket, root_digests) = self._assignments, instructions
        assert assignments is not None
        with self._beside_the_capture():
            receipt = self._staged_parts().write(ticket, self._sound_state().places(assignments))
        self._end_staging()
        self._capture.check_capture()
        if self._group.rank == 0:
            return receipt, None
        return receipt, self._sound_state().outline(assignments, root_digests)

    def _publish(self, results: list[tuple[bytes, Any]]) -> list[SnapshotInfo]:
        receipts, outlines = zip(*results, strict=True)
        outline = self._join([self._root_outline, *outlines[1:]], self._unequal)  # type: ignore[list-item]
        return [self._in_parts.publish(outline, receipts)] * len(results)

    def _is_raised_by_the_call(self) -> bool:
        return self.refusal is not None

    def _release(self) -> None:
        self._in_parts.abandon()
        self._state = self._root_outline = self._options = None
        del self._store
