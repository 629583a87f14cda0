"""What the machine can do with no format at all, which is the limit for a workload."""

import ctypes
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from contenders import CORES, ROWS, Contender, Incremental
from states import State, size_of


class Yardstick(Contender):
    is_peer = False
    is_limit = True


class WarmMemcpy(Yardstick, Incremental):
    """No file at all: copy the state, on all cores, into memory that is already in use."""

    name = "warm memcpy"

    def __init__(self, parent: Path, state: State) -> None:
        super().__init__(parent)
        self._pairs = [(tensor.clone(), tensor) for tensor in state.values()]
        self._pool = ThreadPoolExecutor(CORES)

    def write(self, state: State) -> None:
        self._copy(self._pairs)

    def restore(self, target: State) -> None:
        copies = (copy for copy, _ in self._pairs)
        self._copy(list(zip(target.values(), copies, strict=True)))

    def _copy(self, pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        def copy_share(core: int) -> None:
            for target, source in pairs:
                start, stop = (source.nbytes * share // CORES for share in (core, core + 1))
                ctypes.memmove(target.data_ptr() + start, source.data_ptr() + start, stop - start)

        list(self._pool.map(copy_share, range(CORES)))


class RawDisk(Yardstick):
    """As many bytes as the state has, to or from preallocated files, past the page cache."""

    name = "raw disk"
    has_values = False
    _STREAMS, _PIECE = 8, 4 * 2**20

    def __init__(self, parent: Path, state: State) -> None:
        super().__init__(parent)
        self._pieces = round(size_of(state) / self._PIECE)
        self._buffers = [
            mmap.mmap(-1, self._PIECE, flags=mmap.MAP_PRIVATE) for _ in range(self._STREAMS)
        ]
        for buffer in self._buffers:
            buffer.madvise(mmap.MADV_HUGEPAGE)
            buffer.write(os.urandom(self._PIECE))

    def write(self, state: State) -> None:
        self._transfer(os.pwritev, os.O_WRONLY | os.O_CREAT)

    def restore(self, target: State) -> None:
        self._transfer(os.preadv, os.O_RDONLY)

    def _transfer(self, call: Callable[[int, list[Any], int], int], flags: int) -> None:
        def stream(number: int) -> None:
            size = len(range(number, self._pieces, self._STREAMS)) * self._PIECE
            descriptor = os.open(self.folder / str(number), flags | os.O_DIRECT)
            if flags & os.O_CREAT:
                os.posix_fallocate(descriptor, 0, size)
            for offset in range(0, size, self._PIECE):
                call(descriptor, [self._buffers[number]], offset)
            os.close(descriptor)

        with ThreadPoolExecutor(self._STREAMS) as pool:
            list(pool.map(stream, range(self._STREAMS)))


class SmallWrite(Yardstick):
    """One new file of 4 KiB, which is synced along with its folder."""

    name = "one synced file"

    def write(self, state: State) -> None:
        self.file.write_bytes(bytes(4096))


class BareFile(Yardstick):
    """The tensors' bytes one after another, in a file whose layout the reader knows already."""

    name = "bare file"

    def write(self, state: State) -> None:
        self._places = {}
        with self.file.open("wb") as file:
            for name, tensor in state.items():
                self._places[name] = file.tell(), tensor.numel(), tensor.dtype, tensor.shape
                file.write(tensor.view(torch.uint8).numpy().data)

    def read_rows(self, name: str) -> torch.Tensor:
        offset, _, dtype, shape = self._places[name]
        rows = torch.empty(ROWS.stop - ROWS.start, *shape[1:], dtype=dtype)
        with self.file.open("rb", buffering=0) as file:
            file.seek(offset + ROWS.start * rows[0].nbytes)
            file.readinto(rows.numpy().data)
        return rows

    def map_all(self) -> Any:
        with self.file.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return {
            name: torch.frombuffer(memory, dtype=dtype, count=count, offset=offset).resize_(shape)
            for name, (offset, count, dtype, shape) in self._places.items()
        }
