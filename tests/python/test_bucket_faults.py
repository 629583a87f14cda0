"""A store in SeaweedFS, behind a proxy that fails requests. The C++ tests do the same for each kind
of change, against a bucket in memory.
"""

import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import seaweedfs
from bucket_model import state_of
from faulty_proxy import FAULTS
from helpers import ROOT, assert_same

import ckptdb

pytestmark = pytest.mark.slow


def assert_sound(url, cache):
    """Returns the steps that the store lists."""
    store = ckptdb.open(url, cache=cache, cache_limit=0)
    infos = store.snapshots()
    for info in infos:
        assert_same(store.load(info), state_of(info.step))
    return [info.step for info in infos]


@pytest.mark.parametrize(
    "fault", [pytest.param(each, marks=[pytest.mark.long] * (each == "stall")) for each in FAULTS]
)
def test_whichever_request_fails_a_commit_is_whole_or_absent(url, proxy, tmp_path, fault):
    """The client does not retry, so the engine meets every failure."""
    nth = 0
    while len(proxy.requests) >= nth:
        nth += 1
        place = f"{url}/{nth}"
        ckptdb.open(place, "a").save(state_of(1), step=1)
        proxy.requests.clear()
        proxy.choose = lambda number, _, nth=nth: fault if number == nth else None
        reached = 0
        try:
            store = ckptdb.open(place, "a", cache=tmp_path / str(nth), **proxy.options(retries=0))
            store.save(state_of(2), step=2)
            reached = 1
            store.prune(keep_last=1, grace=0)
            reached = 2
        except ckptdb.StorageError:
            assert len(proxy.requests) >= nth
        allowed = [[[1], [1, 2]], [[1, 2], [2]], [[2]]][reached]
        assert assert_sound(place, tmp_path) in allowed, nth
    assert nth > 20


@pytest.mark.parametrize("fault", FAULTS)
def test_an_upload_in_parts_is_whole_or_absent(url, proxy, tmp_path, fault):
    weights = np.random.default_rng(0).random(800_000)
    store = ckptdb.open(url, "a", **proxy.options())
    marks = ["?uploads", "?partNumber=2", "?uploadId="]
    for number, mark in enumerate(marks[-1:] if fault == "stall" else marks):
        faults = [fault]
        proxy.choose = lambda _, request, mark=mark, faults=faults: (
            faults.pop() if faults and mark in request.target else None
        )
        before = store.snapshots()
        try:
            saved = store.save(weights + number)
        except ckptdb.StorageError:
            assert store.snapshots() == before
        else:
            assert_same(ckptdb.open(url, cache=tmp_path).load(saved), weights + number)
        assert not faults


def test_a_losers_record_that_arrives_after_the_listing_is_not_read(url, proxy, s3_port):
    store = ckptdb.open(url, "a")
    saved = store.save(state_of(1), step=1)
    reader = ckptdb.open(url, **proxy.options())
    record = f"{url.removeprefix('s3:/')}/log/{3:020}"
    store.tag("loser1", saved)
    _, _, losers = seaweedfs.send(s3_port, "GET", record)
    seaweedfs.send(s3_port, "DELETE", record)
    ckptdb.open(url, "a").tag("winner", saved)
    statuses = []

    def replace_the_record(_, request):
        if request.target == record and not statuses:
            for change in range(20):
                ckptdb.open(url, "a").annotate(saved, {"change": change})
            condition = {"if-none-match": "*"}
            statuses.append(seaweedfs.send(s3_port, "PUT", record, losers, condition)[0])

    proxy.choose = replace_the_record
    assert list(reader.snapshots()[0].tags) == ["winner"]
    assert statuses == [200]


@pytest.mark.parametrize(
    ("seed", "steps"),
    [(0, 14), *(pytest.param(seed, 80, marks=pytest.mark.long) for seed in (1, 2))],
)
def test_processes_that_race_through_faults_lose_nothing_that_was_acknowledged(
    url, proxy, tmp_path, seed, steps
):
    ckptdb.open(url, "a").save(state_of(0), step=0)
    chance = random.Random(seed)
    weights = {fault: 0.1 if fault == "stall" else 1 for fault in FAULTS} | {None: 60}
    proxy.page_size = 5
    proxy.choose = lambda number, _: (
        FAULTS[number // 40 - 1]
        if number % 40 == 0 and number <= 40 * len(FAULTS)
        else chance.choices(list(weights), list(weights.values()))[0]
    )
    script = ROOT / "tests/python/bucket_model.py"
    workers = [
        subprocess.Popen(
            [sys.executable, *map(str, [script, url, proxy.port, tmp_path, worker, seed, steps])],
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(ROOT / "tools/loopback")},
        )
        for worker in range(1, 4)
    ]
    reports = [json.loads(worker.communicate()[0]) for worker in workers]
    assert proxy.injected >= set(FAULTS)
    assert any("continuation-token" in request.target for request in proxy.requests)

    store = ckptdb.open(url, "a")
    store.prune(grace=0)
    listed = assert_sound(url, tmp_path)
    assert len(listed) == len(set(listed))
    ids = [each for report in reports for each in report["ids"]]
    assert len(ids) == len(set(ids)) > steps
    for report in reports:
        assert set(report["must_have"]) <= set(listed)
        assert not set(report["must_lack"]) & set(listed)
        for tag, steps_allowed in report["tags"].items():
            assert store.snapshot(tag).info.step in steps_allowed
    assert store.verify().ok
