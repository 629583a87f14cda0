"""A run's snapshot as one rank sees it, with its own values in place of rank 0's."""

import contextlib
from collections.abc import Mapping
from typing import Any

from .. import _core
from .._errors import NotFoundError
from .._instances import FindClass
from .._layout import TensorInfo
from .._loader import load_tree
from .._run_record import (
    GRADIENTS,
    KINDS,
    OWN,
    RANDOM_STATE,
    RANKS,
    RECORD,
    SHARDED_LIKE,
    UNEQUAL,
    own_name,
    paths_to,
)
from .._snapshot import Snapshot
from ..arrays import LibraryName
from ..distributed._group import Group
from ..distributed._outline import Tagged, outline_of_tree, tree_of
from ._graph import SHARED_KINDS, Kind
from ._templates import TemplateOf, load_placed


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
        self.world_size: int = self.recorded("world_size", group.count)
        self.has_other_world_size = self.world_size != group.count
        self._unequal = set(self.recorded(UNEQUAL, ()))
        own = f"{RECORD}/{RANKS}/{group.rank}"
        if not self.has_other_world_size and self.has(own):
            once_here = (*self.recorded(KINDS, {}), GRADIENTS, RANDOM_STATE)
            self._dropped = {name for name in once_here if not self.has(name)}
            self._own, self._children = own, {}
        self.saves: int = self.recorded("saves", 0)
        self.kinds: dict[str, str] = self.recorded(KINDS, {})
        self._sharded_like: dict[str, str] = self.recorded(SHARDED_LIKE, {})
        self.aliases: dict[str, str] = self.recorded("aliases", {})
        shared = {name for name, kind in self.kinds.items() if kind in SHARED_KINDS}
        self._shared = shared.difference(self.recorded(OWN, []))

    def recorded(self, key: str, default: Any) -> Any:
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
        return self._load(self._tree(name), like, framework, find_live)

    def load_of_rank(self, rank: int, name: str) -> Any:
        """Any rank's own value, or None if it had none."""
        for each in (own_name(rank, name), name) if rank == 0 else (own_name(rank, name),):
            with contextlib.suppress(NotFoundError):
                return self._load(self.snap._open().tree(each, []), None, None, None)
        return None

    def outline(self, name: str) -> Any:
        """Of a dict. Its tensors keep their names, so that any part of it can be loaded."""
        outline = outline_of_tree(self._tree(name))
        return outline.content if isinstance(outline, Tagged) else outline

    def load_outline(
        self,
        outline: Any,
        like: TemplateOf | None = None,
        framework: LibraryName = None,
        find_live: FindClass | None = None,
    ) -> Any:
        return self._load(tree_of(outline), like, framework, find_live)

    def may_be_divided(self, name: str) -> bool:
        """Whether it is part of a whole that the ranks may divide between them in any way."""
        if name in self._unequal:
            return False
        kinds = [self.kinds.get(each) for each in paths_to(name)]
        return kinds[-1] in (Kind.TENSOR, Kind.CONTAINER) or any(k in SHARED_KINDS for k in kinds)

    def _load(
        self,
        tree: _core.Tree,
        like: TemplateOf | None,
        framework: LibraryName,
        find_live: FindClass | None,
    ) -> Any:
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
