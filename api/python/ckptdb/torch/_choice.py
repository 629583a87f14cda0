"""Which snapshot a restore takes, and which it tries next if that is damaged."""

import warnings
from collections.abc import Callable

from .._arguments import ref_text
from .._errors import ConflictError, CorruptionError, InvalidArgumentError
from .._records import Ref, SnapshotInfo
from .._snapshot import Snapshot
from .._store import Store
from ._ranks import Ranks
from ._restore import DamagedSnapshot, read_on_all


def _before(infos: dict[int, SnapshotInfo], damaged: int, branch: str) -> int | None:
    """The snapshot of the same branch that it followed. Any between the two were rolled back."""
    newest = damaged - 1
    if (info := infos.get(damaged)) is not None:
        branch = info.branch
        is_elsewhere = info.parent in infos and infos[info.parent].branch != branch
        newest = newest if info.parent is None or is_elsewhere else min(newest, info.parent)
    earlier = (each.id for each in infos.values() if each.branch == branch and each.id <= newest)
    return max(earlier, default=None)


class SnapshotChoice:
    """All ranks make the same calls. Rank 0 chooses, since a branch or tag may move between one
    rank's look and another's.
    """

    def __init__(
        self, store: Store, ranks: Ranks, branch: str, ref: Ref | None, wait: Callable[[], None]
    ) -> None:
        """Without `ref` it starts from the head of `branch`. `wait` finishes the pending saves."""
        self.skipped: list[int] = []
        self._store = store
        self._ranks = ranks
        self._branch = branch
        self._ref = ref
        self._chosen: int | None = None
        self._first_damage = ""

        def ask() -> str | None:
            wait()
            return None if ref is None else ref_text(ref)

        if len(set(wanted := ranks.on_all(ask))) > 1:
            raise InvalidArgumentError(f"the ranks ask for different snapshots: {wanted}")

    def open_next(self) -> Snapshot | None:
        """None if there is no snapshot left. Raises DamagedSnapshot if it does not open."""
        opened: list[Snapshot] = []

        def choose() -> None:
            if self._ranks.rank == 0 and (ref := self._next_ref()) is not None:
                opened.append(self._store.snapshot(ref))
                self._chosen = opened[0].info.id

        try:
            read_on_all(self._ranks, choose)
        finally:
            told = self._ranks.on_all(lambda: (self._chosen, opened[0].info if opened else None))
            self._chosen, info = told[0]
        if info is None:
            return None

        def follow() -> None:
            if not opened:
                opened.append(self._store.snapshot(info))
            if opened[0].info.time != info.time:
                raise ConflictError(f"{str(self._store.path)!r} is not the store that rank 0 has")

        read_on_all(self._ranks, follow)
        return opened[0]

    def pass_over(self, damage: DamagedSnapshot) -> None:
        """Raises CorruptionError instead if the snapshot was asked for, or none could be chosen."""
        if self._ref is not None or self._chosen is None:
            raise CorruptionError(f"{damage}; nothing was restored") from None
        self.skipped.append(self._chosen)
        self._first_damage = self._first_damage or str(damage)

    def tell_of_damage(self, *, has_restored: bool) -> None:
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
        self._chosen = _before(infos, self.skipped[-1], self._branch)
        return self._chosen
