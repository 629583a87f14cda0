"""One pass of a restore: matches a graph of objects to a snapshot, and then changes the objects.

Tensors are filled through a LoadPlan. Everything else is a step that runs after that.
"""

import contextlib
import functools
from collections.abc import Callable, Container, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from .. import _instances
from .._core import child_name
from .._errors import InvalidArgumentError, UnsupportedError
from .._load_plan import LoadPlan
from .._run_record import GRADIENTS, RANDOM_STATE, RECORD, refuse_unequal
from ..arrays._torch import is_wrapper
from ..arrays._torch_gpu import is_any_gpu_in_use
from . import _deepspeed, _stateful
from ._graph import Kind, Node, ObjectGraph, child_names, parameter_name
from ._modules import without_wrappers
from ._refill import Refill, fill_inner_tensors, inner_tensors_fit
from ._restore_module import ModuleRestore, refuse_meta
from ._restore_optimizer import OptimizerRestore, dropped_parts
from ._schedulers import ScheduledGroups, optimizer_of
from ._stateful import accessor_of, set_global_state
from ._templates import add_to_page_check, like_those_in, templates_in

if TYPE_CHECKING:
    from ._restore import Restore


class RestorePass:
    """`prepare` checks all that it can, and `run` then changes the objects.

    Only a module's own loader can judge some snapshots. `prepare` loads such a module tentatively,
    over a backup.
    """

    def __init__(
        self,
        restore: "Restore",
        graph: ObjectGraph,
        only: Container[str] | None,
        undo: contextlib.ExitStack,
    ) -> None:
        """`undo` gets the steps that take back the tentative loads."""
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self.used: set[str] = set()
        self.not_restored: list[str] = []
        """Generators and loaders that were saved with another world size, and are not restored."""
        self.refused: list[str] = []
        """What seemed to fit, and then was not taken."""
        self._restore = restore
        self._stored = restore.stored
        self._graph = graph
        self._only = only
        self._nodes = [node for node in graph.nodes if only is None or node.name in only]
        self._undo = undo
        self._places = {graph.root.name: ""}
        """The name in the snapshot of each node that it has."""
        self._load_plan = LoadPlan(self._stored.snap._open, "objects")
        self._loaded_in_steps: list[tuple[Any, Mapping[str, Any]]] = []
        """Outlines of the rest that `run` reads, with the parameters that their children follow."""
        self._steps: list[Callable[[], object]] = []
        self._data: dict[int, tuple[str, Any]] = {}
        """By the id of a live value, its place and what has been loaded for it."""
        self._refill = Refill(self._tensors_of_objects)
        self._has_matched = False
        self._matched_modules: set[Node] = set()
        self._without_masters: set[int] = set()
        """The ids of the parameters that get their weights, and no master from the snapshot."""

    def prepare(self) -> None:
        restore, stored, graph = self._restore, self._stored, self._graph
        containers = [node for node in (graph.root, *graph.nodes) if node.kind is Kind.CONTAINER]
        for node in containers:
            self._place_children(node)
        self._refuse_unsafe_restores()
        # Modules go first, since their hooks may rename the parameters that an optimizer has.
        for node in sorted(self._nodes, key=lambda node: node.kind is not Kind.MODULE):
            if node.name in self._places:
                self._prepare(node, self._places[node.name])
        claimed = {*self._places.values(), *restore.used, GRADIENTS, RANDOM_STATE, RECORD}
        for node in containers:
            if node.name in self._places:
                self._prepare_spare_children(node, claimed)
        modules = {self._places.get(node.name) for node in self._nodes if node.contents}
        self._has_matched = bool(self.used - modules)
        for engine in graph.engines:
            refresh = _deepspeed.refresh_masters
            self._steps.append(
                functools.partial(refresh, engine, graph.stand_ins, self._without_masters)
            )
        if restore.grads:
            graph.refuse_hidden_gradients()
            self._prepare_gradients()
        if restore.rng and not stored.has(RANDOM_STATE) and stored.is_from_a_checkpointer:
            self.missing.append(RANDOM_STATE)
        elif restore.rng and stored.has(RANDOM_STATE) and stored.has_other_world_size:
            self.not_restored.append(RANDOM_STATE)
        elif restore.rng and stored.has(RANDOM_STATE) and self._take(RANDOM_STATE):
            self._loaded_in_steps.append((stored.outline(RANDOM_STATE), {}))
            # Last, because loading anything else may draw numbers.
            self._steps.append(lambda: set_global_state(stored.load(RANDOM_STATE)))

    def claims(self) -> tuple[set[str], set[str]]:
        """The names that this rank takes, and those that it leaves and another rank may take."""
        spare = set(filter(self._stored.may_be_divided, self.unexpected))
        return {*self.used, *self._places.values()} - spare, spare

    @property
    def matches_nothing(self) -> bool:
        """A step count or a generator that matches is no sign that the weights were restored."""
        modules = [node for node in self._nodes if node.contents and node.contents.entries]
        main = [node for node in modules if self._places.get(node.name) == "model"] or modules
        if main and self._matched_modules.isdisjoint(main) and self.missing and self.unexpected:
            return True
        return bool(self.missing) and bool(self._nodes) and not self._has_matched

    def _refuse_unsafe_restores(self) -> None:
        for node in self._nodes if self._restore.is_first else ():
            if node.contents is not None:
                _deepspeed.refuse_if_in_an_engine(repr(node.name), node.value, self._graph.engines)
            elif isinstance(node.value, _deepspeed.EngineProgress):
                node.value.refuse_if_accumulating()
        if self._stored.has_other_world_size:
            leaves = (node for node in self._nodes if node.kind is not Kind.CONTAINER)
            roots = {self._places.get(node.name, node.name) for node in leaves}
            refuse_unequal(
                self._stored.snap,
                roots | {GRADIENTS} if self._restore.grads else roots,
                f"restore it with a world size of {self._stored.world_size}",
            )

    @functools.cached_property
    def _parameters(self) -> dict[str, torch.Tensor]:
        """By the names that they were saved under."""
        renamed = self._restore.stored_names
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
        if self._restore.deferred and self.unexpected:
            self._stored.snap._open().check(None)
        else:
            for outline, parameters in self._loaded_in_steps:
                add_to_page_check(self._load_plan, outline, parameters)
            self._load_plan.check_pages()

    def run(self) -> None:
        self._load_plan.fill()
        for step in self._steps:
            step()

    def _take(self, name: str) -> bool:
        """Whether the value is still to be used."""
        self.used.add(name)
        return name not in self._restore.used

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
                self.missing += (
                    [child.name] if self._only is None or child.name in self._only else []
                )

    def _place_of_an_alias(self, node: Node) -> str | None:
        """It may have been saved under what is now only a second path to it."""
        for alias in node.aliases:
            if self._stored.has(alias):
                return self._places.setdefault(node.name, self._stored.aliases.get(alias, alias))
        return None

    def _prepare(self, node: Node, place: str) -> None:
        saved_as = self._stored.kinds.get(place, node.kind)
        if node.kind is Kind.DATA:
            self._prepare_data(node, place)
        elif saved_as != node.kind and not (node.kind is Kind.CONTAINER and saved_as == Kind.DATA):
            raise InvalidArgumentError(
                f"{node.name!r} is now a {node.kind.value}, but was saved from a {saved_as}"
            )
        elif node.kind is Kind.MODULE:
            self._prepare_module(node, place)
        elif node.kind is Kind.OPTIMIZER:
            self._prepare_optimizer(node, place)
        elif node.kind is Kind.TENSOR and is_wrapper(node.value):
            self._prepare_inner_tensors(node.value, place)
        elif node.kind is Kind.TENSOR:
            self._prepare_tensor(node.value, place)
        elif _is_a_position(node) and self._stored.has_other_world_size:
            self._take(place)
            self.not_restored.append(node.name)
        elif node.kind is not Kind.CONTAINER and self._take(place):
            self._prepare_state(node, place)

    def _prepare_state(self, node: Node, place: str) -> None:
        if (accessor := accessor_of(node.value)) is None:
            raise UnsupportedError(f"{node.name!r} has a state_dict but no load_state_dict")
        # Asking a loader for its state would start its workers.
        live = functools.cache((lambda: None) if _is_a_position(node) else accessor.get)
        templates = {}
        if self._stored.group.is_in_a_job or is_any_gpu_in_use():
            objects = {id(each.value) for each in self._graph.nodes}
            templates = self._stored.shard_templates(place, self._parameters)
            templates |= templates_in(_stateful.storable(live(), objects, self._parameter_names()))
        state = self._stored.load(
            place, like_those_in(templates), find_live=_instances.classes_in(live)
        )
        state = self._following_groups(node, place, state)
        state = self._resolved(node, state, accessor.get if _has_records(state) else live)
        self._steps.append(lambda: accessor.set(state))

    def _following_groups(self, node: Node, place: str, state: Any) -> Any:
        optimizer = optimizer_of(node.value, self._graph.nodes)
        if optimizer is None or optimizer.name not in self._places:
            return state
        live = optimizer.groups_by_name(self._parameter_names())
        groups = ScheduledGroups(self._stored, self._places[optimizer.name], live)
        return groups.arranged(state, place, may_grow=self._restore.deferred)

    def _resolved(self, node: Node, state: Any, get_live: Callable[[], Any]) -> Any:
        parts = _instances.walk(state)
        if not any(isinstance(part, torch.Tensor | _instances.Record) for part in parts):
            return state
        resolver = _stateful.Resolver(node.name, self._parameters)
        state = resolver.resolve(state, get_live())
        self._steps += resolver.steps
        return state

    def _parameter_names(self) -> dict[int, str]:
        return {id(tensor): name for name, tensor in self._parameters.items()}

    def _prepare_data(self, node: Node, place: str) -> None:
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
            self._steps.append(lambda: node.assign(self._refill(node.value, value)))

    def _waits_for_tensors(self, node: Node) -> bool:
        return self._restore.deferred and isinstance(node.value, Mapping)

    def _prepare_spare_children(self, node: Node, claimed: set[str]) -> None:
        """A list grows to its stored length, if all that it lacks is data."""
        place = self._places[node.name]
        self.unexpected += [
            self._places[each.name] for each in node.children if self._was_another_object(each)
        ]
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
            self._steps.append(lambda: node.value.extend(items))

    def _was_another_object(self, node: Node) -> bool:
        """Whether it is a second path to an object, and yet has its own values in the snapshot."""
        own = self._places.get(node.name)
        first = None if node.same_as is None else self._places.get(node.same_as.name)
        if own is None or first is None or own == first:
            return False
        return not self._stored.are_equal(first, own)

    def _prepare_tensor(self, tensor: Any, name: str) -> None:
        if self._take(name):
            info = self._stored.tensor(name)
            refuse_meta(name, tensor)
            self._load_plan.add(info, tensor)

    def _prepare_inner_tensors(self, tensor: torch.Tensor, name: str) -> None:
        if not self._take(name):
            return
        value = self._stored.load(name, find_live=_instances.classes_in(lambda: tensor))
        if not inner_tensors_fit(tensor, value):
            raise InvalidArgumentError(
                f"{name!r} is now a {type(tensor).__name__}, and was saved with another class, "
                "dtype or shape; nothing was restored"
            )
        self._steps.append(lambda: fill_inner_tensors(tensor, value))

    def _prepare_module(self, node: Node, place: str) -> None:
        assert node.contents is not None
        used = self._restore.used
        module = ModuleRestore(self._stored, node.contents, place, used)
        if is_new := module.taken - used:
            node.contents.view.get_ready_to_fill()
        for name, tensor in module.to_fill.items():
            self._prepare_tensor(tensor, name)
        if self._take(place) and module.needs_tentative_load:
            self._undo.callback(node.contents.backup().undo)
            self._load_plan.fill(only=set(map(id, module.to_fill.values())))
            for live, stored in module.load_tentatively().items():
                names = parameter_name(place, live), parameter_name(place, stored)
                self._restore.stored_names[names[0]] = names[1]
        # Later on, the loader could come between a forward pass and its backward pass.
        elif place not in used or module.has_values:
            module.read()
            self._steps.append(lambda: self.refused.extend(module.finish()))
        if is_new and self._graph.engines:
            self._without_masters.update(map(id, module.loaded_parameters))
        self.used |= module.taken
        self.missing += module.missing
        self.unexpected += module.unexpected
        self._matched_modules |= {node} if module.taken else set()

    def _prepare_optimizer(self, node: Node, place: str) -> None:
        if dropped := dropped_parts(self._stored, place):
            self.missing += dropped
            return
        names, named = self._parameter_names(), self._graph.named_parameters(self._places)
        optimizer = OptimizerRestore(
            self._stored,
            node,
            place,
            self._parameters,
            second_names={n: names[id(each)] for n, each in named if n not in self._parameters},
            used=self._restore.used,
            by_position=self._restore.by_position,
        )
        self.used |= optimizer.taken
        self.missing += optimizer.missing
        self.unexpected += optimizer.unexpected
        if optimizer.has_work and node.flat:
            self._without_masters -= optimizer.plan_masters(node.flat, self._load_plan)
            self._steps += optimizer.plan_partitions(node.flat, self._load_plan)
        elif optimizer.has_work:
            self._loaded_in_steps.append((optimizer.outlines, self._parameters))
            self._steps.append(optimizer.loader(functools.partial(self._resolved, node)))

    def _prepare_gradients(self) -> None:
        if not self._stored.has(GRADIENTS):
            self.missing.append(GRADIENTS)
            return
        keys = {without_wrappers(key): key for key in self._stored.keys(GRADIENTS)}
        spare = dict.fromkeys(self._stored.children(GRADIENTS))
        changes = []
        for parameter, tensor in self._parameters.items():
            key = keys.get(parameter, parameter)
            spare.pop(name := child_name(GRADIENTS, key), None)
            if tensor.is_leaf and self._take(name):
                changes.append((key, tensor))
        self.unexpected += [name for name in spare if name not in self._restore.used]

        def set_gradients() -> None:
            live = {child_name("", key): tensor for key, tensor in changes}
            saved = self._stored.load(GRADIENTS, like_those_in(live)) if changes else {}
            for key, tensor in changes:
                # An optimizer steps whatever has a gradient, frozen or not.
                is_wanted = key in saved and tensor.requires_grad
                tensor.grad = saved[key].to(tensor.device) if is_wanted else None

        if changes:
            self._loaded_in_steps.append((self._stored.outline(GRADIENTS), self._parameters))
        self._steps.append(set_gradients)


def _is_a_position(node: Node) -> bool:
    """Whether it is a position in a stream of numbers or data, which no other rank can use."""
    return node.kind is Kind.GENERATOR or isinstance(node.value, DataLoader | Dataset | Sampler)


def _has_records(state: Any) -> bool:
    return any(isinstance(part, _instances.Record) for part in _instances.walk(state))
