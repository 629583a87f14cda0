"""The size of a real run's history, and the time to restore its slowest snapshot."""

import hashlib
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import states
import torch
from compressors import PackingMoonclip, ZipNN, ZipNNDeltas, Zstd, lmzip_size
from contenders import Ckptdb, Contender
from speed import require_equal
from states import State
from timing import race
from yardsticks import RawDisk

import ckptdb

SNAPSHOTS, STEPS_APART = 20, 20


def _digest(state: State) -> bytes:
    digest = hashlib.blake2b()
    for tensor in state.values():
        digest.update(tensor.view(torch.uint8).numpy().data)
    return digest.digest()


class _History(Ckptdb):
    def __init__(self, parent: Path) -> None:
        super().__init__(parent)
        self._digests: list[bytes] = []
        self.chosen = 0

    def write(self, state: State) -> None:
        super().write(state)
        self._digests.append(_digest(state))

    def restore(self, target: State) -> None:
        ckptdb.open(self.folder).snapshot(self.chosen + 1).load_into(target)

    def load(self, number: int) -> State:
        state: State = ckptdb.open(self.folder).load(number + 1)
        return state

    def choose_slowest(self) -> None:
        target, seconds = self.load(0), []
        for number in range(SNAPSHOTS):
            self.chosen, times = number, []
            for _ in range(3):
                self.drop_cached_pages()
                times.append(_seconds(partial(self.restore, target)))
            seconds.append(statistics.median(times))
        self.chosen = seconds.index(max(seconds))

    def check_every_snapshot(self) -> None:
        if [_digest(self.load(number)) for number in range(SNAPSHOTS)] != self._digests:
            raise AssertionError("compaction changed a snapshot")


def _train(weights: _History, everything: _History) -> None:
    run = states.FineTuning(torch.float32, 1e-5, tokens=128)
    for _ in range(SNAPSHOTS):
        for _ in range(STEPS_APART):
            run.step()
        weights.write({name: tensor.bfloat16() for name, tensor in run.weights().items()})
        everything.write(run.weights() | run.moments())


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _race_for_slowest(title: str, ours: _History, peer: Contender, rounds: int) -> None:
    """The peer restores its first snapshot, which is never slower than another."""
    expected = {ours: ours.load(ours.chosen), peer: ours.load(0)}
    target: State = {}

    def clear(contender: Contender) -> None:
        target.update({name: torch.zeros_like(tensor) for name, tensor in expected[peer].items()})
        contender.drop_cached_pages()

    def restore(contender: Contender) -> Contender:
        contender.restore(target)
        return contender

    disk = RawDisk(ours.folder.parent, expected[peer])
    disk.save(expected[peer])
    race(
        f"Restore the slowest of 20 compacted, {title}",
        [ours, peer, disk],
        restore,
        rounds=rounds,
        before=clear,
        check=lambda contender: require_equal(target, expected[contender]),
    )
    disk.remove()


def _compare(title: str, ours: _History, rounds: int) -> None:
    raw = SNAPSHOTS * states.size_of(ours.load(0))
    store = ckptdb.open(ours.folder, "a")
    rows = [f"| ckptdb, as saved | {ours.bytes_on_disk() / raw:.3f} | |"]
    rows.append(
        f"| its dry run's estimate | {store.compact(dry_run=True).bytes_after / raw:.3f} | |"
    )
    seconds = _seconds(store.compact)
    rows.append(f"| ckptdb, compacted | {ours.bytes_on_disk() / raw:.3f} | {seconds:.0f} |")
    ours.check_every_snapshot()
    ours.choose_slowest()
    # One at a time, since together they would need several times the disk.
    for kind in (ZipNNDeltas, ZipNN, PackingMoonclip, Zstd):
        peer, seconds = kind(ours.folder.parent), 0.0
        try:
            for number in range(SNAPSHOTS):
                seconds += _seconds(partial(peer.save, ours.load(number)))
        except ImportError as error:
            rows.append(f"| {peer.name} does not run: {error!r} | | |")
            continue
        rows.append(f"| {peer.name} | {peer.bytes_on_disk() / raw:.3f} | {seconds:.0f} |")
        _race_for_slowest(title, ours, peer, rounds)
        peer.remove()
    try:
        size, seconds = lmzip_size(ours.folder.parent, map(ours.load, range(SNAPSHOTS)))
        rows.append(f"| lmzip | {size / raw:.3f} | {seconds:.0f} |")
    except ImportError as error:
        rows.append(f"| lmzip does not run: {error!r} | | |")
    seconds = _seconds(lambda: store.compact(archive=True))
    rows.append(f"| ckptdb, then archived | {ours.bytes_on_disk() / raw:.3f} | {seconds:.0f} |")
    ours.check_every_snapshot()
    print(f"\n### {SNAPSHOTS} snapshots of {title}, {raw / 1e9:.1f} GB\n")
    print("| | share of raw | seconds |\n|---|--:|--:|", *rows, sep="\n", flush=True)
    ours.remove()


def history(folder: Path, rounds: int) -> None:
    weights, everything = _History(folder / "weights"), _History(folder / "everything")
    _train(weights, everything)
    _compare("bf16 weights", weights, rounds)
    _compare("fp32 state", everything, rounds)
