"""Compression of trained weights, on one core and with files in memory, so that no disk counts."""

import tempfile
from pathlib import Path
from typing import Any

import states
import torch
from contenders import Ckptdb, Contender
from speed import require_equal
from states import State
from timing import race

import ckptdb


class _Packed(Ckptdb):
    def write(self, state: State) -> None:
        ckptdb.open(self.folder, "a", threads=1).save(state, encoding="packed")

    def restore(self, target: State) -> None:
        ckptdb.open(self.folder, threads=1).snapshot().load_into(target)


class _ByTensor(Contender):
    """A codec with no format around it: a file for each tensor."""

    def compress(self, tensor: torch.Tensor) -> Any:
        raise NotImplementedError

    def decompress(self, data: bytes, like: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def write(self, state: State) -> None:
        for name, tensor in state.items():
            (self.folder / name).write_bytes(self.compress(tensor))

    def restore(self, target: State) -> None:
        for name, tensor in target.items():
            target[name] = self.decompress((self.folder / name).read_bytes(), tensor)


class _ZipNN(_ByTensor):
    name = "ZipNN"

    def _codec(self) -> Any:
        # It decorates two functions with this, which PyTorch has dropped.
        vars(torch.jit).setdefault("script", lambda function: function)
        from zipnn import ZipNN

        return ZipNN(input_format="torch", threads=1)

    def compress(self, tensor: torch.Tensor) -> Any:
        return self._codec().compress(tensor)

    def decompress(self, data: bytes, like: torch.Tensor) -> torch.Tensor:
        tensor: torch.Tensor = self._codec().decompress(data)
        return tensor


class _Zstd(_ByTensor):
    name = "zstd level 1"

    def compress(self, tensor: torch.Tensor) -> Any:
        import zstandard

        return zstandard.compress(tensor.view(torch.uint8).numpy().data, 1)

    def decompress(self, data: bytes, like: torch.Tensor) -> torch.Tensor:
        import zstandard

        return torch.frombuffer(zstandard.decompress(data), dtype=like.dtype).view(like.shape)


def _pack(folder: Path, rounds: int, dtype: torch.dtype) -> None:
    weights = states.FineTuning(dtype, 0).weights()
    everyone = [kind(folder) for kind in (_Packed, _ZipNN, _Zstd)]
    state: State = {}

    def before_packing(contender: Contender) -> None:
        Contender.prepare_to_save(contender)
        # ZipNN changes the tensors that it is given.
        state.update({name: tensor.clone() for name, tensor in weights.items()})

    def before_unpacking(contender: Contender) -> None:
        state.update({name: torch.zeros_like(tensor) for name, tensor in weights.items()})

    what = f"{states.size_of(weights) / 1e6:.0f} MB of {dtype} weights on one core"
    race(f"Pack {what}", everyone, lambda c: c.write(state), rounds=rounds, before=before_packing)
    sizes = {
        each.name: sum(path.stat().st_size for path in each.folder.rglob("*") if path.is_file())
        for each in everyone
    }
    shares = (
        f"{name} {size / states.size_of(weights):.3f}" for name, size in sizes.items() if size
    )
    print(f"\nSize, as a share of the weights: {', '.join(shares)}.")
    race(
        f"Unpack {what}",
        everyone,
        lambda contender: contender.restore(state),
        rounds=rounds,
        before=before_unpacking,
        check=lambda _: require_equal(state, weights),
    )


def packing(folder: Path, rounds: int) -> None:
    torch.set_num_threads(1)
    for dtype in (torch.bfloat16, torch.float32):
        with tempfile.TemporaryDirectory(prefix="ckptdb-bench-", dir="/dev/shm") as own:
            _pack(Path(own), rounds, dtype)
