"""A scheduler keeps lists with an item for each of its optimizer's groups. A restore matches groups
by their parameters' names, so those items have to follow their groups, even from another rank.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._errors import InvalidArgumentError
from .._run_record import GROUPS, RECORD
from ._graph import Kind, Node
from ._modules import without_wrappers
from ._stored_run import StoredRun

_BY_GROUP = re.compile(r"(base|min|max)_(lrs|momentums|values)|_last_lr|lr_lambdas")
"""The names of those lists, in the schedulers of PyTorch and timm."""
_INNER_SCHEDULERS, _THEIR_STARTS = "_schedulers", "_milestones"


class _Source(NamedTuple):
    """Where one group's items are."""

    state: Any
    position: int


def optimizer_of(scheduler: Any, nodes: Iterable[Node]) -> Node | None:
    """Wrappers of an optimizer have its very groups."""
    inner = getattr(scheduler, "scheduler", scheduler)
    groups = getattr(getattr(inner, "optimizer", None), "param_groups", None)
    optimizers = (node for node in nodes if node.kind is Kind.OPTIMIZER)
    return next((node for node in optimizers if node.value.param_groups is groups), None)


def first_names(groups: list[list[str]]) -> list[str | None]:
    """Enough to find a rank's groups again, once they have been merged with other ranks'."""
    return [listed[0] if listed else None for listed in groups]


class ScheduledGroups:
    """The groups of the optimizer that was saved at `place`, by their numbers in the snapshot."""

    def __init__(self, run: StoredRun, place: str, live: list[list[str]]) -> None:
        self._run, self._place = run, place
        stored = run.load(name) if run.has(name := f"{place}/param_groups") else []
        self._number_of = {
            without_wrappers(name): number
            for number, group in enumerate(stored)
            for name in group["params"]
            if isinstance(name, str)
        }
        self._wanted = [self._one_number_for(listed) for listed in live]
        own = run.recorded(GROUPS, {}).get(place)
        self._had = self._numbers(own) if own else list(range(len(stored)))

    def _one_number_for(self, listed: list[str]) -> int | None:
        numbers = {self._number_of[name] for name in listed if name in self._number_of}
        return numbers.pop() if len(numbers) == 1 else None

    def _numbers(self, names: list[str | None]) -> list[int | None]:
        return [self._number_of.get(name or "") for name in names]

    def arranged(self, state: Any, where: str, *, may_grow: bool) -> Any:
        """The state of the scheduler at `where`, for the live groups. With `may_grow`, the
        optimizer may yet get its later groups.
        """
        had = self._had[: len(self._wanted)] if may_grow else self._had
        # A group that has no one source keeps its own options, and is reported as missing.
        if None in self._wanted or had == self._wanted:
            return state
        sources: dict[int | None, _Source] = {}
        for held, numbers in itertools.chain([(state, self._had)], self._of_each_rank(where)):
            for position, number in enumerate(numbers):
                sources.setdefault(number, _Source(held, position))
            if sources.keys() >= set(self._wanted):
                return self._moved(state, [sources[each] for each in self._wanted], where)
        raise InvalidArgumentError(f"{where!r} was not saved for all of its optimizer's groups")

    def _of_each_rank(self, where: str) -> Iterator[tuple[Any, list[int | None]]]:
        for rank in range(self._run.world_size):
            names = (self._run.load_of_rank(rank, f"{RECORD}/{GROUPS}") or {}).get(self._place)
            if names and (state := self._run.load_of_rank(rank, where)) is not None:
                yield state, self._numbers(names)

    def _moved(self, value: Any, sources: list[_Source], where: str, key: Any = None) -> Any:
        def below(at: Any) -> list[_Source]:
            return [_Source(each.state[at], each.position) for each in sources]

        try:
            if isinstance(value, dict):
                return {at: self._moved(item, below(at), where, at) for at, item in value.items()}
            if key == _INNER_SCHEDULERS:
                return [self._moved(item, below(at), where) for at, item in enumerate(value)]
            if not isinstance(value, list) or len(value) != len(self._had) or key == _THEIR_STARTS:
                return value
            moved = [each.state[each.position] for each in sources]
        except (LookupError, TypeError):
            moved = None  # The ranks had different kinds of scheduler.
        if moved is None or not (_BY_GROUP.fullmatch(str(key)) or repr(moved) == repr(value)):
            raise InvalidArgumentError(
                f"the groups of the optimizer of {where!r} have changed their order or ranks, and "
                f"it is not known how {key or where!r} follows them; nothing was restored"
            )
        return moved
