"""Which snapshot a restore takes, and which it tries next if that is damaged on any rank."""

import warnings
from collections.abc import Callable
from typing import TypeVar

from .._arguments import ref_text
from .._errors import ConflictError, CorruptionError, InvalidArgumentError, damage_in
from .._records import Ref, SnapshotInfo, previous_of
from .._snapshot import Snapshot
from .._store import Store
from ._group import Group

_Opened = TypeVar("_Opened")


class DamagedSnapshotError(CorruptionError):
    """Raised on all ranks alike, and before any object has changed."""


def read_on_all(group: Group, work: Callable[[], object]) -> None:
    """As `Group.on_all`, and raises DamagedSnapshotError if `work` meets damage on any rank."""
    if damage := next(filter(None, group.on_all(lambda: damage_in(work))), None):
        raise DamagedSnapshotError(damage)


class SnapshotChoice:
    """Which snapshot a restore takes, and which it tries next if that is damaged.

    Rank 0 chooses for all, since a branch or tag may move between one rank's look and another's.
    """

    def __init__(
        self, store: Store, group: Group, branch: str, ref: Ref | None, wait: Callable[[], None]
    ) -> None:
        """Without `ref` it starts from the head of `branch`. `wait` finishes the pending saves."""
        self.skipped: list[int] = []
        self._store = store
        self._group = group
        self._branch = branch
        self._ref = ref
        self._chosen: int | None = None
        self._first_damage = ""

        def ask() -> str | None:
            wait()
            return None if ref is None else ref_text(ref)

        if len(set(wanted := group.on_all(ask))) > 1:
            raise InvalidArgumentError(f"the ranks ask for different snapshots: {wanted}")

    def open_next(self, read: Callable[[Snapshot], _Opened]) -> _Opened | None:
        """What `read` makes of it on this rank, or None if there is no snapshot left. Raises
        DamagedSnapshotError if it does not open, or `read` meets damage on any rank.
        """
        opened: list[Snapshot] = []
        runs: list[_Opened] = []

        def open_first() -> None:
            if self._group.rank == 0 and (ref := self._next_ref()) is not None:
                opened.append(self._store.snapshot(ref))
                self._chosen = opened[0].info.id

        def choose() -> tuple[str | None, int | None, SnapshotInfo | None]:
            return damage_in(open_first), self._chosen, opened[0].info if opened else None

        damage, self._chosen, info = self._group.on_all(choose)[0]
        if damage:
            raise DamagedSnapshotError(damage)
        if info is None:
            return None

        def follow() -> None:
            snap = opened[0] if opened else self._store.snapshot(info)
            if snap.info.time != info.time:
                raise ConflictError(f"{str(self._store.path)!r} is not the store that rank 0 has")
            runs.append(read(snap))

        read_on_all(self._group, follow)
        return runs[0]

    def skip(self, damage: DamagedSnapshotError) -> None:
        """Raises CorruptionError instead if the snapshot was asked for, or none could be chosen."""
        if self._ref is not None or self._chosen is None:
            raise CorruptionError(f"{damage}; nothing was restored") from None
        self.skipped.append(self._chosen)
        self._first_damage = self._first_damage or str(damage)

    def report_damage(self, *, has_restored: bool) -> None:
        if self.skipped and not has_restored:
            raise CorruptionError(
                f"every snapshot that the branch {self._branch!r} could go back to is damaged, so "
                f"nothing was restored: {self._first_damage}"
            )
        if self.skipped:
            warnings.warn(
                f"restored snapshot {self._chosen}, since damage spoils the newer {self.skipped}: "
                f"{self._first_damage}",
                stacklevel=4,
            )

    def _next_ref(self) -> Ref | None:
        self._chosen = None
        if self._ref is not None:
            return self._ref
        if not self.skipped:
            # By its name, since another job may prune this head before it is open.
            self._chosen = self._store.branches().get(self._branch)
            return None if self._chosen is None else self._branch
        infos = {info.id: info for info in self._store.snapshots()}
        self._chosen = previous_of(infos, self.skipped[-1], self._branch)
        return self._chosen
