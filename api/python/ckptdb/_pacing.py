"""What a run's saves cost it, and when it can afford the next. Times are `time.perf_counter`'s."""

import contextlib
import dataclasses
import numbers
import statistics
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from ._errors import InvalidArgumentError, UnsupportedError
from ._pending import SaveFuture
from ._records import CheckpointerStats


class _Begun(NamedTuple):
    at: float
    future: SaveFuture


def _with_save(sums: CheckpointerStats, save: _Begun) -> CheckpointerStats:
    if (report := save.future.report) is None or report.info is None:
        return sums
    return CheckpointerStats(
        saves=sums.saves + 1,
        commit_seconds=sums.commit_seconds + report.ended - save.at,
        bytes_written=sums.bytes_written + report.info.bytes_written,
        bytes_from_device=sums.bytes_from_device + report.bytes_from_device,
    )


class Meter:
    """For the thread that saves. Any thread may read `stats`."""

    def __init__(self) -> None:
        self.blocked_seconds = 0.0
        self.saves_begun = 0
        self.last_ended = 0.0
        self._has_new_failure = False
        self._sums_and_rest: tuple[CheckpointerStats, tuple[_Begun, ...]] = CheckpointerStats(), ()

    @property
    def stats(self) -> CheckpointerStats:
        sums, rest = self._sums_and_rest
        for save in rest:
            sums = _with_save(sums, save)
        return dataclasses.replace(sums, blocked_seconds=self.blocked_seconds)

    @contextlib.contextmanager
    def blocking(self) -> Iterator[float]:
        """Counts the block as time that training has lost, and gives its start."""
        start = time.perf_counter()
        try:
            yield start
        finally:
            self.blocked_seconds += time.perf_counter() - start

    def add(self, began: float, future: SaveFuture) -> None:
        self.is_saving()
        sums, rest = self._sums_and_rest
        self._sums_and_rest = sums, (*rest, _Begun(began, future))
        self.saves_begun += 1

    def is_saving(self) -> bool:
        """Also adds the saves that have ended to the sums, and updates `last_ended`."""
        sums, rest = self._sums_and_rest
        while rest and (report := rest[0].future.report) is not None:
            sums, rest, self.last_ended = _with_save(sums, rest[0]), rest[1:], report.ended
            self._has_new_failure |= report.info is None
        self._sums_and_rest = sums, rest
        return bool(rest)

    def take_new_failure(self) -> bool:
        """Whether a save has failed since the last call."""
        self.is_saving()
        has_failed, self._has_new_failure = self._has_new_failure, False
        return has_failed


@dataclasses.dataclass
class _Disturbed:
    """Consecutive steps, during each of which a save was under way."""

    start: float
    blocked_before: float
    seconds: float = 0.0
    steps: int = 0
    longest: float = 0.0
    is_over: bool = False
    cost: float = 0.0
    """As it was last estimated."""


class Pacer:
    """The cost of a save is how much longer the steps that it disturbed took than as many quiet
    ones do. That includes whatever it took from compute. The next save is due once that cost is
    within `overhead` of the time since the last began.
    """

    def __init__(self, overhead: Any, meter: Meter) -> None:
        if isinstance(overhead, bool) or not isinstance(overhead, numbers.Real):
            raise UnsupportedError(f"overhead is a fraction such as 0.01, not {overhead!r}")
        if not float(overhead) >= 0:
            raise InvalidArgumentError(f"overhead must be zero or more, not {overhead!r}")
        self._overhead = float(overhead)
        self._meter = meter
        self._now: float | None = None
        self._saves_seen = 0
        self._blocked_seen = 0.0
        self._quiet_steps: deque[float] = deque(maxlen=32)
        self._earlier_costs: deque[float] = deque(maxlen=5)
        """Without the first save's, which says little about any other."""
        self._disturbed: _Disturbed | None = None
        self._has_fresh_pace = False

    @property
    def step_seconds(self) -> float | None:
        """How long a quiet step takes, if there has been one."""
        if len(quiet := sorted(self._quiet_steps)) < 2:
            return None
        # Not the median: the host runs ahead of a GPU for several steps, and then waits for it.
        # One step that is far longer than any other has been a pause, as for evaluation.
        return statistics.fmean(quiet[:-1] if quiet[-1] > 2 * quiet[-2] else quiet)

    def tick(self, now: float) -> None:
        """Call it at the end of each step, before any save."""
        meter, before, self._now = self._meter, self._now, now
        disturbed = self._disturbed
        if meter.saves_begun != self._saves_seen and (disturbed is None or disturbed.is_over):
            if disturbed is not None and disturbed.blocked_before > 0:
                self._earlier_costs.append(disturbed.cost)
            # Before the first step there is no telling when the save began.
            start = now - meter.blocked_seconds if before is None else before
            disturbed = self._disturbed = _Disturbed(start, self._blocked_seen)
            self._has_fresh_pace = False
        if disturbed is not None and not disturbed.is_over:
            disturbed.longest = max(disturbed.longest, now - disturbed.start - disturbed.seconds)
            disturbed.seconds, disturbed.steps = now - disturbed.start, disturbed.steps + 1
            disturbed.is_over = not meter.is_saving()
        elif before is not None:
            self._quiet_steps.append(now - before)
            self._has_fresh_pace = True
        if disturbed is not None and disturbed.is_over:
            disturbed.cost = self._cost_of(disturbed)
        self._saves_seen, self._blocked_seen = meter.saves_begun, meter.blocked_seconds

    def is_due_on_every_rank(self) -> bool:
        """Whether a save is due for a reason that needs no clock."""
        return self._overhead >= 1 or (self._overhead > 0 and self._meter.saves_begun == 0)

    def is_due(self) -> bool:
        if (disturbed := self._disturbed) is None or not disturbed.is_over or self._now is None:
            return False
        # A save that only seems cheap, because the machine has sped up, must not hurry the next.
        cost = max(disturbed.cost, statistics.median_low(self._earlier_costs or [0.0]))
        return cost <= self._overhead * (self._now - disturbed.start)

    def _cost_of(self, disturbed: _Disturbed) -> float:
        """Steps vary, but a save costs at least what it blocked, and at most as long as it ran."""
        least = self._meter.blocked_seconds - disturbed.blocked_before
        most = max(least, self._meter.last_ended - disturbed.start)
        if not self._has_fresh_pace or (pace := self.step_seconds) is None:
            return most
        excess = disturbed.seconds - disturbed.steps * pace
        if disturbed.longest > 2 * (most + max(self._quiet_steps)):  # No save can have caused that.
            excess -= disturbed.longest - pace - least
        # An excess below the least shows how far off it can be, and it may as well be off upwards.
        return min(least + abs(excess - least), most)
