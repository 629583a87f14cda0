"""`average`, the weighted mean of one state_dict over several snapshots."""

import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .._errors import InvalidArgumentError, NotFoundError, UnsupportedError, list_some
from .._layout import TensorInfo, row_major_strides
from .._load_plan import LoadPlan
from .._loader import load_tree
from .._run_record import NON_PERSISTENT, recorded, refuse_unequal
from .._snapshot import Snapshot
from ..arrays._torch import LIBRARY
from ..arrays._torch_flat import boxes_in
from ..distributed._outline import Tagged, outline_of_tree, tensors_by_place, tree_of

_ITEMS_AT_ONCE = 1 << 20


def average(
    snaps: Iterable[Snapshot], *, root: str = "model", weights: Iterable[float] | None = None
) -> dict[str, Any]:
    """Return the mean of the state_dicts at `root`, in which each snapshot counts by its weight.

    `weights` are relative, and by default equal. Each tensor is summed in float64, a piece at a
    time, and keeps its dtype, so the call needs little memory beyond its result. Whatever is not of
    floating point, such as a count of batches, is the last snapshot's. Names, shapes and dtypes
    must be the same in every snapshot, and all of them are checked first.
    """
    snaps = list(snaps) if isinstance(snaps, Iterable) else [snaps]
    if not all(isinstance(each, Snapshot) for each in snaps):
        raise UnsupportedError("average takes a list of open snapshots, from store.snapshot(...)")
    counts = _checked(weights, len(snaps))
    outlines = [_state_dict_of(snap, root) for snap in snaps]
    tensors = [tensors_by_place(tree_of(outline)) for outline in outlines]
    for snap, held in zip(snaps, tensors, strict=True):
        _check_alike(snap, held, snaps[-1], tensors[-1])

    means: dict[str, torch.Tensor] = {}
    by_ties: dict[tuple[str, ...], torch.Tensor] = {}
    for place, last in tensors[-1].items():
        infos = [held[place] for held in tensors]
        if (ties := tuple(info.tied_to for info in infos)) not in by_ties:
            by_ties[ties] = _mean_of(list(zip(snaps, infos, counts, strict=True)))
        means[last.name] = by_ties[ties]
    state: dict[str, Any] = load_tree(
        snaps[-1]._open(), tree_of(outlines[-1]), "torch", filled=means
    )
    return state


def _checked(weights: Iterable[float] | None, count: int) -> list[float]:
    if count == 0:
        raise InvalidArgumentError("average needs at least one snapshot")
    given = [1.0] * count if weights is None else [_weight(each) for each in weights]
    if len(given) != count:
        raise InvalidArgumentError(f"there are {count} snapshots, and {len(given)} weights")
    if not all(map(math.isfinite, given)) or not math.fsum(given) > 0:
        raise InvalidArgumentError(f"weights must be finite, with a positive sum, not {given}")
    return given


def _weight(value: Any) -> float:
    if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
        raise UnsupportedError(f"a weight is a number, not {value!r}")
    return float(value)


def _state_dict_of(snap: Snapshot, root: str) -> Any:
    """Its outline, without the buffers that a Checkpointer adds to a state_dict."""
    refuse_unequal(snap, {root}, "it cannot be averaged")
    tree = snap._open().tree(root, [])
    outline = outline_of_tree(tree)
    entries = outline.content if isinstance(outline, Tagged) else outline
    if not isinstance(entries, dict):
        raise UnsupportedError(f"{root!r} of snapshot {snap.info.id} is no state_dict")
    left_out = set(recorded(snap, NON_PERSISTENT) or ())
    for key, name in zip(list(entries), tree.children(root), strict=True):
        if name in left_out:
            del entries[key]
    if kinds := sorted(set(_encoded_kinds_in(entries))):
        raise UnsupportedError(
            f"snapshot {snap.info.id} has {kinds[0]} tensors, which have no mean"
        )
    return outline


def _encoded_kinds_in(entries: dict[Any, Any]) -> Iterator[str]:
    """The parts of such a tensor mean nothing apart."""
    for value in entries.values():
        if isinstance(value, Tagged) and value.tag in (
            "torch.sparse",
            "torch.quantized",
            "torch.subclass",
        ):
            yield value.tag
        elif isinstance(inner := value.content if isinstance(value, Tagged) else value, dict):
            yield from _encoded_kinds_in(inner)


def _check_alike(
    snap: Snapshot, held: dict[str, TensorInfo], last: Snapshot, wanted: dict[str, TensorInfo]
) -> None:
    ids = snap.info.id, last.info.id
    if apart := sorted(held.keys() ^ wanted.keys()):
        raise NotFoundError(f"only one of snapshots {ids[0]} and {ids[1]} has {list_some(apart)}")
    for place, info in held.items():
        if (info.dtype, info.shape) != ((other := wanted[place]).dtype, other.shape):
            raise InvalidArgumentError(
                f"{place!r} is {info.dtype} {list(info.shape)} in snapshot {ids[0]}, and "
                f"{other.dtype} {list(other.shape)} in snapshot {ids[1]}"
            )


def _read(snap: Snapshot, info: TensorInfo, start: int, into: torch.Tensor) -> None:
    """A run of the tensor's row-major items."""
    plan, done = LoadPlan(snap._open), 0
    for offset, lengths in boxes_in(info.shape, start, start + len(into)):
        box = into[done : (done := done + math.prod(lengths))].view(lengths)
        plan.add_box(info, offset, lengths, box)
    plan.fill()


def _mean_of(sources: list[tuple[Snapshot, TensorInfo, float]]) -> torch.Tensor:
    snap, last, _ = sources[-1]
    mean: torch.Tensor = LIBRARY.allocate(last, last.shape, row_major_strides(last.shape))[0]
    if not (mean.is_floating_point() or mean.is_complex()):
        _read(snap, last, 0, mean.view(-1))
        return mean
    wide = torch.complex128 if mean.is_complex() else torch.float64
    for start in range(0, mean.numel(), _ITEMS_AT_ONCE):
        items = mean.view(-1)[start : start + _ITEMS_AT_ONCE]
        total = torch.zeros_like(items, dtype=wide)
        for snap, info, weight in sources:
            if weight:  # Zero times an infinity would be NaN.
                _read(snap, info, start, items)
                total.add_(items.to(wide), alpha=weight)
        items.copy_(total.div_(math.fsum(weight for _, _, weight in sources)))
    return mean
