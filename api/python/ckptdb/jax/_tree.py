"""Pytrees as states. Dicts, lists, tuples and named tuples stay what they are. Any other node
becomes a dict by its keys, or a list, and a variable of Flax NNX becomes its value.
"""

import gc
import sys
import types
from typing import Any

import jax
import numpy as np
from jax.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

from .. import _core, _instances
from .._errors import UnsupportedError

_KEY_FIELDS = {DictKey: "key", FlattenedIndexKey: "key", GetAttrKey: "name", SequenceKey: "idx"}
_ARRAYS = (jax.Array, jax.ShapeDtypeStruct)
_OPAQUE = (*_ARRAYS, type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)


def is_variable(node: object) -> bool:
    return isinstance(node, getattr(sys.modules.get("flax.nnx"), "Variable", ()))


def is_code(leaf: object) -> bool:
    """Such as an activation in a module of Equinox. A store holds no code."""
    return callable(leaf)


def refuse_hidden_arrays(leaf: object, name: str) -> None:
    """Those in an object that is no pytree would be left out, or restored with no sharding."""
    seen, unvisited = {id(leaf)}, _parts_of(leaf)
    while unvisited:
        if isinstance(part := unvisited.pop(), _ARRAYS) or (is_code(leaf) and _is_real(part)):
            raise UnsupportedError(
                f"{name!r} is a {type(leaf).__name__}, which has arrays and is no pytree; register "
                "its class with jax.tree_util, or give its arrays, as nnx.state does"
            )
        if id(part) not in seen:
            seen.add(id(part))
            unvisited += _parts_of(part)


def _is_real(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _parts_of(value: Any) -> list[Any]:
    """What a function refers to is part of the program, and is not looked at."""
    if isinstance(value, _OPAQUE) or hasattr(value, "__wrapped__"):
        return []
    return [value.__self__] if isinstance(value, types.MethodType) else gc.get_referents(value)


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


def state_of(node: Any, name: str = "") -> Any:
    """It has the tree's own arrays."""
    if node is None or (parts := split(node)) is None:
        refuse_hidden_arrays(node, name)
        return None if is_code(node) else node
    children = {k: state_of(each, _core.child_name(name, str(k))) for k, each in parts[0].items()}
    if is_variable(node):
        return children["value"]
    if isinstance(node, tuple):
        kind = type(node) if _instances.is_named_tuple(type(node)) else tuple
        return tuple.__new__(kind, children.values())
    return list(children.values()) if isinstance(node, list) else children
