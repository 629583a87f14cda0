"""How ranks come to save at the same step, with no collective and no rank waiting for another.

Every few steps there is a check. Its verdict is one key in the job's key-value store, which the
first rank to get there sets. A verdict says whether to save, and when the next check is. A rank
that wants a save sets the first key that is still free, ahead of time.
"""

import enum
import time
import warnings
from collections import deque
from typing import NamedTuple

from ._group import Group

_CHECK_SHARE = 0.002
"""The share of the time that checks may take."""
_MOST_SECONDS_APART = 2.0
_MOST_STEPS_APART = 16
"""These two bound how late a signal is answered."""


class Action(enum.IntEnum):
    """Each includes those before it."""

    NOTHING = 0
    SAVE = 1
    SAVE_AND_STOP = 2


class _Verdict(NamedTuple):
    action: Action
    next_check: int


class Schedule:
    """Steps are counted by calls of `decide`, which all ranks make alike."""

    def __init__(self) -> None:
        self._steps = 0
        self._next_check = 1
        self._requested = Action.NOTHING
        """What a verdict that is still to come grants this rank."""
        self._round_trips: deque[float] = deque(maxlen=8)
        self._checks: deque[int] = deque()
        """On rank 0, those whose keys are still in the store."""
        self._last_save = 0
        self._passed_by_all = 0
        self._is_cut_off = False

    def decide(self, group: Group, wish: Action, step_seconds: float | None) -> Action:
        """Returns what every rank does at this step. A wish is granted now, or a few steps on."""
        if group.count == 1:
            return wish
        if self._is_cut_off:
            return Action.NOTHING
        try:
            return self._decide(group, wish, step_seconds)
        except ConnectionError as error:
            # Usually rank 0 has finished, which it could not have done if it needed a save of ours.
            self._is_cut_off = True
            message = "the job's key-value store has gone, so only milestones are saved from now on"
            warnings.warn(f"{message}: {error}", stacklevel=1)
            return Action.NOTHING

    def _decide(self, group: Group, wish: Action, step_seconds: float | None) -> Action:
        self._steps += 1
        if wish > self._requested:
            check = self._next_check
            while (verdict := self._settle(group, check, wish, step_seconds)).action < wish:
                check = verdict.next_check
            self._requested = wish
        if self._steps < self._next_check:
            return Action.NOTHING
        action, self._next_check = self._settle(group, self._steps, Action.NOTHING, step_seconds)
        if action >= self._requested:
            self._requested = Action.NOTHING
        if group.rank == 0:
            self._forget_old_checks(group)
        return action

    def note_save(self) -> None:
        """Call it once the save before this one has ended, since every rank took part in that."""
        self._passed_by_all, self._last_save = self._last_save, self._steps

    def _settle(
        self, group: Group, check: int, action: Action, step_seconds: float | None
    ) -> _Verdict:
        proposal = f"{action.value} {check + self._steps_apart(check, step_seconds)}"
        start = time.perf_counter()
        settled, next_check = map(int, group.settle(str(check), proposal.encode()).split())
        self._round_trips.append(time.perf_counter() - start)
        return _Verdict(Action(settled), next_check)

    def _steps_apart(self, check: int, step_seconds: float | None) -> int:
        if not step_seconds or not self._round_trips:
            return 1
        seconds = min(min(self._round_trips) / _CHECK_SHARE, _MOST_SECONDS_APART)
        # The gap grows slowly, since a run's first steps say little about its pace.
        return max(1, min(int(seconds / step_seconds), _MOST_STEPS_APART, check // 16))

    def _forget_old_checks(self, group: Group) -> None:
        self._checks.append(self._steps)
        for _ in range(2):  # More than are added, and too few to hold up a step.
            if self._checks and self._checks[0] <= self._passed_by_all:
                group.forget(str(self._checks.popleft()))
