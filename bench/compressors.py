"""The peers that compress. Each keeps every state that it is given, and restores the first."""

import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from contenders import Contender, Moonclip
from states import State


def _threads() -> int:
    return len(os.sched_getaffinity(0))


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data


def _tensor_like(like: torch.Tensor, data: Any) -> torch.Tensor:
    return torch.frombuffer(data, dtype=like.dtype).view(like.shape)


class PackingMoonclip(Moonclip):
    compression_level = 3

    def restore(self, target: State, number: int = 0) -> None:
        super().restore(target, number)


class _ByTensor(Contender):
    """A codec with no format around it: a file for each tensor."""

    _count = 0

    def compress(self, name: str, tensor: torch.Tensor) -> Any:
        raise NotImplementedError

    def decompress(self, data: bytes, like: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def write(self, state: State) -> None:
        for name, tensor in state.items():
            self._file(self._count, name).write_bytes(self.compress(name, tensor))
        self._count += 1

    def restore(self, target: State) -> None:
        for name, tensor in target.items():
            target[name] = self.decompress(self._file(0, name).read_bytes(), tensor)

    def start_afresh(self) -> None:
        self._count = 0
        super().start_afresh()

    def _file(self, number: int, name: str) -> Path:
        return self.folder / f"{number}.{name}"


class ZipNN(_ByTensor):
    """It changes the tensors that it is given."""

    name = "ZipNN"

    def codec(self, **options: Any) -> Any:
        # It decorates two functions with this, which PyTorch has dropped.
        vars(torch.jit).setdefault("script", lambda function: function)
        import zipnn

        return zipnn.ZipNN(threads=_threads(), **options)

    def compress(self, name: str, tensor: torch.Tensor) -> Any:
        return self.codec(input_format="torch").compress(tensor)

    def decompress(self, data: bytes, like: torch.Tensor) -> torch.Tensor:
        tensor: torch.Tensor = self.codec(input_format="torch").decompress(data)
        return tensor


class ZipNNDeltas(ZipNN):
    """Each state but the first is kept as its XOR with the one before."""

    name = "ZipNN with deltas"

    def __init__(self, parent: Path) -> None:
        super().__init__(parent)
        self._last: dict[str, bytes] = {}

    def compress(self, name: str, tensor: torch.Tensor) -> Any:
        last, self._last[name] = self._last.get(name), bytes(_bytes_of(tensor))
        if last is None:
            return super().compress(name, tensor)
        dtype = str(tensor.dtype).removeprefix("torch.")
        codec = self.codec(bytearray_dtype=dtype, delta_compressed_type="byte")
        return codec.compress(self._last[name], delta_second_data=last)


class Zstd(_ByTensor):
    name = "zstd level 1"

    def compress(self, name: str, tensor: torch.Tensor) -> Any:
        import zstandard

        threads = _threads() if _threads() > 1 else 0
        return zstandard.ZstdCompressor(1, threads=threads).compress(_bytes_of(tensor))

    def decompress(self, data: bytes, like: torch.Tensor) -> torch.Tensor:
        import zstandard

        return _tensor_like(like, zstandard.decompress(data))


def lmzip_size(parent: Path, history: Iterable[State]) -> tuple[int, float]:
    """The bytes and the seconds that lmzip takes for the states, as one folder of safetensors
    files. It codes each file against an earlier one where that is smaller.
    """
    import lmz
    from safetensors.torch import save_file

    with tempfile.TemporaryDirectory(dir=parent) as own:
        files, archive = Path(own, "files"), Path(own, "archive.lmz")
        files.mkdir()
        for number, state in enumerate(history):
            save_file(state, files / f"{number:04}.safetensors")
        start = time.perf_counter()
        lmz.compress(str(files), str(archive))
        return archive.stat().st_size, time.perf_counter() - start
