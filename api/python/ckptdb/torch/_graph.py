"""The graph of the objects that a Checkpointer looks after. Each is named by its shortest path."""

import copy
import enum
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from .. import _core, _instances, _tags
from .._adapter import Adapter
from .._errors import InvalidArgumentError, UnsupportedError
from .._run_record import GRADIENTS, RANDOM_STATE, RECORD
from ..arrays._torch import is_sharded
from ..arrays._torch_flat import FlatShard
from . import _deepspeed, _optimizers
from ._flat_optimizer import FlatOptimizer
from ._modules import ModuleContents
from ._partitions import unpartitioned
from ._refill import is_frozen
from ._stateful import generator_accessor, has_state_dict


class Kind(str, enum.Enum):
    MODULE = "module"
    OPTIMIZER = "optimizer"
    GENERATOR = "generator"
    STATEFUL = "object with a state_dict"
    TENSOR = "tensor"
    CONTAINER = "container"
    """A dict, list, tuple or dataclass with any of the kinds above in it."""
    DATA = "value"
    """Anything else. It is saved and restored whole."""


SHARED_KINDS = (Kind.MODULE, Kind.OPTIMIZER)
"""Ranks share the objects of these kinds as far as they are equal. Any other is a rank's own."""


@dataclass(eq=False)
class Node:
    value: Any
    kind: Kind
    name: str
    """As in a snapshot."""
    parent: "Node | None" = None
    key: Any = None
    children: "list[Node]" = field(default_factory=list)
    same_as: "Node | None" = None
    """Where the same object was reached first."""
    aliases: list[str] = field(default_factory=list)
    """The names of its other paths."""
    contents: ModuleContents | None = None
    flat: FlatOptimizer | None = None
    """For an optimizer that steps flat partitions."""

    @property
    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Those that an optimizer may have."""
        if self.contents is not None:
            yield from self.contents.parameters.items()
        elif isinstance(self.value, torch.Tensor):
            yield "", self.value
        elif (
            self.kind is Kind.OPTIMIZER
            and not self.flat
            and _optimizers.may_hold_weights(self.value)
        ):
            # That may hold them, as it does master weights.
            for number, group in enumerate(self.value.param_groups):
                yield from ((f"{number}.{at}", each) for at, each in enumerate(group["params"]))

    def groups_by_name(self, names: Mapping[int, str]) -> list[list[str]]:
        """For an optimizer, the names of each group's parameters."""
        return _optimizers.names_in(self.flat or self.value, self.name, names)

    def assign(self, value: Any) -> None:
        """Puts `value` in its container. One that cannot change is replaced in turn."""
        parent = self.parent
        if parent is None or value is self.value:
            return
        self.value = value
        if isinstance(parent.value, tuple):
            parent.assign(like_tuple(parent.value, [child.value for child in parent.children]))
        elif isinstance(parent.value, Mapping | list):
            parent.value[self.key] = value  # type: ignore[index]
        else:
            holder = copy.copy(parent.value) if is_frozen(parent.value) else parent.value
            _instances.set_attributes(holder, {self.key: value})
            parent.assign(holder)


def like_tuple(model: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return tuple.__new__(type(model) if _instances.is_named_tuple(type(model)) else tuple, items)


def child_names(parent: str, keys: list[Any]) -> list[str]:
    return _core.Tree.of(dict.fromkeys(keys), Adapter()).children(parent)


def parameter_name(owner: str, name: str) -> str:
    return name if owner == "model" and name else f"{owner}:{name}"


def tensor_name(parameter: str) -> str:
    """Undoes `parameter_name`, and gives the parameter's place in a snapshot."""
    owner, _, name = parameter.rpartition(":")
    return _core.child_name(owner or "model", name) if name else owner


def _own_kind(value: Any) -> Kind | None:
    if isinstance(value, nn.Module):
        return Kind.MODULE
    if isinstance(value, torch.optim.Optimizer) and hasattr(value, "param_groups"):
        return Kind.OPTIMIZER
    if _deepspeed.is_optimizer(value):
        return Kind.OPTIMIZER
    if isinstance(value, torch.Tensor):
        return Kind.TENSOR if value.layout == torch.strided and not value.is_quantized else None
    if isinstance(value, np.ndarray):
        return Kind.TENSOR
    if generator_accessor(value) is not None:
        return Kind.GENERATOR
    return Kind.STATEFUL if has_state_dict(value) else None


def _items(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if (
        is_dataclass(value)
        and _instances.is_plain(value)
        and not _tags.has_own_encoder(type(value))
    ):
        return list(_instances.attributes_of(value).items())
    return list(enumerate(value)) if isinstance(value, list | tuple) else []


def _kind_of(value: Any) -> Kind:
    if (kind := _own_kind(value)) is not None:
        return kind
    seen, unvisited = {id(value)}, [(value, False)]
    while unvisited:
        holder, is_in_a_dataclass = unvisited.pop()
        is_in_a_dataclass |= is_dataclass(holder)
        for _, item in _items(holder):
            if isinstance(item, int | float | str) or id(item) in seen:
                continue
            # A field may be None at one time and a tensor of any shape at another.
            is_data = is_in_a_dataclass and type(item) in (torch.Tensor, np.ndarray)
            if _own_kind(item) is not None and (not is_data or _is_trained(item)):
                return Kind.CONTAINER
            seen.add(id(item))
            unvisited.append((item, is_in_a_dataclass))
    return Kind.DATA


def _is_trained(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor) and tensor.requires_grad and tensor.is_leaf


class ObjectGraph:
    """A walk of `objects`, breadth first, as they are now."""

    def __init__(self, objects: Mapping[Any, Any]) -> None:
        if not isinstance(objects, Mapping):
            raise UnsupportedError(
                f'the objects are a dict like {{"model": model}}, not a {type(objects).__name__}'
            )
        for reserved in (GRADIENTS, RANDOM_STATE, RECORD):
            if reserved in objects:
                raise InvalidArgumentError(
                    f"the name {reserved!r} is reserved for the Checkpointer; choose another"
                )
        self.root = Node(objects, Kind.CONTAINER, "")
        self.nodes: list[Node] = []
        """Each object once, nearest first."""
        first = {id(objects): self.root}
        unvisited = deque([self.root])
        while unvisited:
            parent = unvisited.popleft()
            items = _items(parent.value)
            names = child_names(parent.name, [key for key, _ in items])
            for (key, value), name in zip(items, names, strict=True):
                node = Node(value, _kind_of(value), name, parent, key)
                parent.children.append(node)
                if node.kind is not Kind.DATA and first.setdefault(id(value), node) is not node:
                    node.same_as = first[id(value)]
                    node.same_as.aliases.append(name)
                    continue
                self.nodes.append(node)
                if node.kind is Kind.CONTAINER:
                    unvisited.append(node)
                elif node.kind is Kind.MODULE:
                    node.contents = ModuleContents(value)

        views = [(node, node.contents.view) for node in self.nodes if node.contents]
        self.stand_ins = {key: each for _, view in views for key, each in view.stand_ins.items()}
        """By the id of a partitioned parameter, the FlatShard that its module's contents have."""
        self.engines: dict[Any, Node] = {}
        """Each DeepSpeed engine, and the module that is or holds it."""
        for node, view in views:
            for engine in view.engines:
                self.engines.setdefault(engine, node)
        for engine, node in self.engines.items():
            self._add_parts_of(engine, node)
        partitions = {key: each for _, view in views for key, each in view.partitions.items()}
        for node in self.nodes:
            if node.kind is Kind.OPTIMIZER and node.flat is None:
                node.flat = self._flat_optimizer_of(node, partitions)

    def _add_parts_of(self, engine: Any, holder: Node) -> None:
        """An engine stands for its optimizer, scheduler and counters too, unless they are given."""
        if (optimizer := _deepspeed.optimizer_of(engine)) is not None:
            forms = optimizer, getattr(optimizer, "optimizer", optimizer)
            given = [
                node
                for node in self.nodes
                if node.kind is Kind.OPTIMIZER and _optimizers.unwrapped(node.value) in forms
            ]
            for node in given or [self._add(holder, "optimizer", optimizer, Kind.OPTIMIZER)]:
                node.flat = _deepspeed.flat_optimizer_of(engine, self.stand_ins)
            self._add(holder, "deepspeed", _deepspeed.EngineProgress(engine), Kind.STATEFUL)
        if has_state_dict(scheduler := engine.lr_scheduler):
            # Accelerate wraps a scheduler.
            stateful = (node.value for node in self.nodes if node.kind is Kind.STATEFUL)
            if all(getattr(each, "scheduler", each) is not scheduler for each in stateful):
                self._add(holder, "scheduler", scheduler, Kind.STATEFUL)

    def _add(self, holder: Node, part: str, value: Any, kind: Kind) -> Node:
        taken = {child.key for child in self.root.children}
        is_plain = holder.name == "model" and part not in taken
        key = part if is_plain else f"{holder.name.replace('/', '_')}_{part}"
        if key in taken:
            raise InvalidArgumentError(f"the name {key!r} is needed for a part of {holder.name!r}")
        node = Node(value, kind, _core.child_name("", key), self.root, key)
        self.root.children.append(node)
        self.nodes.append(node)
        return node

    def _flat_optimizer_of(self, node: Node, partitions: dict[int, Any]) -> FlatOptimizer | None:
        """For one that is no engine's. None unless it steps parameters of FSDP1."""
        optimizer = _optimizers.unwrapped(node.value)
        # ZeRO 3 takes every parameter out of the optimizer that it is given.
        is_emptied = self.stand_ins and not any(each["params"] for each in optimizer.param_groups)
        if _deepspeed.is_optimizer(optimizer) or is_emptied:
            raise InvalidArgumentError(
                f"{node.name!r} is DeepSpeed's; give its engine too, and not the engine's module"
            )
        if getattr(optimizer, "_overlap_with_ddp", False):
            raise UnsupportedError(
                f"{node.name!r} has overlap_with_ddp=True, whose state cannot be saved"
            )
        groups = [group["params"] for group in optimizer.param_groups] if partitions else []
        if not any(id(each) in partitions for group in groups for each in group):
            return None
        if _optimizers.has_own_state_dict(optimizer) or any(map(is_sharded, chain(*groups))):
            raise UnsupportedError(
                f"{node.name!r} is {type(optimizer).__name__}, whose state cannot be told apart by "
                "parameter under FSDP1"
            )
        flat, order = FlatOptimizer(optimizer), {id(p): at for at, p in enumerate(self._tensors())}
        for number, group in enumerate(groups):
            for stepped in group:
                partition = partitions.get(id(stepped)) or unpartitioned(stepped, stepped)
                flat.add(number, [piece.parameter for piece in partition.pieces], partition)
            if any(getattr(each, "_is_flat_param", False) for each in group):
                # As an optimizer of the plain module would list them.
                flat.param_groups[number]["params"].sort(key=lambda p: order.get(id(p), 0))
        return flat

    def refuse_hidden_gradients(self) -> None:
        if self.engines or any(isinstance(each, FlatShard) for each in self._tensors()):
            raise UnsupportedError(
                "DeepSpeed and FSDP1 keep gradients in buffers of their own, so grads=True cannot "
                "be used with them"
            )

    def _tensors(self) -> Iterator[torch.Tensor]:
        return (each for node in self.nodes if node.contents for _, each in node.tensors)

    def parameters(self, renamed: Mapping[str, str] | None = None) -> dict[str, torch.Tensor]:
        """Each once, by the name that its optimizer state and gradient have."""
        found: dict[int, tuple[str, torch.Tensor]] = {}
        for name, tensor in self.named_parameters(renamed):
            found.setdefault(id(tensor), (name, tensor))
        return dict(found.values())

    def named_parameters(
        self, renamed: Mapping[str, str] | None = None
    ) -> Iterator[tuple[str, torch.Tensor]]:
        """A tied one comes under each of its names."""
        # `model` goes first, so that its names do not depend on what else reaches its parameters.
        # An optimizer names only what nothing else does.
        for node in sorted(self.nodes, key=lambda n: (n.kind is Kind.OPTIMIZER, n.name != "model")):
            owner = (renamed or {}).get(node.name, node.name)
            yield from ((parameter_name(owner, name), tensor) for name, tensor in node.tensors)
