"""A graph of objects as the state that is saved."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from .._errors import UnsupportedError
from .._torch import KINDS
from . import _optimizers
from ._graph import GRADIENTS, RANDOM_STATE, RECORD, SHARED_KINDS, Graph, Kind, Node
from ._random_state import access_to, global_state
from ._shards import is_sharded


def _assemble(node: Node, states: Mapping[Node, Any]) -> Any:
    if node.kind is not Kind.CONTAINER or node.same_as is not None:
        return states.get(node)
    if isinstance(node.value, Mapping):
        return {child.key: _assemble(child, states) for child in node.children}
    items = [_assemble(child, states) for child in node.children]
    return tuple(items) if isinstance(node.value, tuple) else items


class TrainingState:
    """It refers to the objects' own tensors, and copies none."""

    def __init__(
        self, graph: Graph, *, saves: int, rng: bool, grads: bool, world_size: int
    ) -> None:
        parameters = graph.parameters()
        self._names = {id(tensor): name for name, tensor in parameters.items()}
        self.steady: set[int] = set()
        """The ids of the tensors that only an optimizer's step should change."""
        self._root = graph.root
        self._states = {
            node: self._state_of(node) for node in graph.nodes if node.kind is not Kind.CONTAINER
        }
        self._extras: dict[str, Any] = {}
        if grads:
            self._extras[GRADIENTS] = {
                name: tensor.grad
                for name, tensor in parameters.items()
                if tensor.is_leaf and tensor.grad is not None
            }
        if rng:
            self._extras[RANDOM_STATE] = global_state()
        self._extras[RECORD] = {
            "saves": saves,
            "world_size": world_size,
            "kinds": {node.name: node.kind.value for node in graph.nodes},
            "aliases": {
                alias: node.name for node in (graph.root, *graph.nodes) for alias in node.aliases
            },
        }

    @property
    def tree(self) -> Any:
        return self.tree_with({})

    @property
    def shared(self) -> dict[Node, Any]:
        """The states of the objects that all ranks have."""
        return {node: state for node, state in self._states.items() if node.kind in SHARED_KINDS}

    def tree_with(self, replacements: dict[Node, Any]) -> Any:
        return _assemble(self._root, self._states | replacements) | self._extras

    def _state_of(self, node: Node) -> Any:
        if node.contents is not None:
            return {
                name: self._leaf(entry.value)
                for name, entry in node.contents.entries.items()
                if not nn.parameter.is_lazy(entry.value)
            }
        if node.kind is Kind.OPTIMIZER:
            return self._optimizer_state(node)
        if (access := access_to(node.value)) is not None:
            return access.get()
        if node.kind is Kind.STATEFUL:
            if not hasattr(node.value, "load_state_dict"):
                raise UnsupportedError(f"{node.name!r} has a state_dict but no load_state_dict")
            return node.value.state_dict()
        return self._leaf(node.value)

    def _leaf(self, value: Any) -> Any:
        if not isinstance(value, nn.Parameter) or is_sharded(value):
            return value
        # A subclass is saved as state_dict() would give it.
        plain = (
            value if type(value) in KINDS else value.detach().requires_grad_(value.requires_grad)
        )
        self.steady.add(id(plain))
        return plain

    def _optimizer_state(self, node: Node) -> dict[str, Any]:
        state = _optimizers.by_name(node.value, node.name, self._names)
        for slots in state["state"].values():
            for slot in slots.values() if isinstance(slots, dict) else ():
                if isinstance(slot, torch.Tensor) and slot.dim() > 0:
                    self.steady.add(id(slot))
        return state
