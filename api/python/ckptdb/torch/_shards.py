"""Tensors that are spread over ranks."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import torch

from .. import _core, _instances, _tags, _torch
from .._errors import UnsupportedError
from .._layout import TensorInfo

Like: TypeAlias = Callable[[str, TensorInfo], Any]


def is_sharded(value: object) -> bool:
    """Whether it is a DTensor, of which there is none unless the program has imported it."""
    module = sys.modules.get("torch.distributed.tensor")
    return isinstance(value, getattr(module, "DTensor", ()))


def shards_of(tensor: Any, name: str) -> Iterator[tuple[Sequence[int], torch.Tensor]]:
    """The offset and the data of each that this rank holds."""
    from torch.distributed.checkpoint.metadata import MetadataIndex

    if any(placement.is_partial() for placement in tensor.placements):
        raise UnsupportedError(
            f"{name!r} is a sum that has not been reduced; redistribute it first"
        )
    for chunk in (
        [] if tensor.device_mesh.get_coordinate() is None else tensor.__create_chunk_list__()
    ):
        if 0 not in chunk.sizes:
            with torch.no_grad():
                local = tensor.__get_tensor_shard__(MetadataIndex(name, chunk.offsets))
            yield chunk.offsets, local.detach()


def holders_of(tensor: Any) -> tuple[int, ...]:
    """The global ranks that hold one whole copy between them: this rank's copy, if it has any."""
    mesh = tensor.device_mesh
    here = mesh.get_coordinate() or [0] * mesh.ndim
    places = zip(tensor.placements, here, strict=True)
    copy = mesh.mesh[tuple(at if each.is_replicate() else slice(None) for each, at in places)]
    return tuple(copy.flatten().tolist())


def forms_of(tensor: Any) -> list[Any]:
    """What it may have in common with another, from the most to the least."""
    return [(tensor.device_mesh, tensor.placements, tensor.shape), tensor.device_mesh]


def sharded_like(model: Any, info: TensorInfo) -> Any:
    """An empty tensor for `info`, spread as `model` is. None unless that is sharded."""
    if not is_sharded(model):
        return None
    dtype = _torch.dtype_of(info)
    with torch.no_grad():
        if model.shape == info.shape:
            return torch.empty_like(model, dtype=dtype)
        return model.new_zeros(info.shape, dtype=dtype)


def like_those_in(live: dict[str, Any]) -> Like | None:
    """Shards each tensor as the one of its name is. None if there is nothing to shard."""
    if not any(map(is_sharded, live.values())):
        return None
    return lambda name, info: sharded_like(live.get(name), info)


def sharded_in(state: Any) -> dict[str, Any]:
    """By their names in it."""
    found = {}

    def note(value: Any, name: str) -> tuple[str, Any, Any]:
        if is_sharded(value):
            found[name] = value
        elif (tagged := _tags.encode(value)) is not None:
            return tagged
        elif (held := _instances.record_of(value)) is not None:
            return _instances.encode(held)
        return "other", None, None

    _core.Tree.of(state, note)
    return found
