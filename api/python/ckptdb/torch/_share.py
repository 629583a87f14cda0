"""Which rank writes which tensor of a joint save, and under which name.

Ranks compare all the bytes of the tensors that they may have in common. Equal copies are written
once. Any other is kept under the name of the first rank that has it.
"""

import functools
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import torch

from .. import _core, _torch
from .._adapter import Adapter
from .._host_copies import view_of
from .._layout import TensorInfo
from .._outline import Part, Tagged, outline_of, tree_of
from .._run_record import NON_PERSISTENT, OWN, RANKS, RECORD, UNEQUAL, paths_to
from ._graph import Kind
from ._layout import TrainingState
from ._shards import holders_of, is_sharded, shards_of

_SHARED = "ckptdb.shared"
"""Marks a module or optimizer in an outline, with its name as the detail. It is never stored."""


class Holding(NamedTuple):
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
    """Its name in the snapshot."""
    writes: bool


def _own_name(rank: int, name: str) -> str:
    return f"{RECORD}/{RANKS}/{rank}/{name}"


def assign(
    inventories: Sequence[dict[str, Holding]],
) -> tuple[list[dict[str, Assignment]], list[str]]:
    """What each rank does with each of its tensors, and which learned ones differ."""
    copies: dict[str, dict[tuple[int, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank, inventory in enumerate(inventories):
        for name, holding in inventory.items():
            copies[name][holding.holders].append(rank)

    assignments: list[dict[str, Assignment]] = [{} for _ in inventories]
    unequal = []
    for name, by_holders in copies.items():
        alike = defaultdict(list)
        for ranks in by_holders.values():
            held = [inventories[rank][name] for rank in ranks]
            alike[held[0].form, frozenset(d for each in held for d in each.digests)].append(ranks)
        having = [rank for ranks in by_holders.values() for rank in ranks]
        is_learned = any(inventories[rank][name].is_learned for rank in having)
        differs = is_learned and (len(alike) > 1 or len(having) < len(inventories))
        unequal += [name] if differs else []
        for equal in alike.values():
            first = equal[0][0]
            place = _own_name(first, name) if first > 0 or differs else name
            writers = equal[zlib.crc32(name.encode(errors="surrogatepass")) % len(equal)]
            for ranks in equal:
                for rank in ranks:
                    assignments[rank][name] = Assignment(place, ranks is writers)
    return assignments, unequal


class Share:
    """One rank's state. Its tensors stay where they are until `capture`."""

    def __init__(self, state: TrainingState, rank: int, count: int) -> None:
        self.inventory: dict[str, Holding] = {}
        """The tensors that other ranks may have too."""
        self._rank, self._count = rank, count
        self._steady = state.steady
        self._adapter = Adapter(to_fill=False, late=())
        self._tensors: dict[str, Any] = {}
        self._boxes: dict[str, list[tuple[Sequence[int], _core.Tensor]]] = {}
        self._seen: dict[Any, TensorInfo] = {}
        self._learned = {node.name for node in state.shared if node.kind is Kind.OPTIMIZER}
        # These first, so that what is tied to them has one name on every rank.
        shared = {
            node: Tagged(
                _SHARED,
                outline_of(value, functools.partial(self._adapt, f"{node.name}/")),
                node.name,
            )
            for node, value in state.shared.items()
        }
        self._outline = outline_of(state.tree_with(shared), functools.partial(self._adapt, ""))

    def _adapt(self, prefix: str, value: Any, below: str) -> TensorInfo | tuple[str, Any, Any]:
        """`prefix` is empty outside the objects that ranks may share."""
        name = prefix + below
        if isinstance(value, TensorInfo | Tagged):
            return value
        if id(value) in self._steady:
            self._learned.add(name)
        is_dense = type(value) in _torch.KINDS and value.layout == torch.strided
        if is_sharded(value) or (is_dense and not value.is_quantized and not value.is_nested):
            key = id(value) if is_sharded(value) else view_of(value)
            if key not in self._seen:
                self._seen[key] = self._add(value, _torch.info_of(value, name), bool(prefix))
            return self._seen[key]
        if not isinstance(adapted := self._adapter(value, name), _core.Tensor):
            return adapted
        return self._add(adapted, TensorInfo._make(adapted.info(name)), bool(prefix))

    def _add(self, tensor: Any, info: TensorInfo, is_in_a_shared_object: bool) -> TensorInfo:
        name = info.name
        self._tensors[name] = tensor
        # Outside a module, only its name can tell that a tensor is a model's weight.
        is_of_a_model = not is_in_a_shared_object and "model" in name.split("/")
        is_learned = name in self._learned or (
            bool(info.shape) and (is_of_a_model or not self._learned.isdisjoint(paths_to(name)))
        )
        if is_in_a_shared_object or is_learned or is_sharded(tensor):
            holders = holders_of(tensor) if is_sharded(tensor) else (-1 - self._rank,)
            # An adapter for each, so that a device's tensors are on the host one at a time.
            adapter = Adapter(to_fill=False)
            boxes = self._boxes_of(name, adapter) if len(holders) < self._count else []
            digests = tuple((tuple(at), _core.digest_of(data)) for at, data in boxes)
            self.inventory[name] = Holding(holders, (info.dtype, info.shape), digests, is_learned)
        return info

    def _boxes_of(self, name: str, adapter: Adapter) -> list[tuple[Sequence[int], _core.Tensor]]:
        tensor = self._tensors[name]
        if is_sharded(tensor):
            return [(at, adapter.describe(data, name)) for at, data in shards_of(tensor, name)]
        data = tensor if isinstance(tensor, _core.Tensor) else adapter.describe(tensor, name)
        return [([0] * len(TensorInfo._make(data.info(name)).shape), data)]

    def capture(self, assignments: dict[str, Assignment] | None) -> None:
        """Copies what this rank writes, or all that it has if that is not known yet."""
        for name in self._tensors:
            if assignments is None or name not in assignments or assignments[name].writes:
                self._boxes[name] = self._boxes_of(name, self._adapter)
        self._tensors.clear()

    def _assigned(self, name: str, assignments: dict[str, Assignment]) -> Assignment:
        own = Assignment(_own_name(self._rank, name) if self._rank else name, writes=True)
        return assignments.get(name, own)

    def parts(self, assignments: dict[str, Assignment]) -> list[Part]:
        """What this rank writes, of what it has captured."""
        assigned = ((self._assigned(name, assignments), name) for name in self._boxes)
        return [
            (place, at, data)
            for (place, writes), name in assigned
            if writes
            for at, data in self._boxes[name]
        ]

    def outline(
        self,
        assignments: dict[str, Assignment],
        *,
        without: Container[str],
        as_at_root: dict[str, bytes],
    ) -> tuple[Any, dict[str, bytes]]:
        """Its outline, and a digest of each module and optimizer that is in it.

        It has None for the tensors that `without` names, and for the modules and optimizers that
        have the digests in `as_at_root`.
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
            if as_at_root.get(detail) == digest:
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
