"""Times contenders in turn, and prints the result as a Markdown table."""

import contextlib
import ctypes
import gc
import logging
import multiprocessing
import os
import random
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import results
from contenders import Ckptdb, Contender
from private_memory import PeakWatch
from results import milliseconds

T = TypeVar("T")
C = TypeVar("C", bound=Contender)


def _nothing(*arguments: Any) -> None:
    pass


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    """So that no workload runs in the memory that another has left behind."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _silence_peers) as pool:
        return pool.submit(function, *arguments).result()


def _silence_peers() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


def race(
    title: str,
    contenders: Sequence[C],
    timed: Callable[[C], object],
    *,
    rounds: int,
    before_round: Callable[[], None] = _nothing,
    before: Callable[[C], object] = _nothing,
    check: Callable[[Any], None] = _nothing,
) -> None:
    """Each round has another order. The first warms up, is checked, and has its memory watched."""
    times: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    busy_cores, errors, watch = [], {}, PeakWatch()
    for number in range(rounds + 1):
        before_round()
        for contender in random.Random(number).sample(contenders, len(contenders)):
            if contender.name not in times:
                continue
            before(contender)
            if is_watched := number == 0 and contender.name == Ckptdb.name:
                _release_freed_memory()
                watch = PeakWatch()
            start, busy_before = time.perf_counter(), time.process_time()
            try:
                with watch if is_watched else contextlib.nullcontext():
                    result = timed(contender)
            except NotImplementedError:
                del times[contender.name]
                continue
            except Exception as error:
                if not contender.is_peer:
                    raise
                del times[contender.name]
                errors[contender.name] = repr(error)
                continue
            times[contender.name].append(time.perf_counter() - start)
            if contender.name == Ckptdb.name:
                busy_cores.append((time.process_time() - busy_before) / times[contender.name][-1])
            if number == 0 and contender.has_values:
                check(result)
            del result
            _release_freed_memory()
    times = {name: seconds[1:] for name, seconds in times.items()}
    ours = statistics.median(times[Ckptdb.name])
    ratios = {name: statistics.median(seconds) / ours for name, seconds in times.items()}
    _print_table(title, times, ratios, errors)
    del ratios[Ckptdb.name]
    peers = {each.name for each in contenders if each.is_peer}
    limits = {each.name for each in contenders if each.is_limit}
    results.record(
        results.Result(
            title,
            (ours, min(times[Ckptdb.name]), max(times[Ckptdb.name])),
            statistics.median(busy_cores[1:]),
            watch.growth,
            {name: ratio for name, ratio in ratios.items() if name in peers},
            {name: ratio for name, ratio in ratios.items() if name not in peers | limits},
            {name: 1 / ratio for name, ratio in ratios.items() if name in limits},
            list(errors),
        )
    )


def _release_freed_memory() -> None:
    """malloc tidies up after many small frees only later, which would be on another's time."""
    ctypes.CDLL(None).malloc_trim(0)
    # Each large request also sorts up to 10,000 of the freed chunks.
    for _ in range(200):
        bytearray(100_000)


def prepare_to_save(contender: Contender) -> None:
    """Before a save: nobody inherits another's dirty pages, or gains from its own cached ones."""
    contender.prepare_to_save()
    contender.drop_cached_pages()
    gc.collect()
    os.sync()


def _print_table(
    title: str, times: dict[str, list[float]], ratios: dict[str, float], errors: dict[str, str]
) -> None:
    print(f"\n### {title}\n\n| | median, ms | range, ms | time over ckptdb's |\n|---|--:|--:|--:|")
    for name in sorted(ratios, key=lambda name: ratios[name]):
        median, least, most = (
            milliseconds(of(times[name])) for of in (statistics.median, min, max)
        )
        print(f"| {name} | {median} | {least} to {most} | {ratios[name]:.2f} |")
    notes = (f"\n{name} does not run: {error}\n" for name, error in errors.items())
    print("".join(notes), end="", flush=True)
