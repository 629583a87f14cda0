"""Costs that must not grow with the length of a run."""

import itertools
import os
import shutil
from pathlib import Path

import states
import torch
from contenders import ROWS, Ckptdb, Contender
from speed import require_equal, saved_by
from states import State
from timing import race
from yardsticks import BareFile, SmallWrite, Yardstick

import ckptdb


class _Young(Ckptdb):
    name = "ckptdb with 10 snapshots"


def long_history(folder: Path, rounds: int) -> None:
    state = states.many_tensors(444)
    changing = dict(itertools.islice(state.items(), 4))
    name = next(iter(changing))
    both: list[Contender] = [Ckptdb(folder), _Young(folder)]
    for contender, count in zip(both, (10_000, 10), strict=True):
        for _ in range(count):
            states.change_every_value(changing)
            contender.save(state)
    os.sync()
    race(
        "Open and read 8 rows, after 10,000 snapshots",
        both + saved_by([BareFile], folder, state),
        lambda contender: contender.read_rows(name),
        rounds=40 * rounds,
    )
    race(
        "Open and commit 16 KiB, after 10,000 snapshots",
        [*both, SmallWrite(folder)],
        lambda contender: contender.save(state),
        rounds=10 * rounds,
        before_round=lambda: states.change_every_value(changing),
        before=lambda contender: contender.prepare_to_save(),
    )
    require_equal({name: both[0].read_rows(name)}, {name: state[name][ROWS]})


def retention(folder: Path, rounds: int) -> None:
    pages = torch.rand(states.size_of(states.training_state()) // 2**18, 2**16)
    ours, most = Ckptdb(folder), 0
    for _ in range(201):
        ours.save({"pages": pages})
        ckptdb.open(ours.folder, "a").prune(keep_last=3)
        most = max(most, ours.bytes_on_disk())
        pages[torch.randperm(len(pages))[: len(pages) // 20]] *= 1.001
    print(
        "\nWith keep_last=3, and 5% of the pages rewritten by each of 200 saves, "
        f"the store reached {most / pages.nbytes:.2f} times the state."
    )


class _Rotating(Ckptdb):
    """Each save changes the next of 5,000 small tensors, and then keeps three snapshots."""

    def __init__(self, parent: Path) -> None:
        super().__init__(parent)
        self.state = states.many_tensors(5000)
        self._turns = itertools.cycle(self.state.values())

    def write(self, state: State) -> None:
        next(self._turns).mul_(1.001)
        super().write(self.state)
        ckptdb.open(self.folder, "a").prune(keep_last=3)

    def count_files(self) -> int:
        return sum(path.is_file() for path in self.folder.rglob("*"))


class _AtTheStart(_Rotating):
    name = "ckptdb at the start"

    def prepare_to_save(self) -> None:
        self.start_afresh()
        for _ in range(4):
            self.save({})


def many_commits(folder: Path, rounds: int) -> None:
    ours, young, most = _Rotating(folder), _AtTheStart(folder), 0
    for _ in range(5001):
        ours.save({})
        most = max(most, ours.count_files())
    written = sum(info.bytes_written for info in ckptdb.open(ours.folder).snapshots()) // 3
    print(f"\nThe store had at most {most} files. Its last saves wrote {written:,} bytes each.")
    race(
        "Save and prune, after 5,000 saves to other tensors",
        [ours, young, SmallWrite(folder)],
        lambda contender: contender.save({}),
        rounds=10 * rounds,
        before=lambda contender: contender.prepare_to_save(),
    )
    race(
        "Map 5,000 tensors, after 5,000 saves to other tensors",
        [ours, young, *saved_by([BareFile], folder, ours.state)],
        lambda contender: contender.map_all(),
        rounds=10 * rounds,
    )
    require_equal(ours.map_all(), ours.state)


class _SmallHistory(Ckptdb):
    """Each snapshot changes a few values of one small tensor, and all of another."""

    count = 3000

    def __init__(self, parent: Path) -> None:
        super().__init__(parent)
        self.as_saved = self.folder.with_suffix(".saved")
        state = states.many_tensors(3)
        sparse, dense, _ = state.values()
        with ckptdb.open(self.as_saved, "a") as store:
            for step in range(self.count):
                sparse.view(-1)[step % sparse.numel()] += 1
                dense.mul_(1.001)
                store.save(state, step=step)

    def reset(self) -> None:
        self.remove()
        shutil.copytree(self.as_saved, self.folder)
        os.sync()

    def compact(self) -> None:
        report = ckptdb.open(self.folder, "a").compact()
        self.share = report.bytes_after / report.bytes_before


class _ShortHistory(_SmallHistory):
    name = "ckptdb with 300 snapshots"
    count = 300


class _CopiedFiles(Yardstick):
    """Copies each file of a history once, and syncs them all at the end."""

    name = "copying the files"

    def __init__(self, parent: Path, history: _SmallHistory) -> None:
        super().__init__(parent)
        self._source = history.as_saved

    def reset(self) -> None:
        self.remove()
        os.sync()

    def compact(self) -> None:
        shutil.copytree(self._source, self.folder)
        os.sync()


def small_snapshots(folder: Path, rounds: int) -> None:
    both = [_SmallHistory(folder), _ShortHistory(folder)]
    everyone: list[_SmallHistory | _CopiedFiles] = [*both, _CopiedFiles(folder, both[0])]
    race(
        "Compact 3,000 small snapshots",
        everyone,
        lambda contender: contender.compact(),
        rounds=rounds,
        before=lambda contender: contender.reset(),
    )
    for each in both:
        print(f"\n{each.count:,} snapshots were compacted to {each.share:.2f} of their size.")
