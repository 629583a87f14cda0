"""Turns a graph of objects into the state that is saved, with the record that a restore needs."""

import contextlib
import copy
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from .. import _core, _instances, _run_record
from .._adapter import Adapter
from .._errors import UnsupportedError
from .._run_record import GRADIENTS, MASTERS, NON_PERSISTENT, RANDOM_STATE, RECORD, SHARDED_LIKE
from .._tags import CODECS
from ..arrays._torch import KINDS, is_sharded, is_wrapper
from ..distributed._group import Group
from ..distributed._rank_state import RankState, SharedObject, Sharing
from . import _optimizers, _stateful
from ._graph import Kind, Node, ObjectGraph, like_tuple
from ._modules import ModuleContents
from ._schedulers import first_names
from ._stateful import accessor_of, global_state
from ._templates import forms_of, templates_in


def _like_mapping(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """A plain dict, unless a store can hold the type of `model`."""
    if type(model) in (OrderedDict, defaultdict):
        with contextlib.suppress(UnsupportedError):
            CODECS[type(model)].encode(model)
            (like := copy.copy(model)).update(items)  # type: ignore[attr-defined]
            return like
    return items


def _assemble(node: Node, states: Mapping[Node, Any]) -> Any:
    if node.kind is not Kind.CONTAINER or node.same_as is not None:
        return states.get(node)
    _core.refuse_unfilled_gaps(node.value, node.name)
    items = {child.key: _assemble(child, states) for child in node.children}
    if isinstance(node.value, Mapping):
        return _like_mapping(node.value, items) if node.parent is not None else items
    if isinstance(node.value, tuple):
        return like_tuple(node.value, list(items.values()))
    if isinstance(node.value, list):
        return list(items.values())
    return _instances.Record(_instances.full_name(type(node.value)), items)


class TrainingState:
    """It refers to the objects' own tensors, and copies none."""

    def __init__(
        self,
        graph: ObjectGraph,
        *,
        saves: int,
        rng: bool,
        grads: bool,
        world_size: int,
        all_buffers: bool = True,
    ) -> None:
        """Without `all_buffers`, a module's state has only those that its state_dict has."""
        self._all_buffers = all_buffers
        parameters = graph.parameters()
        self._world_size = world_size
        self._names = {id(tensor): name for name, tensor in parameters.items()}
        self._objects = {id(node.value) for node in graph.nodes}
        self.learned_ids: set[int] = set()
        """The ids of the tensors that only an optimizer's step should change."""
        self.record: dict[str, Any] = {
            "saves": saves,
            "world_size": world_size,
            _run_record.KINDS: {node.name: node.kind.value for node in graph.nodes},
            "aliases": {
                alias: node.name for node in (graph.root, *graph.nodes) for alias in node.aliases
            },
            NON_PERSISTENT: [],
        }
        self._root = graph.root
        self._states = {
            node: self._take_state(node) for node in graph.nodes if node.kind is not Kind.CONTAINER
        }
        if sharded := {name: each for name, each in parameters.items() if is_sharded(each)}:
            self.record[SHARDED_LIKE] = dict(self._shard_templates(sharded))
        if world_size > 1:
            self.record[_run_record.GROUPS] = {
                node.name: first_names(node.groups_by_name(self._names))
                for node in graph.nodes
                if node.kind is Kind.OPTIMIZER
            }
        self._extras: dict[str, Any] = {}
        if grads:
            graph.refuse_hidden_gradients()
            self._extras[GRADIENTS] = {
                name: tensor.grad
                for name, tensor in parameters.items()
                if tensor.is_leaf and tensor.grad is not None
            }
        if rng:
            self._extras[RANDOM_STATE] = global_state()
        self._extras[RECORD] = self.record

    @property
    def tree(self) -> Any:
        return self.tree_with({})

    def state_of(self, name: str) -> Any:
        return self._states[self._node_named(name)]

    def replace(self, name: str, state: Any) -> None:
        self._states[self._node_named(name)] = state

    def add_values(self, values: Mapping[str, Any]) -> None:
        """Each rank's own, beside the objects."""
        self._extras = {**values, **self._extras}

    def _node_named(self, name: str) -> Node:
        return next(node for node in self._states if node.name == name)

    def tree_with(self, replacements: dict[str, Any]) -> Any:
        """The whole state, with other values for the objects that `replacements` names."""
        states = {node: replacements.get(node.name, state) for node, state in self._states.items()}
        return _assemble(self._root, states) | self._extras

    def on_rank(self, group: Group, adapter: Adapter) -> RankState:
        shared = {}
        for node, state in self._states.items():
            if node.kind is Kind.MODULE:
                shared[node.name] = SharedObject(state, Sharing.MODULE)
            elif node.kind is Kind.OPTIMIZER:
                shared[node.name] = SharedObject(state, Sharing.OPTIMIZER, is_learned=True)
            elif node.kind is Kind.TENSOR:
                is_of_a_model = "model" in node.name.split("/")
                if is_of_a_model or is_sharded(state) or id(state) in self.learned_ids:
                    shared[node.name] = SharedObject(state, Sharing.WHOLE, is_of_a_model)
        # A tensor that is tied to a module's entry must get that entry's name.
        shared = dict(sorted(shared.items(), key=lambda item: item[1].sharing is Sharing.WHOLE))
        return RankState(group, adapter, shared, self.tree_with, self.learned_ids)

    def _shard_templates(self, parameters: dict[str, Any]) -> Iterator[tuple[str, str]]:
        """For each sharded tensor that is not under a parameter's name, one spread like it."""
        by_form = {form: name for name, each in parameters.items() for form in forms_of(each)}
        for node, state in self._states.items():
            if node.kind in (Kind.OPTIMIZER, Kind.STATEFUL) and node.flat is None:
                rest = state | {"state": None} if node.kind is Kind.OPTIMIZER else state
                for below, tensor in templates_in(rest, is_sharded).items():
                    if names := [by_form[form] for form in forms_of(tensor) if form in by_form]:
                        yield f"{node.name}/{below}".removesuffix("/"), names[0]

    def _take_state(self, node: Node) -> Any:
        if node.contents is not None:
            return self._module_state(node.name, node.contents)
        if node.kind is Kind.OPTIMIZER:
            return self._optimizer_state(node)
        if node.kind in (Kind.TENSOR, Kind.DATA):
            return self._leaf(node.value)
        if (accessor := accessor_of(node.value)) is None:
            raise UnsupportedError(f"{node.name!r} has a state_dict but no load_state_dict")
        return _stateful.storable(accessor.get(), self._objects, self._names)

    def _module_state(self, where: str, contents: ModuleContents) -> Any:
        state: Any = OrderedDict()
        state._metadata = contents.metadata
        for name, (_, value, is_persistent) in contents.entries.items():
            if nn.parameter.is_lazy(value) or (
                not is_persistent and (value.is_meta or not self._all_buffers)
            ):
                continue
            state[name] = self._leaf(value)
            if not is_persistent:
                self.record[NON_PERSISTENT].append(_core.child_name(where, name))
            elif name in contents.parameters:
                self.learned_ids.add(id(state[name]))
        return state

    def _leaf(self, value: Any) -> Any:
        if not isinstance(value, nn.Parameter):
            return value
        if not (type(value) in KINDS or is_sharded(value) or is_wrapper(value)):
            # Any other subclass is saved as the items in its memory.
            value = value.detach().as_subclass(torch.Tensor).requires_grad_(value.requires_grad)
        self.learned_ids.add(id(value))
        return value

    def _optimizer_state(self, node: Node) -> Any:
        if node.flat is not None:
            state = node.flat.by_name(node.name, self._names)
            self.learned_ids.update(map(id, state.get(MASTERS, {}).values()))
        else:
            node.groups_by_name(self._names)  # Checks those of other ranks too.
            local = _optimizers.local_part(node.value, self._world_size)
            state = _optimizers.by_name(local, node.name, self._names)
        for slots in state.get("state", {}).values():
            for slot in slots.values() if isinstance(slots, dict) else ():
                if isinstance(slot, torch.Tensor) and slot.dim() > 0:
                    self.learned_ids.add(id(slot))
        return _stateful.storable(state, self._objects, self._names)
