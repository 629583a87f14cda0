"""The commands that name snapshots: branch, annotate, log -n, and searches as refs."""

import json
import math

import numpy as np
import pytest
from helpers import flip_bit, rot, run_command

import ckptdb


@pytest.fixture
def run(store):
    for step, loss in [(10, 0.5), (20, 0.25), (30, 0.75)]:
        weight = np.random.default_rng(step).random(50_000)
        store.save({"model": {"w": weight}}, step=step, properties={"eval:loss": loss})
    return store


def answer(*words):
    return json.loads(run_command(*words, "--json").stdout)


def test_branches_are_listed_started_moved_and_removed(run):
    assert answer("branch", run.path, "retry", "--at", "step:10") == {
        "branch": "retry",
        "snapshot": 1,
    }
    assert "use force" in run_command("branch", run.path, "retry", status=1).stderr
    run_command("branch", run.path, "main", "--at", 2, "--force")
    assert answer("branch", run.path) == run.branches() == {"main": 2, "retry": 1}
    rows = [line.split()[:3] for line in run_command("branch", run.path).stdout.splitlines()]
    assert rows == [["BRANCH", "HEAD", "STEP"], ["main", "2", "20"], ["retry", "1", "10"]]
    run_command("branch", run.path, "retry", "--delete")
    assert (run.branches(), len(run.snapshots())) == ({"main": 2}, 3)
    for words in (["--delete"], ["--at", 1], ["main", "--delete", "--force"]):
        run_command("branch", run.path, *words, status=2)


def test_annotate_reads_numbers_flags_and_text(run):
    expected = {
        "7": 7,
        "-0.5": -0.5,
        "+1e3": 1000.0,
        "inf": math.inf,
        "true": True,
        "a=b c": "a=b c",
        "": "",
        '"12"': "12",
        "1" * 30: "1" * 30,
        "1.2.3": "1.2.3",
    }
    run_command(
        "annotate", run.path, *(f"p{n}={text}" for n, text in enumerate(expected)), "--at", 2
    )
    found = run.snapshot(2).info.properties
    assert [repr(found[f"p{n}"]) for n in range(len(expected))] == list(
        map(repr, expected.values())
    )
    for wrong in ("loss", "=1"):
        assert "NAME=VALUE" in run_command("annotate", run.path, "a=1", wrong, status=2).stderr
    assert list(run.snapshot().info.properties) == ["eval:loss"]


@pytest.mark.parametrize(("count", "ids"), [(0, []), (2, [2, 3]), (9, [1, 2, 3])])
def test_log_shows_the_newest(run, count, ids):
    assert [info["id"] for info in answer("log", run.path, "-n", count)] == ids


def test_every_at_takes_a_step_or_the_best(run, tmp_path):
    for ref, wanted in {"step:010": 1, "best:eval:loss:min": 2, "best:eval:loss:max": 3}.items():
        assert answer("ls", run.path, "--at", ref)["snapshot"] == wanted
    at = ["--at", "step:20"]
    for words in (
        ["show"],
        ["du"],
        ["diff"],
        ["export", tmp_path / "a.pt"],
        ["tag", "t"],
        ["annotate", "a=1"],
    ):
        assert answer(words[0], run.path, *words[1:], *at) == answer(
            words[0], run.path, *words[1:], "--at", 2
        )
    assert answer("diff", run.path, "step:10", "step:30") == answer("diff", run.path, 1, 3)
    run_command("copy", run.path, tmp_path / "copy", *at)
    assert [info.step for info in ckptdb.open(tmp_path / "copy").snapshots()] == [20]

    assert "step 15" in run_command("ls", run.path, "--at", "step:15", status=1).stderr
    for wrong in ("step:ten", "best:loss", "best::min"):
        assert "best:NAME:min" in run_command("ls", run.path, "--at", wrong, status=2).stderr
    run.tag("step:10", 3)
    assert answer("ls", run.path, "--at", "step:10")["snapshot"] == 3


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("improt", "import"), ("lgo", "log"), ("Branches", "branch"), ("push", "ckptdb-remote push")],
)
def test_an_unknown_command_suggests_the_nearest(typed, meant):
    assert f"did you mean '{meant}'?" in run_command(typed, "run", status=2).stderr


@pytest.mark.parametrize("damaged", [1, 2, 3])
@pytest.mark.parametrize("part", ["page", "manifest"])
def test_a_dry_run_of_compaction_goes_on_past_damage(run, damaged, part):
    if part == "page":
        rot(run.path, run.load(damaged)["model"]["w"])
    else:
        manifest = sorted((run.path / "snapshots").iterdir())[damaged - 1]
        flip_bit(manifest, manifest.read_bytes().index(b"model/w"))
    report = run.compact(archive=True, dry_run=True)
    assert (report.damaged, report.rewritten) == ([damaged], sorted({1, 2, 3} - {damaged}))
    assert 0.8 * report.bytes_before < report.bytes_after < report.bytes_before
    printed = run_command("compact", run.path, "--archive", "--dry-run").stdout
    assert (
        f"found damage in 1 snapshot, which the estimate takes as unchanged: {damaged};" in printed
    )
