"""A run's snapshot as one rank sees it, with its own values in place of rank 0's."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from .. import _core
from .._errors import InvalidArgumentError
from .._instances import FindClass
from .._layout import TensorInfo
from .._load_plan import LoadPlan
from .._loader import load_tree
from .._run_record import GRADIENTS, OWN, RANDOM_STATE, RANKS, RECORD, SHARDED_LIKE, paths_to
from .._snapshot import Snapshot
from ..arrays import LibraryName
from ..arrays._torch import is_sharded
from ..distributed._group import Group
from ..distributed._outline import Tagged, tensors_by_place
from ._graph import SHARED_KINDS, Kind
from ._modules import without_wrappers
from ._templates import TemplateOf, is_template, like_those_in, load_placed


class StoredRun:
    """A snapshot in the training layout. One that has no record of its graph serves too.

    Names are as this rank knows them, wherever its own values are kept.
    """

    def __init__(self, snap: Snapshot, group: Group) -> None:
        snap._framework = None  # Tensors come back as they were, however the store was opened.
        self.snap = snap
        self.group = group
        self._children: dict[str, dict[str, None]] = {}
        self._own = ""
        """Where this rank has a state of its own, if not at the root."""
        self._shared: set[str] = set()
        self._dropped: set[str] = set()
        """What compaction has taken from rank 0 is gone for all."""
        self.is_from_a_checkpointer = RECORD in self.children("")
        self.world_size: int = self._recorded("world_size", group.count)
        self.has_other_world_size = self.world_size != group.count
        own = f"{RECORD}/{RANKS}/{group.rank}"
        if not self.has_other_world_size and self.has(own):
            once_here = (*self._recorded("kinds", {}), GRADIENTS, RANDOM_STATE)
            self._dropped = {name for name in once_here if not self.has(name)}
            self._own, self._children = own, {}
        self.saves: int = self._recorded("saves", 0)
        self.kinds: dict[str, str] = self._recorded("kinds", {})
        self._sharded_like: dict[str, str] = self._recorded(SHARDED_LIKE, {})
        self.aliases: dict[str, str] = self._recorded("aliases", {})
        shared = {name for name, kind in self.kinds.items() if kind in SHARED_KINDS}
        self._shared = shared.difference(self._recorded(OWN, []))

    def _recorded(self, key: str, default: Any) -> Any:
        return self.load(f"{RECORD}/{key}") if self.has(f"{RECORD}/{key}") else default

    def _tree(self, name: str) -> _core.Tree:
        return self.snap._open().tree(self.for_this_rank(name), [])

    def children(self, name: str) -> dict[str, None]:
        """Their names, in order."""
        if name not in self._children:
            tree = self._tree(name)
            self._children[name] = {c: None for c in tree.children(name) if c not in self._dropped}
        return self._children[name]

    def has(self, name: str) -> bool:
        parent = name.rpartition("/")[0]
        return (not parent or self.has(parent)) and name in self.children(parent)

    def holds_objects(self, name: str, *, tensors_too: bool = False) -> bool:
        """Whether it, or anything in it, is of no use without an object to be loaded into."""
        kind = self.kinds.get(name, Kind.DATA)
        if kind == Kind.CONTAINER:
            return any(self.holds_objects(c, tensors_too=tensors_too) for c in self.children(name))
        return kind != Kind.DATA and (tensors_too or kind != Kind.TENSOR)

    def load(
        self,
        name: str,
        like: TemplateOf | None = None,
        framework: LibraryName = None,
        find_live: FindClass | None = None,
    ) -> Any:
        tree = self._tree(name)
        filled = None if like is None else load_placed(self.snap, tree, like)
        return load_tree(self.snap._open(), tree, framework, find_live, filled=filled)

    def shard_templates(self, name: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """By the name of each tensor below `name` that was sharded, the parameter to follow."""
        return {
            tensor[len(name) + 1 :]: parameters.get(parameter)
            for tensor, parameter in self._sharded_like.items()
            if f"{tensor}/".startswith(f"{name}/")
        }

    def are_equal(self, name: str, other: str) -> bool:
        """Whether the two have the same values, and the very same tensors."""
        trees = [self._tree(each) for each in (name, other)]
        infos = [TensorInfo._make(fields) for tree in trees for fields in tree.tensors()]
        ties = {info.name: info.tied_to for info in infos}
        return len({repr(tree.build(ties, Tagged)) for tree in trees}) == 1

    def keys(self, name: str) -> list[str]:
        return self._tree(name).keys()

    def tensor(self, name: str) -> TensorInfo:
        return TensorInfo._make(self.snap._open().tensor(self.for_this_rank(name)))

    def for_this_rank(self, name: str) -> str:
        if not self._own or self._shared.intersection(paths_to(name)):
            return name
        return f"{self._own}/{name}" if name else self._own

    def add_to_page_check(self, plan: LoadPlan, name: str, parameters: Mapping[str, Any]) -> None:
        """Has the plan check the tensors below `name`. Below a child that is named for a sharded
        parameter, a tensor of that parameter's shape is checked only where this rank holds it.
        """
        sharded = {_core.child_name("", n): p for n, p in parameters.items() if is_sharded(p)}
        if not sharded:
            for fields in self._tree(name).tensors():
                plan.add_to_page_check(fields[0])
            return
        for below, info in tensors_by_place(self._tree(name)).items():
            like = sharded.get(below.partition("/")[0])
            plan.add_to_page_check(
                info.name, like if getattr(like, "shape", 0) == info.shape else None
            )

    def optimizer(
        self,
        name: str,
        live: list[dict[str, torch.Tensor]],
        parameters: Mapping[str, torch.Tensor],
        find_live: FindClass,
        *,
        follows_parameters: bool,
    ) -> tuple[Any, Callable[[list[str]], dict[str, Any]]]:
        """All but its parameters' state, and a function that loads that: None where it has none.

        `live` is the parameters of each group that it will be loaded into, of all `parameters`.
        `follows_parameters` says that its loader would move the state to their devices.
        """
        if f"{name}/class" not in self.children(name):
            raise InvalidArgumentError(
                f"{name!r} was not saved by a Checkpointer; give it to load_state_dict instead"
            )
        under = f"{name}/state"
        parts = {key: _core.child_name(name, key) for key in self.keys(name) if key != "state"}
        stored = {
            key: self.load(
                part, like_those_in(self.shard_templates(part, parameters)), None, find_live
            )
            for key, part in parts.items()
        }
        known = {each for group in stored["param_groups"] for each in group["params"]}
        stored["state"] = {
            key: self.load(_core.child_name(under, key))
            for key in self.keys(under)
            if key not in known
        }
        if stored.pop("by_position", False):
            key_of = self._by_position(name, stored, live)
        else:
            key_of = {without_wrappers(each): each for each in known}
            for group in stored["param_groups"]:
                group["params"] = list(map(without_wrappers, group["params"]))

        templates = {
            _core.child_name("", str(key_of.get(parameter, parameter))): tensor
            for group in live
            for parameter, tensor in group.items()
            if is_sharded(tensor) or (follows_parameters and is_template(tensor))
        }

        def like_its_parameter(below: str, info: TensorInfo) -> Any:
            return templates.get(below.partition("/")[0]) if info.shape else None

        def slots(wanted: list[str]) -> dict[str, Any]:
            # Another system's tensors have no kind, and would come back as arrays.
            framework: LibraryName = None if self.is_from_a_checkpointer else "torch"
            state = (
                self.load(under, like_its_parameter if templates else None, framework, find_live)
                if wanted
                else {}
            )
            return {each: state.get(key_of.get(each, each)) for each in wanted}

        return stored, slots

    def _by_position(
        self, name: str, stored: Any, live: list[dict[str, torch.Tensor]]
    ) -> dict[str, Any]:
        """Gives an optimizer from a file without names the live ones, and maps them to its keys."""
        groups = stored["param_groups"]
        keys = [key for group in groups for key in group["params"]]
        parameters = [item for group in live for item in group.items()]
        if (len(groups), len(keys)) != (len(live), len(parameters)):
            raise InvalidArgumentError(
                f"{name!r} was saved with {len(keys)} parameters in {len(groups)} groups, "
                f"and now has {len(parameters)} in {len(live)}; nothing was restored"
            )
        for key, (parameter, tensor) in zip(keys, parameters, strict=True):
            state = _core.child_name(f"{name}/state", str(key))
            for fields in self.snap._open().tree(state, []).tensors() if self.has(state) else ():
                if (slot := TensorInfo._make(fields)).shape != tensor.shape:
                    raise InvalidArgumentError(
                        f"{slot.name!r} is {list(slot.shape)}, but {parameter!r} is in its place "
                        f"and is {list(tensor.shape)}; nothing was restored"
                    )
        for group, named in zip(groups, live, strict=True):
            group["params"] = list(named)
        return {parameter: key for key, (parameter, _) in zip(keys, parameters, strict=True)}
