"""Notices that a tensor has been written, resized or freed while a save still had to read it."""

import functools
import os
import weakref
from typing import Any, NamedTuple

import torch

from .. import _core
from .._errors import ConflictError
from .._latch import Latch

_SAMPLED_BYTES = 64
_RESIZE_WAIT_SECONDS = 5.0
"""On the host, where reading freed memory only fails the save. On a GPU it would end the run."""

_capturing: dict[int, "weakref.ref[Watch]"] = {}
os.register_at_fork(after_in_child=_capturing.clear)


@functools.cache
def _can_peek() -> bool:
    probe = torch.zeros(1, dtype=torch.uint8, device="cpu")
    return _core.peek(probe.data_ptr(), 1) is not None


def can_read_late(tensor: torch.Tensor) -> bool:
    """Whether the engine can read a tensor on the host without crashing if it has been freed."""
    return tensor.is_contiguous() and _can_peek()


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _resize_once_captured(reference: "weakref.ref[torch.UntypedStorage]", size: int) -> Any:
    """Stands in for a storage's `resize_`, with which FSDP and offloading free a parameter. PyTorch
    does not count that as a write, and the memory may come back at the same address.
    """
    storage = reference()
    assert storage is not None
    for each in list(_capturing.values()):
        if (watch := each()) is not None:
            watch.before_resize(storage)
    return torch.UntypedStorage.resize_(storage, size)


class _Memory(NamedTuple):
    """Some of a tensor's memory, since a write through `.data` or NumPy leaves its version."""

    storage: torch.UntypedStorage
    samples: tuple[tuple[int, int], ...]
    """The address and size of each."""

    def look(self) -> list[Any]:
        samples = (_core.peek(*each) for each in self.samples)
        return [self.storage.data_ptr(), self.storage.nbytes(), *samples]


class Watch:
    """The caller's thread adds tensors. After that any thread may make any call."""

    def __init__(self) -> None:
        self._versions: list[tuple[str, torch.Tensor, int]] = []
        self._memories: list[tuple[str, _Memory, list[Any]]] = []
        self._by_storage: dict[int, tuple[str, bool]] = {}
        """By the storage's id, a tensor's name, and whether it is on the host."""
        self._captured = Latch()
        self._changed: str | None = None

    def add_version(self, name: str, tensor: torch.Tensor) -> None:
        self._versions.append((name, tensor, version_of(tensor)))

    def add(
        self, name: str, tensor: torch.Tensor, storage: torch.UntypedStorage, *, is_on_host: bool
    ) -> None:
        """A tensor on the host is contiguous."""
        self.add_version(name, tensor)
        start, size = tensor.data_ptr(), min(tensor.nbytes, _SAMPLED_BYTES)
        ends = (start, size), (start + tensor.nbytes - size, size)
        memory = _Memory(storage, ends if is_on_host else ())
        self._memories.append((name, memory, memory.look()))

        if not self._by_storage:
            key = id(self)
            _capturing[key] = weakref.ref(self, lambda _: _capturing.pop(key, None))
        self._by_storage[id(storage)] = name, is_on_host
        if "resize_" not in vars(storage):
            vars(storage)["resize_"] = functools.partial(
                _resize_once_captured, weakref.ref(storage)
            )

    def before_resize(self, storage: torch.UntypedStorage) -> None:
        if id(storage) in self._by_storage:
            name, is_on_host = self._by_storage[id(storage)]
            patience = _RESIZE_WAIT_SECONDS if self._changed is None else 0
            if not self._captured.wait(patience if is_on_host else -1):
                self._changed = self._changed or name

    def check(self) -> None:
        if name := self._find_change():
            raise ConflictError(
                f"{name!r} changed while it was being saved, so nothing was saved; with "
                "overlap=True only an optimizer's step may change parameters and moments"
            )

    def end_capture(self) -> None:
        self._memories = []
        self._captured.set()
        _capturing.pop(id(self), None)

    def stop(self) -> None:
        self._changed = self._find_change()
        self._versions = []

    def _find_change(self) -> str | None:
        versions, memories = self._versions, self._memories
        changed = [name for name, tensor, seen in versions if version_of(tensor) != seen]
        changed += [name for name, memory, seen in memories if memory.look() != seen]
        # If the watch has been stopped meanwhile, this may have seen the writes that were let in.
        return self._changed or (changed[0] if changed and versions is self._versions else None)
