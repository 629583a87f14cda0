"""The workloads in which little changes, and in scattered places."""

import gc
import os
import statistics
from collections.abc import Callable
from pathlib import Path

import states
import torch
from contenders import Ckptdb, Contender, Moonclip, Safetensors
from speed import require_equal
from states import State
from timing import race

import ckptdb


class _Unpatched(Ckptdb):
    name = "from raw pages"


class _Uncached(Ckptdb):
    name = "not cached"


def _between_saves(contender: Contender) -> None:
    contender.prepare_to_save()
    if isinstance(contender, _Uncached):
        contender.drop_cached_pages()
    gc.collect()
    os.sync()


def _mean_share_written(store: ckptdb.Store, state: State) -> float:
    later = store.snapshots()[1:]
    return statistics.mean(info.bytes_written for info in later) / states.size_of(state)


def _race_to_restore(what: str, ours: Ckptdb, state: State, saves: int, rounds: int) -> None:
    raw = _Unpatched(ours.folder.parent)
    raw.save(state)
    target = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    ours.restore(target)
    require_equal(target, state)
    title = f"Restore after {saves} saves, {what}"
    race(title, [ours, raw], lambda contender: contender.restore(target), rounds=3 * rounds)
    raw.remove()


def _race_moonclip(title: str, folder: Path, state: State, change: Callable[[], None]) -> None:
    """Apart, since it holds copies of the state, which would push others out of the cache."""
    both = [Ckptdb(folder / "apart"), Moonclip(folder / "apart")]
    race(
        title,
        both,
        lambda contender: contender.save(state),
        rounds=4,
        before_round=change,
        before=_between_saves,
    )


def _scattered_saves(
    folder: Path, rounds: int, what: str, state: State, change: Callable[[State], None]
) -> None:
    ours, uncached = Ckptdb(folder), _Uncached(folder)
    ours.save(state)
    uncached.save(state)
    title = f"Save, {what} changed"
    race(
        title,
        [ours, uncached, Safetensors(folder)],
        lambda contender: contender.save(state),
        rounds=19,
        before_round=lambda: change(state),
        before=_between_saves,
    )
    uncached.remove()
    store = ckptdb.open(ours.folder)
    for saves in (20, 200):
        while len(store.snapshots()) <= saves:
            change(state)
            ours.save(state)
        share = _mean_share_written(store, state)
        most = max(info.bytes_written for info in store.snapshots()[1:]) / states.size_of(state)
        print(
            f"\nOver {saves} saves ckptdb wrote {share:.2%} of the state each, "
            f"{1 / share:.0f}x fewer bytes, and at most {most:.1%}."
        )
        _race_to_restore(what, ours, state, saves, rounds)
    _race_moonclip(title, folder, state, lambda: change(state))


def scattered_elements(folder: Path, rounds: int) -> None:
    state = {name: tensor.bfloat16() for name, tensor in states.training_state().items()}
    _scattered_saves(folder, rounds, "1% of bf16 elements", state, states.change_one_element_in_100)


def scattered_rows(folder: Path, rounds: int) -> None:
    state = {"table": states.table_of(states.size_of(states.training_state()))}

    def change(state: State) -> None:
        states.change_rows(state["table"], len(state["table"]) // 100)

    _scattered_saves(folder, rounds, "1% of rows", state, change)


def edit(folder: Path, rounds: int) -> None:
    state = {"table": states.table_of(4 * 2**30)}
    ours, uncached = Ckptdb(folder), _Uncached(folder)
    ours.save(state)
    uncached.save(state)

    def before(contender: Contender) -> None:
        # Some systems evict what has not been used for a few seconds.
        if contender is ours:
            ckptdb.open(ours.folder).verify()
        _between_saves(contender)

    def change_and_commit(contender: Contender) -> None:
        if isinstance(contender, Ckptdb):
            with ckptdb.open(contender.folder, "a").edit() as tx:
                states.change_rows(tx.tensor("table"), 100)
        else:
            states.change_rows(state["table"], 100)
            contender.save(state)

    title = "Change 100 rows of a 4 GiB table"
    race(
        title,
        [ours, uncached, Safetensors(folder)],
        change_and_commit,
        rounds=2 * rounds,
        before=before,
    )
    most = max(info.bytes_written for info in ckptdb.open(ours.folder).snapshots()[1:])
    print(f"\nckptdb wrote at most {most / 1024:.0f} KiB. Its time includes opening and mapping.")
    uncached.remove()
    race(title, [ours, Moonclip(folder)], change_and_commit, rounds=4, before=before)


def _fine_tune(folder: Path, rounds: int, rate: float) -> None:
    run = states.FineTuning(torch.bfloat16, rate)
    weights = run.weights()
    ours = Ckptdb(folder)
    ours.save(weights)
    shares_changed = []

    def step() -> None:
        before = {name: tensor.clone() for name, tensor in weights.items()}
        run.step()
        shares_changed.append(states.share_changed(before, weights))

    title = f"Save, bf16 tuning at {rate:g}"
    race(
        title,
        [ours, Safetensors(folder)],
        lambda contender: contender.save(weights),
        rounds=19,
        before_round=step,
        before=_between_saves,
    )
    share = _mean_share_written(ckptdb.open(ours.folder), weights)
    print(
        f"\n{statistics.mean(shares_changed):.1%} of the elements changed at each step. "
        f"ckptdb wrote {share:.1%} of the weights, {1 / share:.1f}x fewer bytes."
    )
    _race_to_restore(f"bf16 tuning at {rate:g}", ours, weights, 20, rounds)
    _race_moonclip(title, folder, weights, run.step)


def fine_tuning(folder: Path, rounds: int) -> None:
    for rate in (1e-6, 1e-5):
        _fine_tune(folder / str(rate), rounds, rate)
