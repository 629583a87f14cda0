"""Which part of a DTensor this rank holds, and which ranks hold the rest."""

import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from .._errors import UnsupportedError

_Answer = TypeVar("_Answer")

_answers: weakref.WeakKeyDictionary[Any, dict[Hashable, Any]] = weakref.WeakKeyDictionary()
"""By mesh. Asking PyTorch about every tensor at every save takes as long as hashing them."""


def _remembered(tensor: Any, question: Hashable, work_out: Callable[[], _Answer]) -> _Answer:
    mesh = tensor.device_mesh
    known = _answers.setdefault(mesh, {})
    if (key := (question, tensor.placements, tuple(mesh.get_coordinate() or ()))) not in known:
        known[key] = work_out()
    answer: _Answer = known[key]
    return answer


def holders_of(tensor: Any) -> tuple[int, ...]:
    """The ranks of the copy that this rank has a part of, or of the first if it has none."""

    def work_out() -> tuple[int, ...]:
        mesh = tensor.device_mesh
        here = mesh.get_coordinate() or [0] * mesh.ndim
        places = zip(tensor.placements, here, strict=True)
        copy = mesh.mesh[tuple(at if each.is_replicate() else slice(None) for each, at in places)]
        return tuple(copy.flatten().tolist())

    return _remembered(tensor, "holders", work_out)


def shards_of(tensor: Any, name: str) -> Iterator[tuple[Sequence[int], torch.Tensor]]:
    """Each of this rank's shards that is not empty, after its offset."""
    if any(placement.is_partial() for placement in tensor.placements):
        raise UnsupportedError(
            f"{name!r} is a sum that has not been reduced; redistribute it first"
        )
    if tensor.device_mesh.get_coordinate() is None:
        return
    if type(local := tensor._local_tensor) is torch.Tensor:
        (chunk,) = _remembered(tensor, tensor.shape, tensor.__create_chunk_list__)
        if 0 not in chunk.sizes:
            yield chunk.offsets, local.detach()
        return
    # A subclass may hold any number of shards.
    from torch.distributed.checkpoint.metadata import MetadataIndex

    for chunk in tensor.__create_chunk_list__():
        if 0 not in chunk.sizes:
            with torch.no_grad():
                local = tensor.__get_tensor_shard__(MetadataIndex(name, chunk.offsets))
            yield chunk.offsets, local.detach()
