"""The size of a real run's history, and the time to restore its oldest snapshot."""

import hashlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import states
import torch
from compressors import PackingMoonclip, ZipNN, ZipNNDeltas, Zstd
from contenders import Ckptdb, Contender
from speed import require_equal
from states import State
from timing import race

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

    def write(self, state: State) -> None:
        super().write(state)
        self._digests.append(_digest(state))

    def restore(self, target: State) -> None:
        ckptdb.open(self.folder).snapshot(1).load_into(target)

    def load(self, number: int) -> State:
        state: State = ckptdb.open(self.folder).load(number + 1)
        return state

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


def _race_for_oldest(title: str, ours: _History, peer: Contender, rounds: int) -> None:
    oldest = ours.load(0)
    target: State = {}

    def clear(contender: Contender) -> None:
        target.update({name: torch.zeros_like(tensor) for name, tensor in oldest.items()})
        contender.drop_cached_pages()

    race(
        f"Restore the oldest of 20 compacted, {title}",
        [ours, peer],
        lambda contender: contender.restore(target),
        rounds=rounds,
        before=clear,
        check=lambda _: require_equal(target, oldest),
    )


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
        _race_for_oldest(title, ours, peer, rounds)
        peer.remove()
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
