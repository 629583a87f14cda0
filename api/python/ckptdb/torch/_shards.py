"""Finds the DTensors in a state, and loads stored tensors so that they are sharded alike."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from .. import _core, _instances, _tags
from .._layout import TensorInfo
from .._load_plan import LoadPlan
from .._snapshot import Snapshot
from ..arrays._torch import LIBRARY, is_sharded
from ..distributed._outline import tensors_by_place

TemplateOf: TypeAlias = Callable[[str, TensorInfo], Any]
"""Gives a stored tensor, by its place in a tree, the live tensor to be sharded like, if any."""


def forms_of(tensor: Any) -> list[Any]:
    """What a DTensor may have in common with another, from the most to the least."""
    return [(tensor.device_mesh, tensor.placements, tensor.shape), tensor.device_mesh]


def load_shards(snap: Snapshot, tree: _core.Tree, template_of: TemplateOf) -> dict[str, Any]:
    """By name, this rank's shards of each tensor in the tree whose template is a DTensor."""
    plan, loaded = LoadPlan(snap._open), {}
    for place, info in tensors_by_place(tree).items():
        if info.name not in loaded and is_sharded(template := template_of(place, info)):
            dtype = LIBRARY.dtype_of(info)
            with torch.no_grad():
                if template.shape == info.shape:
                    loaded[info.name] = torch.empty_like(template, dtype=dtype)
                else:
                    loaded[info.name] = template.new_zeros(info.shape, dtype=dtype)
            plan.add(info, loaded[info.name])
    plan.fill()
    return loaded


def like_those_in(live: dict[str, Any]) -> TemplateOf | None:
    """Each tensor's template is the live one of its name. None if there is nothing to shard."""
    return (lambda name, _: live.get(name)) if any(map(is_sharded, live.values())) else None


def sharded_in(state: Any) -> dict[str, Any]:
    """The DTensors in a state, by their names in it."""
    found = {}

    def note(value: Any, name: str) -> tuple[str, Any, Any]:
        if is_sharded(value):
            found[name] = value
        elif (tagged := _tags.encode(value)) is not None:
            return tagged
        elif (held := _instances.record_of(value)) is not None:
            return _instances.encode(held)
        return "other", None, None

    _core.Tree.of(state, note)
    return found
