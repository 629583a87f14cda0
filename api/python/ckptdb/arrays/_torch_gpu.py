"""PyTorch's tensors on NVIDIA's GPUs, which the engine hashes, reads and writes where they lie.

A device that cannot be used in that way is like any other: its tensors are copied whole.
"""

import ctypes
import errno
import os
import warnings

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .. import _core
from .._errors import InvalidArgumentError, StorageError, UnsupportedError

_BUDGET_VARIABLE = "CKPTDB_PINNED_BUDGET"


class Runtime:
    """What is asked of PyTorch about CUDA, and the devices that this process has opened."""

    driver = "libcuda.so.1"

    def __init__(self) -> None:
        self._devices: _core.Devices | None = None
        self._met: set[int] = set()
        self._unusable: set[int] = set()

    @property
    def compiler(self) -> str:
        """PyTorch has loaded it already."""
        return f"libnvrtc.so.{str(torch.version.cuda).partition('.')[0]}"

    def is_in_use(self) -> bool:
        return bool(torch.cuda.is_initialized())

    def ordinal_of(self, tensor: torch.Tensor) -> int | None:
        # ROCm's tensors also say that they are CUDA's.
        return tensor.get_device() if tensor.is_cuda and torch.version.hip is None else None

    def address_of(self, tensor: torch.Tensor) -> int:
        return tensor.data_ptr()

    def current_stream(self, ordinal: int) -> int:
        stream: int = torch.cuda.current_stream(ordinal).cuda_stream
        return stream

    def wait_for_current_streams(self) -> None:
        for ordinal in list(self._met):
            torch.cuda.current_stream(ordinal).synchronize()

    def try_open(self, ordinal: int, storages: "_Storages") -> _core.DeviceAccess | None:
        """Warns if it fails. Only a lack of memory is worth another try at the next call."""
        self._met.add(ordinal)
        if ordinal in self._unusable:
            return None
        try:
            if self._devices is None:
                self._devices = _core.Devices(self.driver, self.compiler, _pinned_budget())
            return self._devices.access_to(ordinal, storages.try_retain)
        except (UnsupportedError, StorageError) as error:
            if getattr(error, "errno", None) != errno.ENOMEM:
                self._unusable.add(ordinal)
            message = f"the tensors on cuda:{ordinal} are copied whole through the host: {error}"
            warnings.warn(message, stacklevel=1)
            return None


runtime = Runtime()
# It is never destroyed: freeing pinned memory waits for the device, which after a crash may be
# stuck in a collective, so the process would not exit.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime))


def _pinned_budget() -> int:
    text = os.environ.get(_BUDGET_VARIABLE) or str(1 << 30)
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise InvalidArgumentError(f"{_BUDGET_VARIABLE} must be a number of bytes, not {text!r}")
    return int(text)


def is_any_gpu_in_use() -> bool:
    return runtime.is_in_use()


def wait_for_gpus() -> None:
    """Waits for the current stream of each device that a save or a load has met."""
    runtime.wait_for_current_streams()


class _Storages:
    """Lets a save go back to a tensor after the capture, without keeping the tensor alive."""

    def __init__(self) -> None:
        self._by_address: dict[int, tuple[StorageWeakRef, int, int]] = {}
        self._retained: list[torch.UntypedStorage] = []

    def add(self, address: int, storage: torch.UntypedStorage) -> None:
        self._by_address[address] = StorageWeakRef(storage), storage.data_ptr(), storage.nbytes()

    def try_retain(self, address: int) -> bool:
        reference, *extent = self._by_address[address]
        storage = torch.UntypedStorage._new_with_weak_ptr(reference.cdata)
        if storage is None or [storage.data_ptr(), storage.nbytes()] != extent:
            return False
        self._retained.append(storage)
        return True

    def clear(self) -> None:
        self._by_address.clear()
        self._retained.clear()


class Gpus:
    """One call's use of the GPUs."""

    def __init__(self) -> None:
        self._in_use: dict[int, tuple[_core.DeviceAccess | None, int]] = {}
        """By ordinal, with the caller's stream."""
        self._storages = _Storages()

    def place_of(
        self, tensor: torch.Tensor, storage: torch.UntypedStorage
    ) -> tuple[int, _core.DeviceAccess] | None:
        """The tensor's address and device. None unless it is on a GPU that can be used."""
        if (ordinal := runtime.ordinal_of(tensor)) is None:
            return None
        if ordinal not in self._in_use:
            opened = runtime.try_open(ordinal, self._storages)
            self._in_use[ordinal] = opened, runtime.current_stream(ordinal)
        access, stream = self._in_use[ordinal]
        if access is None:
            return None
        # For each tensor anew, since walking a state may compute some of its tensors.
        access.order_after(stream)
        self._storages.add(address := runtime.address_of(tensor), storage)
        return address, access

    def order_after_caller(self) -> None:
        for ordinal, (access, _) in self._in_use.items():
            if access is not None:
                access.order_after(runtime.current_stream(ordinal))

    def close(self) -> int:
        """Returns how many bytes have come from the devices."""
        self._storages.clear()
        return sum(access.bytes_from_device() for access, _ in self._in_use.values() if access)
