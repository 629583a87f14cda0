"""Keeps the ranks that hold one model on one snapshot: all of them go on, or all of them fail."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed
from vllm.distributed import get_pp_group, get_tp_group

from .._errors import ConflictError, Error
from .._snapshot import Snapshot

_T = TypeVar("_T")


def _gathered(value: Any) -> list[Any]:
    values = [value]
    for group in (get_tp_group(), get_pp_group()):
        if group.world_size > 1:
            lists: list[Any] = [None] * group.world_size
            torch.distributed.all_gather_object(lists, values, group=group.cpu_group)
            values = [each for some in lists for each in some]
    return values


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def together(work: Callable[[], _T]) -> _T:
    try:
        result = work()
    except Exception as error:
        _gathered(_describe(error))
        raise
    if failure := next(filter(None, _gathered(None)), None):
        raise Error(f"another rank has failed, with {failure}")
    return result


def change_together(change: Callable[[Callable[[], None]], None]) -> None:
    """`change` calls its argument once, before it changes anything. That call returns only if every
    rank has come as far.
    """
    is_refused = False

    def agree() -> None:
        nonlocal is_refused
        is_refused = True
        together(lambda: None)
        is_refused = False

    try:
        change(agree)
    except Exception as error:
        if not is_refused:  # Otherwise the ranks have all learned of it, and wait no more.
            _gathered(_describe(error))
        raise
    together(lambda: None)


def open_together(open_snapshot: Callable[[], Snapshot]) -> Snapshot:
    """A branch may move while the ranks look it up, and they then look again."""
    for _ in range(10):
        snap = together(open_snapshot)
        if len(seen := set(_gathered((snap.info.id, snap.info.time)))) == 1:
            return snap
    raise ConflictError(f"the ranks see different snapshots, {sorted(each for each, _ in seen)}")
