"""A real GPU, and a simulated one behind the same few calls.

The simulated one is tests/simulated_cuda, which the engine loads as its driver. While it is in use,
every tensor counts as being on its first device, unless it has been put elsewhere.
"""

import contextlib
import ctypes
import functools
import os
import time

import torch
from helpers import ROOT, bits

from ckptdb.arrays import _torch_gpu

LIBRARY = str(ROOT / "build/package/tests/libsimulated_cuda.so")


class Driver:
    """The controls of tests/simulated_cuda/controls.hpp."""

    def __init__(self):
        self.library = ctypes.CDLL(LIBRARY)
        self.library.simulated_get.restype = ctypes.c_int64

    def __getitem__(self, name):
        return self.library.simulated_get(name.encode())

    def __setitem__(self, name, value):
        self.library.simulated_set(name.encode(), ctypes.c_int64(value))

    def take(self, name):
        count, self[name] = self[name], 0
        return count

    def fail(self, call, successes=0, result=719):
        self.library.simulated_fail(call.encode(), ctypes.c_int64(successes), result)

    def reset(self):
        self.fail("", -1)
        self["capability"], self["pinned_limit"] = 90, 2**62
        for name in ("wrong_hash_size", "spoiled_copies", "is_held", "from_device", "to_device"):
            self[name] = 0

    @contextlib.contextmanager
    def held(self):
        """No work of the engine's ends. The result waits until some has begun."""

        def wait_for_work():
            while self["waiting"] == 0:
                time.sleep(0.001)

        self["is_held"] = 1
        try:
            yield wait_for_work
        finally:
            self["is_held"] = 0


class SimulatedGpu(_torch_gpu.Runtime):
    driver = compiler = LIBRARY
    count = 2

    def __init__(self):
        super().__init__()
        self.controls = Driver()
        self._stream = 0

    def is_in_use(self):
        return True

    def ordinal_of(self, tensor):
        return getattr(tensor.untyped_storage(), "ordinal", 0) if tensor.is_cpu else None

    def address_of(self, tensor):
        return tensor.data_ptr() | (self.ordinal_of(tensor) + 1) << 56

    def current_stream(self, ordinal):
        return self._stream

    def wait_for_current_streams(self):
        self.controls.library.simulated_finish()

    def put(self, value, ordinal=0):
        """An ordinal of None is the host."""
        if isinstance(value, torch.Tensor):
            value = value.clone()
            value.untyped_storage().ordinal = ordinal
        return value

    def copy_late(self, tensor, values):
        """Enqueues a copy that is still pending when this returns."""
        address, content = ctypes.c_uint64(self.address_of(tensor)), bits(values)
        stream, size = ctypes.c_uint64(self._stream), ctypes.c_size_t(len(content))
        self.controls.library.simulated_write(stream, address, content, size)

    @contextlib.contextmanager
    def other_stream(self):
        self._stream = 7
        try:
            yield
        finally:
            self._stream = 0

    def finish(self):
        self.wait_for_current_streams()


class RealGpu:
    @property
    def count(self):
        return torch.cuda.device_count()

    def put(self, value, ordinal=0):
        return value if ordinal is None else value.to(f"cuda:{ordinal}")

    def copy_late(self, tensor, values):
        values = values.to(tensor.device)
        torch.cuda._sleep(300_000_000)
        tensor.data.copy_(values)

    def other_stream(self):
        torch.cuda.synchronize()
        return torch.cuda.stream(torch.cuda.Stream())

    def finish(self):
        torch.cuda.synchronize()


@contextlib.contextmanager
def simulation(kind=SimulatedGpu):
    assert os.path.exists(LIBRARY), "tools/test builds the simulated driver"
    real, _torch_gpu.runtime = _torch_gpu.runtime, (gpu := kind())
    gpu.controls.reset()
    try:
        yield gpu
    finally:
        gpu.controls.reset()
        _torch_gpu.runtime = real


GPUS = {"simulated": simulation, "cuda": functools.partial(contextlib.nullcontext, RealGpu())}
