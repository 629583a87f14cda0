"""What snapshots cost a training loop."""

import os
import statistics
import time
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import states
import torch
from savers import (
    Checkpointer,
    DcpAsync,
    Memcpy,
    NoSnapshots,
    Overlapped,
    Run,
    SavePretrained,
    Saver,
    TorchSaver,
)
from timing import race

import ckptdb


def blocked(folder: Path, rounds: int) -> None:
    state = states.training_state()
    run = Run(*states.as_model_and_optimizer(state))
    savers = [Memcpy(folder, run, state), *(k(folder, run) for k in (Checkpointer, Overlapped))]
    savers.append(DcpAsync(folder, run))

    def before(_: Saver) -> None:
        for saver in savers:
            saver.finish()
        os.sync()
        states.change_every_value(state)

    title = "Training blocked by an asynchronous save"
    race(title, savers, lambda saver: saver.start(), rounds=2 * rounds, before=before)
    before(savers[0])


def _race_with_a_snapshot_at_each_step(
    what: str, task: states.FineTuning, kinds: list[type[Saver]], folder: Path, rounds: int
) -> None:
    steps, run = 5, Run(task.model, task.optimizer)

    def train(saver: Saver) -> None:
        for _ in range(steps):
            task.step()
            saver.start()
        saver.finish()

    savers = [kind(folder, run) for kind in (NoSnapshots, Checkpointer, Overlapped, *kinds)]
    race(f"Train {what}{steps} steps, with a snapshot after each", savers, train, rounds=rounds)


def training(folder: Path, rounds: int) -> None:
    task = states.FineTuning(torch.float32, 1e-5, tokens=256)
    _race_with_a_snapshot_at_each_step(
        "", task, [DcpAsync, TorchSaver], folder, max(2, rounds // 2)
    )


def lora(folder: Path, rounds: int) -> None:
    (task := states.FineTuning(torch.float32, 1e-4, tokens=256)).add_lora()
    kinds: list[type[Saver]] = [DcpAsync, SavePretrained]
    _race_with_a_snapshot_at_each_step("LoRA for ", task, kinds, folder, 4 * rounds)


class _Step(NamedTuple):
    seconds: float
    has_saved: bool
    is_quiet: bool
    """Whether no save was under way at any time in it."""
    at_risk: float
    """The seconds of work that a crash at its end would lose."""


def _paced_run(task: states.FineTuning, folder: Path, overhead: float, count: int) -> list[_Step]:
    steps, objects = [], Run(task.model, task.optimizer).objects
    saves: list[tuple[float, Future[ckptdb.SnapshotInfo]]] = []
    with ckptdb.torch.Checkpointer(folder, objects, keep_last=1, overhead=overhead) as ck:
        start = time.perf_counter()
        for number in range(count):
            began, was_quiet = time.perf_counter(), all(each.done() for _, each in saves[-2:])
            task.step()
            trained = time.perf_counter()
            if future := ck.step(number):
                saves.append((trained, future))
            if number == count - 1:
                ck.wait()
            now = time.perf_counter()
            safe = next((at for at, each in reversed(saves) if each.done()), start)
            steps.append(_Step(now - began, bool(future), was_quiet and not future, now - safe))
    return steps


def _lost_to_saves(steps: list[_Step]) -> float:
    """How much longer the disturbed steps took than the ten quiet ones nearest to each."""
    quiet = [number for number, step in enumerate(steps) if step.is_quiet]

    def usual_at(number: int) -> float:
        nearest = sorted(quiet, key=lambda other: abs(other - number))[:10]
        return statistics.median(steps[other].seconds for other in nearest)

    return sum(step.seconds - usual_at(n) for n, step in enumerate(steps) if not step.is_quiet)


def paced(folder: Path, rounds: int) -> None:
    """Whole runs differ by more than a budget of 1% as the machine drifts, so each run is also
    compared with its own quiet steps. A run is long enough to pay for its first save.
    """
    task = states.FineTuning(torch.float32, 1e-5)
    for _ in range(5):
        task.step()
    runs = {
        overhead: _paced_run(task, folder / str(overhead), overhead, count)
        for overhead, count in [(0.05, 300), (0, 100), (0.01, 850)]
    }
    print("\n### Train, with ck.step after each step\n")
    print("| overhead | steps | seconds | saves | a step over one with no saves ", end="")
    print("| the run over its own quiet steps | work at risk: mean, most, ", end="")
    print("mean in the last quarter, s |")
    print("|--:" * 7 + "|")
    unsaved = statistics.mean(step.seconds for step in runs[0])
    for overhead, steps in sorted(runs.items()):
        total, lost = sum(step.seconds for step in steps), _lost_to_saves(steps)
        size = f"{len(steps)} | {total:.0f} | {sum(step.has_saved for step in steps)}"
        longer = f"{total / len(steps) / unsaved - 1:+.1%} | {lost / (total - lost):+.1%}"
        at_risk = [step.at_risk for step in steps]
        risk = statistics.mean(at_risk), max(at_risk), statistics.mean(at_risk[-len(steps) // 4 :])
        print(f"| {overhead} | {size} | {longer} | {', '.join(f'{each:.0f}' for each in risk)} |")
