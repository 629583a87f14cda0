"""Keeps the outcome of each race, and gives them all as one table and one chart."""

import json
import math
import os
from pathlib import Path
from typing import NamedTuple

FILE_VARIABLE = "CKPTDB_BENCH_RESULTS"


class Result(NamedTuple):
    title: str
    seconds: tuple[float, float, float]
    """ckptdb's median, least and most."""
    busy_cores: float
    private_bytes: int
    """The most by which ckptdb's private memory grew in the first round."""
    peers: dict[str, float]
    """Each one's median time over ckptdb's."""
    references: dict[str, float]
    """The same, for what is no alternative to ckptdb, such as ckptdb with other settings."""
    limits: dict[str, float]
    """ckptdb's median time over each yardstick's."""
    failed: list[str]
    """The peers that raised an error."""


def record(result: Result) -> None:
    if path := os.environ.get(FILE_VARIABLE):
        with open(path, "a") as file:
            print(json.dumps(result), file=file)


def read(path: Path) -> list[Result]:
    """Races of one title make one row, with ckptdb's time against its fastest peer."""
    latest = {
        (result.title, *sorted(result.peers), *result.failed): result
        for result in (Result(*json.loads(line)) for line in path.read_text().splitlines())
    }
    rows = []
    for title in dict.fromkeys(result.title for result in latest.values()):
        races = [result for result in latest.values() if result.title == title]
        # The closest race comes last, so that its ratios go with its time where races share a name.
        races.sort(key=lambda result: min(result.peers.values(), default=math.inf), reverse=True)
        rows.append(
            races[-1]._replace(
                peers={name: ratio for race in races for name, ratio in race.peers.items()},
                references={
                    name: ratio for race in races for name, ratio in race.references.items()
                },
                limits={name: ratio for race in races for name, ratio in race.limits.items()},
                failed=[name for race in races for name in race.failed],
            )
        )
    return rows


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def _ratios(ratios: dict[str, float]) -> list[str]:
    return [
        f"{name} {ratio:.{2 if ratio < 10 else 0}f}"
        for name, ratio in sorted(ratios.items(), key=lambda item: item[1])
    ]


def table(rows: list[Result]) -> str:
    lines = [
        "| | ckptdb, ms | MiB | Fastest peer | Others | Busy cores | Time over the limit |",
        "|---|--:|--:|---|---|--:|---|",
    ]
    for row in rows:
        median, least, most = map(milliseconds, row.seconds)
        fastest, *others = _ratios(row.peers) or [""]
        if min(row.peers.values(), default=1) < 1:
            fastest = f"**{fastest}**"
        others += [f"*{each}*" for each in _ratios(row.references)]
        others += [f"{name} does not run" for name in row.failed]
        ours = f"{median} ({least}-{most}) | {row.private_bytes / 2**20:.0f}"
        limit = f"{row.busy_cores:.1f} | {', '.join(_ratios(row.limits))}"
        lines.append(f"| {row.title} | {ours} | {fastest} | {', '.join(others)} | {limit} |")
    return "\n".join(lines)


def draw(rows: list[Result], path: Path) -> None:
    import matplotlib.pyplot as plt

    rows = [row for row in reversed(rows) if row.peers]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ckptdb", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 0.9 + 0.26 * len(rows)), layout="constrained")
    for height, row in enumerate(rows):
        name, ratio = min(row.peers.items(), key=lambda item: item[1])
        colour = "#0072b2" if ratio >= 1 else "#d55e00"
        axes.barh(height, ratio - 1, left=1, height=0.65, color=colour)
        label = _ratios({name: ratio})[0]
        axes.annotate(
            label, (max(ratio, 1), height), (4, 0), textcoords="offset points", va="center"
        )
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(rows)), [row.title for row in rows])
    axes.set_xlim(ticks[0], 5 * ticks[-1])
    axes.set_xlabel("The fastest peer's time over ckptdb's: left of 1x, ckptdb loses")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(y=0.01)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
