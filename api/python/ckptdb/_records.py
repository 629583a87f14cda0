"""Plain records that calls return."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

Property: TypeAlias = bool | int | float | str | list[int] | list[float] | list[str]


@dataclass(frozen=True)
class SnapshotInfo:
    """One snapshot. It pins nothing, and serves as a ref."""

    id: int
    parent: int | None
    branch: str
    step: int | None
    time: float
    """Seconds since the epoch, as from `time.time()`."""
    properties: dict[str, Property]
    tags: list[str]
    bytes_written: int
    """The size of the files that its commit added."""

    def __hash__(self) -> int:
        return hash(self.id)


Ref: TypeAlias = int | str | SnapshotInfo


@dataclass(frozen=True)
class LoadStatus:
    """The names, relative to the root, that `load_into` could not pair."""

    missing: list[str]
    """The state has them, and the snapshot does not."""
    unexpected: list[str]
    """The snapshot has them, and the state does not."""


@dataclass(frozen=True)
class SnapshotDiff:
    """How one snapshot's tensors differ from another's. It iterates over all their names."""

    added: list[str]
    """Only the one has them."""
    removed: list[str]
    """Only the other has them."""
    changed: list[str]
    """In dtype, shape or bits."""

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.added + self.removed + self.changed))

    def __len__(self) -> int:
        return len(self.added) + len(self.removed) + len(self.changed)


@dataclass(frozen=True)
class CompactReport:
    """What `Store.compact` did, or after a dry run what it expects to."""

    bytes_before: int
    bytes_after: int
    bytes_held: int
    """The part of `bytes_after` that only open snapshots, or saves in progress, still need."""
    rewritten: list[int]
    """The ids of the snapshots. It is empty if there was nothing to do."""
    tensors_dropped: int


class RepairReport(list[str]):
    """What `repair` has left lost or wrong, one line for each thing. It is empty if all is well."""

    def __init__(self, notes: Iterable[str] = (), done: Iterable[str] = ()) -> None:
        super().__init__(notes)
        self.done = list(done)
        """What was mended."""


@dataclass(frozen=True)
class DamagedTensor:
    """A tensor or attachment that cannot be read whole."""

    name: str
    snapshots: list[int]
    """Those in which it is damaged, oldest first."""
    reason: str


@dataclass(frozen=True)
class VerifyReport:
    """What `Store.verify` found. It is true if all is well."""

    damaged: list[DamagedTensor]
    problems: list[str]
    """With the index, the catalog, manifests or whole files."""

    @property
    def ok(self) -> bool:
        return not self.damaged and not self.problems

    def __bool__(self) -> bool:
        return self.ok
