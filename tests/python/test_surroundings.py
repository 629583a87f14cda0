"""Paths, pipes, permissions and containers."""

import os
import stat
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import COMMAND, assert_same, python_command, run_command, run_python

import ckptdb

STATE = {"w": np.arange(100_000)}


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder, with a home folder beside it."""
    for name in ("here", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "here"


def test_a_tilde_is_the_home_folder_in_every_path(here):
    with ckptdb.open(Path("~/run"), "a") as store:
        store.save(STATE)
        ckptdb.export_file(store.snapshot(), "~/w.safetensors")
    ckptdb.import_file("~/w.safetensors", "~/imported")
    ckptdb.torch.Checkpointer("~/trained", {"epoch": 1}).close()
    ckptdb.remote.push("~/run", "~/bucket")
    ckptdb.remote.pull("~/bucket", "~/pulled")
    assert ckptdb.repair("~/run") == []
    run_command("copy", "~/run", "~/copied")
    run_command("report", "~/run", "~/report.html")
    assert os.listdir(here) == []
    assert len(os.listdir(here.parent / "home")) == 8


def test_a_folder_called_tilde_is_not_passed_over_in_silence(here):
    ckptdb.open("./~/run", "a").save(1)
    with pytest.raises(ckptdb.InvalidArgumentError, match="~"):
        ckptdb.open("~/run", "a")


@pytest.mark.parametrize("litter", [".gitkeep", ".DS_Store", ".ipynb_checkpoints/a"])
def test_hidden_files_block_no_new_store_export_or_bucket(here, litter):
    hidden = [here / name / litter for name in ("run", "export", "bucket")]
    for path in hidden:
        path.parent.mkdir(parents=True)
        path.write_text("kept")
    store = ckptdb.open("run", "a")
    ckptdb.export_file(store.snapshot(store.save(STATE)), "export")
    assert ckptdb.remote.push(store, "bucket").snapshots == [1]
    assert_same(safetensors.numpy.load_file("export/model.safetensors"), STATE)
    assert [path.read_text() for path in hidden] == ["kept"] * 3


@pytest.mark.parametrize("url", ["nosuch://bucket/w.safetensors", Path("nosuch://bucket/w")])
def test_a_url_never_becomes_a_local_file(here, store, url):
    snap = store.snapshot(store.save(STATE))
    for call in (lambda: ckptdb.export_file(snap, url), lambda: ckptdb.open(url, "a")):
        with pytest.raises(ckptdb.Error, match="URL"):
            call()
    for verb in ("export", "copy", "report"):
        assert "URL" in run_command(verb, store.path, url, status=1).stderr
    assert os.listdir(here) == []


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_an_export_goes_to_standard_output(here, store, name):
    store.save(STATE)
    done = subprocess.run([COMMAND, "export", store.path, name], capture_output=True, check=True)
    assert_same(safetensors.numpy.load(done.stdout), STATE)
    refused = run_command("export", store.path, name, "--format", "tensorflow", status=1)
    assert (refused.stdout, os.listdir(here)) == ("", [])


def test_an_export_goes_into_a_fifo_and_leaves_it_one(here, store):
    os.mkfifo(pipe := here / "w.safetensors")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        ckptdb.export_file(store.snapshot(store.save(STATE)), pipe)
    assert_same(safetensors.numpy.load(received.result()), STATE)
    assert pipe.is_fifo()


@pytest.mark.parametrize("has_reader", [False, True])
def test_an_export_that_waits_for_a_fifo_can_be_stopped(here, store, has_reader):
    script = """
        import os, signal, sys, ckptdb
        if sys.argv[2] == "True":
            os.open("w.safetensors", os.O_RDONLY | os.O_NONBLOCK)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            ckptdb.export_file(ckptdb.open(sys.argv[1]).snapshot(), "w.safetensors")
        except KeyboardInterrupt:
            print("stopped")
    """
    store.save(STATE)
    os.mkfifo("w.safetensors")
    command = python_command(script, store.path, has_reader)
    assert subprocess.check_output(command, timeout=100) == b"stopped\n"


EVERY_KIND_OF_CHANGE = """
    import os, sys, numpy, ckptdb
    user, umask = map(int, sys.argv[2:])
    if user != os.geteuid():
        os.setgroups([os.stat(sys.argv[1]).st_gid])
        os.setgid(user)
        os.setuid(user)
    os.umask(umask)
    store = ckptdb.open(sys.argv[1], "a")
    for step in range(3):
        store.save({"w": numpy.arange(100_000) + step + user})
    with store.edit() as tx:
        tx["w"][0] += 1
    store.tag("best")
    store.prune(keep_last=3)
    store.compact()
    assert ckptdb.repair(sys.argv[1]) == []
    store.save(1)
"""


def permissions_in(folder):
    found = [path.stat() for path in Path(folder).rglob("*")]
    return {(stat.filemode(each.st_mode), each.st_uid, each.st_gid) for each in found}


@pytest.mark.parametrize(("first", "second"), [(0o002, 0o077), (0o077, 0o000)])
def test_new_files_take_the_permissions_of_the_store_and_not_the_umask(tmp_path, first, second):
    run_python(EVERY_KIND_OF_CHANGE, tmp_path / "run", os.geteuid(), first)
    before = permissions_in(tmp_path / "run")
    run_python(EVERY_KIND_OF_CHANGE, tmp_path / "run", os.geteuid(), second)
    assert permissions_in(tmp_path / "run") == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize(
    ("mode", "users"), [(0o770, [1001, 1002, 0, 1001]), (0o700, [1001, 0, 1001])]
)
def test_neither_a_teammate_nor_root_locks_anyone_out(mode, users):
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 1001, 2000)
        os.chmod(folder, mode)
        for user in users:
            run_python(EVERY_KIND_OF_CHANGE, folder, user, 0o077)


def test_a_repair_that_makes_a_new_catalog_keeps_the_permissions(tmp_path):
    run_python(EVERY_KIND_OF_CHANGE, tmp_path / "run", os.geteuid(), 0o002)
    before = permissions_in(tmp_path / "run")
    os.remove(tmp_path / "run/catalog")
    run_python(
        "import os, sys, ckptdb; os.umask(0o077); ckptdb.repair(sys.argv[1])", tmp_path / "run"
    )
    assert permissions_in(tmp_path / "run") == before


@pytest.mark.parametrize("variable", ["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"])
def test_ranks_on_one_machine_divide_its_memory(store, variable):
    ranks = 4096
    count = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // ranks // 8
    store.save(np.arange(count), encoding="packed")
    script = """
        import sys, ckptdb
        try:
            print(ckptdb.open(sys.argv[1]).load(mmap=True)[-1] + 1)
        except ckptdb.Error as error:
            print(error)
    """
    assert run_python(script, store.path) == f"{count}\n"
    crowded = os.environ | {variable: str(ranks)}
    assert "private_memory_limit" in run_python(script, store.path, env=crowded)


@pytest.mark.parametrize("way", ["a move", "another symbolic link"])
def test_an_open_snapshot_survives(here, way):
    ckptdb.open("first", "a").save(STATE)
    ckptdb.open("second", "a").save({"w": STATE["w"] + 1})
    os.symlink("first", "current")
    snap = ckptdb.open("current").snapshot()
    if way == "a move":
        os.rename("first", "archived")
    else:
        os.remove("current")
        os.symlink("second", "current")
    for mmap in (False, True):
        assert_same(snap.load(mmap=mmap), STATE)
