"""What snapshots cost a training loop."""

import os
import statistics
import time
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
    is_quiet: bool
    """Whether no save was under way at any time in it."""
    at_risk: float
    """The seconds of work that a crash at its end would lose."""


def _paced_run(task: states.FineTuning, folder: Path, overhead: float, count: int) -> list[_Step]:
    steps, saves, objects = [], [], Run(task.model, task.optimizer).objects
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
            steps.append(_Step(now - began, was_quiet and not future, now - safe))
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
    compared with its own quiet steps.
    """
    count, task = 200, states.FineTuning(torch.float32, 1e-5)
    for _ in range(5):
        task.step()
    runs: dict[float, list[list[_Step]]] = {0: [], 0.01: [], 0.05: []}
    for number in range(max(2, rounds // 2)):
        for overhead in sorted(runs, reverse=number % 2 == 1):
            runs[overhead].append(
                _paced_run(task, folder / f"{overhead}-{number}", overhead, count)
            )
    print(f"\n### Train {count} steps, with ck.step after each\n")
    print("| overhead | each run, s | over no saves | over its own quiet steps ", end="")
    print("| work at risk: mean, most, s |\n" + "|--:" * 5 + "|")
    totals = {key: [sum(step.seconds for step in run) for run in runs[key]] for key in runs}
    for overhead, of_budget in runs.items():
        total, lost = sum(totals[overhead]), sum(map(_lost_to_saves, of_budget))
        at_risk = [step.at_risk for run in of_budget for step in run]
        times = ", ".join(f"{seconds:.1f}" for seconds in totals[overhead])
        longer = f"{total / sum(totals[0]) - 1:+.1%} | {lost / (total - lost):+.1%}"
        risk = f"{statistics.mean(at_risk):.0f}, {max(at_risk):.0f}"
        print(f"| {overhead} | {times} | {longer} | {risk} |", flush=True)
