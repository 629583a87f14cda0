"""Where a DeepSpeed engine keeps its weights, masters, moments and counters.

Whatever is not known to be laid out as this module expects is refused.
"""

import functools
import gc
import sys
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from .._errors import ConflictError, UnsupportedError
from ..arrays._torch_flat import FlatShard
from ._flat_optimizer import FlatOptimizer
from ._partitions import Partition, Piece, WholeView, only_this_rank, piece_of, unpartitioned

_StandIns = Mapping[int, torch.Tensor]
_Partitions = Iterator[tuple[int, list[torch.Tensor], Partition]]
"""Each partition, after the number of its group, and its parameters in the group's order."""

_LOSS_SCALE = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")
_COUNTERS = ("global_steps", "global_samples", "skipped_steps")


def _class_in(module: str, name: str) -> Any:
    """For isinstance. There is no instance unless the program has imported its class."""
    return getattr(sys.modules.get(f"deepspeed.{module}"), name, ())


def engine_class() -> Any:
    return _class_in("runtime.engine", "DeepSpeedEngine")


def is_optimizer(value: object) -> bool:
    return isinstance(value, _class_in("runtime.base_optimizer", "DeepSpeedOptimizer"))


def refuse_if_in_an_engine(name: str, module: nn.Module, given: Iterable[Any] = ()) -> None:
    """An engine copies its masters over its module's weights, so a load needs to be `given` it."""
    if not (engine := engine_class()):
        return
    parameters = set(map(id, module.parameters()))
    parameters -= {id(parameter) for each in given for parameter in each.parameters()}

    def is_held() -> bool:
        # A module has no reference to its engine.
        engines = [each for each in gc.get_objects() if issubclass(type(each), engine)]
        return any(id(held) in parameters for each in engines for held in each.parameters())

    if not parameters or not is_held():
        return
    # An engine that is garbage takes no more steps. A collection is slow, so only a refusal pays.
    gc.collect()
    if is_held():
        raise UnsupportedError(
            f"{name} belongs to a DeepSpeed engine, whose next step would undo what is loaded; "
            "give the engine itself to a Checkpointer or to load_module"
        )


def unwrap(engine: Any, view: WholeView) -> nn.Module:
    """Returns the engine's module."""
    if features := [name for name, is_on in _unsupported_features(engine) if is_on]:
        raise UnsupportedError(f"a DeepSpeed engine with {features[0]} cannot be saved or restored")
    view.engines.append(engine)
    if hasattr(engine.optimizer, "checkpoint_event_prologue"):
        view.before_filling.append(engine.optimizer.checkpoint_event_prologue)
    module: nn.Module = engine.module
    return module


def _unsupported_features(engine: Any) -> Iterator[tuple[str, object]]:
    optimizer, kind = engine.optimizer, type(engine.optimizer).__name__
    yield "offloading to NVMe", engine.zero_nvme_offload_optimizer()
    yield "an optimizer that is only partly offloaded", hasattr(optimizer, "backup_optimizer")
    yield "offloaded states (call reload_states first)", getattr(optimizer, "offloaded_states", ())
    yield "curriculum learning", engine.curriculum_learning_enabled()
    yield "random layerwise token dropping", engine.random_ltd_enabled()
    yield f"the optimizer {kind}", is_optimizer(optimizer) and kind not in _LAYOUTS
    inner = getattr(optimizer, "optimizer", optimizer)
    yield "Muon", any(group.get("use_muon") for group in getattr(inner, "param_groups", ()))


def add_parameters(owner: nn.Module, view: WholeView) -> None:
    """Adds to the view those of the owner's parameters that ZeRO 3 has partitioned."""
    for name, parameter in owner._parameters.items():
        if getattr(parameter, "ds_tensor", None) is not None:
            if id(parameter) not in view.stand_ins:
                view.stand_ins[id(parameter)] = _shard_of(parameter, name, view)
            view.members(owner, "_parameters")[name] = view.stand_ins[id(parameter)]


def number_experts(owner: Any, view: WholeView) -> None:
    """Each rank numbers its experts from zero. The view has their numbers in the whole layer."""
    if isinstance(owner, _class_in("moe.sharded_moe", "MOELayer")) and owner.ep_group is not None:
        experts = view.members(owner.experts.deepspeed_experts, "_modules")
        own, first = list(experts.values()), dist.get_rank(owner.ep_group) * len(experts)
        experts.clear()
        experts.update({str(number): each for number, each in enumerate(own, first)})


def _shard_of(parameter: Any, name: str, view: WholeView) -> FlatShard:
    local, group = parameter.ds_tensor, parameter.ds_process_group
    if local.numel() != local.ds_numel or local.dtype != parameter.dtype:
        raise UnsupportedError(
            f"DeepSpeed has quantized the parameter {name!r}, or moved it to NVMe, so it cannot be "
            "saved or restored"
        )
    start = min(dist.get_rank(group) * local.ds_numel, parameter.ds_numel)
    items = local.detach()[: parameter.ds_numel - start]
    if parameter.numel():  # It is gathered.
        view.before_filling.append(parameter.partition)
    # ZeRO++ gathers from a second partition within each machine.
    view.before_filling.append(functools.partial(setattr, parameter, "ds_secondary_tensor", None))
    holders = view.ranks_of(group)
    return FlatShard(
        parameter.ds_shape, start, items, holders, parameter.requires_grad
    ).as_parameter()


def _in_flat_groups(
    groups: list[list[torch.Tensor]],
    buffers: list[torch.Tensor],
    masters: list[torch.Tensor],
    ranks: list[Any] | None,
) -> _Partitions:
    """Each group's parameters are views of one buffer, which its `ranks` divide equally, if any."""
    for number, (parameters, buffer, master) in enumerate(
        zip(groups, buffers, masters, strict=True)
    ):
        holders = tuple(dist.get_process_group_ranks(ranks[number])) if ranks else only_this_rank()
        start = dist.get_rank(ranks[number]) * master.numel() if ranks else 0
        window, pieces = range(start, start + master.numel()), []
        for parameter in parameters:
            at = (parameter.data_ptr() - buffer.data_ptr()) // buffer.itemsize
            if parameter.numel() and not 0 <= at <= buffer.numel() - parameter.numel():
                raise UnsupportedError("a parameter has been moved out of its DeepSpeed engine")
            pieces.append(piece_of(parameter, at, window))
        yield number, parameters, Partition(master, tuple(master.shape), pieces, holders)


def _stages_1_and_2(zero: Any, stand_ins: _StandIns) -> _Partitions:
    masters, ranks = zero.single_partition_of_fp32_groups, zero.real_dp_process_group
    return _in_flat_groups(zero.bit16_groups, zero.bit16_groups_flat, masters, ranks)


def _bf16(zero: Any, stand_ins: _StandIns) -> _Partitions:
    masters, ranks = zero.fp32_groups_flat_partition, zero.real_dp_process_group
    return _in_flat_groups(zero.bf16_groups, zero.bf16_groups_flat, masters, ranks)


def _fused(mixed: Any, stand_ins: _StandIns) -> _Partitions:
    return _in_flat_groups(mixed.fp16_groups, mixed.fp16_groups_flat, mixed.fp32_groups_flat, None)


def _unfused(mixed: Any, stand_ins: _StandIns) -> _Partitions:
    for number, group in enumerate(zip(mixed.fp16_groups, mixed.fp32_groups, strict=True)):
        for parameter, master in zip(*group, strict=True):
            yield number, [parameter], unpartitioned(master, parameter)


def _stage_3(zero: Any, stand_ins: _StandIns) -> _Partitions:
    for at, master in enumerate(zero.fp32_partitioned_groups_flat):
        pieces, offset, holders = [], 0, only_this_rank()
        for parameter in zero.fp16_groups[at]:
            if not isinstance(shard := stand_ins.get(id(parameter)), FlatShard):
                raise UnsupportedError(
                    "the optimizer has a parameter that its engine's module lacks"
                )
            pieces.append(Piece(shard, shard.start, offset, len(shard.items)))
            offset += parameter.ds_tensor.ds_numel
            holders = shard.holders
        partition = Partition(master, tuple(master.shape), pieces, holders)
        yield zero.sub_group_to_group_id[at], [piece.parameter for piece in pieces], partition


_LAYOUTS: dict[str, Callable[[Any, _StandIns], _Partitions]] = {
    "DeepSpeedZeroOptimizer": _stages_1_and_2,
    "DeepSpeedZeroOptimizer_Stage3": _stage_3,
    "BF16_Optimizer": _bf16,
    "FP16_Optimizer": _fused,
    "FP16_UnfusedOptimizer": _unfused,
}


def optimizer_of(engine: Any) -> Any:
    """None if the engine does not train."""
    optimizer = engine.optimizer
    inner = getattr(optimizer, "optimizer", optimizer)
    is_dummy = isinstance(inner, _class_in("runtime.utils", "DummyOptim"))
    return optimizer if hasattr(inner, "param_groups") and not is_dummy else None


def flat_optimizer_of(engine: Any, stand_ins: _StandIns) -> FlatOptimizer | None:
    """None if the engine steps its parameters with a plain optimizer, or with none."""
    if not is_optimizer(wrapper := optimizer_of(engine)):
        return None

    def link_again() -> None:
        # DeepSpeed's accessors for a parameter's moments keep views of them.
        if hasattr(wrapper, "_hp_optimizer_states_linked"):
            wrapper._hp_optimizer_states_linked = False
            if wrapper.optimizer.state:
                wrapper._lazy_init_hp_params_optimizer_state()

    flat = FlatOptimizer(wrapper.optimizer, has_masters=True, once_loaded=link_again)
    for number, parameters, partition in _LAYOUTS[type(wrapper).__name__](wrapper, stand_ins):
        flat.add(number, parameters, partition)
    return flat


def refresh_masters(engine: Any, stand_ins: _StandIns, loaded: Container[int]) -> None:
    """Sets the masters of the parameters whose ids are in `loaded` from their weights."""
    if (flat := flat_optimizer_of(engine, stand_ins)) is not None:
        flat.refresh_masters(loaded)


class EngineProgress:
    """An engine's counters and loss scale, as an object with a state_dict. Its settings, such as
    the scale's window, are left to its config.
    """

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def state_dict(self) -> dict[str, Any]:
        engine = self._engine
        state = {name: getattr(engine, name) for name in _COUNTERS}
        state["accumulated"] = self._accumulated()
        if state["accumulated"]:
            warnings.warn(
                "the DeepSpeed engine is between two optimizer steps, and the gradients that it "
                "has accumulated are not saved",
                stacklevel=1,
            )
        if (scaler := self._scaler()) is not None:
            state["loss_scale"] = {n: getattr(scaler, n) for n in _LOSS_SCALE if hasattr(scaler, n)}
        if (autocast := self._autocast_scaler()) is not None:
            state["autocast_scale"] = autocast.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        engine = self._engine
        for name in _COUNTERS:
            setattr(engine, name, state[name])
        # The new run may accumulate another number of batches.
        batches = engine.gradient_accumulation_steps()
        engine.micro_steps = engine.global_steps * batches + min(state["accumulated"], batches - 1)
        if (scaler := self._scaler()) is not None:
            for name, value in state.get("loss_scale", {}).items():
                setattr(scaler, name, value)
        if (autocast := self._autocast_scaler()) is not None and "autocast_scale" in state:
            autocast.load_state_dict(state["autocast_scale"])

    def refuse_if_accumulating(self) -> None:
        if self._accumulated():
            raise ConflictError(
                "the DeepSpeed engine is between two optimizer steps, and its next step would use "
                "the gradients that it has accumulated; finish the step, and then restore"
            )

    def _accumulated(self) -> int:
        """Accelerate tells the engine where a step ends, and the count then means nothing."""
        engine = self._engine
        is_managed = getattr(engine, "managed_gradient_accumulation", lambda: True)()
        is_counting = is_managed and engine._is_gradient_accumulation_boundary is None
        return int(engine.micro_steps % engine.gradient_accumulation_steps()) if is_counting else 0

    def _scaler(self) -> Any:
        """None unless the scale is dynamic."""
        optimizer = self._engine.optimizer
        scaler = getattr(optimizer, "loss_scaler", getattr(optimizer, "loss_scale_config", None))
        is_dynamic = getattr(scaler, "dynamic", getattr(scaler, "dynamic_loss_scale", False))
        return scaler if is_dynamic else None

    def _autocast_scaler(self) -> Any:
        own = getattr(self._engine, "torch_autocast_z0_gradscaler", None)
        return own or getattr(self._engine.optimizer, "torch_autocast_gradscaler", None)
