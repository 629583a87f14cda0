"""Ten times the usual size, beside the same work done at the usual size."""

import gc
import itertools
import os
import tempfile
from pathlib import Path

import states
import torch
from contenders import ALL, ROWS, Ckptdb, Contender, Dcp, Safetensors, TorchSave, Ztensor
from speed import require_equal
from states import State
from timing import in_new_process, prepare_to_save, race

import ckptdb


class _Latest(Ckptdb):
    def prepare_to_save(self) -> None:
        ckptdb.open(self.folder, "a").prune(keep_last=1)


class _InParts(_Latest):
    """The same tensors, in several stores of the usual size, one after another."""

    name = "ckptdb at the usual size"

    def __init__(self, parent: Path, state: State, count: int) -> None:
        super().__init__(parent)
        items, size = iter(state.items()), len(state) // count
        self._parts = [
            (_Latest(self.folder / str(number)), dict(itertools.islice(items, size)))
            for number in range(count)
        ]

    def write(self, state: State) -> None:
        for store, part in self._parts:
            store.write(part)

    def restore(self, target: State) -> None:
        for store, part in self._parts:
            store.restore(part)

    def map_all(self) -> object:
        return [store.map_all() for store, _ in self._parts]

    def prepare_to_save(self) -> None:
        for store, _ in self._parts:
            store.prepare_to_save()


def _race_at_size(
    what: str, everyone: list[Contender], state: State, rounds: int, *, cold: bool
) -> None:
    """The state is its own target, since two might not fit in memory."""

    def drop_all(_: Contender) -> None:
        for each in everyone:
            each.drop_cached_pages()

    def before_saving(contender: Contender) -> None:
        for each in everyone:
            if isinstance(each, _Latest):  # So that only one of them holds two states at a time.
                each.prepare_to_save()
        drop_all(contender)
        prepare_to_save(contender)

    race(
        f"Save {what}, all changed",
        everyone,
        lambda contender: contender.save(state),
        rounds=rounds,
        before_round=lambda: states.change_every_value(state),
        before=before_saving,
    )
    samples = {name: state[name].clone() for name in list(state)[1 :: len(state) // 50]}

    def before_restoring(contender: Contender) -> None:
        for name in samples:
            state[name].zero_()
        gc.collect()
        if cold:
            drop_all(contender)

    race(
        f"Restore {what}, {'cold' if cold else 'warm'}",
        everyone,
        lambda contender: contender.restore(state),
        rounds=rounds,
        before=before_restoring,
        check=lambda _: require_equal(state, samples),
    )


def large_state(folder: Path, rounds: int) -> None:
    one = states.training_state()
    state = {f"{copy}.{name}": one[name] + copy / 1000 for copy in range(8) for name in one}
    del one
    # The other peers restore by way of a second copy, for which there is no memory.
    peers = [kind(folder) for kind in (Safetensors, Ztensor, TorchSave, Dcp)]
    for other in (_InParts(folder, state, 8), *peers):  # One at a time, to spare the disk.
        ours = _Latest(folder)
        _race_at_size("12 GB", [ours, other], state, max(3, rounds // 2), cold=True)
        ours.remove()
        other.remove()


def _race_with_many(everyone: list[Contender], state: State, rounds: int) -> None:
    _race_at_size("100,000 tensors", everyone, state, rounds, cold=False)
    if type(everyone[-1]).map_all is not Contender.map_all:
        race(
            "Map 100,000 tensors",
            everyone,
            lambda contender: contender.map_all(),
            rounds=rounds * 5 // 3,
            before=lambda _: gc.collect(),
        )


def many_tensors(folder: Path, rounds: int) -> None:
    state = states.many_tensors()
    everyone = [_Latest(folder), _InParts(folder, state, 10), Safetensors(folder), Ztensor(folder)]
    _race_with_many(everyone, state, 3 * rounds)


def _race_alone_with_many(folder: Path, peer: type[Contender]) -> None:
    _race_with_many([_Latest(folder), peer(folder)], states.many_tensors(), 2)


def many_tensors_apart(folder: Path, rounds: int) -> None:
    """The peers that take up to minutes for one round, or hold gigabytes."""
    for peer in ALL:
        if peer.is_peer and peer not in (Safetensors, Ztensor):
            with tempfile.TemporaryDirectory(dir=folder) as own:
                in_new_process(_race_alone_with_many, Path(own), peer)


class _Young(Ckptdb):
    name = "ckptdb with 10 snapshots"


def long_history(folder: Path, rounds: int) -> None:
    state = states.many_tensors(444)
    changing = dict(itertools.islice(state.items(), 4))
    name = next(iter(changing))
    both = [Ckptdb(folder), _Young(folder)]
    for contender, count in zip(both, (10_000, 10), strict=True):
        for _ in range(count):
            states.change_every_value(changing)
            contender.save(state)
    os.sync()
    race(
        "Open and read 8 rows, after 10,000 snapshots",
        both,
        lambda contender: contender.read_rows(name),
        rounds=40 * rounds,
    )
    race(
        "Open and commit 16 KiB, after 10,000 snapshots",
        both,
        lambda contender: contender.save(state),
        rounds=10 * rounds,
        before_round=lambda: states.change_every_value(changing),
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
