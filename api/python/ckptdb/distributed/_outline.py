"""Outlines: states with no data in them, which can be pickled and share nothing with the state.

An outline has built-in values, a TensorInfo for each tensor, and a Tagged for any other value.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._layout import TensorInfo


class Tagged(NamedTuple):
    tag: str
    content: Any
    detail: Any

    def __hash__(self) -> int:
        """For a key, whose content is a scalar and whose detail may be anything."""
        return hash((self.tag, self.content))


def _adapt(value: TensorInfo | Tagged, name: str) -> _core.PartsOf | Tagged:
    if isinstance(value, Tagged):
        return value
    return _core.PartsOf(
        value.name, value.tied_to, value.dtype, value.shape, value.kind, value.attributes
    )


def tree_of(outline: Any) -> _core.Tree:
    """For a commit in parts."""
    return _core.Tree.of(outline, _adapt)


def outline_of(state: Any, adapt: Callable[[Any, str], TensorInfo | tuple[str, Any, Any]]) -> Any:
    """`adapt` is as an Adapter, but it gives a tensor's info."""

    def adapt_for_tree(value: Any, name: str) -> _core.PartsOf | tuple[str, Any, Any]:
        adapted = adapt(value, name)
        return _adapt(adapted, name) if isinstance(adapted, TensorInfo) else adapted

    return outline_of_tree(_core.Tree.of(state, adapt_for_tree))


def tensors_by_place(tree: _core.Tree) -> dict[str, TensorInfo]:
    """By where they stand in it. A tensor's own name may be that of a tie, outside the tree."""
    found = {}

    def note(value: TensorInfo | Tagged, name: str) -> _core.PartsOf | Tagged:
        if isinstance(value, TensorInfo):
            found[name] = value
        return _adapt(value, name)

    _core.Tree.of(outline_of_tree(tree), note)
    return found


def outline_of_tree(tree: _core.Tree) -> Any:
    return tree.build({info.name: info for info in map(TensorInfo._make, tree.tensors())}, Tagged)
