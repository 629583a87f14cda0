"""Where the engine finds a dense tensor's items: in its own memory, on the host or a GPU, or else
in a copy on the host.
"""

from typing import Any, TypeAlias

import torch

from .. import _core
from .._errors import UnsupportedError
from ._torch_gpu import Gpus
from ._torch_watch import Watch, can_read_late

_Place: TypeAlias = tuple[torch.Tensor, int, bool, _core.DeviceAccess | None]
"""The tensor or its copy, its address, whether it is read late, and its GPU if it is on one."""


def span_of(tensor: torch.Tensor) -> int:
    """How many items of its storage lie from a tensor's first to its last."""
    if tensor.is_contiguous():
        return tensor.numel()
    return 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def view_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Equal for two tensors only if they are tied. A tensor with no address, as on XLA, is tied
    only to itself, so whoever keeps the result must keep the tensor alive.
    """
    place = tensor.data_ptr() or (id(tensor),)
    form = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.device, place, *form


def _checked_storage(tensor: torch.Tensor, span: int) -> torch.UntypedStorage:
    if tensor.is_meta:
        raise UnsupportedError("it is on the meta device, and so has no data")
    if (whole := getattr(tensor, "ds_numel", 0)) and whole > tensor.numel():
        raise UnsupportedError("it is partitioned across ranks, and empty on this one")
    # FSDP, for one, frees a parameter's storage and leaves its shape.
    storage = tensor.untyped_storage()
    if span > 0 and storage.nbytes() < (tensor.storage_offset() + span) * tensor.itemsize:
        raise UnsupportedError("its storage has been freed, or is held by another rank")
    return storage


class TensorMemory:
    """Serves one Describer, and keeps the memory alive."""

    def __init__(self, to_fill: bool, *, overlaps: bool) -> None:
        self.gpus = Gpus()
        self.watch = Watch()
        self.holds_up_the_caller = False
        self._to_fill = to_fill
        self._overlaps = overlaps
        self._storages: list[torch.UntypedStorage] = []
        self._copies: dict[tuple[Any, ...], torch.Tensor] = {}
        """By view, so that tied tensors get one copy."""
        self._without_address: list[torch.Tensor] = []
        self._filled: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._copied_from_devices = 0

    def place_of(self, tensor: torch.Tensor, name: str, may_wait: bool) -> _Place:
        """With `may_wait`, the tensor is read after the caller has gone on, if that is safe."""
        span = span_of(tensor)
        self._storages.append(storage := _checked_storage(tensor, span))
        is_plain = not tensor.is_conj() and not tensor.is_neg()
        place: _Place
        if is_plain and (on_gpu := self.gpus.place_of(tensor, storage)) is not None:
            self.holds_up_the_caller |= not may_wait
            place = tensor, on_gpu[0], may_wait, on_gpu[1]
        elif is_plain and tensor.is_cpu and not self._overlaps:
            place = tensor, tensor.data_ptr(), False, None
        elif is_plain and tensor.is_cpu and may_wait and can_read_late(tensor):
            place = tensor, tensor.data_ptr(), True, None
        else:
            # A copy even to fill: a name that the snapshot lacks must keep its values.
            copy = self._copy_of(tensor)
            place = copy, copy.data_ptr(), False, None
        if place[2]:
            self.watch.add(name, tensor, storage, is_on_host=place[3] is None)
        if self._to_fill:
            self._filled.append((tensor, place[0]))
        return place

    def _copy_of(self, tensor: torch.Tensor) -> torch.Tensor:
        if (copy := self._copies.get(key := view_of(tensor))) is None:
            if not tensor.data_ptr():
                self._without_address.append(tensor)
            plain = tensor.detach() if tensor.requires_grad else tensor
            if tensor.is_conj() or tensor.is_neg():
                plain = plain.resolve_conj().resolve_neg()
            copy = self._copies[key] = plain.clone() if plain.is_cpu else plain.cpu()
            self._copied_from_devices += 0 if plain.is_cpu else copy.nbytes
        return copy

    def finish_filling(self) -> None:
        # As after any change in place, a pending backward pass must notice.
        torch.autograd.graph.increment_version([tensor for tensor, _ in self._filled])
        with torch.no_grad():
            for tensor, held in self._filled:
                if held is not tensor:
                    tensor.copy_(held)

    def release_originals(self) -> None:
        self._storages.clear()
        self.watch.end_capture()

    def close(self) -> int:
        self.watch.stop()
        self._copies.clear()
        return self._copied_from_devices + self.gpus.close()
