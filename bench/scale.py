"""Ten times the usual size, beside the same work done at the usual size."""

import gc
import itertools
import tempfile
from pathlib import Path

import states
from contenders import ALL, Ckptdb, Contender, Dcp, Moonclip, Safetensors, TorchSave, Ztensor
from speed import require_equal, saved_by
from states import State
from timing import in_new_process, prepare_to_save, race
from yardsticks import BareFile, RawDisk, WarmMemcpy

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
    # The yardsticks join only one of the races that make up a row.
    has_yardsticks = any(isinstance(each, _InParts) for each in everyone)
    folder = everyone[0].folder.parent
    disk: list[Contender] = [RawDisk(folder, state)] if has_yardsticks else []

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
        everyone + disk,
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
        everyone + ([WarmMemcpy(folder, state)] if has_yardsticks and not cold else disk),
        lambda contender: contender.restore(state),
        rounds=rounds,
        before=before_restoring,
        check=lambda _: require_equal(state, samples),
    )
    for each in disk:
        each.remove()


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
            everyone + saved_by([BareFile], everyone[0].folder.parent, state),
            lambda contender: contender.map_all(),
            rounds=rounds * 5 // 3,
            before=lambda _: gc.collect(),
        )


def many_tensors(folder: Path, rounds: int) -> None:
    state = states.many_tensors()
    everyone = [_Latest(folder), _InParts(folder, state, 10), Safetensors(folder), Ztensor(folder)]
    _race_with_many(everyone, state, 3 * rounds)


def _race_alone_with_many(folder: Path, peer: type[Contender], rounds: int) -> None:
    _race_with_many([_Latest(folder), peer(folder)], states.many_tensors(), rounds)


def many_tensors_apart(folder: Path, rounds: int) -> None:
    """The peers that take up to minutes for one round, or hold gigabytes."""
    for peer in ALL:
        if peer.is_peer and peer not in (Safetensors, Ztensor):
            with tempfile.TemporaryDirectory(dir=folder) as own:
                in_new_process(
                    _race_alone_with_many, Path(own), peer, rounds if peer is Moonclip else 2
                )


class _Part(Ckptdb):
    def restore(self, target: State) -> None:
        target.update(ckptdb.open(self.folder).load(root="head"))


class _Alone(_Part):
    name = "ckptdb with those 10 alone"
    is_limit = True


def ten_of_many(folder: Path, rounds: int) -> None:
    """The other tensors are in groups of ten too, and the wanted group comes last."""
    items = iter(states.many_tensors().items())
    groups = [dict(itertools.islice(items, 10)) for _ in range(10_000)]
    head = groups.pop()
    ours, alone = _Part(folder), _Alone(folder)
    ckptdb.open(ours.folder, "a").save({**dict(enumerate(groups)), "head": head})
    ckptdb.open(alone.folder, "a").save({"head": head})
    del groups
    target: State = {}
    race(
        "Open and load 10 tensors, of 100,000",
        [ours, alone],
        lambda contender: contender.restore(target),
        rounds=10 * rounds,
        before=lambda _: target.clear(),
        check=lambda _: require_equal(target, head),
    )
