"""An optimizer's state in a run's snapshot, with its parameters under the live ones' names."""

from collections.abc import Mapping
from typing import Any

import torch

from .. import _core
from .._errors import InvalidArgumentError, NotFoundError
from .._instances import FindClass
from .._layout import TensorInfo
from .._run_record import MASTERS
from ..arrays import LibraryName
from ..arrays._torch import is_sharded
from ._graph import tensor_name
from ._modules import without_wrappers
from ._stored_run import StoredRun
from ._templates import is_template, like_those_in


class StoredOptimizer:
    def __init__(
        self,
        run: StoredRun,
        name: str,
        live: list[dict[str, torch.Tensor]],
        parameters: Mapping[str, torch.Tensor],
        find_live: FindClass,
        *,
        by_position: bool = False,
    ) -> None:
        """`live` is the parameters of each group that it will be loaded into, of all `parameters`.
        With `by_position` it may be a plain state_dict, whose parameters are in that order.
        """
        is_named = f"{name}/class" in run.children(name)
        if not is_named and not by_position:
            raise InvalidArgumentError(
                f"{name!r} was not saved by a Checkpointer; give it to load_state_dict instead"
            )
        self._run, self._name, self._live, self._find_live = run, name, live, find_live
        self._under = f"{name}/state"
        keys = run.keys(name)
        self.has_masters = MASTERS in keys
        parts = {key: _core.child_name(name, key) for key in keys if key not in ("state", MASTERS)}
        self.header = header = {
            key: run.load(
                part, like_those_in(run.shard_templates(part, parameters)), None, find_live
            )
            for key, part in parts.items()
        }
        """Its state_dict, without the state of its parameters."""
        known = {each for group in header["param_groups"] for each in group["params"]}
        self._state = run.outline(self._under)
        others = {key: each for key, each in self._state.items() if key not in known}
        header["state"] = run.load_outline(others)
        if header.pop("by_position", False) or not is_named:
            self._key_of = self._pair_by_position()
        else:
            self._key_of = {without_wrappers(each): each for each in known}
            for group in header["param_groups"]:
                group["params"] = list(map(without_wrappers, group["params"]))

    def follow_ties(self, second_names: Mapping[str, str]) -> None:
        """A parameter that has no state under its own name takes that of a name which it is tied
        to, now or in the snapshot. So a stage with the head gets the moments of the embedding.
        """
        listed = dict.fromkeys(name for group in self._live for name in group)
        if not (lacking := [name for name in listed if name not in self._key_of]):
            return
        spare = [name for name in self._key_of if name not in listed]
        sources = {second_names[name]: name for name in spare if name in second_names}
        by_tie = {self._tie_of(name): name for name in spare}
        for name in lacking:
            tie = self._tie_of(name)
            if source := sources.get(name) or (tie and by_tie.pop(tie, None)):
                self._key_of[name] = self._key_of[source]
                for group in self.header["param_groups"]:
                    group["params"] += [name] if source in group["params"] else []

    def _tie_of(self, parameter: str) -> str | None:
        try:
            return self._run.tensor(tensor_name(parameter)).tied_to
        except NotFoundError:
            return None

    def has_state_for(self, parameter: str) -> bool:
        return bool(self._state.get(self._key_of.get(parameter, parameter)))

    def slots(self, wanted: list[str], *, follows_parameters: bool) -> dict[str, Any]:
        """Loads the state of these parameters: None where it has none. `follows_parameters` says
        that the optimizer's loader would move the state to their devices.
        """
        outlines = self.outlines(wanted)
        templates = {
            _core.child_name("", parameter): tensor
            for group in self._live
            for parameter, tensor in group.items()
            if is_sharded(tensor) or (follows_parameters and is_template(tensor))
        }

        def like_its_parameter(below: str, info: TensorInfo) -> Any:
            return templates.get(below.partition("/")[0]) if info.shape else None

        # Another system's tensors have no kind, and would come back as arrays.
        framework: LibraryName = None if self._run.is_from_a_checkpointer else "torch"
        like = like_its_parameter if templates else None
        slots: dict[str, Any] = self._run.load_outline(outlines, like, framework, self._find_live)
        return slots

    def outlines(self, wanted: list[str]) -> dict[str, Any]:
        """As `slots`, with a TensorInfo for each tensor."""
        return {each: self._state.get(self._key_of.get(each, each)) for each in wanted}

    def masters(self) -> dict[str, TensorInfo]:
        stored = self._run.outline(f"{self._name}/{MASTERS}") if self.has_masters else {}
        return {name: stored[key] for name, key in self._key_of.items() if key in stored}

    def _pair_by_position(self) -> dict[str, Any]:
        """Gives an optimizer from a file without names the live ones, and maps them to its keys."""
        groups, run = self.header["param_groups"], self._run
        keys = [key for group in groups for key in group["params"]]
        parameters = [item for group in self._live for item in group.items()]
        if (len(groups), len(keys)) != (len(self._live), len(parameters)):
            raise InvalidArgumentError(
                f"{self._name!r} was saved with {len(keys)} parameters in {len(groups)} groups, "
                f"and now has {len(parameters)} in {len(self._live)}; nothing was restored"
            )
        for key, (parameter, tensor) in zip(keys, parameters, strict=True):
            state = _core.child_name(self._under, str(key))
            for fields in run.snap._open().tree(state, []).tensors() if run.has(state) else ():
                if (slot := TensorInfo._make(fields)).shape not in (tensor.shape, ()):
                    raise InvalidArgumentError(
                        f"{slot.name!r} is {list(slot.shape)}, but {parameter!r} is in its place "
                        f"and is {list(tensor.shape)}; nothing was restored"
                    )
        for group, named in zip(groups, self._live, strict=True):
            group["params"] = list(named)
        return {parameter: key for key, (parameter, _) in zip(keys, parameters, strict=True)}
