"""Where FullyShardedDataParallel keeps each parameter: in one rank's shard of a flat parameter."""

import functools
import sys
from typing import Any

import torch
from torch import nn

from .._errors import UnsupportedError
from ..arrays._torch_flat import FlatShard
from ._partitions import Partition, Piece, WholeView, only_this_rank


def wrapper_class() -> Any:
    """For isinstance. There is no such wrapper unless the program has imported it."""
    return getattr(sys.modules.get("torch.distributed.fsdp"), "FullyShardedDataParallel", ())


def unwrap(wrapper: Any, view: WholeView) -> nn.Module:
    """Adds the wrapper's own parameters to the view, and returns the module in it."""
    from torch.distributed.fsdp import _runtime_utils

    # As its own state_dict does. This casts the buffers to the dtype that they train in.
    _runtime_utils._lazy_init(wrapper, wrapper)
    inner: nn.Module = wrapper._fsdp_wrapped_module
    if (handle := wrapper._handle) is not None:
        view.members(inner, "_parameters").pop("_flat_param", None)
        _add_parameters(handle, view)
        view.before_filling.append(functools.partial(_reshard, wrapper))
    return inner


def refuse_if_flattened(owner: nn.Module) -> None:
    """For a module that was reached through no wrapper."""
    views = (each for name, each in vars(owner).items() if name not in owner._parameters)
    bases = (each._base for each in views if type(each) is torch.Tensor)
    if any(hasattr(each, "_fsdp_flattened") for each in (*owner._parameters.values(), *bases)):
        raise UnsupportedError(
            f"FSDP1 has flattened the parameters of this {type(owner).__name__}, and only its "
            "wrapper knows where they are; give the outermost FullyShardedDataParallel"
        )


def _reshard(wrapper: Any) -> None:
    """The root stays gathered after a forward pass that has no backward pass."""
    from torch.distributed.fsdp import _runtime_utils

    handle = wrapper._handle
    if handle.flat_param.data_ptr() != handle.flat_param._local_shard.data_ptr():
        _runtime_utils._reshard(wrapper, handle, True)
    elif handle.uses_sharded_strategy and not handle.needs_unshard():
        handle._free_unsharded_flat_param()


def _add_parameters(handle: Any, view: WholeView) -> None:
    flat, pieces, by_place = handle.flat_param, [], {}
    if any(flat._param_extensions) or not all(flat._contiguities):
        raise UnsupportedError(
            "FSDP1 over tensor parallelism, or over parameters that are not contiguous, cannot be "
            "saved by name; use fully_shard"
        )
    is_sharded = handle.uses_sharded_strategy
    holders = view.ranks_of(handle.process_group) if is_sharded else only_this_rank()
    local = flat._local_shard.detach()
    for at, (info, place) in enumerate(
        zip(flat._param_infos, flat._shard_param_infos, strict=True)
    ):
        start, offset = place.intra_param_start_idx or 0, place.offset_in_shard or 0
        length, shape = place.numel_in_shard or 0, flat._shapes[at]
        stepped = flat if flat._params is None else flat._params[at]
        items = local[offset : offset + length]
        shard = FlatShard(shape, start, items, holders, stepped.requires_grad).as_parameter()
        view.members(info.module, "_parameters")[info.param_name] = shard
        by_place[info.module, info.param_name] = shard
        if stepped is flat:
            pieces.append(Piece(shard, start, offset, length))
        else:
            view.stand_ins[id(stepped)] = shard
            view.partitions[id(stepped)] = Partition(
                stepped,
                (length,) if is_sharded else tuple(shape),
                [Piece(shard, start, 0, length)],
                holders,
            )
    for tie in flat._shared_param_infos:
        first = by_place[tie.prim_module, tie.prim_param_name]
        view.members(tie.module, "_parameters")[tie.param_name] = first
    if pieces:
        view.partitions[id(flat)] = Partition(flat, tuple(local.shape), pieces, holders)
