"""Puts a snapshot's values back into a graph of objects: all checks first, and then all changes."""

import contextlib
import warnings
from collections.abc import Callable, Container

from .._errors import CorruptionError, NotFoundError, damage_in, list_some
from .._snapshot import Snapshot
from ._graph import Graph
from ._plan import Plan
from ._ranks import Ranks
from ._stored import Stored


class DamagedSnapshot(CorruptionError):
    """Raised on all ranks alike, and before any object has changed."""


def read_on_all(ranks: Ranks, work: Callable[[], object]) -> None:
    """As `Ranks.on_all`, and raises DamagedSnapshot if `work` meets damage on any rank."""
    if damage := next(filter(None, ranks.on_all(lambda: damage_in(work))), None):
        raise DamagedSnapshot(damage)


class Restoration:
    """One restore. It may be applied again as the graph grows, and uses each value once."""

    def __init__(
        self, snap: Snapshot, ranks: Ranks, *, rng: bool, grads: bool, deferred: bool
    ) -> None:
        opened: list[Stored] = []
        read_on_all(ranks, lambda: opened.append(Stored(snap, ranks)))
        self.stored = opened[0]
        self.ranks = ranks
        self.rng = rng
        self.grads = grads
        self.deferred = deferred
        self.used: set[str] = set()
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self.stored_names: dict[str, str] = {}
        """By its live name, what a parameter was called before a load hook renamed it."""
        self.is_first = True

    def apply(self, graph: Graph, *, strict: bool, only: Container[str] | None = None) -> None:
        """`only` names the nodes to restore, where the others just give parameters their names.

        The first call is made by all ranks, and if the snapshot does not fit on one, or is damaged
        where one would read it, none changes.
        """
        with contextlib.ExitStack() as undo:
            plan = Plan(self, graph, only, undo)

            def check() -> None:
                plan.make()
                self._check(plan, strict=strict, is_whole=only is None)
                if self.is_first:
                    plan.check_pages()

            if self.is_first:
                read_on_all(self.ranks, check)
            else:
                check()
            undo.pop_all()
        is_first, self.is_first = self.is_first, False
        self.used |= plan.used
        self.missing, self.unexpected = plan.missing, plan.unexpected
        plan.run()
        if strict and plan.refused:
            raise NotFoundError(
                f"the module's own loader did not take {list_some(plan.refused)} from snapshot "
                f"{self.stored.snap.info.id}; the rest was restored"
            )
        if self.stored.is_of_another_world and is_first:
            left = f", so {list_some(plan.left)} were not restored" if plan.left else ""
            warnings.warn(
                f"snapshot {self.stored.snap.info.id} was saved with a world size of "
                f"{self.stored.world_size}, which is now {self.ranks.count}{left}; "
                "any other value is that of rank 0",
                stacklevel=3,
            )

    def _check(self, plan: Plan, *, strict: bool, is_whole: bool) -> None:
        problems = [f"lacks {list_some(plan.missing)}"] if plan.missing else []
        if plan.unexpected and not self.deferred and is_whole:
            problems.append(f"has {list_some(plan.unexpected)}, for which there is no place")
        found = f"snapshot {self.stored.snap.info.id} {', and '.join(problems)}"
        if self.is_first and not self.deferred and plan.matches_nothing:
            raise NotFoundError(f"{found}; the names do not match at all, so nothing was restored")
        if strict and problems:
            advice = ", but strict=False restores the rest" if is_whole else ""
            raise NotFoundError(f"{found}; nothing was restored{advice}")
