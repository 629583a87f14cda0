"""Pytrees as states. Dicts, lists, tuples and named tuples stay what they are. Any other node
becomes a dict by its keys, or a list, and a variable of Flax NNX becomes its value.
"""

import sys
from typing import Any

import jax
from jax.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

from .. import _instances

_KEY_FIELDS = {DictKey: "key", FlattenedIndexKey: "key", GetAttrKey: "name", SequenceKey: "idx"}


def is_variable(node: object) -> bool:
    return isinstance(node, getattr(sys.modules.get("flax.nnx"), "Variable", ()))


def is_code(leaf: object) -> bool:
    """Such as an activation in a module of Equinox. A store holds no code."""
    return callable(leaf)


def split(node: Any) -> tuple[dict[Any, Any], Any] | None:
    """A node's children by their keys, and the structure that makes a node like it from others.
    None for a leaf.
    """
    if jax.tree_util.all_leaves([node]):
        return None
    is_top = iter([True])
    pairs, structure = jax.tree_util.tree_flatten_with_path(
        node, is_leaf=lambda _: not next(is_top, False)
    )
    return {_plain(key): child for (key,), child in pairs}, structure


def _plain(key: Any) -> Any:
    return getattr(key, _KEY_FIELDS[type(key)]) if type(key) in _KEY_FIELDS else str(key)


def state_of(node: Any) -> Any:
    """It has the tree's own arrays."""
    if node is None or (parts := split(node)) is None:
        return None if is_code(node) else node
    children = {key: state_of(child) for key, child in parts[0].items()}
    if is_variable(node):
        return children["value"]
    if isinstance(node, tuple):
        kind = type(node) if _instances.is_named_tuple(type(node)) else tuple
        return tuple.__new__(kind, children.values())
    return list(children.values()) if isinstance(node, list) else children
