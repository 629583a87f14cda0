"""Full disks, read-only stores, copies, forks and tight limits, each for real."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same, python_command, run_python

import ckptdb


def run_with_mounts(mounts, folder, script):
    """Runs a script after some shell commands, in a mount namespace of its own."""
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    shell = [*unshare, "sh", "-ec"]
    if subprocess.run([*shell, mounts, folder], capture_output=True).returncode != 0:
        pytest.skip(f"this is not allowed here: {mounts}")
    command = [*shell, f'{mounts}; exec "$@"', folder, *python_command(script, folder)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


SMALL_DISKS = {
    "tmpfs": 'mount -t tmpfs -o size=16m none "$0"',
    "ext4": 'mkfs.ext4 -qF -m0 "$0.img" 20m >&2 && mount -o loop "$0.img" "$0"',
}


@pytest.mark.parametrize("kind", SMALL_DISKS)
def test_on_a_full_disk_save_fails_prune_works_and_the_next_save_succeeds(tmp_path, kind):
    script = """
        import contextlib, errno, os, sys, numpy, ckptdb
        store = ckptdb.open(sys.argv[1], "a")
        def state(step):
            return numpy.random.default_rng(step).integers(0, 256, 3_000_000, "u1")
        def refused(step):
            try:
                store.save(state(step), step=step)
            except ckptdb.StorageError as error:
                assert error.errno == errno.ENOSPC and error.filename.startswith(sys.argv[1])
                return True
        failed = next(step for step in range(100) if refused(step))
        assert failed >= 3 and len(os.listdir(store.path / "segments")) == failed
        def fill():
            with open(store.path / "filler", "ab", buffering=0) as filler:
                for size in (65536, 1024, 1):
                    with contextlib.suppress(OSError):
                        while True:
                            filler.write(bytes(size))
                    with contextlib.suppress(OSError):
                        os.fsync(filler.fileno())
        for change in (lambda: store.tag("head"), lambda: ckptdb.repair(store.path)):
            fill()
            change()
        fill()
        assert refused(failed)
        store = ckptdb.open(sys.argv[1], "a")
        for info in store.snapshots():
            assert (store.load(info) == state(info.step)).all()
        assert len(store.prune(keep_last=1)) == failed - 1
        assert not refused(failed)
        assert (store.load() == state(failed)).all() and store.verify().ok
    """
    (tmp_path / "disk").mkdir()
    run_with_mounts(SMALL_DISKS[kind], tmp_path / "disk", script)


def test_an_export_needs_no_room_in_the_temporary_folder(store, tmp_path):
    store.save({"w": np.arange(1_000_000)})
    script = """
        import os, sys, ckptdb
        os.environ["TMPDIR"] = sys.argv[1]
        os.chdir(os.path.dirname(sys.argv[1]))
        ckptdb.export_file(ckptdb.open("store").snapshot(), "out.safetensors")
    """
    (tmp_path / "small").mkdir()
    run_with_mounts('mount -t tmpfs -o size=64k none "$0"', tmp_path / "small", script)
    assert (tmp_path / "out.safetensors").stat().st_size > 8_000_000


def test_a_read_only_mount_reads(store):
    store.save(np.arange(100_000))
    script = """
        import errno, sys, ckptdb
        store = ckptdb.open(sys.argv[1])
        print(store.load()[-1], store.load(mmap=True)[-1], store.verify().ok)
        try:
            ckptdb.open(sys.argv[1], "a")
        except ckptdb.StorageError as error:
            print(errno.errorcode[error.errno])
    """
    mounts = 'mount --bind "$0" "$0"; mount -o remount,bind,ro "$0"'
    assert run_with_mounts(mounts, store.path, script).split() == [
        "99999",
        "99999",
        "True",
        "EROFS",
    ]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_user_who_cannot_write_reads_and_pins_while_the_owner_writes():
    script = """
        import os, sys, ckptdb
        os.setuid(65534)
        store = ckptdb.open(sys.argv[1])
        first = store.snapshot()
        print("pinned", flush=True)
        step = 0
        while step < 20:
            try:
                with store.snapshot() as snap:
                    step = snap.info.step
                    assert (snap.load() == step + 1).all()
            except PermissionError:
                raise SystemExit("reading needed more permission")
        assert (first.load() == 1).all()
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        store = ckptdb.open(folder, "a")
        store.save(np.full(100_000, 1), step=0)
        with subprocess.Popen(python_command(script, folder), stdout=subprocess.PIPE) as reader:
            assert reader.stdout.readline() == b"pinned\n"
            for step in range(1, 21):
                store.save(np.full(100_000, step + 1), step=step)
                store.prune(keep_last=1)
        assert reader.returncode == 0


def test_a_small_store_is_small_and_survives_any_way_of_copying(store, tmp_path):
    store.save(np.arange(128), tag="kept")
    files = [path for path in store.path.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 200_000
    assert sum(path.stat().st_blocks * 512 for path in files) < 200_000

    subprocess.run(["cp", "-r", store.path, tmp_path / "copied"], check=True)
    with tarfile.open(tmp_path / "run.tar", "w") as archive:
        archive.add(store.path, "untarred")
    subprocess.run(["tar", "-xf", "run.tar"], cwd=tmp_path, check=True)
    # An object store keeps neither empty folders nor, with some tools, empty files.
    for path in (path for path in files if path.stat().st_size > 0):
        target = tmp_path / "bucket" / path.relative_to(store.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    for name in ("copied", "untarred", "bucket"):
        assert_same(ckptdb.open(tmp_path / name).load("kept"), np.arange(128))
        assert ckptdb.open(tmp_path / name, "a").save(2).id == 2


def test_closing_one_handle_leaves_another_working(store, tmp_path):
    (tmp_path / "link").symlink_to(store.path)
    store.save(np.arange(100_000))
    pinned = store.snapshot()
    with ckptdb.open(tmp_path / "link", "a") as other:
        other.snapshot().close()
        other.save(2)
        other.prune(keep_last=1)
    assert_same(pinned.load(), np.arange(100_000))
    assert store.load() == 2


class Rows(torch.utils.data.Dataset):
    def __init__(self, store):
        self.store, self.table = store, store.snapshot().tensor("table")

    def __len__(self):
        return 8

    def __getitem__(self, row):
        return self.table[row] + self.store.load(root="offset")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_dataloader_workers_use_an_inherited_store_and_leave_it_working(store):
    table = torch.randn(8, 50_000)
    store.save({"table": table, "offset": 0})
    rows = Rows(store)
    for offset in (1, 2):
        store.save({"offset": offset})
        store.prune(keep_last=1)
        loader = torch.utils.data.DataLoader(rows, 4, num_workers=2, multiprocessing_context="fork")
        assert_same(torch.cat(list(loader)), table + offset)


def test_the_index_grows_in_a_small_address_space_with_a_reader_attached(tmp_path):
    script = """
        import resource, sys, ckptdb
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**27, in_use + 2**27))
        writer, reader = ckptdb.open(sys.argv[1], "a"), ckptdb.open(sys.argv[1])
        for step in range(10):
            writer.save(step, properties={"log": "x" * 1_000_000})
            assert reader.load() == step
        assert reader.verify().ok
    """
    run_python(script, tmp_path)
    assert (tmp_path / "index.mdb").stat().st_size > 10_000_000
