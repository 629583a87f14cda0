"""One optimizer's part in a restore: its state is matched to its parameters by their names."""

import functools
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch

from .. import _instances
from .._core import child_name
from .._load_plan import LoadPlan
from .._run_record import MASTERS
from . import _optimizers
from ._flat_optimizer import FlatOptimizer
from ._graph import Node
from ._stored_optimizer import StoredOptimizer
from ._stored_run import StoredRun

Step = Callable[[], object]


def dropped_parts(run: StoredRun, place: str) -> list[str]:
    """What compaction has dropped of an optimizer that it has not dropped whole."""
    parts = (f"{place}/state", f"{place}/param_groups") if run.has(f"{place}/class") else ()
    return [part for part in parts if not run.has(part)]


class OptimizerRestore:
    """Making one matches the names, and changes nothing."""

    def __init__(
        self,
        run: StoredRun,
        node: Node,
        place: str,
        parameters: Mapping[str, torch.Tensor],
        *,
        second_names: Mapping[str, str],
        used: Container[str],
        by_position: bool,
    ) -> None:
        """`parameters` are by their stored names, and `second_names` gives that name for each other
        name of a tied one. What is `used` has been loaded before.
        """
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self.taken = {place}
        self._run, self._node, self._place, self._parameters = run, node, place, parameters
        self._is_first = place not in used
        self._names = {id(tensor): name for name, tensor in parameters.items()}
        self._local = _optimizers.local_part(node.value, run.group.count)
        self._live = _optimizers.names_in(node.flat or self._local, node.name, self._names)
        tensors = [{name: parameters[name] for name in group} for group in self._live]
        self._current = {} if node.flat else self._local.state_dict()  # Now, since it may raise.
        self._stored = StoredOptimizer(
            run,
            place,
            tensors,
            parameters,
            _instances.classes_in(lambda: (self._current, tensors)),
            by_position=by_position and not node.flat,
        )
        self._stored.follow_ties(second_names)
        inner = node.flat.inner if node.flat else node.value
        _optimizers.check_fits(inner, node.name, self._live, self._stored.header)
        self._wanted = self._match_parameters(used, second_names)
        if self.has_work and self._stored.has_masters and not node.flat:
            self.unexpected.append(f"{place}/{MASTERS}")

    @property
    def has_work(self) -> bool:
        return self._is_first or bool(self._wanted)

    @property
    def outlines(self) -> Any:
        """Of the state that is still to be loaded, by its parameters' names."""
        return self._stored.outlines(self._wanted)

    def _match_parameters(self, used: Container[str], second_names: Mapping[str, str]) -> list[str]:
        """Returns the names of those whose state is still to be loaded."""
        header, place = self._stored.header, self._place
        saved = {name for group in header["param_groups"] for name in group["params"]}
        listed = [name for group in self._live for name in group]

        def name_of(parameter: str) -> str:
            return child_name(f"{place}/state", parameter)

        def is_idle(parameter: str) -> bool:
            # DeepSpeed takes frozen parameters out of an optimizer, and PyTorch leaves them in.
            is_frozen = not getattr(self._parameters.get(parameter), "requires_grad", True)
            return is_frozen and not self._stored.has_state_for(parameter)

        self.missing += [name_of(n) for n in listed if n not in saved and not is_idle(n)]
        # A group that was split, or made of several, has no one set of options to go back to.
        self.missing += [
            f"{place}/param_groups/{at}"
            for at, group in enumerate(self._live)
            if saved.intersection(group) and _optimizers.source_of(at, self._live, header) is None
        ]
        # Two stages each step their own copy of a tie, and keep equal moments for it.
        copies = {name for name, first in second_names.items() if first in saved}
        others = sorted(saved.difference(listed, copies))
        spare = (name_of(name) for name in others if not is_idle(name))
        self.unexpected += [name for name in spare if name not in used]
        self.taken.update(name_of(name) for name in listed if name in saved)
        return [name for name in listed if name in saved and name_of(name) not in used]

    def loader(self, resolve: Callable[[Any, Callable[[], Any]], Any]) -> Step:
        """For an optimizer of whole parameters. `resolve` puts live objects into its header."""
        local, stored, optimizer = self._local, self._stored, self._node.value
        header = resolve(stored.header, lambda: _optimizers.live_like(self._current, stored.header))

        def load() -> None:
            follows = not _optimizers.has_own_loader(local)
            slots = stored.slots(self._wanted, follows_parameters=follows)
            _optimizers.load(local, self._current, self._live, header, slots, whole=self._is_first)
            if local is not optimizer:
                _optimizers.copy_options(local, optimizer)

        return load

    def plan_masters(self, flat: FlatOptimizer, plan: LoadPlan) -> set[int]:
        """Returns the ids of the parameters whose masters the snapshot has."""
        stored = self._stored.masters()
        live = {name: shard for name, shard in flat.masters(self._names).items() if name in stored}
        for name, shard in live.items():
            plan.add(stored[name], shard)
        return {id(self._parameters[name]) for name in live}

    def plan_partitions(self, flat: FlatOptimizer, plan: LoadPlan) -> list[Step]:
        """Returns the steps that follow the plan's fill."""
        slots = {name: each or {} for name, each in self.outlines.items()}
        load = functools.partial(self._run.load_outline, framework="torch")
        steps = flat.plan_state(self._node.name, self._names, slots, plan, load)
        return [*steps, lambda: flat.load_options(self._live, self._stored.header)]
