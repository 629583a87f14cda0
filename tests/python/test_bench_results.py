"""How the benchmarks' races become the rows of their table."""

import itertools
import runpy

from helpers import ROOT


def test_a_row_has_the_time_and_the_yardstick_of_its_closest_race(tmp_path, monkeypatch):
    results = runpy.run_path(ROOT / "bench/results.py")
    races = [
        results["Result"]("Restore", [time] * 3, 1, 0, peers, {}, limits, [])
        for time, peers, limits in [
            (2, {"near": 0.9}, {"disk": 2}),
            (5, {"far": 7}, {"disk": 5}),
            (3, {}, {"disk": 3, "memcpy": 6}),
        ]
    ]
    for number, order in enumerate(itertools.permutations(races)):
        file = tmp_path / str(number)
        monkeypatch.setenv(results["FILE_VARIABLE"], str(file))
        for race in order:
            results["record"](race)
        (row,) = results["read"](file)
        assert row.seconds == [2, 2, 2]
        assert row.peers == {"near": 0.9, "far": 7}
        assert row.limits == {"disk": 2, "memcpy": 6}
