"""One rank's state in a distributed save: the boxes that it holds, and its outline."""

import enum
import hashlib
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator
from typing import Any, NamedTuple

from .. import _core, arrays
from .._adapter import Adapter
from .._layout import TensorInfo
from .._run_record import own_name
from ._assignment import Assignment, TensorSummary
from ._commit import Part
from ._group import Group
from ._outline import Tagged, outline_of, tree_of

_SHARED = "ckptdb.shared"
"""Marks a shared object in an outline, with its name as the detail. It is never stored."""


class Sharing(enum.Enum):
    """How the ranks' states of one name make up a whole."""

    MODULE = enum.auto()
    """Each has some of the entries."""
    OPTIMIZER = enum.auto()
    """Each has the state of some of the parameters."""
    WHOLE = enum.auto()
    """Each that has it has all of it, though its tensors may be sharded."""


class SharedObject(NamedTuple):
    """Ranks share one as far as its tensors are equal, and any rank may lack it."""

    state: Any
    sharing: Sharing
    is_learned: bool = False
    """Whether all of its tensors that have a dimension are."""


class ObjectOutline(NamedTuple):
    keys: tuple[Any, ...]
    """Those that lead to it from the root."""
    sharing: Sharing
    digest: bytes
    content: Any
    """None if the digest is that of rank 0's, which has the content."""


class RankOutline(NamedTuple):
    tree: Any
    """It has None for each module and optimizer."""
    objects: dict[str, ObjectOutline]


def _marks_in(
    outline: Any, keys: tuple[Any, ...], seen: set[int]
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The name of each shared object, and the keys that lead to it."""
    if isinstance(outline, Tagged):
        if outline.tag == _SHARED:
            yield outline.detail, keys
        else:
            yield from _marks_in(outline.content, keys, seen)
    elif type(outline) in (dict, list, tuple) and id(outline) not in seen:
        seen.add(id(outline))
        for key, item in outline.items() if isinstance(outline, dict) else enumerate(outline):
            if isinstance(item, dict | list | tuple):
                yield from _marks_in(item, (*keys, key), seen)


class RankState:
    """One rank's state, whose tensors `adapter` has pointed the engine at."""

    def __init__(
        self,
        group: Group,
        adapter: Adapter,
        shared: dict[str, SharedObject],
        tree_with: Callable[[dict[str, Any]], Any],
        learned_ids: Container[int] = (),
    ) -> None:
        """`tree_with` gives the whole state, with replacements for the shared objects by name."""
        self.parts: list[Part] = []
        """Every box that this rank holds, under its tensor's name in the state."""
        self._summaries: dict[str, TensorSummary] = {}
        """Of the tensors that other ranks may have too, without their digests."""
        self._rank, self._count = group.rank, group.count
        self._learned_ids = learned_ids
        self._sharing = {name: each.sharing for name, each in shared.items()}
        self._adapter = adapter
        self._with_views: list[Any] = []
        self._by_view: dict[Hashable, TensorInfo] = {}
        # These go first, so that what is tied to them has one name on every rank.
        outlines = {
            name: Tagged(_SHARED, self._outline_of(each.state, name, each), name)
            for name, each in shared.items()
        }
        self._outline = self._outline_of(tree_with(outlines), "", None)
        self._with_views.clear()

    def _outline_of(self, state: Any, top: str, within: SharedObject | None) -> Any:
        def adapt(value: Any, below: str) -> TensorInfo | tuple[str, Any, Any]:
            return self._adapt(value, f"{top}/{below}" if top and below else top or below, within)

        return outline_of(state, adapt)

    def _adapt(
        self, value: Any, name: str, within: SharedObject | None
    ) -> TensorInfo | tuple[str, Any, Any]:
        if isinstance(value, TensorInfo | Tagged):
            return value
        library = arrays.owner_of(value)
        if library is not None and (info := library.info_of(value, name)) is not None:
            if (view := library.view_of(value)) not in self._by_view:
                self._by_view[view] = info
                self._with_views.append(value)  # A key of `_by_view` is valid while this lives.
                self.parts += [(name, *box) for box in self._adapter.describe_boxes(value, name)]
                self._note(value, info, library.holders_of(value), within)
            return self._by_view[view]
        if not isinstance(adapted := self._adapter(value, name), _core.Tensor):
            return adapted
        info = TensorInfo._make(adapted.info(name))
        self.parts.append((name, [0] * len(info.shape), adapted))
        self._note(value, info, None, within)
        return info

    def _note(
        self,
        value: Any,
        info: TensorInfo,
        holders: tuple[int, ...] | None,
        within: SharedObject | None,
    ) -> None:
        # Outside a shared object, only its name can tell that a tensor is a model's weight.
        is_among_learned = within.is_learned if within else "model" in info.name.split("/")
        is_learned = id(value) in self._learned_ids or (bool(info.shape) and is_among_learned)
        if within or is_learned or holders is not None:
            self._summaries[info.name] = TensorSummary(
                holders or (-1 - self._rank,),
                (info.dtype, info.shape),
                (),
                is_learned,
                is_shared=within is not None,
            )

    def summarize(self, staged: _core.StagedParts) -> dict[str, TensorSummary]:
        """`staged` has been made from `parts`."""
        compared = [
            position
            for position, (name, _, _) in enumerate(self.parts)
            if name in self._summaries and len(self._summaries[name].holders) < self._count
        ]
        digests: dict[str, list[tuple[tuple[int, ...], bytes]]] = defaultdict(list)
        for position, digest in zip(compared, staged.digests(compared), strict=True):
            name, at, _ = self.parts[position]
            digests[name].append((tuple(at), digest))
        return {
            name: summary._replace(digests=tuple(digests[name]))
            for name, summary in self._summaries.items()
        }

    def _assigned(self, name: str, assignments: dict[str, Assignment]) -> Assignment:
        is_own = self._rank > 0 and name not in self._summaries
        usual = Assignment(own_name(self._rank, name) if is_own else name, writes=True)
        return assignments.get(name, usual)

    def places(self, assignments: dict[str, Assignment]) -> list[str | None]:
        """For each of `parts`, its name in the snapshot, or None if another rank writes it. With no
        assignments yet, every part has the name that it is likely to get.
        """
        assigned = (self._assigned(name, assignments) for name, _, _ in self.parts)
        return [place if writes else None for place, writes in assigned]

    def outline(self, assignments: dict[str, Assignment], known: dict[str, bytes]) -> RankOutline:
        """`known` has the digests of rank 0's objects, which need not be sent to it."""
        tree, infos = tree_of(self._outline), {}
        for info in map(TensorInfo._make, tree.tensors()):
            place = self._assigned(info.name, assignments).place
            infos[info.name] = info._replace(name=place, tied_to=place)
        keys, objects = dict(_marks_in(self._outline, (), set())), {}

        def decode(tag: str, content: Any, detail: Any) -> Any:
            if tag != _SHARED:
                return Tagged(tag, content, detail)
            digest = hashlib.sha256(repr(content).encode(errors="surrogatepass")).digest()
            sent, sharing = None if known.get(detail) == digest else content, self._sharing[detail]
            objects[detail] = ObjectOutline(keys[detail], sharing, digest, sent)
            return content if sharing is Sharing.WHOLE else None

        return RankOutline(tree.build(infos, decode), objects)
