"""What a Checkpointer tells its caller of a restore."""

from collections.abc import Iterable

from ._restore import DeferredRestore, Restore


class RestoreStatus:
    """What `Checkpointer.restore` did. After a deferred restore, it follows the objects that
    appear.

    - `info` is the `SnapshotInfo` of the snapshot that was restored, or None if there was none.
    - `step` is that snapshot's step, or None.
    - `skipped` lists the ids of the newer snapshots that were passed over as damaged, newest first.
    """

    def __init__(
        self,
        restore: Restore | None = None,
        deferred: DeferredRestore | None = None,
        skipped: Iterable[int] = (),
    ) -> None:
        self._restore = restore
        self._deferred = deferred
        self.info = None if restore is None else restore.stored.snap.info
        self.step = None if self.info is None else self.info.step
        self.skipped = list(skipped)

    @property
    def missing(self) -> list[str]:
        """This lists the names that the objects have, and the snapshot does not."""
        return list(now.missing) if (now := self._now()) else []

    @property
    def unexpected(self) -> list[str]:
        """This lists the names that the snapshot has, and that nothing has used."""
        return list(now.unexpected) if (now := self._now()) else []

    def __repr__(self) -> str:
        skipped = f" skipped={self.skipped}" if self.skipped else ""
        names = f"missing={self.missing} unexpected={self.unexpected}"
        return f"<RestoreStatus step={self.step} {names}{skipped}>"

    def _now(self) -> Restore | None:
        if self._deferred is not None:
            self._deferred.apply_deferred()
        return self._restore
