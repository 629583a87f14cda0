"""Saves and loads by several ranks through DCP, and what a very wide save costs its coordinator."""

import contextlib
import functools
import gc
import io
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import results
import states
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from contenders import Ckptdb, Contender, Incremental
from savers import Checkpointer, Memcpy, Run, Saver
from speed import require_equal
from states import State
from timing import prepare_to_save, race
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from yardsticks import RawDisk, WarmMemcpy

import ckptdb
from ckptdb import _core
from ckptdb._adapter import Adapter
from ckptdb._layout import TensorInfo
from ckptdb._save_options import SaveOptions
from ckptdb.dcp._storage import finished
from ckptdb.distributed._commit import Part
from ckptdb.distributed._outline import tree_of

RANKS = 2

T = TypeVar("T")


class _Files(Contender):
    """It syncs for itself."""

    name = "DCP"

    def __init__(self, parent: Path) -> None:
        self.folder = parent / self.name
        self.folder.mkdir(exist_ok=True)
        # DCP keeps cached plans by the name of the planner's class.
        self._planner = type(self.name, (dcp.DefaultSavePlanner,), {})(enable_plan_caching=True)

    def writer(self) -> dcp.StorageWriter:
        return dcp.FileSystemWriter(self.folder)

    def save(self, state: State) -> None:
        dcp.save(state, storage_writer=self.writer(), planner=self._planner)

    def restore(self, target: State) -> None:
        dcp.load(target, storage_reader=dcp.FileSystemReader(self.folder))


class _Store(_Files, Incremental):
    name = Ckptdb.name

    def writer(self) -> dcp.StorageWriter:
        return ckptdb.dcp.Writer(self.folder)

    def restore(self, target: State) -> None:
        dcp.load(target, storage_reader=ckptdb.dcp.Reader(self.folder))


class NoWriter(dcp.FileSystemWriter):
    def write_data(self, plan: dcp.SavePlan, planner: dcp.SavePlanner) -> Any:
        return finished([])

    def finish(self, metadata: dcp.Metadata, results: Any) -> None:
        pass


class _Planning(_Files):
    name = "DCP with no storage"
    is_peer = False
    is_limit = True

    def writer(self) -> dcp.StorageWriter:
        return NoWriter(self.folder)


class _Memcpy(WarmMemcpy):
    """Each rank copies its own shards."""

    def restore(self, target: State) -> None:
        super().restore(_local(target))


def on_rank_0(work: Callable[[], object]) -> None:
    gc.collect()
    dist.barrier()
    if dist.get_rank() == 0:
        work()
    dist.barrier()


def until_all_are_done(work: Callable[[], object]) -> None:
    work()
    dist.barrier()


def _local(state: dict[str, Any]) -> State:
    return {name: tensor.to_local() for name, tensor in state.items()}


def _race_on_one_rank(folder: Path, rounds: int) -> None:
    mesh = init_device_mesh("cpu", (RANKS,))
    state: dict[str, Any] = states.training_state()
    changing = list(states.one_percent_of(state))
    for name, whole in state.items():
        state[name] = distribute_tensor(whole, mesh, [Shard(0)], src_data_rank=None).clone()
    shards = _local(state)
    both = [_Store(folder), _Files(folder)]

    for title, names in [("all", list(state)), ("1% of the bytes", changing)]:
        race(
            f"Save on {RANKS} ranks, {title} changed",
            [*both, _Planning(folder)],
            lambda contender: until_all_are_done(lambda: contender.save(state)),
            rounds=3 * rounds,
            before_round=functools.partial(
                states.change_every_value, {name: shards[name] for name in names}
            ),
            before=lambda contender: on_rank_0(lambda: prepare_to_save(contender)),
        )

    target = {name: torch.zeros_like(tensor) for name, tensor in state.items()}

    def clear(is_cold: bool, contender: Contender) -> None:
        for tensor in _local(target).values():
            tensor.zero_()
        on_rank_0(contender.drop_cached_pages if is_cold else lambda: None)

    own = folder / str(dist.get_rank())
    disk = RawDisk(own, shards)
    disk.save(shards)
    for is_cold in (True, False):
        race(
            f"Load on {RANKS} ranks, {'cold' if is_cold else 'warm'}",
            [*both, disk if is_cold else _Memcpy(own, shards)],
            lambda contender: until_all_are_done(lambda: contender.restore(target)),
            rounds=3 * rounds,
            before=functools.partial(clear, is_cold),
            check=lambda _: require_equal(_local(target), shards),
        )


def _blocked_on_one_rank(folder: Path, rounds: int) -> None:
    mesh, whole = init_device_mesh("cpu", (RANKS,)), states.training_state()
    changing = list(states.one_percent_of(whole))
    shards: dict[str, Any] = {
        name: distribute_tensor(tensor, mesh, [Shard(0)], src_data_rank=None).clone()
        for name, tensor in whole.items()
    }
    for how, state, share in [("sharded", shards, _local(shards)), ("replicated", whole, whole)]:
        run, own = Run(*states.as_model_and_optimizer(state)), folder / f"{how}-{dist.get_rank()}"
        ours = Checkpointer(own, run, store=folder / how)
        ours.start()  # The first save is a full one, and would count as this one's memory.

        def before(_: Saver, ours: Saver = ours, share: State = share) -> None:
            ours.finish()
            states.change_every_value({name: share[name] for name in changing})
            on_rank_0(os.sync)

        race(
            f"A rank blocked by a save, {how}, 1% of the bytes changed",
            [ours, Memcpy(own, run, share)],
            lambda saver: saver.start(),
            rounds=3 * rounds,
            before=before,
        )
        ours.ck.close()


def _rank(rank: int, work: Callable[[Path, int], None], folder: Path, rounds: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meeting", world_size=RANKS, rank=rank)
    if rank > 0:
        os.environ.pop(results.FILE_VARIABLE, None)
    with contextlib.redirect_stdout(io.StringIO()) if rank > 0 else contextlib.nullcontext():
        work(folder, rounds)
    dist.destroy_process_group()


def on_ranks(work: Callable[[Path, int], None], folder: Path, rounds: int) -> None:
    torch.multiprocessing.spawn(_rank, (work, folder, rounds), RANKS)  # type: ignore[attr-defined]


def sharded(folder: Path, rounds: int) -> None:
    on_ranks(_race_on_one_rank, folder, rounds)


def blocked(folder: Path, rounds: int) -> None:
    on_ranks(_blocked_on_one_rank, folder, rounds)


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _wide_save(folder: Path, ranks: int, tensors: int, shard_bytes: int) -> str:
    """One process plays each rank in turn, below DCP."""
    store = ckptdb.open(folder, "a")
    names = [f"layers.{number}.weight" for number in range(tensors)]
    outline = {
        name: TensorInfo(name, name, "uint8", 1, (ranks, shard_bytes), "", {}) for name in names
    }

    def write_part(commit: _core.JointCommit, rank: int) -> tuple[bytes, float]:
        torch.manual_seed(rank)
        adapter, shards = (
            Adapter(),
            torch.randint(256, (tensors, 1, shard_bytes), dtype=torch.uint8),
        )
        parts: list[Part] = [
            (name, (rank, 0), adapter.describe(shard, name))
            for name, shard in zip(names, shards, strict=True)
        ]
        return _timed(lambda: _core.write_part(store._open(), commit.ticket(), parts))

    commit = _core.begin_commit(store._open(), SaveOptions().to_native())
    receipts = [write_part(commit, rank)[0] for rank in range(ranks)]
    _, publishing = _timed(lambda: commit.publish(tree_of(outline), receipts))
    (manifest,) = (folder / "snapshots").iterdir()
    commit, beginning = _timed(lambda: _core.begin_commit(store._open(), SaveOptions().to_native()))
    before = store.stats.bytes_read
    _, sharing = write_part(commit, 0)
    read = store.stats.bytes_read - before
    times = " | ".join(f"{seconds * 1e3:.0f}" for seconds in (beginning, publishing, sharing))
    sizes = f"{len(receipts[0]):,} | {manifest.stat().st_size:,} | {read:,}"
    return f"| {ranks:,} | {tensors} | {shard_bytes:,} | {sizes} | {times} |"


def coordinator(folder: Path, rounds: int) -> None:
    print("\n### A commit in parts\n")
    print("| ranks | tensors | bytes in a shard | in a receipt | in the manifest ", end="")
    print("| read for an unchanged part | begin, ms | publish, ms | an unchanged part, ms |")
    print("|--:" * 9 + "|")
    for number, shape in enumerate([(1024, 444, 256), (1, 16, 256), (1, 16, 128 << 20)]):
        print(_wide_save(folder / str(number), *shape), flush=True)
