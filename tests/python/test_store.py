"""Opening, saving and naming, and how the package behaves in a process."""

import errno
import os
import pickle
import shutil
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
import torch
from helpers import assert_same, files_of, python_command, run_python

import ckptdb

pytestmark = pytest.mark.each_place


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(ckptdb.StorageError, match="nowhere") as raised:
        ckptdb.open(tmp_path / "nowhere")
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert isinstance(error, FileNotFoundError)
        assert (error.errno, error.filename) == (errno.ENOENT, str(tmp_path / "nowhere"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("mode", ["r", "a"])
def test_a_folder_of_other_files_is_left_alone(tmp_path, mode):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(ckptdb.Error, match="is not a ckptdb store"):
        ckptdb.open(tmp_path, mode)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize("options", [{"mode": "w"}, {"framework": "mlx"}, {"threads": 0}], ids=str)
def test_wrong_options_to_open_are_named(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ckptdb.open(tmp_path, **options)


def test_info_describes_the_snapshot_and_serves_as_a_ref(store):
    started = time.time()
    metrics = {"loss": torch.tensor(0.5), "epoch": np.int32(2), "rates": (1, 0.5), "ok": True}
    first = store.save("one", step=np.int64(10), properties=metrics, tag="base")
    second = store.save("two", branch="side")
    assert (first.id, first.parent, first.branch, first.step) == (1, None, "main", 10)
    assert (second.id, second.parent, second.branch, second.step) == (2, 1, "side", None)
    assert_same(first.properties, {"epoch": 2, "loss": 0.5, "ok": True, "rates": [1.0, 0.5]})
    assert first.tags == ["base"]
    assert started <= first.time <= second.time <= time.time()
    assert store.snapshots() == [first, second]
    assert store.snapshots("side") == [second]
    assert [store.load(ref) for ref in (None, first, 1, "1", "base", "side")] == ["one"] * 5 + [
        "two"
    ]


def test_tags_and_branches(store):
    reader = ckptdb.open(store.path)
    store.save("one")
    store.save("two")
    store.tag("größe", 1)
    store.branch("side", "größe")
    with pytest.raises(ckptdb.ConflictError, match="'side'"):
        store.branch("side")
    assert reader.branches() == {"main": 2, "side": 1}
    store.branch("side", force=True)
    store.untag("größe")
    assert reader.load("side") == "two"
    for ref in ("größe", 3, 0, -1):
        with pytest.raises(ckptdb.NotFoundError, match=f"'{ref}'"):
            reader.snapshot(ref)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"step": 1.5}, "step"),
        ({"step": 2**63}, "step"),
        ({"properties": {"config": {}}}, "config"),
        ({"properties": {"mixed": [1, "a"]}}, "mixed"),
        ({"properties": {"huge": 2**64}}, "huge"),
        ({"properties": {1: 2}}, "string keys"),
        ({"attachments": {"../up": b""}}, "up"),
        ({"attachments": {"config": {}}}, "config"),
        ({"attachments": {"a": b"", "a.b": b"", "a/b": b""}}, "folder"),
        ({"properties": {"rounded": [2**60 + 1, 0.5]}}, "rounded"),
        ({"properties": {"fake": torch.empty((), device="meta")}}, "fake"),
        ({"tag": "42"}, "42"),
        ({"tag": 42}, "str"),
        ({"branch": None}, "str"),
        ({"parent": "nowhere"}, "nowhere"),
        ({"parent": 1.0}, "ref"),
        ({"encoding": "zip"}, "zip"),
    ],
    ids=str,
)
def test_wrong_options_to_save_leave_the_store_as_it_was(store, options, cause):
    store.save(1)
    before = files_of(store.path)
    with pytest.raises(ckptdb.Error, match=cause):
        store.save({"w": np.ones(1000)}, **options)
    assert files_of(store.path) == before


def test_attachments_are_carried_on_until_replaced(store, tmp_path):
    (tmp_path / "vocab").write_bytes(b"\xff\x00")
    store.save(1, attachments={"config.json": "{}", "a/vocab": tmp_path / "vocab", "empty": b""})
    carried = store.snapshot(store.save(2)).attachments
    assert carried == {"a/vocab": b"\xff\x00", "config.json": b"{}", "empty": b""}
    assert carried.get("other") is None
    added = store.snapshot(store.save(2, attachments={"config.json": "[]", "note": "hi"}))
    assert added.attachments == {**carried, "config.json": b"[]", "note": b"hi"}
    dropped = store.snapshot(store.save(2, attachments={"a/*": None, "empty": None}))
    assert dropped.attachments == {"config.json": b"[]", "note": b"hi"}
    only = store.snapshot(store.save(2, attachments={"*": None, "note": "alone"}))
    assert only.attachments == {"note": b"alone"}
    assert store.snapshot(store.save(3, attachments={})).attachments == {}
    with pytest.raises(FileNotFoundError, match="gone"):
        store.save(4, attachments={"a": tmp_path / "gone"})


def test_a_store_survives_a_change_of_folder_and_a_move(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = ckptdb.open("模型 run", "a")
    monkeypatch.chdir("/")
    store.save(np.arange(5))
    shutil.move(tmp_path / "模型 run", tmp_path / "moved")
    assert_same(ckptdb.open(tmp_path / "moved").load(), np.arange(5))


def test_numpy_is_all_that_it_needs(store):
    store.save({"w": torch.ones(2), "size": torch.Size([2]), "half": torch.ones(1).bfloat16()})
    script = """
        import sys
        sys.modules["torch"] = sys.modules["ml_dtypes"] = None
        import ckptdb
        store = ckptdb.open(sys.argv[1], "a")
        try:
            store.load()
        except ckptdb.UnsupportedError as error:
            print(error)
        print(store.load(store.save(store.load(include=["w", "size"]))))
    """
    refusal, loaded = run_python(script, store.path).splitlines()
    assert "'half' is bfloat16" in refusal
    assert loaded == "{'w': array([1., 1.], dtype=float32), 'size': (2,)}"


def test_torch_is_not_imported_for_numpy_states(tmp_path):
    script = """
        import sys, numpy, ckptdb
        store = ckptdb.open(sys.argv[1], "a")
        store.load(store.save({"w": numpy.ones(3), "set": {1}}))
        print("torch" in sys.modules)
    """
    assert run_python(script, tmp_path) == "False\n"


@pytest.mark.folder_only
def test_other_threads_run_during_a_save(store):
    # A lease exists only while the engine is at work, so seeing one takes the GIL from it.
    saver = threading.Thread(target=store.save, args=(np.broadcast_to(1.0, 2**27),))
    saver.start()
    saw_lease = False
    while saver.is_alive():
        saw_lease |= bool(os.listdir(store.path / "leases"))
    assert saw_lease


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.folder_only
def test_ctrl_c_stops_a_save_and_leaves_the_store_as_it_was(store, threads):
    store.save(1)
    before = files_of(store.path)
    # A terabyte, so the save is still going when the signal comes.
    script = """
        import sys, numpy, ckptdb
        store = ckptdb.open(sys.argv[1], "a", threads=int(sys.argv[2]))
        try:
            store.save([numpy.arange(10**6), numpy.broadcast_to(1.0, 2**37)])
        except KeyboardInterrupt:
            print("interrupted")
    """
    command = python_command(script, store.path, threads)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        while child.poll() is None and not os.listdir(store.path / "segments"):
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert child.communicate()[0] == "interrupted\n"
    assert files_of(store.path) == before
