"""The examples that the docs give."""

import re
import subprocess
import sys

import pytest
from helpers import ROOT, run_python

import ckptdb

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPETS = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_a_snippet_runs(code, tmp_path):
    run_python(code, cwd=tmp_path)


def test_the_demo_survives_a_kill_and_writes_less_than_a_rewrite(tmp_path):
    command = [sys.executable, ROOT / "docs/examples/demo.py", "--store", tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search("gets SIGKILL .* starts after step [345].* with the same bits", output, re.S)
    first, *later = ckptdb.open(tmp_path).snapshots()
    assert later[-1].properties["loss"] < first.properties["loss"]
    assert all(info.bytes_written < first.bytes_written / 2 for info in later)


def run_example(name):
    command = [sys.executable, ROOT / "docs/examples" / name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout, [float(number) for number in re.findall(r"([\d.]+) MB", done.stdout)]


def test_training_in_place_equals_training_in_plain_memory():
    output, (written, size) = run_example("train_in_place.py")
    assert "After 200 commits the store has the same bits" in output
    assert written < size / 100


def test_five_fine_tunes_share_disk_and_page_cache():
    _, (separate, disk, cache, private) = run_example("serve_fine_tunes.py")
    assert separate / 6 < cache < separate / 4
    assert disk < separate / 4
    assert private < separate / 100


def test_a_worker_follows_a_trainer():
    output, (first, *later) = run_example("follow_trainer.py")
    assert "step 20:" in output
    assert all(read < first / 10 for read in later)
