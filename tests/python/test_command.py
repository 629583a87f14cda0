"""The ckptdb command: its output, its exit status, and its manners on a terminal."""

import json
import os
import pty
import signal
import struct
import subprocess

import numpy as np
import pytest
from helpers import COMMAND, run_command

import ckptdb

pytestmark = pytest.mark.each_place


@pytest.fixture
def run(store):
    weight = np.ones((500, 3), np.float32)
    store.save({"w": weight, "head": weight}, step=10, tag="first", attachments={"a.txt": "hi"})
    store.save({"模型": np.int8([1])}, properties={"loss": float("nan"), "lr": 0.5}, branch="side")
    return store.path


def test_log(run):
    header, first, second = run_command("log", run).stdout.splitlines()
    assert header.split() == [
        "ID",
        "PARENT",
        "BRANCH",
        "STEP",
        "TIME",
        "WRITTEN",
        "REFS",
        "PROPERTIES",
    ]
    assert first.split()[:4] == ["1", "-", "main", "10"]
    assert first.index("main, tag:first") == header.index("REFS")
    assert second.endswith("loss=nan lr=0.5")

    (listed,) = json.loads(run_command("log", run, "--branch", "side", "--json").stdout)
    info = ckptdb.open(run).snapshot("side").info
    assert listed == vars(info) | {"properties": {"loss": "nan", "lr": 0.5}}


def test_ls(run):
    assert run_command("ls", run).stdout.splitlines() == [
        "NAME   DTYPE       SHAPE     SIZE",
        "head   float32     [500, 3]  6 kB  tied to w",
        "w      float32     [500, 3]  6 kB",
        "a.txt  attachment             2 B",
        "snapshot 1: 2 tensors, 1 attachment, 6 kB",
    ]
    assert run_command("ls", run, "--at", "2").stdout.splitlines()[1].startswith("模型   int8")
    listed = json.loads(run_command("ls", run, "--at", "first", "--json").stdout)
    assert [(t["name"], t["shape"], t["tied_to"]) for t in listed["tensors"]] == [
        ("head", [500, 3], "w"),
        ("w", [500, 3], None),
    ]
    assert listed["attachments"] == [{"name": "a.txt", "bytes": 2}]


def test_text_from_a_store_cannot_command_the_terminal(store):
    evil = "\x1b[2J\x9b\r\n{}%s"
    store.save({evil: np.ones(1)}, properties={evil: evil}, tag=evil, attachments={evil: b""})
    for arguments in (["log"], ["ls"], ["log", "--json"], ["ls", "--json"]):
        output = run_command(*arguments, store.path).stdout
        assert "[2J" in output
        assert not {"\x1b", "\x9b", "\r"} & set(output)
    assert "\x1b" not in run_command("ls", store.path, "--at", evil + "x", status=1).stderr


def test_failure_is_status_1_and_wrong_usage_is_2(run, tmp_path):
    for arguments, cause in [
        (["log", tmp_path / "nowhere"], "nowhere"),
        (["log", tmp_path], "not a ckptdb store"),
        (["ls", run, "--at", "frist"], "'frist'"),
        (["import", tmp_path / "gone.safetensors", run], "gone.safetensors"),
        (["export", run, tmp_path / "out.h5"], "known formats"),
        (["export", run, tmp_path / "out", "--root", "modle"], "'modle'"),
    ]:
        done = run_command(*arguments, status=1)
        assert (done.stdout, cause in done.stderr) == ("", True)
    for arguments in (
        [],
        ["frob"],
        ["export", run, "out", "--shard-size", "0"],
        ["export", run, "out", "--shard-size=-1"],
        ["log"],
        ["ls", run, "--nope"],
        ["import", "a", "b", "--format=z"],
    ):
        assert run_command(*arguments, status=2).stderr
    assert "Examples" in run_command("export", "--help").stdout
    assert run_command("--version").stdout == f"ckptdb {ckptdb.__version__}\n"


def test_import_and_export_are_quiet_off_a_terminal(run, tmp_path):
    file = tmp_path / "w.safetensors"
    assert run_command("export", run, file, "--include", "w", "--include", "x*").stderr == ""
    done = run_command("import", file, run, "--branch", "new", "--step", "010", "--json")
    assert done.stderr == ""
    assert json.loads(done.stdout)["step"] == 10
    assert ckptdb.open(run).snapshot("new").names() == ["model/w"]


def test_long_work_shows_progress_on_a_terminal_and_stops_cleanly(tmp_path):
    size = 2**39
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    with (tmp_path / "sparse.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header + b"not zero")
        file.truncate(8 + len(header) + size)
    terminal, other_end = pty.openpty()
    arguments = [COMMAND, "import", file.name, tmp_path / "store"]
    with subprocess.Popen(arguments, stderr=other_end) as child:
        os.close(other_end)
        shown = os.read(terminal, 1000)
        child.terminate()
        assert child.wait() == -signal.SIGTERM
    os.close(terminal)
    os.unlink(file.name)
    assert b"importing [" in shown
    assert b"% of 550 GB" in shown
    assert ckptdb.open(tmp_path / "store").snapshots() == []
    assert list((tmp_path / "store" / "segments").iterdir()) == []
