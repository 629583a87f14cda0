"""Stores that earlier builds wrote, and the specification of the format."""

import collections
import datetime
import http
import json
import random
import shutil
import struct

import format_reader
import numpy as np
import pytest
import sample_archive
import sample_bucket
import sample_parts
import sample_run
import sample_store
import sample_tuning
import torch
from format_reader import DTYPES, Tagged
from helpers import ROOT, assert_same, bits, files_of, run_command

import ckptdb
from ckptdb._adapter import Adapter

RELEASED = ROOT / "tests/fixtures/version-1"
BRANCHES = {"main": 11, "packed": 5, "values": 6, "sharded": 7, "copied": 8, "dtypes": 10}


@pytest.fixture(params=["with its index", "without"])
def released(request, tmp_path):
    left_out = shutil.ignore_patterns("index.mdb") if request.param == "without" else None
    return shutil.copytree(RELEASED, tmp_path / "released", ignore=left_out)


@pytest.fixture(scope="module", params=["released", "written now"])
def by_the_specification(request, tmp_path_factory):
    """The history, and the archive."""
    folder = RELEASED
    if request.param == "written now":
        folder = tmp_path_factory.mktemp("sample")
        sample_store.write(folder / "history", folder)
        sample_archive.write(folder / "archive")
    return format_reader.Store(folder / "history"), format_reader.Store(folder / "archive")


def assert_is_the_graph(graph):
    assert graph["again"] is graph["tagged"]
    assert graph["ring"][1] is graph["ring"]


def assert_is_the_history(folder):
    store, commits = ckptdb.open(folder), sample_store.history()
    assert [info.id for info in store.snapshots()] == list(commits)
    assert store.branches() == BRANCHES
    for number, commit in commits.items():
        with store.snapshot(number) as snap:
            info = snap.info
            found = (info.parent, info.branch, tuple(info.tags), info.step, info.properties)
            assert (*found, dict(snap.attachments)) == commit[1:]
            for mmap in (False, True) if commit.state else ():
                assert_same(snap.load(mmap=mmap), commit.state)
    values = store.load("values")
    assert values["again"] is values["shared"]
    assert values["tied"] is values["module"]["weight"]
    assert values["module"]._metadata == {"": {"version": 2}}
    assert values["numpy"][-1].flags.f_contiguous
    listed = json.loads(run_command("ls", folder, "--at", "dtypes", "--json").stdout)
    assert {each["name"]: (each["dtype"], each["bytes"]) for each in listed["tensors"]} == {
        name: (name, 2 * size) for name, size in DTYPES[1:]
    }


def assert_is_the_archive(folder):
    store = ckptdb.open(folder)
    for step in range(1, sample_archive.LAST_STEP + 1):
        for mmap in (False, True):
            assert_same(store.load(step, mmap=mmap), sample_archive.state_at(step))
    assert_is_the_graph(store.load("graph"))


SAMPLES = [("history", assert_is_the_history), ("archive", assert_is_the_archive)]


@pytest.mark.parametrize(("name", "assert_is_whole"), SAMPLES)
def test_a_store_of_version_1_reads_whole_and_stays_as_it_is(released, name, assert_is_whole):
    before = files_of(released)
    assert_is_whole(released / name)
    assert ckptdb.open(released / name).verify().ok
    assert files_of(released) == before


@pytest.mark.parametrize(("name", "assert_is_whole"), SAMPLES)
def test_it_can_be_repaired_compacted_and_saved_to(released, name, assert_is_whole):
    assert ckptdb.repair(released / name) == []
    with ckptdb.open(released / name, "a") as store:
        assert store.verify().ok
        store.compact()
        assert_is_whole(released / name)
        last = store.snapshots()[-1].id
        assert store.save(sample_store.trained(7)).id == last + 1
        assert_same(store.load(), sample_store.trained(7))
        assert store.verify().ok


@pytest.fixture(params=["stored", "written now"])
def tuning(request, tmp_path):
    if request.param == "stored":
        return shutil.copytree(ROOT / "tests/fixtures/coded-patches", tmp_path / "store")
    sample_tuning.write(tmp_path / "store")
    return tmp_path / "store"


def test_a_store_with_coded_patches_is_read_followed_and_compacted(tuning):
    def assert_is_whole():
        held = store.load(1)
        for step in range(2, sample_tuning.LAST_STEP + 1):
            store.snapshot(step).load_into(held, since=step - 1)
            for found in (held, store.load(step), store.load(step, mmap=True)):
                assert_same(found, sample_tuning.state_at(step))
        tree = sample_tuning.large_tree()
        assert_same(store.load("tree"), tree)
        for name in ("layer.7", "layer.8"):
            assert_same(store.load("tree", root=f"layers/{name}"), tree["layers"][name])
        assert_same(store.load("tree", root="again"), tree["again"])
        assert store.verify().ok

    with ckptdb.open(tuning, "a") as store:
        assert_is_whole()
        store.compact()
        assert_is_whole()


def test_the_specification_is_enough_to_read_coded_patches_steps_and_subtrees(tuning):
    store, (raw, plain, coded) = format_reader.Store(tuning), (1, 3, 5)
    for step in range(1, sample_tuning.LAST_STEP + 1):
        is_same = store.snapshots[step].state == as_stored(sample_tuning.state_at(step))
        assert is_same
    assert store.variants[plain] >= {1, 2, 4, 8}
    assert store.variants[coded] == {1, 2, 4, 8, "one group", "several groups"}
    assert {("step to", raw), ("step to", raw, coded)} <= set(store.seen)
    assert {"layers", "layers/layer.89", "step"} <= set(
        store.snapshots[store.branches["tree"]].subtrees
    )


def test_only_a_snapshot_with_coded_patches_needs_a_reader_that_has_them(tuning):
    snapshots = format_reader.Store(tuning).snapshots
    needs = [snapshots[number].has_coded_patches for number in (1, 2, max(snapshots))]
    assert needs == [False, True, False]


@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "written now"])
def test_a_table_of_parts_is_as_specified_and_serves_the_next_commit(tmp_path, is_stored):
    if is_stored:
        shutil.copytree(ROOT / "tests/fixtures/parts", tmp_path, dirs_exist_ok=True)
    else:
        sample_parts.write(tmp_path)
    segments = files_of(tmp_path / "segments")
    sample_parts.write(tmp_path)
    assert files_of(tmp_path / "segments") == segments
    for number, snapshot in format_reader.Store(tmp_path).snapshots.items():
        assert snapshot.parts == [["a", "b"]] * sample_parts.WRITERS
        assert_same(ckptdb.open(tmp_path).load(number), sample_parts.STATE)


@pytest.fixture(params=["stored", "written now"])
def bucket(request, url, s3, tmp_path):
    if request.param == "stored":
        s3.put(f"{ROOT}/tests/fixtures/bucket/", f"{url}/", recursive=True)
    else:
        sample_bucket.write(url, tmp_path / "local")
    return url


@pytest.mark.slow
def test_a_bucket_with_a_log_is_read_pruned_and_saved_to(bucket):
    store = ckptdb.open(bucket, "a")
    assert store.save(sample_bucket.state_at(5)).id == 5
    assert store.prune(grace=0) == []
    assert [info.id for info in store.snapshots()] == [*sample_bucket.LISTED, 5]
    for info in store.snapshots():
        assert_same(store.load(info), sample_bucket.state_at(info.id))
    assert store.verify().ok


@pytest.mark.slow
def test_the_specification_is_enough_to_read_a_bucket(bucket, s3, tmp_path):
    s3.get(f"{bucket}/", f"{tmp_path}/objects/", recursive=True)
    store = format_reader.Store(tmp_path / "objects")
    states = {number: snapshot.state for number, snapshot in store.snapshots.items()}
    assert states == {n: as_stored(sample_bucket.state_at(n)) for n in sample_bucket.LISTED}
    assert (store.branches, store.tags) == ({"main": 4}, {"best": 4})
    assert [(number, grace) for number, _, _, grace in store.unlisted] == [(2, 86_400_000)]
    assert store.uploads.keys() == {segment for segment, _, _ in store.deleted} != set()
    assert store.revisions == [(3, "loss", 1)]
    assert store.origins[2] == store.snapshots[1].uuid[:4] != store.snapshots[4].uuid[:4]


def test_chains_that_are_longer_than_todays_shrink_after_a_prune(tmp_path):
    """Format 1 compacted the fixture. It has 13 saves of `state_at(step)`, all in one chain."""

    def state_at(step):
        moves = [sample_store.noise(f"move {n}", 8192).view("u1")[::4] & 3 for n in range(step)]
        start = sample_store.noise("start", 8192).view("u4")
        return start + np.sum(moves, 0, dtype="u4")

    folder = shutil.copytree(ROOT / "tests/fixtures/version-1-long-chains", tmp_path / "store")
    assert ("layers", 1, *[4] * 12) in format_reader.Store(folder).seen
    with ckptdb.open(folder, "a") as store:
        store.prune(keep_every=2)
        report = store.compact()
        assert report.bytes_after < 0.9 * report.bytes_before
        for info in store.snapshots():
            assert_same(store.load(info.id), state_at(info.step))


def test_a_run_of_version_1_resumes(released):
    def observed(objects):
        extras, model = objects["extras"], objects["model"]
        return [
            [objects[name].state_dict() for name in ("model", "optimizer")],
            [parameter.grad for parameter in model.parameters()],
            [objects["schedule"].last_epoch, extras["epoch"], extras["scale"]],
            [extras["order"].random(), random.random(), np.random.random(), torch.rand(1)],
        ]

    expected, objects = observed(sample_run.trained_objects()), sample_run.fresh_objects()
    with ckptdb.torch.Checkpointer(released / "checkpointer", objects, grads=True) as ck:
        assert ck.restore().step == 7
    assert_same(observed(objects), expected)
    by_pointer = ckptdb.lightning.CheckpointIO().load_checkpoint(released / "lightning/last.ckpt")
    assert_same(by_pointer, sample_run.LIGHTNING)


def test_a_round_of_scrubbing_goes_on_from_the_turn_that_is_stored(tmp_path):
    """The fixture has three saves of `[step, arange(100)]`, and a note of damage that is stale."""

    def turns(folder):
        return [each.scrub_turn for each in format_reader.Store(folder).snapshots.values()]

    folder = shutil.copytree(ROOT / "tests/fixtures/scrub", tmp_path / "store")
    with ckptdb.open(folder, "a") as store:
        assert_same(store.load(mmap=True), [3, np.arange(100)])
        assert (
            store.save([4, np.arange(100)]).bytes_written > store.save(store.load()).bytes_written
        )
    assert turns(folder) == [1, 2, 3, 4, 5]
    assert set(turns(RELEASED / "history")) == {None}


def test_a_store_that_needs_a_later_writer_is_read_and_never_changed(tmp_path):
    def ask_for_a_feature(catalog):
        fields, body, _ = format_reader.open_file(catalog, b"C")
        longer = fields.getvalue()[:-1] + b"\1\2hi"
        rest = bytes([0, 0, 1, len(longer)]) + longer
        header = b"CKPTDB/C" + struct.pack("<II", 1, 32 + len(rest)) + rest
        catalog.write_bytes(header + format_reader.hash_of(header) + body)

    folder, bucket = tmp_path / "store", tmp_path / "bucket"
    with ckptdb.open(folder, "a") as store:
        store.save(1)
        ckptdb.remote.push(store, f"file://{bucket}")
        store.save(2)
        for each in (folder, bucket):
            ask_for_a_feature(each / "catalog")
        before = files_of(tmp_path)
        for change in (
            lambda: store.save(np.ones(3)),
            lambda: store.tag("best"),
            lambda: store.prune(keep_last=1),
            store.compact,
            lambda: ckptdb.open(folder, "a"),
            lambda: ckptdb.repair(folder),
            lambda: ckptdb.remote.push(store, f"file://{bucket}"),
        ):
            with pytest.raises(ckptdb.UnsupportedError, match="'hi' to change it"):
                change()
    assert files_of(tmp_path) == before
    assert ckptdb.open(folder).load() == 2
    ckptdb.remote.pull(f"file://{bucket}", tmp_path / "pulled")
    assert ckptdb.open(tmp_path / "pulled").load() == 1


def as_stored(value):
    """What the reader should make of a value, given the tags that the package uses."""
    if type(value) is dict:
        return {as_stored(key): as_stored(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(as_stored, value))
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(adapted := Adapter()(value, ""), tuple):
        return Tagged(*map(as_stored, adapted))
    _, _, dtype, _, shape, kind, attributes = adapted.info("")
    return format_reader.Tensor(dtype, shape, bits(value), kind, attributes)


def test_the_specification_is_enough_to_read_a_store(by_the_specification):
    (store, archive), commits = by_the_specification, sample_store.history()
    assert list(store.snapshots) == list(commits)
    assert (store.branches, store.tags) == (BRANCHES, {"compacted": 4, "best": 9})
    for number, commit in commits.items():
        snap = store.snapshots[number]
        found = (snap.parent or None, snap.branch, snap.step, snap.properties, snap.attachments)
        assert found == (commit.parent, commit.branch, *commit[4:])
        is_same = commit.state is None or snap.state == as_stored(commit.state)
        assert is_same
    assert {name: each.dtype for name, each in store.snapshots[10].tensors.items()} == {
        name: name for name, _ in DTYPES[1:]
    }
    for step in range(1, sample_archive.LAST_STEP + 1):
        is_same = archive.snapshots[step].state == as_stored(sample_archive.state_at(step))
        assert is_same
    assert_is_the_graph(archive.snapshots[archive.branches["graph"]].state)


def test_the_specification_gives_the_tags_of_everyday_values_in_a_linked_store(tmp_path):
    when = datetime.datetime(2026, 1, 2, fold=1, tzinfo=datetime.timezone.utc)
    state = {
        "seen": collections.deque([range(3)], 2),
        "when": when,
        (1, "a"): collections.defaultdict(list),
        "own": [ckptdb.Record("a.B", {"w": np.ones(1)}, [7]), http.HTTPStatus.OK],
    }
    ckptdb.lightning.CheckpointIO().save_checkpoint(state, tmp_path / "a.ckpt")
    store = format_reader.Store(tmp_path / "a.ckpt")
    snap = store.snapshots[store.branches["main"]]
    utc = Tagged("python.timezone", (Tagged("python.timedelta", (0, 0, 0), None),), None)
    assert snap.state == {
        "seen": Tagged("python.deque", [Tagged("python.range", (0, 3, 1), None)], 2),
        "when": Tagged("python.datetime", "2026-01-02T00:00:00+00:00", (utc, 1)),
        Tagged("python.key", "(1, 'a')", (1, "a")): Tagged("python.defaultdict", {}, "list"),
        "own": [
            Tagged("python.object", {"w": snap.tensors["own/0/w"], None: (7,)}, "a.B"),
            Tagged("python.enum", {"name": "OK", "value": 200}, "http.HTTPStatus"),
        ],
    }


def test_the_samples_have_all_that_the_format_can_hold(by_the_specification):
    (store, archive), (raw, packed, patch, delta) = by_the_specification, range(1, 5)
    layers = [(), (raw,), (packed,), (patch,), (raw, patch, patch), (raw, delta, delta)]
    layers += [(packed, patch), (packed, patch, delta, patch)]
    wanted = {"page table", "sharded tensor", "second block", "commit after the catalog"}
    wanted |= {("node", kind) for kind in range(14)} | {("layers", *each) for each in layers}
    assert wanted - set(store.seen + archive.seen) == set()
    widths, planes = {1, 2, 4, 8}, {"plain plane", "compressed plane"}
    assert archive.variants[packed] == widths | planes | {"rotated", "unrotated"}
    # Today's writer codes some of these patches. The sample of tuning has plain ones of each width.
    assert archive.variants[patch] | (archive.variants[5] & widths) == widths | {"gaps", "run"}
    assert archive.variants[delta] == widths | planes
    assert all([store.copies, store.exchanges, store.damaged])
