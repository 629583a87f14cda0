"""The checks and the steps of one pass of a restore."""

import contextlib
import functools
from collections.abc import Callable, Container, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, Sampler

from .. import _instances
from .._core import child_name
from .._errors import InvalidArgumentError, UnsupportedError
from .._run_record import GRADIENTS, RANDOM_STATE, RECORD, refuse_unequal
from .._torch_values import is_wrapper
from . import _deepspeed, _nested, _optimizers
from ._access import access_to
from ._graph import Graph, Kind, Node, child_names, parameter_name
from ._module_plan import ModulePlan
from ._modules import without_marks
from ._random_state import set_global_state
from ._refill import Refill, fill_inner_tensors, inner_tensors_fit
from ._shards import like_those_in, sharded_in
from ._trial import Backup

if TYPE_CHECKING:
    from ._restore import Restoration


class Plan:
    """`make` checks all that it can, and `run` then changes the objects."""

    def __init__(
        self,
        restoration: "Restoration",
        graph: Graph,
        only: Container[str] | None,
        undo: contextlib.ExitStack,
    ) -> None:
        """`undo` gets the steps that take back what had to be tried."""
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self.used: set[str] = set()
        self.left: list[str] = []
        """What belongs to one rank of a world that is no more."""
        self.refused: list[str] = []
        """What seemed to fit, and then was not taken."""
        self._restoration = restoration
        self._stored = restoration.stored
        self._graph = graph
        self._nodes = [node for node in graph.nodes if only is None or node.name in only]
        self._undo = undo
        self._places = {graph.root.name: ""}
        """The name in the snapshot of each node that it has."""
        self._to_fill: dict[int, tuple[str, Any]] = {}
        self._read_later: list[tuple[str, Mapping[str, Any]]] = []
        """The other places that `run` reads, each with the parameters that its children follow."""
        self._before: list[Callable[[], object]] = []
        self._after: list[Callable[[], object]] = []
        self._data: dict[int, tuple[str, Any]] = {}
        """By the id of a live value, its place and what has been loaded for it."""
        self._refill = Refill(self._tensors_of_objects)
        self._has_matched = False
        self._matched_modules: set[Node] = set()

    def make(self) -> None:
        restoration, stored, graph = self._restoration, self._stored, self._graph
        containers = [node for node in (graph.root, *graph.nodes) if node.kind is Kind.CONTAINER]
        for node in containers:
            self._place_children(node)
        self._refuse_what_cannot_be_right()
        # Modules go first, since their hooks may rename the parameters that an optimizer has.
        for node in sorted(self._nodes, key=lambda node: node.kind is not Kind.MODULE):
            if node.name in self._places:
                self._plan(node, self._places[node.name])
        claimed = {*self._places.values(), *restoration.used, GRADIENTS, RANDOM_STATE, RECORD}
        for node in containers:
            if node.name in self._places:
                self._plan_spare_children(node, claimed)
        modules = {self._places.get(node.name) for node in self._nodes if node.contents}
        self._has_matched = bool(self.used - modules)
        if restoration.grads:
            self._plan_gradients()
        if restoration.rng and not stored.has(RANDOM_STATE) and stored.is_from_a_checkpointer:
            self.missing.append(RANDOM_STATE)
        elif restoration.rng and stored.has(RANDOM_STATE) and stored.is_of_another_world:
            self.left.append(RANDOM_STATE)
        elif restoration.rng and stored.has(RANDOM_STATE) and self._take(RANDOM_STATE):
            self._read_later.append((RANDOM_STATE, {}))
            # Last, because loading anything else may draw numbers.
            self._after.append(lambda: set_global_state(stored.load(RANDOM_STATE)))

    @property
    def matches_nothing(self) -> bool:
        """A step count or a generator that matches is no sign that the weights were restored."""
        modules = [node for node in self._nodes if node.contents and node.contents.entries]
        main = [node for node in modules if self._places.get(node.name) == "model"] or modules
        if main and self._matched_modules.isdisjoint(main) and self.missing and self.unexpected:
            return True
        return bool(self.missing) and bool(self._nodes) and not self._has_matched

    def _refuse_what_cannot_be_right(self) -> None:
        for node in self._nodes if self._restoration.is_first else ():
            if node.contents is not None:
                _deepspeed.refuse_if_in_an_engine(
                    repr(node.name), node.contents.parameters.values()
                )
        if self._stored.is_of_another_world:
            leaves = (node for node in self._nodes if node.kind is not Kind.CONTAINER)
            refuse_unequal(
                self._stored.snap,
                {self._places.get(node.name, node.name) for node in leaves},
                f"restore it with a world size of {self._stored.world_size}",
            )

    @functools.cached_property
    def _parameters(self) -> dict[str, torch.Tensor]:
        """By the names that they were saved under."""
        renamed = self._restoration.stored_names
        live = self._graph.parameters(self._places)
        return {renamed.get(name, name): tensor for name, tensor in live.items()}

    def _tensors_of_objects(self) -> Iterator[torch.Tensor]:
        for node in self._graph.nodes:
            if node.kind is Kind.MODULE:
                yield from (*node.value.parameters(), *node.value.buffers())
            elif isinstance(node.value, torch.Tensor):
                yield node.value

    def check_pages(self) -> None:
        """Reads all that `run` will, so that damage cannot leave the objects half filled."""
        if self._restoration.deferred and self.unexpected:
            self._stored.snap._open().check(None)
        else:
            self._stored.check(self._to_fill.values(), self._read_later)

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
        elif node.kind is Kind.TENSOR and is_wrapper(node.value):
            self._plan_inner_tensors(node.value, place)
        elif node.kind is Kind.TENSOR:
            self._plan_tensor(node.value, place)
        elif _is_a_position(node) and self._stored.is_of_another_world:
            self._take(place)
            self.left.append(node.name)
        elif node.kind is not Kind.CONTAINER and self._take(place):
            self._plan_state(node, place)

    def _plan_state(self, node: Node, place: str) -> None:
        if (access := access_to(node.value)) is None:
            raise UnsupportedError(f"{node.name!r} has a state_dict but no load_state_dict")
        # Asking a loader for its state would start its workers.
        live = functools.cache((lambda: None) if _is_a_position(node) else access.get)
        sharded = {}
        if self._restoration.ranks.is_in_a_job:
            objects = {id(each.value) for each in self._graph.nodes}
            sharded = self._stored.shard_models(place, self._parameters)
            sharded |= sharded_in(_nested.storable(live(), objects, self._parameter_names()))
        state = self._stored.load(
            place, like_those_in(sharded), find_live=_instances.classes_in(live)
        )
        state = self._resolved(node, state, access.get if _has_records(state) else live)
        self._after.append(lambda: access.set(state))

    def _resolved(self, node: Node, state: Any, get_live: Callable[[], Any]) -> Any:
        parts = _instances.walk(state)
        if not any(isinstance(part, torch.Tensor | _instances.Record) for part in parts):
            return state
        resolver = _nested.Resolver(node.name, self._parameters)
        state = resolver.resolve(state, get_live())
        self._after += resolver.steps
        return state

    def _parameter_names(self) -> dict[int, str]:
        return {id(tensor): name for name, tensor in self._parameters.items()}

    def _plan_data(self, node: Node, place: str) -> None:
        if self._stored.holds_objects(place, tensors_too=self._waits_for_tensors(node)):
            self.unexpected += self._stored.children(place) or [place]
        elif self._take(place):
            first, value = self._data.get(id(node.value), (None, None))
            # One object under two names stays one, if it was when it was saved.
            if first is None or not self._stored.are_equal(first, place):
                find_live = _instances.classes_in(lambda: node.value)
                value = self._stored.load(place, find_live=find_live)
            if not isinstance(node.value, int | float | str | None):
                self._data[id(node.value)] = place, value
            self._after.append(lambda: node.assign(self._refill(node.value, value)))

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
            find_live = _instances.classes_in(lambda: node.value)
            items = [self._stored.load(name, find_live=find_live) for name in spare]
            self._after.append(lambda: node.value.extend(items))

    def _plan_tensor(self, tensor: Any, name: str) -> None:
        if not self._take(name):
            return
        if id(tensor) in self._to_fill:
            self._stored.check_equal(self._to_fill[id(tensor)][0], name)
            return
        if nn.parameter.is_lazy(tensor):
            shape, dtype = self._stored.tensor(name).shape, self._stored.dtype(name)
            self._before.append(lambda: tensor.materialize(shape, dtype=dtype))
        else:
            self._stored.check_fits(name, tensor)
        self._to_fill[id(tensor)] = name, tensor

    def _plan_inner_tensors(self, tensor: torch.Tensor, name: str) -> None:
        if not self._take(name):
            return
        value = self._stored.load(name, find_live=_instances.classes_in(lambda: tensor))
        if not inner_tensors_fit(tensor, value):
            raise InvalidArgumentError(
                f"{name!r} is now a {type(tensor).__name__}, and was saved with another class, "
                "dtype or shape; nothing was restored"
            )
        self._after.append(lambda: fill_inner_tensors(tensor, value))

    def _plan_module(self, node: Node, place: str) -> None:
        assert node.contents is not None
        used = self._restoration.used
        plan = ModulePlan(self._stored, node.contents, place, used)
        for name, tensor in plan.to_fill.items():
            self._plan_tensor(tensor, name)
        if self._take(place) and plan.needs_a_trial:
            self._undo.callback(Backup(node.value).put_back)
            self._stored.fill(self._to_fill.pop(key) for key in plan.ids & self._to_fill.keys())
            for live, stored in plan.try_out().items():
                names = parameter_name(place, live), parameter_name(place, stored)
                self._restoration.stored_names[names[0]] = names[1]
        # Later on, the loader could come between a forward pass and its backward pass.
        elif place not in used or plan.has_values:
            plan.read()
            self._after.append(lambda: self.refused.extend(plan.finish()))
        self.used |= plan.taken
        self.missing += plan.missing
        self.unexpected += plan.unexpected
        self._matched_modules |= {node} if plan.taken else set()

    def _plan_optimizer(self, node: Node, place: str) -> None:
        live = _optimizers.names_in(node.value, node.name, self._parameter_names())
        # Compaction may have dropped a part of it.
        parts = (f"{place}/state", f"{place}/param_groups")
        if self._stored.has(f"{place}/class") and not all(map(self._stored.has, parts)):
            self.missing += [part for part in parts if not self._stored.has(part)]
            return
        tensors = [{name: self._parameters[name] for name in group} for group in live]
        current = node.value.state_dict()  # Now, since it may raise.
        stored, slots = self._stored.optimizer(
            place, tensors, self._parameters, _instances.classes_in(lambda: (current, tensors))
        )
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
        if wanted:
            self._read_later.append((f"{place}/state", self._parameters))
        if is_first or wanted:
            stored = self._resolved(node, stored, lambda: _optimizers.live_like(current, stored))
            self._after.append(
                lambda: _optimizers.load(
                    node.value, current, live, stored, slots(wanted), whole=is_first
                )
            )

    def _plan_gradients(self) -> None:
        if not self._stored.has(GRADIENTS):
            self.missing.append(GRADIENTS)
            return
        keys = {without_marks(key): key for key in self._stored.keys(GRADIENTS)}
        spare = dict.fromkeys(self._stored.children(GRADIENTS))
        changes = []
        for parameter, tensor in self._parameters.items():
            key = keys.get(parameter, parameter)
            spare.pop(name := child_name(GRADIENTS, key), None)
            if tensor.is_leaf and self._take(name):
                changes.append((key, tensor))
        self.unexpected += [name for name in spare if name not in self._restoration.used]

        def set_gradients() -> None:
            live = {child_name("", key): tensor for key, tensor in changes}
            saved = self._stored.load(GRADIENTS, like_those_in(live)) if changes else {}
            for key, tensor in changes:
                # An optimizer steps whatever has a gradient, frozen or not.
                is_wanted = key in saved and tensor.requires_grad
                tensor.grad = saved[key].to(tensor.device) if is_wanted else None

        self._read_later += [(GRADIENTS, self._parameters)] if changes else []
        self._after.append(set_gradients)


def _is_a_position(node: Node) -> bool:
    """In a stream of numbers or of data, which means nothing to another rank."""
    return node.kind is Kind.GENERATOR or isinstance(node.value, DataLoader | Dataset | Sampler)


def _has_records(state: Any) -> bool:
    return any(isinstance(part, _instances.Record) for part in _instances.walk(state))
