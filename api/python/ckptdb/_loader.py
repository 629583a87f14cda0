"""Makes new arrays for stored tensors, as copies or as mappings. Tied names share one memory."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _adapter, _core, _tags
from ._instances import FindClass
from ._layout import TensorInfo, is_row_major, saved_strides
from .arrays import Library, LibraryName, for_kind


def destination(
    info: TensorInfo, shape: Sequence[int], address: int, strides: Sequence[int]
) -> _core.Tensor:
    """New memory as somewhere to read into. Strides count items."""
    in_bytes = [stride * info.item_size for stride in strides]
    return _core.Tensor(info.dtype, shape, address, in_bytes, writable=True, untouched=True)


def _wrap(buffer: Any, tie: list[TensorInfo], framework: LibraryName) -> dict[Library, Any]:
    strides = saved_strides(tie[0])
    return {
        (library := for_kind(framework, info.kind)): library.wrap(buffer, info, strides)
        for info in tie
    }


def _allocate(tie: list[TensorInfo], framework: LibraryName) -> tuple[dict[Library, Any], int]:
    first = tie[0]
    library = for_kind(framework, first.kind)
    if all(for_kind(framework, info.kind) is library for info in tie):
        tensor, address = library.allocate(first, first.shape, saved_strides(first))
        return {library: tensor}, address
    buffer = np.empty(max(math.prod(first.shape), 1) * first.item_size, np.uint8)
    return _wrap(buffer, tie, framework), buffer.ctypes.data


def _assign_names(
    plain: dict[Library, Any],
    tie: list[TensorInfo],
    framework: LibraryName,
    tensors: dict[str, Any],
) -> None:
    """Gives each name its tensor. Names that are alike in every way get the very same object."""
    unlike: list[TensorInfo] = []
    for info in tie:
        for earlier in unlike:
            if (earlier.kind, earlier.attributes) == (info.kind, info.attributes):
                tensors[info.name] = tensors[earlier.name]
                break
        else:
            library = for_kind(framework, info.kind)
            tensors[info.name] = library.with_attributes(plain[library], info)
            unlike.append(info)
            if "nominal" in info.attributes and 0 in info.shape:
                _adapter.placeholders[id(tensors[info.name])] = tensors[info.name]


def _can_be_mapped(info: TensorInfo) -> bool:
    """Pages are row-major, so a permuted tensor gets its order back only by a copy."""
    return 0 not in info.shape and is_row_major(info)


def load_tensors(
    snapshot: _core.Snapshot,
    infos: Iterable[TensorInfo],
    framework: LibraryName,
    mmap: bool,
    verify: bool,
    forms_to_map: Sequence[tuple[TensorInfo, list[str]]] = (),
) -> dict[str, Any]:
    """Each of these tensors by name, and a mapping for each untied name that goes with a form."""
    # A tie is the names that share one piece of memory. Most have it to themselves.
    ties: defaultdict[str, list[TensorInfo]] = defaultdict(list)
    for info in infos:
        ties[info.tied_to].append(info)

    tensors: dict[str, Any] = {}
    to_map: list[str] = []
    to_read: list[tuple[str, _core.Tensor, list[tuple[int, int, int]]]] = []
    for holder, tie in ties.items():
        first = tie[0]
        if mmap and _can_be_mapped(first):
            to_map.append(holder)
        else:
            plain, address = _allocate(tie, framework)
            _assign_names(plain, tie, framework, tensors)
            into = destination(first, first.shape, address, saved_strides(first))
            to_read.append((holder, into, []))
    snapshot.read(to_read)

    # One call, since `private_memory_limit` bounds each.
    untied = [name for _, names in forms_to_map for name in names]
    mappings = iter(snapshot.map(to_map + untied, verify))
    for holder in to_map:
        _assign_names(
            _wrap(next(mappings), ties[holder], framework), ties[holder], framework, tensors
        )
    for form, names in forms_to_map:
        library, strides = for_kind(framework, form.kind), saved_strides(form)
        for name in names:
            tensors[name] = library.with_attributes(
                library.wrap(next(mappings), form, strides), form
            )
        if library.is_immutable:
            tensors.update((name, library.finished(tensors[name], form)) for name in names)
    for tie in ties.values():
        for info in tie:
            if (library := for_kind(framework, info.kind)).is_immutable:
                tensors[info.name] = library.finished(tensors[info.name], info)
    return tensors


def load_tree(
    snapshot: _core.Snapshot,
    tree: _core.Tree,
    framework: LibraryName = None,
    find_live: FindClass | None = None,
    *,
    mmap: bool = False,
    verify: bool = False,
    infos: Iterable[TensorInfo] | None = None,
    filled: Mapping[str, Any] | None = None,
) -> Any:
    """The state that a tree describes. `infos` replaces the tree's own account of its tensors, and
    `filled` has by name the tensors that have been read already.
    """
    to_map: list[tuple[TensorInfo, list[str]]] = []
    if infos is None and mmap and not filled:
        # A model repeats a few forms many times. A TensorInfo for each tensor, and the garbage
        # collector's passes over them, would take longer than the mapping.
        forms, tied = tree.forms()
        infos = others = [TensorInfo._make(fields) for fields in tied]
        for fields, names in forms:
            if _can_be_mapped(form := TensorInfo._make(fields)):
                to_map.append((form, names))
            else:
                others += (form._replace(name=name, tied_to=name) for name in names)
    elif infos is None:
        infos = map(TensorInfo._make, tree.tensors())
    if filled:
        infos = (info for info in infos if info.name not in filled)
    tensors = load_tensors(snapshot, infos, framework, mmap, verify, to_map)
    tensors.update(filled or {})
    return tree.build(tensors, functools.partial(_tags.decode, framework, find_live=find_live))
