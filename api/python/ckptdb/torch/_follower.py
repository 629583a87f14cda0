"""Follower, which keeps a live module at the head of a branch by reading only what changes."""

import functools
from typing import Any

import torch
from torch import nn

from .. import _serving
from .._arguments import MAIN, PathArgument
from .._errors import InvalidArgumentError, UnsupportedError
from .._load_plan import LoadPlan, Reads
from .._records import SnapshotInfo
from .._snapshot import Snapshot
from .._store import Store
from ..arrays._torch import KINDS, is_on_gpu
from ..arrays._torch_memory import view_of
from ..arrays._torch_watch import version_of
from ._load_module import LoadOptions, load_with
from ._modules import ModuleContents
from ._stored_module import StoredModule
from ._whole_view import whole_view_of


def _outline_of(snap: Snapshot, root: str) -> Any:
    """Equal for two snapshots if they have the same entries, whatever the tensors' values."""
    tree = snap._open().tree(root, [])
    return tree.keys(), tree.tensors()


def _mark_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Changes when the tensor gets other memory, or has a write that PyTorch counts."""
    address = tensor.data_ptr() if type(tensor) in KINDS else 0
    return address, version_of(tensor)


class _Held:
    """The snapshot that a module has just been loaded from, and the tensors that hold its bits."""

    def __init__(self, module: nn.Module, snap: Snapshot, root: str) -> None:
        contents = ModuleContents(module)
        match = StoredModule(snap, root, contents, root)
        # A hook that runs after a load may change any value.
        direct = {} if contents.has_post_hooks else match.direct
        self._module = module
        self._tensors = {info.name: contents.entries[name].value for name, info in direct.items()}
        self.outline = _outline_of(snap, root)
        self.reads: Reads | None = None
        """All that an update has to do while the outline stays, unless it needs the loader."""
        if (
            direct
            and not match.indirect
            and not match.needs_tentative_load
            and self._is_plain(match)
        ):
            plan = LoadPlan(snap._open, "module")
            for info in direct.values():
                plan.add(info, self._tensors[info.name])
            self.reads = plan.take_reads()
        self.move_to(snap)

    def _is_plain(self, match: StoredModule) -> bool:
        """Whether the engine reaches the tensors, and they are tied only as the snapshot's are."""
        holders: dict[Any, str] = {}
        return all(
            type(tensor := self._tensors[info.name]) in KINDS
            and (tensor.is_cpu or is_on_gpu(tensor))
            and holders.setdefault(view_of(tensor), info.tied_to) == info.tied_to
            for info in match.direct.values()
        )

    def move_to(self, snap: Snapshot) -> None:
        self.snap = snap
        self._marks = list(map(_mark_of, self._tensors.values()))

    def is_intact(self) -> bool:
        """Whether the module still has those tensors, with no sign of another writer."""
        live: set[int] = set()
        owners: list[Any] = [self._module]
        while owners:
            if (owner := owners.pop()) is not None:
                live.update(map(id, owner._parameters.values()), map(id, owner._buffers.values()))
                owners += owner._modules.values()
        tensors = self._tensors.values()
        return live.issuperset(map(id, tensors)) and self._marks == list(map(_mark_of, tensors))

    def covers(self, plan: LoadPlan) -> bool:
        return all(self._tensors.get(name) is tensor for name, tensor in plan.arrays())


class Follower:
    """Keeps a module at the head of a branch, while a trainer saves there.

    An update reads only what has changed, and applies it to the module's own tensors. It trusts
    that nothing else writes to them. Use the follower from one thread, and do not run the module
    during an update.
    """

    def __init__(
        self,
        path: PathArgument | Store,
        module: nn.Module,
        *,
        branch: str = MAIN,
        root: str = "model",
    ) -> None:
        """Load the head of `branch` into `module`, from the state_dict at `root`.

        `path` is a store's folder or URL, or an open store. Names and shapes are matched as in
        `load_module`.
        """
        if not isinstance(module, nn.Module):
            raise UnsupportedError(f"a Follower takes a torch.nn.Module, not {module!r}")
        if whole_view_of(module)[1].engines:
            raise UnsupportedError("a Follower cannot update a DeepSpeed engine")
        self._store = _serving.open_store(path)
        self._module, self._branch, self._root = module, branch, root
        self._held: _Held | None = None
        """None while the module's values are not known to be any snapshot's."""
        self._is_closed = False
        self._take_up(self._store.snapshot(branch))

    @property
    def info(self) -> SnapshotInfo:
        """This is the `SnapshotInfo` of the snapshot that the module holds."""
        return self._info

    @property
    def store(self) -> Store:
        """This is the open `Store`, whose `stats` show what the updates have read."""
        return self._store

    def update(self, timeout: float | None = None) -> SnapshotInfo | None:
        """Bring the module to the head, and return that snapshot's info.

        If the head has not moved, wait up to `timeout` seconds for that, and then return None. With
        no `timeout` it does not wait. Everything is read and checked before the first weight
        changes, so after an error from the store the module still holds `info`.
        """
        if self._is_closed:
            raise InvalidArgumentError("the follower is closed")
        held = self._info if self._held else None
        if (head := _serving.moved_head(self._store, self._branch, held, timeout)) is None:
            return None
        self._take_up(head)
        return self._info

    def close(self) -> None:
        """Release the snapshot that the module holds, so that a prune can reclaim its space."""
        self._held, self._is_closed = None, True

    def __enter__(self) -> "Follower":
        """Return the follower."""
        return self

    def __exit__(self, *exception: object) -> None:
        """Close the follower."""
        self.close()

    def _take_up(self, snap: Snapshot) -> None:
        held = self._held if self._held and self._held.is_intact() else None
        if held and held.reads and held.outline == _outline_of(snap, self._root):
            held.reads.update(snap._open(), held.snap._open(), self._forget)
            held.move_to(snap)
        else:
            options = LoadOptions(fill=functools.partial(self._fill, snap, held))
            load_with(options, self._module, snap, self._root)
            held = _Held(self._module, snap, self._root)
        self._info, self._held = snap.info, held

    def _fill(self, snap: Snapshot, held: _Held | None, plan: LoadPlan) -> None:
        if held and held.covers(plan):
            plan.take_reads().update(snap._open(), held.snap._open(), self._forget)
        else:
            plan.check_pages()
            self._forget()
            plan.fill()

    def _forget(self) -> None:
        """Called before the first write, so that an update which is cut short is not built on."""
        self._held = None
