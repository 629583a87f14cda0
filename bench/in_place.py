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
from yardsticks import SmallWrite, WarmMemcpy

import ckptdb


class _Unpatched(Ckptdb):
    name = "from raw pages"


class _SmallTable(Ckptdb):
    name = "a 16th of the table"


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
    memcpy = WarmMemcpy(raw.folder, state)
    race(title, [ours, raw, memcpy], lambda each: each.restore(target), rounds=3 * rounds)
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
        [ours, uncached, Safetensors(folder), WarmMemcpy(folder, state)],
        lambda contender: contender.save(state),
        rounds=19,
        before_round=lambda: change(state),
        before=_between_saves,
    )
    uncached.remove()
    store, item_size = ckptdb.open(ours.folder), next(iter(state.values())).itemsize
    for saves in (20, 200):
        while len(store.snapshots()) <= saves:
            change(state)
            ours.save(state)
        share = _mean_share_written(store, state)
        most = max(info.bytes_written for info in store.snapshots()[1:]) / states.size_of(state)
        print(
            f"\nOver {saves} saves ckptdb wrote {share:.2%} of the state each, "
            f"{1 / share:.0f}x fewer bytes, and at most {most:.1%}. "
            f"That is {share * item_size * 100:.2f} bytes for each changed value."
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
    ours, uncached, small = Ckptdb(folder), _Uncached(folder), _SmallTable(folder)
    ours.save(state)
    uncached.save(state)
    small.save({"table": state["table"][: len(state["table"]) // 16]})

    def before(contender: Contender) -> None:
        # Some systems evict what has not been used for a few seconds.
        if contender in (ours, small):
            ckptdb.open(contender.folder).verify()
        _between_saves(contender)

    def change_and_commit(contender: Contender) -> None:
        if isinstance(contender, Ckptdb):
            with ckptdb.open(contender.folder, "a").edit() as tx:
                states.change_rows(tx.tensor("table"), 100)
        else:
            if contender.is_peer:
                states.change_rows(state["table"], 100)
            contender.save(state)

    title = "Change 100 rows of a 4 GiB table"
    race(
        title,
        [ours, small, uncached, Safetensors(folder), SmallWrite(folder)],
        change_and_commit,
        rounds=2 * rounds,
        before=before,
    )
    most = max(info.bytes_written for info in ckptdb.open(ours.folder).snapshots()[1:])
    print(f"\nckptdb wrote at most {most / 1024:.0f} KiB. Its time includes opening and mapping.")
    uncached.remove()
    race(title, [ours, Moonclip(folder)], change_and_commit, rounds=4, before=before)


def _go_on(ours: Ckptdb, run: states.FineTuning, steps: int) -> None:
    """Chains end within these steps, and pages are written raw."""
    weights, values, written = run.weights(), 0, 0
    for _ in range(steps):
        before = {name: tensor.clone() for name, tensor in weights.items()}
        run.step()
        ours.save(weights)
        values += states.count_changed(before, weights)
        written += ours.last_save.bytes_written
    print(f"\nOver {steps} more steps, ckptdb wrote {written / values:.2f} bytes a changed value.")


def _fine_tune(folder: Path, rounds: int, rate: float) -> None:
    run = states.FineTuning(torch.bfloat16, rate)
    weights = run.weights()
    ours = Ckptdb(folder)
    ours.save(weights)
    values = []

    def step() -> None:
        before = {name: tensor.clone() for name, tensor in weights.items()}
        run.step()
        values.append(states.count_changed(before, weights))

    title = f"Save, bf16 tuning at {rate:g}"
    race(
        title,
        [ours, Safetensors(folder), WarmMemcpy(folder, weights)],
        lambda contender: contender.save(weights),
        rounds=19,
        before_round=step,
        before=_between_saves,
    )
    share = _mean_share_written(ckptdb.open(ours.folder), weights)
    size, changed = states.size_of(weights), statistics.mean(values)
    print(
        f"\n{changed * 2 / size:.1%} of the elements changed at each step. ckptdb wrote "
        f"{1 / share:.0f}x fewer bytes, or {share * size / changed:.2f} for each changed value."
    )
    _race_to_restore(f"bf16 tuning at {rate:g}", ours, weights, 20, rounds)
    _go_on(ours, run, 200)
    _race_moonclip(title, folder, weights, run.step)


def fine_tuning(folder: Path, rounds: int) -> None:
    for rate in (1e-6, 1e-5):
        _fine_tune(folder / str(rate), rounds, rate)
