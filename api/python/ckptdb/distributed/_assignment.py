"""Which rank writes which tensor of a distributed save, and under which name.

Ranks compare all the bytes of the tensors that they may have in common. Equal copies are written
once. Any other is kept under the name of the first rank that has it.
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, NamedTuple

from .. import _core, arrays
from .._adapter import Adapter
from .._layout import TensorInfo
from .._run_record import NON_PERSISTENT, OWN, RANKS, RECORD, UNEQUAL, paths_to
from ._commit import Part
from ._group import Group
from ._outline import Tagged, outline_of, tree_of

_SHARED = "ckptdb.shared"
"""Marks a module or optimizer in an outline, with its name as the detail. It is never stored."""


class TensorSummary(NamedTuple):
    """What one rank has of a tensor."""

    holders: tuple[int, ...]
    """Tells one whole copy from another: the ranks that hold it between them."""
    form: tuple[str, tuple[int, ...]]
    digests: tuple[tuple[tuple[int, ...], bytes], ...]
    """By the offset of each shard. There are none if there can be no second copy."""
    is_learned: bool
    """A parameter or a moment, for which another rank's values are no substitute."""


class Assignment(NamedTuple):
    place: str
    """The tensor's name in the snapshot."""
    writes: bool


def _own_name(rank: int, name: str) -> str:
    return f"{RECORD}/{RANKS}/{rank}/{name}"


def assign(
    summaries: Sequence[dict[str, TensorSummary]],
) -> tuple[list[dict[str, Assignment]], list[str]]:
    """What each rank does with each of its tensors, and which learned ones differ."""
    copies: dict[str, dict[tuple[int, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank, of_rank in enumerate(summaries):
        for name, summary in of_rank.items():
            copies[name][summary.holders].append(rank)

    assignments: list[dict[str, Assignment]] = [{} for _ in summaries]
    unequal = []
    for name, by_holders in copies.items():
        alike = defaultdict(list)
        for ranks in by_holders.values():
            held = [summaries[rank][name] for rank in ranks]
            alike[held[0].form, frozenset(d for each in held for d in each.digests)].append(ranks)
        having = [rank for ranks in by_holders.values() for rank in ranks]
        is_learned = any(summaries[rank][name].is_learned for rank in having)
        differs = is_learned and (len(alike) > 1 or len(having) < len(summaries))
        unequal += [name] if differs else []
        for equal in alike.values():
            first = equal[0][0]
            place = _own_name(first, name) if first > 0 or differs else name
            writers = equal[zlib.crc32(name.encode(errors="surrogatepass")) % len(equal)]
            for ranks in equal:
                for rank in ranks:
                    assignments[rank][name] = Assignment(place, ranks is writers)
    return assignments, unequal


class SharedObject(NamedTuple):
    """A module or an optimizer. Ranks share one as far as its tensors are equal."""

    state: Any
    is_optimizer: bool


class RankState:
    """One rank's state, whose tensors `adapter` has pointed the engine at."""

    def __init__(
        self,
        group: Group,
        adapter: Adapter,
        shared: dict[str, SharedObject],
        tree_with: Callable[[dict[str, Any]], Any],
        learned_ids: Container[int],
    ) -> None:
        """`tree_with` gives the whole state, with replacements for the shared objects by name."""
        self.parts: list[Part] = []
        """Every box that this rank holds, under its tensor's name in the state."""
        self._summaries: dict[str, TensorSummary] = {}
        """Of the tensors that other ranks may have too, without their digests."""
        self._rank, self._count = group.rank, group.count
        self._learned_ids = learned_ids
        self._learned = {name for name, each in shared.items() if each.is_optimizer}
        self._adapter = adapter
        self._with_views: list[Any] = []
        self._by_view: dict[Hashable, TensorInfo] = {}
        # These go first, so that what is tied to them has one name on every rank.
        outlines = {
            name: Tagged(_SHARED, self._outline_of(each.state, f"{name}/"), name)
            for name, each in shared.items()
        }
        self._outline = self._outline_of(tree_with(outlines), "")
        self._with_views.clear()

    def _outline_of(self, state: Any, prefix: str) -> Any:
        """`prefix` is empty outside the shared objects."""
        return outline_of(
            state, lambda value, name: self._adapt(value, prefix + name, bool(prefix))
        )

    def _adapt(self, value: Any, name: str, is_shared: bool) -> TensorInfo | tuple[str, Any, Any]:
        if isinstance(value, TensorInfo | Tagged):
            return value
        if id(value) in self._learned_ids:
            self._learned.add(name)
        library = arrays.owner_of(value)
        if library is not None and (info := library.info_of(value, name)) is not None:
            if (view := library.view_of(value)) not in self._by_view:
                self._by_view[view] = info
                self._with_views.append(value)  # A key of `_by_view` is valid while this lives.
                boxes = self._adapter.describe_boxes(value, name)
                self._add(boxes, info, library.holders_of(value), is_shared)
            return self._by_view[view]
        if not isinstance(adapted := self._adapter(value, name), _core.Tensor):
            return adapted
        info = TensorInfo._make(adapted.info(name))
        self._add([([0] * len(info.shape), adapted)], info, None, is_shared)
        return info

    def _add(
        self,
        boxes: list[tuple[Sequence[int], _core.Tensor]],
        info: TensorInfo,
        holders: tuple[int, ...] | None,
        is_shared: bool,
    ) -> None:
        name = info.name
        self.parts += [(name, at, data) for at, data in boxes]
        # Outside a module, only its name can tell that a tensor is a model's weight.
        is_of_a_model = not is_shared and "model" in name.split("/")
        is_learned = name in self._learned or (
            bool(info.shape) and (is_of_a_model or not self._learned.isdisjoint(paths_to(name)))
        )
        if is_shared or is_learned or holders is not None:
            holders = holders or (-1 - self._rank,)
            self._summaries[name] = TensorSummary(holders, (info.dtype, info.shape), (), is_learned)

    def summarize(self, staged: _core.StagedParts) -> dict[str, TensorSummary]:
        """`staged` has been made from `parts`."""
        compared = [
            position
            for position, (name, _, _) in enumerate(self.parts)
            if name in self._summaries and len(self._summaries[name].holders) < self._count
        ]
        digests = defaultdict(list)
        for position, digest in zip(compared, staged.digests(compared), strict=True):
            name, at, _ = self.parts[position]
            digests[name].append((tuple(at), digest))
        return {
            name: summary._replace(digests=tuple(digests[name]))
            for name, summary in self._summaries.items()
        }

    def _assigned(self, name: str, assignments: dict[str, Assignment]) -> Assignment:
        is_own = self._rank > 0 and name not in self._summaries
        usual = Assignment(_own_name(self._rank, name) if is_own else name, writes=True)
        return assignments.get(name, usual)

    def places(self, assignments: dict[str, Assignment]) -> list[str | None]:
        """For each of `parts`, its name in the snapshot, or None if another rank writes it. With no
        assignments yet, every part has the name that it is likely to get.
        """
        assigned = (self._assigned(name, assignments) for name, _, _ in self.parts)
        return [place if writes else None for place, writes in assigned]

    def outline(
        self,
        assignments: dict[str, Assignment],
        *,
        without: Container[str],
        root_digests: dict[str, bytes],
    ) -> tuple[Any, dict[str, bytes]]:
        """This rank's outline, and a digest of each module and optimizer that is in it.

        It has None for the tensors that `without` names, and for the modules and optimizers that
        have the digests in `root_digests`.
        """
        tree, digests = tree_of(self._outline), {}
        infos: dict[str, TensorInfo | None] = {}
        for info in map(TensorInfo._make, tree.tensors()):
            place = self._assigned(info.name, assignments).place
            infos[info.name] = (
                None if info.name in without else info._replace(name=place, tied_to=place)
            )

        def decode(tag: str, content: Any, detail: Any) -> Any:
            if tag != _SHARED:
                return Tagged(tag, content, detail)
            digest = hashlib.sha256(repr(content).encode(errors="surrogatepass")).digest()
            if root_digests.get(detail) == digest:
                return None
            digests[detail] = digest
            return content

        return tree.build(infos, decode), digests


def whole_outline(root: Any, own: dict[int, Any], unequal: list[str]) -> Any:
    """`own` has the outline of each rank that needs one."""
    record = root[RECORD]
    record[RANKS], record[UNEQUAL] = own, unequal
    for rank, outline in own.items():
        objects = set(outline[RECORD][OWN])
        record[NON_PERSISTENT] += [
            _own_name(rank, name)
            for name in outline[RECORD].pop(NON_PERSISTENT)
            if not objects.isdisjoint(paths_to(name))
        ]
    return root
