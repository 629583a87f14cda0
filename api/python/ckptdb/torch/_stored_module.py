"""A state_dict in a snapshot, matched against a module before anything is loaded."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from .. import _core, _instances
from .._errors import UnsupportedError, list_some
from .._instances import Record
from .._layout import TensorInfo
from .._loader import load_tree
from .._run_record import NON_PERSISTENT, recorded
from .._snapshot import Snapshot
from ..arrays._torch import is_sharded
from ..distributed._outline import Tagged, outline_of_tree, tree_of
from ._modules import ModuleContents, prefixes_of, without_wrappers
from ._selection import Selection
from ._templates import like_those_in, load_placed


class StoredModule:
    """Its names are the module's dotted ones, with no wrapper's part."""

    def __init__(
        self,
        snap: Snapshot,
        root: str,
        contents: ModuleContents,
        place: str,
        selection: Selection | None = None,
    ) -> None:
        """`place` is what the caller calls `root`, which differs for one rank's own values."""
        self._snap = snap
        self._contents = contents
        self._selection = selection or Selection()
        tree = snap._open().tree(root, [])
        outline, self._metadata = outline_of_tree(tree), None
        if isinstance(outline, Tagged):
            self._metadata = outline.detail if outline.tag == "python.OrderedDict" else None
            outline = outline.content

        by_key = {entry.key: name for name, entry in contents.entries.items()}
        keys = tree.keys()
        names = [
            key if key in contents.entries else by_key.get(key) or without_wrappers(key)
            for key in keys
        ]
        self._is_of_ddp = any(
            n != without_wrappers(key) for n, key in zip(names, keys, strict=True)
        )
        self._outlines: dict[str, Any] = dict(
            zip(names, outline.values() if keys else (), strict=True)
        )
        self._stored_names = dict(zip(names, tree.children(root), strict=False))
        self.places = dict(zip(names, tree.children(place), strict=False))
        """The name of each entry in the snapshot, as the caller knows it."""
        self.excluded: set[str] = set()
        """The module's entries that are to be left as they are."""
        if selection is not None:
            self._select(selection)

        self.direct: dict[str, TensorInfo] = {}
        """What can be read straight into a parameter or buffer, since no hook could change it."""
        self.indirect: dict[str, str] = {}
        """What the module's own loader has to be given, and the stored entry for each."""
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self._match()

    def _select(self, selection: Selection) -> None:
        entries = self._contents.entries
        renamed = filter(None, map(selection.name_for, self._outlines))
        selection.check_globs([*entries, *renamed])
        self.excluded = set(filter(selection.excludes, entries))
        self._old_names = selection.names_for(self._outlines)
        for by_name in (self._outlines, self._stored_names, self.places):
            selected = {name: by_name[old] for name, old in self._old_names.items()}
            by_name.clear()
            by_name.update(selected)

    def _match(self) -> None:
        contents, spare = self._contents, dict(self._outlines)
        if spare.keys() - contents.entries.keys() or any(
            not entry.is_persistent for entry in contents.entries.values()
        ):
            spare = {name: each for name, each in spare.items() if not self._is_left_out(name)}
        found = {id(entry.value): name for name, entry in contents.entries.items() if name in spare}
        for name, (_, value, is_persistent) in contents.entries.items():
            is_own = contents.is_own(value)
            if name in self.excluded:
                continue
            if not is_persistent:
                if value.is_meta and isinstance(self._outlines.get(name), TensorInfo):
                    self.direct[name] = self.info(name)
                    spare.pop(name, None)
            elif name in spare:
                if (
                    isinstance(spare.pop(name), TensorInfo)
                    and is_own
                    and not contents.is_hooked(name)
                ):
                    self.direct[name] = self.info(name)
                else:
                    self.indirect[name] = name
            elif is_own and id(value) in found:
                # One name of a tie is enough.
                if contents.is_hooked(name):
                    self.indirect[name] = found[id(value)]
            elif not nn.parameter.is_lazy(value):
                self.missing.append(name)
        self.unexpected = list(spare)

    def _is_left_out(self, name: str) -> bool:
        """Whether it was a non-persistent buffer, which no state_dict would have held."""
        if self._non_persistent is not None:
            return self._stored_names[name] in self._non_persistent
        # A run that did not list them is taken to have had the same ones.
        entry = self._contents.entries.get(name)
        is_listed = entry.is_persistent if entry else name in self._contents.unset_buffers
        return self._is_of_a_run and self._contents.is_buffer(name) and not is_listed

    @functools.cached_property
    def _non_persistent(self) -> set[str] | None:
        names = recorded(self._snap, NON_PERSISTENT)
        return None if names is None else set(names)

    @functools.cached_property
    def _is_of_a_run(self) -> bool:
        return recorded(self._snap, "saves") is not None

    def info(self, name: str) -> TensorInfo:
        info: TensorInfo = self._outlines[name]
        return info

    def is_tensor(self, name: str) -> bool:
        return isinstance(self._outlines[name], TensorInfo)

    @property
    def needs_tentative_load(self) -> bool:
        """Whether only the module's own loader can tell if the two fit."""
        unmatched = self.missing + self.unexpected
        return (
            self._contents.has_own_loader
            or any(map(self._contents.is_hooked, unmatched))
            or (bool(unmatched) and self._contents.has_post_hooks)
            or any(self._has_another_shape(*pair) for pair in self.indirect.items())
        )

    def _has_another_shape(self, name: str, source: str) -> bool:
        live, stored = self._contents.entries[name].value, self._outlines[source]
        if not isinstance(live, torch.Tensor) or nn.parameter.is_lazy(live):
            return False
        if isinstance(stored, Tagged) and stored.tag == _instances.SUBCLASS:
            return bool(_instances.decode(*stored).args[:1] != (live.shape,))
        return stored.shape != live.shape if isinstance(stored, TensorInfo) else stored is None

    def metadata(self, loaded: Iterable[str] = ()) -> dict[str, Any]:
        """For the module's loader. A module with any entry that is `loaded` is up to date."""
        live = self._contents.metadata
        if self._metadata is None:
            # A run that kept no versions is taken to have had the present ones.
            stored = live if self._contents.has_hooks and self._is_of_a_run else {}
        else:
            stored = load_tree(self._snap._open(), tree_of(self._metadata), infos=[])
        plain = self._contents.plain_name if self._is_of_ddp else without_wrappers
        # A wrapper comes before its module, which therefore wins.
        paths = {plain(f"{path}.")[:-1]: each for path, each in stored.items()}
        if self._selection.renames:
            # A submodule goes where its entries go.
            paths = dict(live) | {
                name.rpartition(".")[0]: paths[owner]
                for name, old in self._old_names.items()
                if (owner := old.rpartition(".")[0]) in paths
            }
        loaded = [*loaded, *self.excluded]
        current = {prefix[:-1] for name in loaded for prefix in prefixes_of(name)}
        return paths | {path: live[path] for path in current if path in live}

    def load(
        self, sources: dict[str, str], *, mmap: bool = False, verify: bool = False
    ) -> dict[str, Any]:
        """The stored entry for each name. A tensor comes as it would stand in a state_dict."""
        live = {name: entry.value for name, entry in self._contents.entries.items()}
        outlines = {name: self._outlines[source] for name, source in sources.items()}
        plain = {
            each.name
            for name, each in outlines.items()
            if isinstance(each, TensorInfo)
            and (each.kind != "numpy.ndarray" or isinstance(live.get(name), torch.Tensor))
        }
        tree = tree_of(outlines)
        infos = list(map(TensorInfo._make, tree.tensors()))
        infos = [_as_in_a_state_dict(info) if info.name in plain else info for info in infos]
        # The loader copies these into place, and a GPU may have no room for a second module.
        by_place = {_core.child_name("", name): each for name, each in live.items()}
        like = like_those_in(by_place, is_sharded)
        find_live = _instances.classes_in(lambda: live)
        filled = None if like is None else load_placed(self._snap, tree, like)
        values: dict[str, Any] = load_tree(
            self._snap._open(),
            tree,
            None,
            find_live,
            mmap=mmap,
            verify=verify,
            infos=infos,
            filled=filled,
        )
        for name, value in values.items():
            if isinstance(value, Record) and outlines[name].tag == _instances.SUBCLASS:
                needed = sorted(set(_classes_needed_by(value.fields))) or [value.type_name]
                raise UnsupportedError(
                    f"{name!r} needs {list_some(needed)}; import each of these classes, and if "
                    "it is no tensor, give it to ckptdb.register_type"
                )
        return values


def _classes_needed_by(value: Any) -> Iterator[str]:
    for part in _instances.walk(value):
        if isinstance(part, Record):
            yield part.type_name
            yield from _classes_needed_by(part.fields)


def _as_in_a_state_dict(info: TensorInfo) -> TensorInfo:
    attributes = {key: each for key, each in info.attributes.items() if key != "requires_grad"}
    return info._replace(kind="torch.Tensor", attributes=attributes)
