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


def test_the_demo_resumes_and_writes_less_than_a_rewrite(tmp_path):
    command = [sys.executable, ROOT / "docs/examples/demo.py", "--store", tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "with the same bits" in output
    first, *later = ckptdb.open(tmp_path).snapshots()
    assert later[-1].properties["loss"] < first.properties["loss"]
    assert all(info.bytes_written < first.bytes_written / 2 for info in later)
