"""An optimizer that steps flat partitions, saved and restored as if it stepped whole parameters.

A moment, which has an item for each item of its partition, is cut into its parameters' pieces. Any
other value, such as a count of steps, is the same for each parameter of the partition.
"""

import functools
import math
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import torch

from .._errors import InvalidArgumentError, UnsupportedError
from .._layout import TensorInfo
from .._load_plan import LoadPlan
from .._run_record import MASTERS
from ..arrays._torch import LIBRARY
from ..arrays._torch_flat import FlatShard
from . import _optimizers
from ._optimizers import ParameterNames
from ._partitions import Partition, Piece

Slots = Mapping[str, Mapping[str, Any]]
"""By a parameter's name, its stored state, with a TensorInfo for each tensor."""


def _weights_of(piece: Piece) -> torch.Tensor:
    if isinstance(piece.parameter, FlatShard):
        return piece.parameter.items
    return piece.parameter.detach().view(-1)[piece.start : piece.start + piece.length]


class FlatOptimizer:
    def __init__(
        self,
        inner: Any,
        *,
        has_masters: bool = False,
        once_loaded: Callable[[], None] | None = None,
    ) -> None:
        """With `has_masters`, a partition is a copy of weights, which it overwrites at a step."""
        self.inner = inner
        self.param_groups: list[dict[str, Any]] = [{"params": []} for _ in inner.param_groups]
        """The parameters of each group."""
        self._partitions: list[tuple[int, Partition]] = []
        self._has_masters = has_masters
        self._once_loaded = once_loaded

    def add(self, group: int, parameters: list[torch.Tensor], partition: Partition) -> None:
        self.param_groups[group]["params"] += parameters
        self._partitions.append((group, partition))

    def _masters(self) -> Iterator[tuple[Partition, Piece]]:
        """Those that say more than the weights do."""
        for _, partition in self._partitions if self._has_masters else ():
            for piece in partition.pieces:
                if piece.parameter.dtype != partition.key.dtype:
                    yield partition, piece

    def masters(self, names: ParameterNames) -> dict[str, FlatShard]:
        return {
            names[id(piece.parameter)]: partition.shard_of(piece, partition.key)
            for partition, piece in self._masters()
        }

    def refresh_masters(self, parameter_ids: Container[int]) -> None:
        for _, partition in self._partitions if self._has_masters else ():
            for piece in partition.pieces:
                if id(piece.parameter) in parameter_ids:
                    piece.cut_from(partition.key).copy_(_weights_of(piece))

    def by_name(self, where: str, names: ParameterNames) -> dict[str, Any]:
        """As `_optimizers.by_name`."""
        live, state = _optimizers.names_in(self, where, names), {}
        for _, partition in self._partitions:
            slots = self.inner.state.get(partition.key) if math.prod(partition.shape) else None
            cuts = {
                slot: self._cutter(partition, value, f"{slot!r} of {where!r}")
                for slot, value in (slots or {}).items()
            }
            for piece in partition.pieces if cuts else ():
                state[names[id(piece.parameter)]] = {slot: cut(piece) for slot, cut in cuts.items()}
        groups = zip(self.inner.param_groups, live, strict=True)
        masters = self.masters(names)
        return {
            "class": type(self.inner).__name__,
            "state": state,
            "param_groups": [_optimizers.with_names(group, listed) for group, listed in groups],
            **({MASTERS: masters} if masters else {}),
        }

    def _cutter(self, partition: Partition, value: Any, what: str) -> Callable[[Piece], Any]:
        if value is None or isinstance(value, bool | int | float | str):
            return lambda piece: value
        if type(value) is torch.Tensor and value.dim() == 0:
            # A copy for each parameter, since a plain optimizer would count a tied one many times.
            on_host = value.cpu()
            return lambda piece: on_host.clone()
        if type(value) is torch.Tensor and value.shape == partition.shape and value.is_contiguous():
            return lambda piece: partition.shard_of(piece, value)
        raise UnsupportedError(
            f"{type(self.inner).__name__} keeps {what} for a flat partition as a whole, so it "
            "cannot be saved by parameter"
        )

    def plan_state(
        self,
        where: str,
        names: ParameterNames,
        stored: Slots,
        plan: LoadPlan,
        load: Callable[[Any], Any],
    ) -> list[Callable[[], object]]:
        """Has the plan fill the moments of the parameters in `stored`, and returns the steps that
        finish the load. `load` reads any other stored value. Nothing changes yet.
        """
        shapes = {names[id(p)]: p.shape for group in self.param_groups for p in group["params"]}
        moments = _moments_among(where, stored, shapes)
        steps: list[Callable[[], object]] = []
        for group, partition in self._partitions:
            held = [(piece, stored.get(names[id(piece.parameter)])) for piece in partition.pieces]
            if math.prod(partition.shape) and any(slots is not None for _, slots in held):
                fill = _PartitionLoad(partition, self.inner.state.get(partition.key, {}), where)
                fill.prepare(held, moments, plan, load)
                steps.append(functools.partial(self._set_state, group, partition, fill))
        return [*steps, self._once_loaded] if self._once_loaded else steps

    def _set_state(self, group: int, partition: Partition, fill: "_PartitionLoad") -> None:
        options = self.inner.param_groups[group]
        if slots := fill.finish(options.get("fused") or options.get("capturable")):
            self.inner.state[partition.key] = slots
        else:
            self.inner.state.pop(partition.key, None)

    def load_options(self, live: list[list[str]], stored: Any) -> None:
        """In place, since DeepSpeed and schedulers hold the groups."""
        for position, group in enumerate(self.inner.param_groups):
            if (saved := _optimizers.source_of(position, live, stored)) is not None:
                group.update(_optimizers.options_for(group, saved))


def _moments_among(where: str, stored: Slots, shapes: Mapping[str, torch.Size]) -> set[str]:
    """The slots that have their parameters' shapes."""
    moments: set[str] = set()
    of_scalars: set[str] = set()
    others: set[str] = set()
    for name, slots in stored.items():
        for slot, value in slots.items():
            if not isinstance(value, TensorInfo):
                continue
            if value.shape == shapes[name]:
                (moments if value.shape else of_scalars).add(slot)
            elif value.shape:
                raise InvalidArgumentError(
                    f"{value.name!r} is {list(value.shape)}, and its parameter is "
                    f"{list(shapes[name])}, so it has no place in the flat partitions of "
                    f"{where!r}; nothing was restored"
                )
            else:
                others.add(slot)
    return moments | (of_scalars - others - {"step"})


class _PartitionLoad:
    """The new state of one partition. A moment that exists already is filled in place."""

    def __init__(self, partition: Partition, live: Mapping[str, Any], where: str) -> None:
        self._partition = partition
        self._live = live
        self._where = where
        self._slots: dict[str, Any] = {}
        self._to_clear: list[torch.Tensor] = []

    def prepare(
        self,
        held: list[tuple[Piece, Mapping[str, Any] | None]],
        moments: Container[str],
        plan: LoadPlan,
        load: Callable[[Any], Any],
    ) -> None:
        """A piece has None if it is not to be restored, and no slots if it was never stepped."""
        values: dict[str, dict[str, Any]] = {}
        for piece, slots in held:
            for slot, value in (slots or {}).items():
                if slot in moments and isinstance(value, TensorInfo):
                    plan.add(value, self._partition.shard_of(piece, self._moment(slot, value)))
                else:
                    self._slots[slot] = loaded = load(value)
                    exact = loaded.item() if isinstance(loaded, torch.Tensor) else loaded
                    values.setdefault(slot, {})[repr(exact)] = exact
        for slot, distinct in values.items():
            if len(distinct) > 1:
                raise InvalidArgumentError(
                    f"{self._where!r} keeps one {slot!r} for many parameters, which were saved "
                    f"with {list(distinct.values())[:2]}; nothing was restored"
                )
        self._to_clear = [
            piece.cut_from(flat)
            for piece, slots in held
            for slot, flat in self._slots.items()
            if slots is not None and slot not in slots and slot not in values
        ]

    def _moment(self, slot: str, info: TensorInfo) -> torch.Tensor:
        if slot not in self._slots:
            live, dtype, shape = self._live.get(slot), LIBRARY.dtype_of(info), self._partition.shape
            fits = isinstance(live, torch.Tensor) and (live.dtype, live.shape) == (dtype, shape)
            device = self._partition.key.device
            self._slots[slot] = live if fits else torch.zeros(shape, dtype=dtype, device=device)
        moment: torch.Tensor = self._slots[slot]
        return moment

    def finish(self, counts_on_device: object) -> dict[str, Any]:
        for items in self._to_clear:
            items.zero_()
        device = self._partition.key.device
        return {
            slot: value.to(device) if counts_on_device and torch.is_tensor(value) else value
            for slot, value in self._slots.items()
        }
