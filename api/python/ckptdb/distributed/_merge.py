"""Merges two ranks' outlines of one module or optimizer. The first one's values win."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from .._run_record import MASTERS
from ._outline import Tagged
from ._rank_state import Sharing

_BY_PARAMETER = ("state", MASTERS)
_NAMES = ("params", "param_names")


def merged(sharing: Sharing, first: Any, other: Any) -> Any:
    """None if names do not say how the two fit together."""
    if sharing is Sharing.OPTIMIZER:
        return _merged_optimizers(first, other)
    return _union(first, other) if sharing is Sharing.MODULE else first


def is_part_of(sharing: Sharing, part: Any, whole: Any) -> bool:
    """Whether `whole`, which it has been merged into, has all of its values."""
    if sharing is Sharing.MODULE:
        return _has_items(whole, part)
    return sharing is Sharing.WHOLE or all(
        _has_items(whole.get(key, {}), part.get(key, {})) for key in _BY_PARAMETER
    )


def names_in(sharing: Sharing, outline: Any) -> set[Any]:
    """Those of a module's entries, or of an optimizer's parameters."""
    if sharing is Sharing.OPTIMIZER:
        groups = _items(outline).get("param_groups", ())
        return {name for group in groups for name in group["params"]}
    return set(_items(outline))


def _items(outline: Any) -> dict[Any, Any]:
    content = outline.content if isinstance(outline, Tagged) else outline
    return content if isinstance(content, dict) else {}


def _has_items(whole: Any, part: Any) -> bool:
    # By their text, in which NaN equals itself and 1 is not True.
    held = _items(whole)
    return all(key in held and repr(held[key]) == repr(item) for key, item in _items(part).items())


def _union(first: Any, other: Any) -> Any:
    items = _items(first) | {k: item for k, item in _items(other).items() if k not in _items(first)}
    if not isinstance(first, Tagged):
        return items
    # A state_dict's detail has the version of each submodule.
    has_details = isinstance(other, Tagged) and first.detail and other.detail
    detail = _union(first.detail, other.detail) if has_details else first.detail
    return Tagged(first.tag, items, detail)


def _goes_by_names(optimizer: Any) -> bool:
    """LBFGS keeps flat vectors over all parameters. State under any other key may do the like."""
    return (
        isinstance(optimizer, dict)
        and optimizer.keys() - {MASTERS} == {"class", "state", "param_groups"}
        and optimizer["class"] != "LBFGS"
    )


def _by_options(groups: list[dict[str, Any]]) -> Iterator[tuple[tuple[str, int], dict[str, Any]]]:
    """A stage may lack a group, so groups pair off by their options, and only then by order."""
    seen: Counter[str] = Counter()
    for group in groups:
        options = repr({key: value for key, value in group.items() if key not in _NAMES})
        seen[options] += 1
        yield (options, seen[options]), group


def _merged_optimizers(first: Any, other: Any) -> Any:
    if not (_goes_by_names(first) and _goes_by_names(other)) or first["class"] != other["class"]:
        return None
    groups = dict(_by_options(first["param_groups"]))
    for key, group in _by_options(other["param_groups"]):
        held = groups.get(key, group)
        names = list(dict.fromkeys(held["params"] + group["params"]))
        groups[key] = held | {each: list(names) for each in _NAMES if each in held}
    listed = [name for group in groups.values() for name in group["params"]]
    if len(set(listed)) < len(listed):
        return None  # The ranks have other options for one parameter.
    states = {
        key: _union(first.get(key, {}), other.get(key, {}))
        for key in _BY_PARAMETER
        if key in first or key in other
    }
    return {**first, "param_groups": list(groups.values()), **states}
