"""The plain records that calls return. None holds a file, a pin or a lock."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Property: TypeAlias = bool | int | float | str | list[int] | list[float] | list[str]


@dataclass(frozen=True)
class SnapshotInfo:
    """The description of one snapshot. It pins nothing, and serves as a ref.

    - `id` numbers the store's snapshots in the order of their commits.
    - `parent` is the id of the snapshot that it was saved against, or None.
    - `branch` is the branch that it was saved on.
    - `step` is the step that its save was given, or None.
    - `time` is when it was committed, in seconds since the epoch, as from `time.time()`.
    - `properties` has the numbers, strings and lists that were saved or annotated with it.
    - `tags` lists the tags that point to it.
    - `bytes_written` is the size of the files that its commit added.
    """

    id: int
    parent: int | None
    branch: str
    step: int | None
    time: float
    properties: dict[str, Property]
    tags: list[str]
    bytes_written: int

    def __hash__(self) -> int:
        return hash(self.id)


Ref: TypeAlias = int | str | SnapshotInfo


@dataclass(frozen=True)
class LoadStatus:
    """The names, relative to the root, that a load in place could not pair.

    - `missing` lists the names that the state has, and the snapshot does not.
    - `unexpected` lists the names that the snapshot has, and the state does not.
    """

    missing: list[str]
    unexpected: list[str]


@dataclass(frozen=True, eq=False)
class TensorChange:
    """What turns an earlier version of a tensor into the present one, from `Snapshot.changes`.

    - `name` is the tensor's name below the root that was asked for.
    - `indices` has the rising positions, in the flattened tensor, of the values that differ. It is
      None if `values` is the whole tensor.
    - `values` has the values at those positions, or else the whole tensor in its own shape.
    """

    name: str
    indices: Any
    values: Any


@dataclass(frozen=True)
class SnapshotDiff:
    """How one snapshot's tensors differ from another's, as `Snapshot.diff` returns it.

    - `added` lists the names that only this snapshot has.
    - `removed` lists the names that only the other snapshot has.
    - `changed` lists the names whose dtype, shape or bits differ.
    """

    added: list[str]
    removed: list[str]
    changed: list[str]

    def __iter__(self) -> Iterator[str]:
        """Iterate over all the names that differ, in sorted order."""
        return iter(sorted(self.added + self.removed + self.changed))

    def __len__(self) -> int:
        """Return the number of names that differ."""
        return len(self.added) + len(self.removed) + len(self.changed)


@dataclass(frozen=True)
class CompactReport:
    """What `Store.compact` did, or after a dry run what it expects to do.

    - `bytes_before` and `bytes_after` are the size of the store before and after.
    - `bytes_held` is the part of `bytes_after` that only open snapshots, or saves in progress,
      still need.
    - `rewritten` lists the ids of the snapshots that were rewritten. It is empty if there was
      nothing to do.
    - `tensors_dropped` counts the tensors that `drop` removed.
    - `damaged` lists the ids of the snapshots in which a dry run met damage. It reads only a sample
      of the pages, so there may be more.
    """

    bytes_before: int
    bytes_after: int
    bytes_held: int
    rewritten: list[int]
    tensors_dropped: int
    damaged: list[int] = field(default_factory=list)


class RepairReport(list[str]):
    """A list of what `repair` has left lost or wrong, with one line for each thing.

    The list is empty if all is well. Its attribute `done` lists what was mended.
    """

    def __init__(self, notes: Iterable[str] = (), done: Iterable[str] = ()) -> None:
        super().__init__(notes)
        self.done = list(done)


@dataclass(frozen=True)
class CheckpointerStats:
    """The sums over a Checkpointer's saves so far. None of them ever falls.

    - `saves` counts the snapshots that have become durable.
    - `blocked_seconds` is how long training has waited: in `save` and `step`, and with `overlap` in
      an optimizer's step.
    - `commit_seconds` adds up the time from each of those saves' calls until it was durable.
    - `bytes_written` is the size of the files that they added, for all ranks together.
    - `bytes_from_device` is what this process has copied from its GPUs for them.
    """

    saves: int = 0
    blocked_seconds: float = 0.0
    commit_seconds: float = 0.0
    bytes_written: int = 0
    bytes_from_device: int = 0


@dataclass(frozen=True)
class StoreStats:
    """What an open store has moved so far, to and from its bucket or its folder.

    - `bytes_read` leaves out what a bucket's cache has served, and what is mapped from a folder.
    - `bytes_written` counts what was uploaded, or the segments and manifests of a folder.
    - `requests` counts a folder's reads and writes, or a bucket's requests. An upload in parts, a
      listing in pages and a request that the client has to repeat each count once.
    """

    bytes_read: int
    bytes_written: int
    requests: int


@dataclass(frozen=True)
class DamagedTensor:
    """A tensor or attachment that cannot be read whole.

    - `name` is its name in the snapshots.
    - `snapshots` lists the ids of the snapshots in which it is damaged, oldest first.
    - `reason` says what is wrong with it.
    """

    name: str
    snapshots: list[int]
    reason: str


@dataclass(frozen=True)
class VerifyReport:
    """What `Store.verify` found. The report is true if all is well.

    - `damaged` has a `DamagedTensor` for each tensor or attachment that cannot be read whole.
    - `problems` describes what is wrong with the index, the catalog, manifests or whole files.
    """

    damaged: list[DamagedTensor]
    problems: list[str]

    @property
    def ok(self) -> bool:
        """This is true if nothing is damaged and there is no other problem."""
        return not self.damaged and not self.problems

    def __bool__(self) -> bool:
        """Return `ok`."""
        return self.ok


def previous_of(infos: dict[int, SnapshotInfo], damaged: int, branch: str) -> int | None:
    """The snapshot of the same branch that it followed. Any between the two were rolled back."""
    newest = damaged - 1
    if (info := infos.get(damaged)) is not None:
        branch = info.branch
        is_elsewhere = info.parent in infos and infos[info.parent].branch != branch
        newest = newest if info.parent is None or is_elsewhere else min(newest, info.parent)
    earlier = (each.id for each in infos.values() if each.branch == branch and each.id <= newest)
    return max(earlier, default=None)
