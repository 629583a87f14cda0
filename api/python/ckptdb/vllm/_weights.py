"""A snapshot's weights as one rank of vLLM takes them, and the copy that it keeps to follow."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from .. import _core, arrays
from .._errors import ConflictError, InvalidArgumentError, NotFoundError
from .._layout import TensorInfo, dense_strides
from .._loader import destination
from .._snapshot import Snapshot
from ..torch._model_folder import MappedWeights, ModelFolder, Weight
from ._lazy import Box, LazyWeight, Placement, place

_BATCH_BYTES = 256 << 20
_TORCH = arrays.for_kind("torch", "")


def stream_whole(files: ModelFolder) -> Iterator[tuple[str, torch.Tensor]]:
    """Mapped and checked a batch at a time, which bounds the memory that patched pages take."""
    by_stored: defaultdict[str, dict[str, Weight]] = defaultdict(dict)
    for key, weight in files.weights.items():
        by_stored[weight.stored.tied_to][key] = weight
    batch: dict[str, Weight] = {}
    size = 0
    for weights in by_stored.values():
        batch |= weights
        if (size := size + sum(weight.bytes for weight in weights.values())) >= _BATCH_BYTES:
            yield from MappedWeights(files.snap, batch).check().tensors.items()
            batch, size = {}, 0
    yield from MappedWeights(files.snap, batch).check().tensors.items()


class _Part(NamedTuple):
    """The memory for a box of a stored tensor, within which lies a box of a weight."""

    stored: TensorInfo
    placement: Placement
    memory: torch.Tensor

    def request(self) -> tuple[str, _core.Tensor, list[tuple[int, int, int]]]:
        memory = self.memory
        into = destination(self.stored, memory.shape, memory.data_ptr(), memory.stride())
        return self.stored.name, into, [(start, stop, 1) for start, stop in self.placement.box]


def _part_for(weight: Weight, box: Box, earlier: _Part | None = None) -> _Part:
    """`earlier` itself if that is the same box of a tensor of the same name and type."""
    stored = weight.stored._replace(tied_to=weight.stored.name)
    form = weight.cut_from(torch.empty(stored.shape, device="meta"))
    placement = place(form[tuple(slice(*bounds) for bounds in box)], stored.shape)
    if earlier is not None and earlier[:2] == (stored, placement):
        return earlier
    shape = [stop - start for start, stop in placement.box]
    return _Part(stored, placement, _TORCH.allocate(stored, shape, dense_strides(shape))[0])


class RankWeights:
    """Reads only the boxes that the model uses. If it `keeps` them, it can then move to another
    snapshot by reading what has changed in those boxes.
    """

    def __init__(self, files: ModelFolder, *, keeps: bool) -> None:
        self.snap = files.snap
        self._weights = files.weights
        self._keeps = keeps
        self._parts: dict[tuple[str, Box], _Part] = {}
        self._is_whole = True
        """False while the parts may hold a mixture of two snapshots."""

    def stream(self) -> Iterator[tuple[str, torch.Tensor]]:
        if not self._is_whole:
            raise ConflictError("the last update stopped while it was writing; update again")
        for key, weight in self._weights.items():
            read = functools.partial(self._read, key)
            yield key, LazyWeight.of(weight.shape, _TORCH.dtype_of(weight.stored), read)

    def _read(self, key: str, box: Box) -> torch.Tensor:
        if (part := self._parts.get((key, box))) is None:
            part = _part_for(self._weights[key], box)
            self.snap._open().read([part.request()])
            if self._keeps:
                self._parts[key, box] = part
        return part.placement.view_in(part.memory)

    def move_to(self, files: ModelFolder, once_checked: Callable[[], None]) -> None:
        """The weights keep their present keys. Until `once_checked` has returned, a failure changes
        nothing that `stream` gives.
        """

        def begin_writing() -> None:
            once_checked()
            self._is_whole = False

        weights = self._counterparts_in(files)
        parts = {
            (key, box): _part_for(weights[key], box, part if self._is_whole else None)
            for (key, box), part in self._parts.items()
        }
        kept = [part.request() for at, part in parts.items() if part is self._parts[at]]
        fresh = [part.request() for at, part in parts.items() if part is not self._parts[at]]
        files.snap._open().read(fresh)
        files.snap._open().update(_core.Requests(kept), self.snap._open(), begin_writing)
        self.snap, self._weights, self._parts, self._is_whole = files.snap, weights, parts, True

    def _counterparts_in(self, files: ModelFolder) -> dict[str, Weight]:
        """A hub's files, `save_pretrained` and a state_dict differ in whether keys start with the
        base model's name, and in which names of a tie they have.
        """
        by_tail = {key.partition(".")[2]: weight for key, weight in files.weights.items()}
        found: dict[str, Weight] = {}
        by_tie: dict[str, Weight] = {}
        for key, old in self._weights.items():
            tail = key.partition(".")[2]
            if new := files.weights.get(key) or by_tail.get(key) or files.weights.get(tail):
                found[key] = new
                if old.view is None:
                    by_tie[old.stored.tied_to] = new
        for key, _ in self._parts:
            old = self._weights[key]
            new = found.get(key) or by_tie.get(old.stored.tied_to)
            found[key] = _checked(key, old, new, files.snap)
        return {key: found[key] for key in self._weights if key in found}


def _checked(key: str, old: Weight, new: Weight | None, snap: Snapshot) -> Weight:
    if new is None:
        raise NotFoundError(f"snapshot {snap.info.id} lacks {key!r}, which vLLM's model needs")
    if new.shape != old.shape:
        raise InvalidArgumentError(
            f"{key!r} has shape {list(new.shape)} in snapshot {snap.info.id}, but "
            f"{list(old.shape)} in vLLM's model"
        )
    return new
