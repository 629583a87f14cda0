"""Puts a snapshot's values back into a graph of objects: all checks first, and then all changes."""

import itertools
import warnings
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, Sampler

from .._core import child_name
from .._errors import InvalidArgumentError, NotFoundError, list_some
from .._snapshot import Snapshot
from . import _optimizers
from ._graph import GRADIENTS, RANDOM_STATE, RECORD, Graph, Kind, Node, child_names
from ._random_state import access_to, set_global_state
from ._ranks import Ranks
from ._shards import like_those_in, sharded_in
from ._stored import Stored


class Restoration:
    """One restore. It may be applied again as the graph grows, and uses each value once."""

    def __init__(
        self, snap: Snapshot, ranks: Ranks, *, rng: bool, grads: bool, deferred: bool
    ) -> None:
        self.stored = Stored(snap, ranks)
        self.ranks = ranks
        self.rng = rng
        self.grads = grads
        self.deferred = deferred
        self.used: set[str] = set()
        self.missing: list[str] = []
        self.unexpected: list[str] = []

    def apply(self, graph: Graph, *, strict: bool, only: Container[str] | None = None) -> None:
        """`only` names the nodes to restore, where the others just give parameters their names."""
        plan = _Plan(self, graph, only)
        problems = [f"lacks {list_some(plan.missing)}"] if plan.missing else []
        if plan.unexpected and not self.deferred and only is None:
            problems.append(f"has {list_some(plan.unexpected)}, for which there is no place")
        if strict and problems:
            raise NotFoundError(
                f"snapshot {self.stored.snap.info.id} {', and '.join(problems)}; "
                "nothing was restored, but strict=False restores the rest"
            )
        is_first = not self.used
        self.used |= plan.used
        self.missing, self.unexpected = plan.missing, plan.unexpected
        plan.run()
        if self.stored.is_of_another_world and is_first:
            left = f", so {list_some(plan.left)} were not restored" if plan.left else ""
            warnings.warn(
                f"snapshot {self.stored.snap.info.id} was saved with a world size of "
                f"{self.stored.world_size}, which is now {self.ranks.count}{left}; "
                "any other value is that of rank 0",
                stacklevel=3,
            )


class _Plan:
    def __init__(self, restoration: Restoration, graph: Graph, only: Container[str] | None) -> None:
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self.used: set[str] = set()
        self.left: list[str] = []
        """What belongs to one rank of a world that is no more."""
        self._restoration = restoration
        self._stored = stored = restoration.stored
        self._to_fill: dict[int, tuple[str, Any]] = {}
        self._before: list[Callable[[], object]] = []
        self._after: list[Callable[[], object]] = []

        self._places = {graph.root.name: ""}
        """The name in the snapshot of each node that it has."""
        self._place_children(graph.root)
        for node in graph.nodes:
            if node.kind is Kind.CONTAINER:
                self._place_children(node)
        self._parameters = graph.parameters(self._places)

        for node in graph.nodes:
            if node.name in self._places and (only is None or node.name in only):
                self._plan(node, self._places[node.name])
        claimed = {*self._places.values(), *restoration.used, GRADIENTS, RANDOM_STATE, RECORD}
        for node in (graph.root, *graph.nodes):
            if node.kind is Kind.CONTAINER and node.name in self._places:
                self._plan_spare_children(node, claimed)
        if restoration.grads:
            self._plan_gradients()
        if restoration.rng and not stored.has(RANDOM_STATE) and stored.is_from_a_checkpointer:
            self.missing.append(RANDOM_STATE)
        elif restoration.rng and stored.has(RANDOM_STATE) and stored.is_of_another_world:
            self.left.append(RANDOM_STATE)
        elif restoration.rng and stored.has(RANDOM_STATE) and self._take(RANDOM_STATE):
            # Last, because loading anything else may draw numbers.
            self._after.append(lambda: set_global_state(stored.load(RANDOM_STATE)))

    def run(self) -> None:
        for step in self._before:
            step()
        self._stored.fill(self._to_fill.values())
        for step in self._after:
            step()

    def _take(self, name: str) -> bool:
        """Whether the value is still to be used."""
        self.used.add(name)
        return name not in self._restoration.used

    def _place_children(self, parent: Node) -> None:
        if parent.name not in self._places:
            return
        keys = [child.key for child in parent.children]
        names = child_names(self._places[parent.name], keys)
        present = self._stored.children(self._places[parent.name])
        for child, name in zip(parent.children, names, strict=True):
            if name in present:
                self._places[child.name] = self._stored.aliases.get(name, name)
            elif child.same_as is None and self._place_of_an_alias(child) is None:
                self.missing.append(child.name)

    def _place_of_an_alias(self, node: Node) -> str | None:
        """It may have been saved under what is now only a second path to it."""
        for alias in node.aliases:
            if self._stored.has(alias):
                return self._places.setdefault(node.name, self._stored.aliases.get(alias, alias))
        return None

    def _plan(self, node: Node, place: str) -> None:
        saved_as = self._stored.kinds.get(place, node.kind)
        if node.kind is Kind.DATA:
            self._plan_data(node, place)
        elif saved_as != node.kind and not (node.kind is Kind.CONTAINER and saved_as == Kind.DATA):
            raise InvalidArgumentError(
                f"{node.name!r} is now a {node.kind.value}, but was saved from a {saved_as}"
            )
        elif node.kind is Kind.MODULE:
            self._plan_module(node, place)
        elif node.kind is Kind.OPTIMIZER:
            self._plan_optimizer(node, place)
        elif node.kind is Kind.TENSOR:
            self._plan_tensor(node.value, place)
        elif _is_a_position(node) and self._stored.is_of_another_world:
            self._take(place)
            self.left.append(node.name)
        elif node.kind is not Kind.CONTAINER and self._take(place):
            may_be_sharded = self._restoration.ranks.is_in_a_job and not _is_a_position(node)
            live = sharded_in(node.value.state_dict()) if may_be_sharded else {}
            state = self._stored.load(place, like_those_in(live))
            self._after.append(lambda: _load_state(node.value, state))

    def _plan_data(self, node: Node, place: str) -> None:
        if self._stored.holds_objects(place, tensors_too=self._waits_for_tensors(node)):
            self.unexpected += self._stored.children(place) or [place]
        elif self._take(place):
            value = self._stored.load(place)
            self._after.append(lambda: _assign(node, _refilled(node.value, value, {})))

    def _waits_for_tensors(self, node: Node) -> bool:
        return self._restoration.deferred and isinstance(node.value, Mapping)

    def _plan_spare_children(self, node: Node, claimed: set[str]) -> None:
        """A list grows to its stored length, if all that it lacks is data."""
        place = self._places[node.name]
        spare = [
            name
            for name in self._stored.children(place)
            if name not in claimed and name not in self._stored.aliases
        ]
        if not isinstance(node.value, list) or any(map(self._stored.holds_objects, spare)):
            self.unexpected += spare
        elif spare := [name for name in spare if self._take(name)]:
            items = [self._stored.load(name) for name in spare]
            self._after.append(lambda: node.value.extend(items))

    def _plan_tensor(self, tensor: Any, name: str) -> None:
        if not self._take(name):
            return
        if id(tensor) in self._to_fill:
            self._stored.check_equal(self._to_fill[id(tensor)][0], name)
            return
        info = self._stored.tensor(name)
        if nn.parameter.is_lazy(tensor):
            self._before.append(
                lambda: tensor.materialize(info.shape, dtype=self._stored.dtype(name))
            )
        else:
            self._stored.check_fits(name, tensor)
        self._to_fill[id(tensor)] = name, tensor
        requires_grad = info.attributes.get("requires_grad")
        if isinstance(tensor, nn.Parameter) and isinstance(requires_grad, bool):
            self._after.append(lambda: tensor.requires_grad_(requires_grad))

    def _plan_module(self, node: Node, place: str) -> None:
        contents = node.contents
        assert contents is not None
        spare = dict.fromkeys(self._stored.children(place))
        found = {id(e.value) for k, e in contents.entries.items() if child_name(place, k) in spare}
        others: dict[str, Any] = {}
        for key, entry in contents.entries.items():
            name = child_name(place, key)
            if name not in spare:
                is_optional = not entry.is_persistent or nn.parameter.is_lazy(entry.value)
                if not is_optional and not (
                    contents.is_own(entry.value) and id(entry.value) in found
                ):
                    self.missing.append(name)
                continue
            del spare[name]
            if contents.is_own(entry.value) and not self._has_resized(entry.value, name):
                self._plan_tensor(entry.value, name)
            elif self._take(name):
                others[key] = self._stored.load(name)
        for key in contents.unset_buffers:
            if spare.pop(name := child_name(place, key), True) is None and self._take(name):
                others[key] = self._stored.load(name)
        self._after.append(lambda: contents.set_buffers(others))
        # Later on, it could come between a forward pass and its backward pass.
        if self._take(place) or others:
            self._after.append(lambda: contents.load_others(others))
        self.unexpected += [name for name in spare if name not in self._restoration.used]

    def _has_resized(self, tensor: torch.Tensor, name: str) -> bool:
        """A buffer may, as caches and observers do."""
        is_fixed = isinstance(tensor, nn.Parameter) or nn.parameter.is_lazy(tensor)
        return not is_fixed and self._stored.tensor(name).shape != tensor.shape

    def _plan_optimizer(self, node: Node, place: str) -> None:
        names = {id(tensor): name for name, tensor in self._parameters.items()}
        live = _optimizers.names_in(node.value, node.name, names)
        # Compaction may have dropped a part of it.
        parts = (f"{place}/state", f"{place}/param_groups")
        if self._stored.has(f"{place}/class") and not all(map(self._stored.has, parts)):
            self.missing += [part for part in parts if not self._stored.has(part)]
            return
        tensors = [{name: self._parameters[name] for name in group} for group in live]
        stored, slots = self._stored.optimizer(place, tensors)
        _optimizers.check_fits(node.value, node.name, live, stored)
        saved = {name for group in stored["param_groups"] for name in group["params"]}
        listed = [name for group in live for name in group]

        def name_of(parameter: str) -> str:
            return child_name(f"{place}/state", parameter)

        self.missing += [name_of(name) for name in listed if name not in saved]
        # A group that was split, or made of several, has no one set of options to go back to.
        self.missing += [
            f"{place}/param_groups/{at}"
            for at, group in enumerate(live)
            if saved.intersection(group) and _optimizers.source_of(at, live, stored) is None
        ]
        spare = map(name_of, sorted(saved.difference(listed)))
        self.unexpected += [name for name in spare if name not in self._restoration.used]
        wanted = [name for name in listed if name in saved and self._take(name_of(name))]
        is_first = self._take(place)
        if is_first or wanted:
            self._after.append(
                lambda: _optimizers.load(node.value, live, stored, slots(wanted), whole=is_first)
            )

    def _plan_gradients(self) -> None:
        if not self._stored.has(GRADIENTS):
            self.missing.append(GRADIENTS)
            return
        spare = dict.fromkeys(self._stored.children(GRADIENTS))
        changes = []
        for key, tensor in self._parameters.items():
            spare.pop(name := child_name(GRADIENTS, key), None)
            if tensor.is_leaf and self._take(name):
                changes.append((key, tensor))
        self.unexpected += [name for name in spare if name not in self._restoration.used]

        def set_gradients() -> None:
            live = {child_name("", key): tensor for key, tensor in changes}
            saved = self._stored.load(GRADIENTS, like_those_in(live)) if changes else {}
            for key, tensor in changes:
                tensor.grad = saved[key].to(tensor.device) if key in saved else None

        self._after.append(set_gradients)


def _is_a_position(node: Node) -> bool:
    """In a stream of numbers or of data, which means nothing to another rank."""
    return node.kind is Kind.GENERATOR or isinstance(node.value, DataLoader | Dataset | Sampler)


def _load_state(target: Any, state: Any) -> None:
    if (access := access_to(target)) is not None:
        access.set(state)
        return
    target.load_state_dict(state)
    if isinstance(target, DataLoader):
        # A stateful loader draws a seed when it next makes an iterator, which the saved run had
        # done already. Asking for its state makes one now, before the generators are restored.
        target.state_dict()  # type: ignore[attr-defined]


def _refilled(live: Any, value: Any, seen: dict[int, Any]) -> Any:
    """`value`, in the containers of `live` where it can be, which the program may hold too."""
    if id(value) in seen:
        return seen[id(value)]
    if isinstance(live, list) and isinstance(value, list):
        seen[id(value)] = live
        padded = itertools.chain(live, itertools.repeat(None))
        live[:] = [_refilled(old, new, seen) for new, old in zip(value, padded, strict=False)]
    elif isinstance(live, dict) and isinstance(value, dict):
        seen[id(value)] = live
        items = {key: _refilled(live.get(key), new, seen) for key, new in value.items()}
        live.clear()
        for key, item in items.items():
            live[key] = item
    elif isinstance(live, set) and isinstance(value, set):
        live.clear()
        live.update(value)
    else:
        return value
    return live


def _assign(node: Node, value: Any) -> None:
    parent = node.parent
    if parent is None or value is node.value:
        return
    node.value = value
    if isinstance(parent.value, tuple):
        items = [child.value for child in parent.children]
        _assign(parent, getattr(parent.value, "_make", tuple)(items))
    else:
        parent.value[node.key] = value
