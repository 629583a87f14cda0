"""What a load hands out in place of values that it does not have. A save refuses these, since
nothing in the new snapshot would tell them from values.
"""

import weakref
from collections.abc import Iterable
from typing import Any

from ._errors import UnsupportedError

GAPS_TAG = "ckptdb.gaps"


class _ListWithGaps(list[Any]):
    """A list from which `include` has left items out. It has None in their places."""

    gaps: list[int]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _TupleWithGaps(tuple[Any, ...]):
    gaps: list[int]

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def with_gaps(items: Iterable[Any], gaps: list[int]) -> Any:
    marked = _TupleWithGaps(items) if isinstance(items, tuple) else _ListWithGaps(items)
    marked.gaps = gaps
    return marked


def plain_container(value: Any) -> list[Any] | tuple[Any, ...] | None:
    """None unless `value` is from `with_gaps`."""
    if isinstance(value, _ListWithGaps | _TupleWithGaps):
        return list(value) if isinstance(value, list) else tuple(value)
    return None


_nominal: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def mark_as_nominal(tensor: Any) -> None:
    """It is empty, and stands for a parameter that a nominal checkpoint has no values for."""
    _nominal[id(tensor)] = tensor


def refuse_unfilled(value: Any) -> None:
    if isinstance(value, _ListWithGaps | _TupleWithGaps):
        if unfilled := [at for at in value.gaps if at < len(value) and value[at] is None]:
            raise UnsupportedError(
                f"its item {unfilled[0]} was left out by include=, and None only stands in for it; "
                "fill it, or to save the None, copy the container with list() or tuple()"
            )
    elif _nominal and id(value) in _nominal:
        raise UnsupportedError(
            "it only stands in for a parameter that a nominal checkpoint has no values for; "
            "replace it with those"
        )
