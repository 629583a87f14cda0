"""Runs the pages that show output, and compares what their commands print with what they show.

A `console` block holds commands, each after "$ ", and their output. A Python block whose docstring
starts with a file's name is saved under that name. A page runs from top to bottom in one folder.
"""

import math
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import COMMAND, ROOT, flip_bit

pytestmark = pytest.mark.slow

FOLDER = "/data"  # What the pages call the folder in which they run.
FILE = r'```python\n("""(\w+\.py): .*?)```'
VARYING = {
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d": "TIME",
    r"[0-9a-f]{16}-[0-9a-f]{16}": "SEGMENT",
    r">99\.9%": "100%",  # A few elements may keep their bits by chance.
    r"(?<=resumes after step )[345]": "STEP",  # The demo is killed with up to two saves in flight.
}
MEASURE = r"(-?\d+\.\d+|\d+(?=%| [kMG]?B\b))"  # A loss, a statistic or a size, but no count or id.


def commands_of(page):
    """Each command, with the output that the page shows for it."""
    for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL):
        for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = entry.partition("\n")
            yield command, shown


def run_in_shell(command, folder, last_status=0):
    """What a terminal would show, without other libraries' warnings, and the exit status."""
    done = subprocess.run(
        ["bash", "-c", command.replace("$?", str(last_status))],
        cwd=folder,
        env=os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}", "LC_ALL": "C.UTF-8"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    is_killed = done.returncode == -signal.SIGKILL
    is_ours = command.startswith("ckptdb") or (done.returncode != 0 and not is_killed)
    printed = done.stdout + (done.stderr if is_ours else "") + ("Killed\n" if is_killed else "")
    return printed.replace(str(folder), FOLDER), done.returncode


def agrees(printed, shown):
    """The same words on the same lines. A measure may be off by 2%, or by 2 in its last digit."""

    def parts(text):
        for pattern, mask in VARYING.items():
            text = re.sub(pattern, mask, text)
        lines = (" ".join(line.split()).replace("[ ", "[") for line in text.strip().splitlines())
        return re.split(MEASURE, "\n".join(lines))

    def is_close(found, expected):
        last_digit = 10.0 ** -len(expected.partition(".")[2])
        return math.isclose(float(found), float(expected), rel_tol=0.02, abs_tol=2 * last_digit)

    found, expected = parts(printed), parts(shown)
    return found[::2] == expected[::2] and all(map(is_close, found[1::2], expected[1::2]))


def follow(name, folder):
    """Does as the page says, checks each command, and returns what each printed."""
    page = (ROOT / name).read_text()
    for code, file in re.findall(FILE, page, re.DOTALL):
        (folder / file).write_text(code)
    commands, outputs, status = list(commands_of(page)), {}, 0
    assert commands
    for (command, shown), (following, _) in zip(commands, [*commands[1:], ("", "")], strict=True):
        outputs[command], status = run_in_shell(command, folder, status)
        assert agrees(outputs[command], shown), f"{name}: {command} printed\n{outputs[command]}"
        assert status == 0 or following == "echo $?" or shown.endswith("Killed\n"), command
    return outputs


def test_the_tutorial_prints_what_it_shows(tmp_path):
    outputs = follow("docs/tutorial.md", tmp_path)
    killed, resumed = outputs["python train.py --kill-at 8"], outputs["python train.py"]
    lost_steps = re.search(r"step 7: .*\nstep 8: .*\n", killed)[0]
    assert lost_steps in resumed


def test_the_tutorial_shows_the_scripts_that_it_links_to():
    shown = re.findall(FILE, (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    files = (ROOT / "docs/examples/tutorial").glob("*.py")
    assert {name: code for code, name in shown} == {file.name: file.read_text() for file in files}


def test_the_readme_prints_what_it_shows(tmp_path):
    demo = tmp_path / "tools/demo"  # The real script, without the build that it starts with.
    demo.parent.mkdir()
    last_line = (ROOT / "tools/demo").read_text().splitlines()[-1]
    demo.write_text(f"#!/bin/sh\nroot='{ROOT}'\n{last_line}\n")
    demo.chmod(0o755)
    follow("README.md", tmp_path)


@pytest.mark.parametrize("page", ["command-line.md", "operations.md"])
def test_a_page_about_the_command_prints_what_it_shows(page, tmp_path):
    shutil.copy(ROOT / "docs/examples/small_run.py", tmp_path)
    follow(f"docs/{page}", tmp_path)


@pytest.mark.parametrize(
    ("printed", "is_same"),
    [
        ("2  2031-01-02 03:04:05   28.7 MB loss=0.209\nok", True),
        ("3 2026-12-30 05:00:20 28.6 MB loss=0.208\nok", False),
        ("2 2026-12-30 05:00:20 31.0 MB loss=0.208\nok", False),
        ("2 2026-12-30 05:00:20 28.6 GB loss=0.208\nok", False),
        ("2 2026-12-30 05:00:20 28.6 MB loss=0.308\nok", False),
        ("2 2026-12-30 05:00:20 28.6 MB loss=nan\nok", False),
        ("2 2026-12-30 05:00:20 28.6 MB loss=0.208", False),
    ],
)
def test_only_what_varies_between_runs_is_ignored(printed, is_same):
    assert agrees(printed, "2 2026-12-30 05:00:20 28.6 MB loss=0.208\nok") == is_same


def largest_segment(store):
    return max((store / "segments").iterdir(), key=os.path.getsize)


def flip_the_footer(store):
    flip_bit(largest_segment(store), largest_segment(store).stat().st_size - 10)


@pytest.mark.parametrize(
    ("damage", "message", "cure"),
    [
        (
            lambda store: flip_bit(largest_segment(store), 100_000),
            "segments/...' is damaged: the page at byte N fails its checksum",
            "ckptdb copy backup run",
        ),
        (
            lambda store: largest_segment(store).unlink(),
            "segments/...' is missing",
            "ckptdb copy backup run",
        ),
        (
            lambda store: os.truncate(largest_segment(store), 200_000),
            "segments/...' is cut short",
            "ckptdb copy backup run",
        ),
        (
            flip_the_footer,
            "segments/...' is damaged: the record at byte N fails its checksum",
            "ckptdb copy run new && rm -r run && mv new run",
        ),
        (
            lambda store: flip_bit(store / "snapshots/4.0", 200),
            "snapshots/...' is damaged",
            "ckptdb repair run && ckptdb delete run 4 && ckptdb copy backup run 4",
        ),
        (
            lambda store: (store / "snapshots/2.0").unlink(),
            "snapshots/...' is missing",
            "ckptdb repair run && ckptdb delete run 2 && ckptdb copy backup run 2",
        ),
        (lambda store: flip_bit(store / "catalog", 40), "catalog' is damaged", "ckptdb repair run"),
        (lambda store: (store / "catalog").unlink(), "catalog' is missing", "ckptdb repair run"),
        (
            lambda store: (store / "index.mdb").write_bytes(b"x" * 9000),
            "the index cannot be used",
            "ckptdb repair run",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_operations_page_has_each_message_and_its_cure_works(damage, message, cure, tmp_path):
    assert message in (ROOT / "docs/operations.md").read_text()
    subprocess.run([sys.executable, ROOT / "docs/examples/small_run.py"], cwd=tmp_path, check=True)
    run_in_shell("ckptdb copy run backup", tmp_path)
    damage(tmp_path / "run")
    printed, status = run_in_shell("ckptdb verify run", tmp_path)
    assert status == 1
    assert message in re.sub(r"byte \d+", "byte N", re.sub(r"/[-.0-9a-f]+'", "/...'", printed))
    printed, _ = run_in_shell(f"{cure} && ckptdb verify run", tmp_path)
    assert printed.endswith("checked 4 snapshots: no damage\n"), printed
