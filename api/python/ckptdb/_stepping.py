"""Which steps of a training loop are saved, for any framework's Checkpointer."""

import time
from typing import Any

from ._pacing import Meter, Pacer
from ._signals import StopRequest
from .distributed._group import Group
from .distributed._schedule import Action, Schedule


class Stepper:
    """Milestones are saved whatever they cost, and any other step if the run can afford it."""

    def __init__(self, overhead: Any, keep_every: int | None) -> None:
        self.meter = Meter()
        self.stop_request = StopRequest()
        self.schedule = Schedule()
        self._pacer = Pacer(overhead, self.meter)
        self._keep_every = keep_every

    def decide(self, group: Group, step: int) -> Action:
        """What every rank does at the end of this step. Rank 0's clock paces them all, since a save
        that holds up any rank holds up its steps too.
        """
        pacer, every = self._pacer, self._keep_every
        pacer.tick(time.perf_counter())
        is_certain = pacer.is_due_on_every_rank() or (every is not None and step % every == 0)
        if self.stop_request.is_pending:
            wish = Action.SAVE_AND_STOP
        elif group.rank == 0 and not is_certain and pacer.is_due():
            wish = Action.SAVE
        else:
            wish = Action.NOTHING
        agreed = self.schedule.decide(group, wish, pacer.step_seconds)
        return max(agreed, Action.SAVE) if is_certain else agreed
