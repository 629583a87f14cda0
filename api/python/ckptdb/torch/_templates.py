"""Loads stored tensors so that they are placed like live ones, with no whole copy on the host.

A template is a live tensor that is sharded, or on a GPU.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from .. import _core, _instances, _tags
from .._layout import TensorInfo, saved_strides
from .._load_plan import LoadPlan
from .._snapshot import Snapshot
from ..arrays._torch import KINDS, LIBRARY, is_on_gpu, is_sharded
from ..arrays._torch_flat import FlatShard
from ..distributed._outline import tensors_by_place, tree_of

TemplateOf: TypeAlias = Callable[[str, TensorInfo], Any]
"""Gives a stored tensor, by its place in a tree, the live tensor to be placed like, if any."""


def forms_of(tensor: Any) -> list[Any]:
    """What a sharded tensor may have in common with another, from the most to the least."""
    if isinstance(tensor, FlatShard):
        return [(tensor.holders, tensor.shape, tensor.start, len(tensor.items))]
    return [(tensor.device_mesh, tensor.placements, tensor.shape), tensor.device_mesh]


def is_template(value: object) -> bool:
    return is_sharded(value) or is_on_gpu(value)


def _empty_like(template: Any, info: TensorInfo) -> torch.Tensor | None:
    dtype = LIBRARY.dtype_of(info)
    if isinstance(template, FlatShard):
        fits = template.shape == info.shape
        return template.with_items(torch.empty_like(template.items, dtype=dtype)) if fits else None
    if is_sharded(template):
        if template.shape == info.shape:
            return torch.empty_like(template, dtype=dtype)
        sharded: torch.Tensor = template.new_zeros(info.shape, dtype=dtype)
        return sharded
    # Whatever has another shape, as a step count does, may belong on the host.
    if template.shape != info.shape or info.kind not in KINDS.values():
        return None
    empty = torch.empty_strided(
        info.shape, saved_strides(info), dtype=dtype, device=template.device
    )
    on_gpu: torch.Tensor = LIBRARY.with_attributes(empty, info)
    return on_gpu


def load_placed(snap: Snapshot, tree: _core.Tree, template_of: TemplateOf) -> dict[str, Any]:
    """By name, each tensor in the tree that has a template, or this rank's shards of it."""
    plan, loaded = LoadPlan(snap._open), {}
    by_tie: dict[str, torch.Tensor] = {}
    for place, info in tensors_by_place(tree).items():
        if info.name not in loaded and is_template(template := template_of(place, info)):
            if is_on_gpu(template) and info.tied_to in by_tie:
                loaded[info.name] = by_tie[info.tied_to]
                continue
            with torch.no_grad():
                empty = _empty_like(template, info)
            if empty is not None:
                plan.add(info, empty)
                loaded[info.name] = by_tie[info.tied_to] = empty
    plan.fill()
    return loaded


def add_to_page_check(plan: LoadPlan, outline: Any, parameters: Mapping[str, Any]) -> None:
    """Has the plan check an outline's tensors. Below a child that is named for a sharded parameter,
    a tensor of that parameter's shape is checked only where this rank holds it.
    """
    sharded = {_core.child_name("", n): p for n, p in parameters.items() if is_sharded(p)}
    for below, info in tensors_by_place(tree_of(outline)).items():
        like = sharded.get(below.partition("/")[0])
        plan.add_to_page_check(info.name, like if getattr(like, "shape", 0) == info.shape else None)


def like_those_in(
    live: dict[str, Any], counts: Callable[[Any], bool] = is_template
) -> TemplateOf | None:
    """Each tensor's template is the live one of its name, if that `counts`. None if none does."""
    templates = {name: each for name, each in live.items() if counts(each)}
    return (lambda name, _: templates.get(name)) if templates else None


def templates_in(state: Any, counts: Callable[[Any], bool] = is_template) -> dict[str, Any]:
    """The values in a state that count, by their names in it."""
    found = {}

    def note(value: Any, name: str) -> tuple[str, Any, Any]:
        if counts(value):
            found[name] = value
        elif (tagged := _tags.encode(value)) is not None:
            return tagged
        elif (held := _instances.record_of(value)) is not None:
            return _instances.encode(held)
        return "other", None, None

    _core.Tree.of(state, note)
    return found
