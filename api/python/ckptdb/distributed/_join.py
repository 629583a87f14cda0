"""Joins the ranks' outlines of a run into that of one snapshot.

The root has every shared object whole, whichever ranks hold its parts, and rank 0's other values.
Under the record, each rank has its state as far as it differs from the root's. Its shared objects
are whole there too, so that the same number of ranks can divide them in another way.
"""

import pickle
from typing import Any

from .._layout import TensorInfo
from .._run_record import (
    GRADIENTS,
    KINDS,
    NON_PERSISTENT,
    OWN,
    RANKS,
    RECORD,
    UNEQUAL,
    own_name,
    paths_to,
    usual_name,
)
from . import _merge
from ._outline import Tagged, tree_of
from ._rank_state import ObjectOutline, RankOutline, Sharing

_ABSENT = object()


class _NoPlaceError(Exception):
    """A state has something else where another rank's object would have to go."""


def _put(into: Any, like: Any, keys: tuple[Any, ...], value: Any, *, is_new: bool) -> Any:
    """Returns `into` with the value at `keys`, and with dicts as in `like` on the way there."""
    if not keys:
        if is_new and into is not _ABSENT:
            raise _NoPlaceError
        return value
    if isinstance(like, Tagged):
        into = like._replace(content=_ABSENT) if into is _ABSENT else into
        if not isinstance(into, Tagged):
            raise _NoPlaceError
        return into._replace(content=_put(into.content, like.content, keys, value, is_new=is_new))
    key, into = keys[0], {} if into is _ABSENT else into
    if type(into) is not type(like) or (not isinstance(into, dict) and key >= len(into)):
        raise _NoPlaceError
    held = into.get(key, _ABSENT) if isinstance(into, dict) else into[key]
    item = _put(held, like[key], keys[1:], value, is_new=is_new)
    if isinstance(into, tuple):
        return (*into[:key], item, *into[key + 1 :])
    into[key] = item
    return into


def without(outline: Any, unequal: set[str]) -> Any:
    """A copy with None for those tensors, whichever rank's they are."""
    tree = tree_of(outline)
    infos = map(TensorInfo._make, tree.tensors())
    kept = {info.name: None if usual_name(info.name) in unequal else info for info in infos}
    return tree.build(kept, Tagged)


def _copy_of(outline: Any) -> Any:
    """A container that stood in two places would be stored as a link."""
    return pickle.loads(pickle.dumps(outline))


class _Whole:
    """One shared object, merged from the outlines of the ranks that have it."""

    def __init__(self, first: ObjectOutline, holder: RankOutline, unequal: set[str]) -> None:
        self.keys, self.sharing = first.keys, first.sharing
        self.holder = holder
        self.content = without(first.content, unequal) if unequal else first.content
        self.has_grown = False
        self.lacks_parts = False
        self._unequal = unequal
        self._versions = {first.digest: first.content}
        self._unmerged: set[bytes] = set()
        self._own: dict[bytes, Any] = {}

    def add(self, other: ObjectOutline) -> None:
        if other.digest in self._versions:
            return
        self._versions[other.digest] = other.content
        part = without(other.content, self._unequal) if self._unequal else other.content
        is_alike = other.sharing is self.sharing
        is_new = not is_alike or not self._names_in(part) <= self._names_in(self.content)
        if is_alike and (whole := _merge.merged(self.sharing, self.content, part)) is not None:
            self.content, self.has_grown = whole, self.has_grown or is_new
        elif self.sharing is not Sharing.WHOLE:
            self._unmerged.add(other.digest)
            self.lacks_parts |= is_new

    def own_version(self, held: ObjectOutline) -> Any:
        """What a rank that holds this must keep for itself, or None if the whole serves."""
        if held.digest not in self._own:
            self._own[held.digest] = self._work_out_own(held)
        return self._own[held.digest]

    def _work_out_own(self, held: ObjectOutline) -> Any:
        part = self._versions[held.digest]
        if held.sharing is Sharing.WHOLE or part is self.content:
            return None
        if held.digest in self._unmerged:
            return part
        if _merge.is_part_of(self.sharing, part, self.content):
            return None
        return _merge.merged(self.sharing, part, self.content) or part

    def _names_in(self, outline: Any) -> set[Any]:
        return _merge.names_in(self.sharing, outline)

    def add_to(self, tree: Any, name: str, value: Any) -> bool:
        """For the state of a rank that lacks it. Returns whether there is a place for it."""
        try:
            _put(tree, self.holder.tree, self.keys, value, is_new=True)
        except _NoPlaceError:
            return False
        kinds = self.holder.tree[RECORD][KINDS]
        for each in kinds.keys() & paths_to(name):
            tree[RECORD][KINDS].setdefault(each, kinds[each])
        return True


def join_run(outlines: list[RankOutline], unequal: list[str]) -> Any:
    """`unequal` names the learned tensors that differ between ranks. It changes the outlines."""
    wholes: dict[str, _Whole] = {}
    blank = set(unequal)
    for outline in outlines:
        for name, held in outline.objects.items():
            if name in wholes:
                wholes[name].add(held)
            else:
                wholes[name] = _Whole(held, outline, blank)

    root = _root_of(outlines[0], wholes, blank)
    record = root[RECORD]
    buffers = list(dict.fromkeys(n for o in outlines for n in o.tree[RECORD].pop(NON_PERSISTENT)))
    record[RANKS], record[NON_PERSISTENT] = {}, list(buffers)
    record[UNEQUAL] = unequal + record[UNEQUAL]
    for rank, outline in enumerate(outlines):
        own = _complete(outline, wholes)
        if rank > 0 or own or unequal:
            record[RANKS][rank] = outline.tree
            record[NON_PERSISTENT] += [
                own_name(rank, name) for name in buffers if not own.isdisjoint(paths_to(name))
            ]
    return root


def _root_of(first: RankOutline, wholes: dict[str, _Whole], unequal: set[str]) -> Any:
    """Its record lists as unequal what the root cannot have whole."""
    root = without(first.tree, unequal) if unequal else _copy_of(first.tree)
    incomplete, is_divided = [], False
    for name, whole in wholes.items():
        if name not in first.objects:
            is_divided = True
            whole.lacks_parts |= not whole.add_to(root, name, whole.content)
        elif whole.sharing is not Sharing.WHOLE:
            is_divided |= whole.has_grown and whole.sharing is Sharing.MODULE
            _put(root, first.tree, whole.keys, whole.content, is_new=False)
        incomplete += [name] if whole.lacks_parts else []
    # Gradients are each rank's own, so rank 0 has none for the other ranks' parameters.
    root[RECORD][UNEQUAL] = incomplete + [GRADIENTS] * (is_divided and GRADIENTS in root)
    return root


def _complete(outline: RankOutline, wholes: dict[str, _Whole]) -> set[str]:
    """Gives a rank's state the objects that it lacks, and those of which it needs its own version.
    Returns the names of the latter.
    """
    tree, own = outline.tree, []
    for name, whole in wholes.items():
        if (held := outline.objects.get(name)) is None:
            whole.add_to(tree, name, whole.content if whole.sharing is Sharing.WHOLE else None)
        elif (version := whole.own_version(held)) is not None:
            _put(tree, tree, held.keys, _copy_of(version), is_new=False)
            own.append(name)
    tree[RECORD][OWN] = own
    return set(own)
