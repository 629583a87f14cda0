"""Compression of trained weights, on one core and with files in memory, so that no disk counts."""

import contextlib
import os
import tempfile
from pathlib import Path

import states
import torch
from compressors import PackingMoonclip, ZipNN, Zstd, lmzip_size
from contenders import Ckptdb, Contender
from speed import require_equal
from states import State
from timing import race
from yardsticks import WarmMemcpy

import ckptdb


class _Packed(Ckptdb):
    def write(self, state: State) -> None:
        ckptdb.open(self.folder, "a", threads=1).save(state, encoding="packed")

    def restore(self, target: State) -> None:
        ckptdb.open(self.folder, threads=1).snapshot().load_into(target)


def _pack(folder: Path, rounds: int, dtype: torch.dtype) -> None:
    weights = states.FineTuning(dtype, 0).weights()
    everyone: list[Contender] = [kind(folder) for kind in (_Packed, ZipNN, PackingMoonclip, Zstd)]
    everyone.append(WarmMemcpy(folder, weights))
    state: State = {}

    def before_packing(contender: Contender) -> None:
        contender.start_afresh()
        # ZipNN changes the tensors that it is given.
        state.update({name: tensor.clone() for name, tensor in weights.items()})

    def before_unpacking(contender: Contender) -> None:
        state.update({name: torch.zeros_like(tensor) for name, tensor in weights.items()})

    what = f"{str(dtype).removeprefix('torch.')} weights on one core"
    race(f"Pack {what}", everyone, lambda c: c.write(state), rounds=rounds, before=before_packing)
    sizes = {each.name: each.bytes_on_disk() for each in everyone}
    with contextlib.suppress(ImportError):
        sizes["lmzip"], _ = lmzip_size(folder, [weights])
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
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for dtype in (torch.bfloat16, torch.float32):
        with tempfile.TemporaryDirectory(prefix="ckptdb-bench-", dir="/dev/shm") as own:
            _pack(Path(own), rounds, dtype)
