"""Stores that earlier builds wrote, and the specification of the format."""

import json
import shutil

import format_reader
import pytest
import sample_store
from format_reader import DTYPES, Tagged
from helpers import ROOT, assert_same, bits, files_of, run_command

import ckptdb
from ckptdb._adapter import Adapter

RELEASED = ROOT / "tests/fixtures/store-v1"
BRANCHES = {"main": 11, "packed": 5, "values": 6, "sharded": 7, "copied": 8, "dtypes": 10}


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


@pytest.fixture(scope="module", params=["released", "written now"])
def by_the_specification(request, tmp_path_factory):
    if request.param == "released":
        return format_reader.Store(RELEASED)
    scratch = tmp_path_factory.mktemp("sample")
    sample_store.write(scratch / "store", scratch)
    return format_reader.Store(scratch / "store")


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


@pytest.mark.parametrize("has_index", [True, False])
def test_a_store_of_version_1_reads_whole_and_stays_as_it_is(released, has_index):
    if not has_index:
        (released / "index.mdb").unlink()
    before = files_of(released)
    assert_is_the_history(released)
    assert ckptdb.open(released).verify().damaged == []
    assert files_of(released) == before


def test_a_store_of_version_1_can_be_repaired_compacted_and_saved_to(released):
    (released / "index.mdb").unlink()
    assert ckptdb.repair(released) == []
    with ckptdb.open(released, "a") as store:
        assert store.verify().ok
        store.compact()
        assert_is_the_history(released)
        assert store.save(sample_store.trained(7)).id == 12
        assert_same(store.load(), sample_store.trained(7))
        assert store.verify().ok


def as_stored(value):
    """What the reader should make of a value, given the tags that the package uses."""
    if type(value) is dict:
        return {as_stored(key): as_stored(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(as_stored, value))
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(adapted := Adapter(to_fill=False)(value, ""), tuple):
        return Tagged(*map(as_stored, adapted))
    _, _, dtype, _, shape, kind, attributes = adapted.info("")
    return format_reader.Tensor(dtype, shape, bits(value), kind, attributes)


def test_the_specification_is_enough_to_read_a_store(by_the_specification):
    store, commits = by_the_specification, sample_store.history()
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


def test_the_sample_has_all_that_the_format_can_hold(by_the_specification):
    store, (raw, packed, patch, delta) = by_the_specification, range(1, 5)
    layers = [(), (raw,), (packed,), (patch,), (raw, patch, patch), (raw, delta, delta)]
    wanted = {"page table", "sharded tensor", "second block", "commit after the catalog"}
    wanted |= {("node", kind) for kind in range(14)} | {("layers", *each) for each in layers}
    assert wanted - set(+store.seen) == set()
    assert all([store.copies, store.exchanges, store.damaged])
