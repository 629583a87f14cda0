"""Values that differ between the processes of a job, such as the position of each one's data.

The snapshot is the tree itself. If anything differs, it has None there, and a record with each
process's own values by name.
"""

from collections.abc import Callable
from typing import Any

from .. import _core, _instances
from .._errors import InvalidArgumentError, list_some
from .._run_record import RANKS, RECORD, UNEQUAL
from ..distributed._group import Group
from ..distributed._outline import Tagged
from ..distributed._rank_state import RankOutline

_PROCESSES = "processes"
"""In the record: how many saved the snapshot."""


def children_of(outline: Any) -> dict[Any, Any] | None:
    """By key, index or field. None for a leaf."""
    if isinstance(outline, Tagged):
        if outline.tag == _instances.NAMED_TUPLE:
            return _instances.decode(*outline).fields
        return outline.content if outline.tag == "python.OrderedDict" else None
    if type(outline) in (list, tuple):
        return dict(enumerate(outline))
    return outline if isinstance(outline, dict) else None


def map_leaves(outline: Any, change: Callable[[str, Any], Any], name: str = "") -> Any:
    """A copy with `change(name, leaf)` for each leaf."""
    if children_of(outline) is None:
        return change(name, outline)
    if isinstance(outline, Tagged):
        return outline._replace(content=map_leaves(outline.content, change, name))
    items = outline.items() if isinstance(outline, dict) else enumerate(outline)
    changed = {k: map_leaves(item, change, _core.child_name(name, str(k))) for k, item in items}
    return changed if isinstance(outline, dict) else type(outline)(changed.values())


def leaves_of(outline: Any) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    map_leaves(outline, leaves.setdefault)
    return leaves


def join(outlines: list[RankOutline], unequal: list[str]) -> Any:
    """For a DistributedSave."""
    if len({each.objects[""].digest for each in outlines}) == 1:
        return outlines[0].tree
    first, *others = by_process = [leaves_of(each.tree) for each in outlines]
    for process, leaves in enumerate(others, 1):
        if apart := sorted(leaves.keys() ^ first.keys()):
            raise InvalidArgumentError(
                f"only one of processes 0 and {process} has {list_some(apart)}; nothing was saved"
            )
    names = {name: None for name in first if len({repr(each[name]) for each in by_process}) > 1}
    root = map_leaves(outlines[0].tree, lambda name, leaf: None if name in names else leaf)
    if not names:
        return root
    if not isinstance(root, dict) or RECORD in root:
        raise InvalidArgumentError(
            f"{list_some(list(names))} differ between the processes. To keep each one's, save a "
            f"dict that has no key {RECORD!r}"
        )
    own = {at: {name: leaves[name] for name in names} for at, leaves in enumerate(by_process)}
    return root | {RECORD: {_PROCESSES: len(outlines), UNEQUAL: list(names), RANKS: own}}


def for_this_process(outline: Any, group: Group) -> tuple[Any, bool]:
    """The tree without its record, and whether it has this process's own values."""
    record = outline.get(RECORD) if isinstance(outline, dict) else None
    if not isinstance(record, dict) or _PROCESSES not in record:
        return outline, False
    tree = {key: item for key, item in outline.items() if key != RECORD}
    if record[_PROCESSES] != group.count:
        return tree, False
    return map_leaves(tree, record[RANKS][group.rank].get), True
