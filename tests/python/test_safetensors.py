"""Import and export, with the safetensors library on the other side."""

import json
import struct

import numpy as np
import pytest
import safetensors
import torch
from helpers import assert_same, files_of, public_file, run_command
from safetensors.torch import load_file, save_file

import ckptdb


def by_name(tensors):
    return dict(sorted(tensors.items()))


def write_raw(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def entry(dtype="U8", shape=(4,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.fixture
def tensors():
    names = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 "
    names += "float64 complex64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz "
    names += "float8_e8m0fnu float4_e2m1fn_x2"
    raw = torch.randint(0, 2, (3, 40), dtype=torch.uint8, generator=torch.manual_seed(0))
    made = {name: raw.clone().view(getattr(torch, name)) for name in names.split()}
    return by_name(made | {"a/b%ü": torch.tensor(1.5), "empty": torch.zeros(0, 3)})


def test_a_file_goes_in_and_out_unchanged(tmp_path, tensors):
    metadata = {"format": "pt", "licence": "größe"}
    save_file(tensors, tmp_path / "no suffix", metadata)
    info = ckptdb.import_file(tmp_path / "no suffix", tmp_path / "store", step=3, tag="base")
    snap = ckptdb.open(tmp_path / "store", framework="torch").snapshot("base")
    assert (snap.info, info.step) == (info, 3)
    assert_same(by_name(snap.load()["model"]), tensors)

    ckptdb.export_file(snap, tmp_path / "new" / "out.safetensors")
    assert_same(by_name(load_file(tmp_path / "new" / "out.safetensors")), tensors)
    assert safetensors.safe_open(tmp_path / "new" / "out.safetensors", "pt").metadata() == metadata
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["out.safetensors"]


def test_published_files_import(store):
    ckptdb.import_file(public_file("safetensors/tensors.safetensors"), store)
    counting = np.arange(1, 7)
    assert_same(by_name(store.load()["model"]), {"arr": counting, "arr_2d": counting.reshape(2, 3)})
    ckptdb.import_file(public_file("safetensors/module_load.safetensors"), store)
    assert_same(store.load(root="model/lin2.weight"), np.full((2, 2), 2, np.float32))


def test_misaligned_tensors_are_aligned_on_import(store, tmp_path):
    floats = np.arange(10_000, dtype=np.float32)
    header = {"odd": entry(shape=[3], offsets=[0, 3]), "f": entry("F32", [10_000], [3, 40_003])}
    text = json.dumps(header).encode().ljust(201)
    ckptdb.import_file(
        write_raw(tmp_path / "m.safetensors", text, b"abc" + floats.tobytes()), store
    )
    mapped = store.load(root="model/f", mmap=True)
    assert_same(mapped, floats)
    assert mapped.ctypes.data % 64 == 0


def test_packed_dtypes_keep_their_shapes(store, tmp_path):
    header = {
        "six": entry("F6_E2M3", [2, 4], [0, 6]),
        "ragged": entry("F6_E3M2", [2, 2], [6, 9]),
        "four": entry("F4", [2, 3], [9, 12]),
    }
    source = write_raw(tmp_path / "in.safetensors", header, bytes(range(12)))
    ckptdb.export_file(
        store.snapshot(ckptdb.import_file(source, store)), tmp_path / "o.safetensors"
    )
    exported = (tmp_path / "o.safetensors").read_bytes()
    assert dict(safetensors.deserialize(exported)) == dict(
        safetensors.deserialize(source.read_bytes())
    )


@pytest.mark.parametrize(
    ("header", "data", "cause"),
    [
        ({"w": entry()}, b"abc", "truncated"),
        ({"w": entry()}, b"abcde", "too long"),
        ({"w": entry(shape=[5])}, b"abcd", "'w'.*5 bytes"),
        ({"w": entry(offsets=[4, 0])}, b"abcd", "'w'.*offsets"),
        ({"w": entry(offsets=[1, 5])}, b"abcde", "'w'.*gap"),
        ({"v": entry(), "w": entry(offsets=[2, 6])}, b"abcdef", "'w'.*overlaps"),
        ({"w": entry(shape=[-4])}, b"abcd", "'w'.*shape"),
        ({"w": entry(shape=[2**32, 2**32], offsets=[0, 0])}, b"", "'w'.*limit"),
        ({"w": entry(shape=[1] * 10_000)}, b"abcd", "'w'.*too long"),
        ({"w": entry(dtype="F128")}, b"abcd", "'w'.*F128"),
        ({"w": entry(dtype="F4", shape=[])}, b"", "'w'.*whole bytes"),
        ({"w": entry(dtype=4)}, b"abcd", "not valid"),
        ({"w": 4}, b"", "'w'.*not a JSON object"),
        ({"w": [4]}, b"", "'w'.*not a JSON object"),
        ({"__metadata__": {"k": 1}}, b"", "not valid"),
        (b'{"__metadata__":{},"__metadata__":{}}', b"", "twice"),
        (b'{"w":{"a":' + b"[" * 100_000, b"", "too deep"),
        (b'{"\xff":', b"", "not valid"),
        (b"[]", b"", "not a JSON object"),
        (b"", b"", "not valid"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_inconsistent_file_is_named_and_creates_no_store(tmp_path, header, data, cause):
    source = write_raw(tmp_path / "bad.safetensors", header, data)
    with pytest.raises(ckptdb.Error, match=f"bad.safetensors.*{cause}"):
        ckptdb.import_file(source, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_a_file_cut_anywhere_leaves_the_store_as_it_was(store, tmp_path):
    whole = write_raw(tmp_path / "cut.safetensors", {"w": entry()}, b"abcd").read_bytes()
    before = files_of(store.path)
    for size in range(len(whole)):
        (tmp_path / "cut.safetensors").write_bytes(whole[:size])
        with pytest.raises(ckptdb.CorruptionError, match=r"cut\.safetensors.*truncated"):
            ckptdb.import_file(tmp_path / "cut.safetensors", store)
    assert files_of(store.path) == before


def test_a_source_that_is_something_else_says_what(store, tmp_path):
    (tmp_path / "lfs.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "notes.txt").write_text("not a checkpoint")
    for source, format, cause in [
        ("lfs.safetensors", None, "git lfs pull"),
        ("notes.txt", None, "none of the known formats"),
        ("notes.txt", "safetensors", "not a safetensors file"),
        ("notes.txt", "huggingface", "Not a directory"),
        ("notes.txt", "zip", "no format 'zip'"),
        ("store", None, "is a store already"),
        ("store/segments", None, "no .safetensors file"),
        ("gone", None, "gone.*No such file"),
    ]:
        with pytest.raises(ckptdb.Error, match=cause):
            ckptdb.import_file(tmp_path / source, store, format=format)


@pytest.fixture
def index(store, tmp_path):
    """Five tensors of 400 bytes, in three shards."""
    store.save({"model": {f"w{n}": torch.full((100,), float(n)) for n in range(5)}, "step": 1})
    path = tmp_path / "set" / "model.safetensors.index.json"
    run_command("export", store.path, path, "--shard-size", "1kB")
    return path


def test_shards_go_out_and_come_in(store, index):
    listed = json.loads(index.read_text())
    assert listed["metadata"]["total_size"] == 2000
    assert listed["weight_map"]["w4"] == "model-00003-of-00003.safetensors"
    expected = store.load(root="model")
    for key, shard in listed["weight_map"].items():
        assert_same(load_file(index.parent / shard)[key], expected[key])
    # As an editor on Windows saves it.
    index.write_text(index.read_text(), encoding="utf-8-sig", newline="\r\n")
    for source in (index, index.parent):
        snap = ckptdb.open(store.path, framework="torch").snapshot(
            ckptdb.import_file(source, store)
        )
        assert_same(snap.load(root="model"), expected)
        assert snap.attachments == {}
    with pytest.raises(ckptdb.ConflictError, match="exists"):
        ckptdb.export_file(snap, index)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"w0": "model-00002-of-00003.safetensors"}, "'w0'"),
        ({"extra": "model-00001-of-00003.safetensors"}, "'extra'"),
        ({"extra": "gone.safetensors"}, "gone.safetensors"),
        ({"extra": "../model.safetensors"}, "outside"),
        ({"extra": 3}, "not an index"),
    ],
    ids=str,
)
def test_an_index_that_disagrees_with_its_shards_is_refused(store, index, change, cause):
    index.write_text(
        json.dumps({"weight_map": json.loads(index.read_text())["weight_map"] | change})
    )
    with pytest.raises(ckptdb.Error, match=cause):
        ckptdb.import_file(index, store)


def test_shards_without_their_index_are_not_taken_for_a_model(store, index):
    index.unlink()
    for shard in sorted(index.parent.iterdir()):
        with pytest.raises(ckptdb.InvalidArgumentError, match="index of shards"):
            ckptdb.import_file(index.parent, store)
        shard.unlink()


def test_export_flattens_what_was_chosen(store, tmp_path):
    weight, out = torch.ones(2), tmp_path / "out.safetensors"
    block = {"w": weight, "b": None}
    snap = store.snapshot(store.save({"net": {"layers": [block, block]}, "head": weight}))
    for options, names in [
        ({}, ["head", "net.layers.0.w", "net.layers.1.w"]),
        ({"root": "net"}, ["layers.0.w", "layers.1.w"]),
        ({"root": "head"}, ["head"]),
        ({"include": "*/1/*"}, ["net.layers.1.w"]),
    ]:
        ckptdb.export_file(snap, out, **options)
        assert_same(by_name(load_file(out)), dict.fromkeys(names, weight))


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"a.b": np.ones(1), "a": {"b": np.zeros(1)}}, "'a/b' has the same flat name as 'a.b'"),
        ({"w": np.ones(1), "step": 3}, "'step'"),
        ({"w": np.ones(1, np.complex128)}, "'w' is complex128"),
        ({"__metadata__": np.ones(1)}, "reserves"),
        ({"\ud800": np.ones(1)}, "UTF-8"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_the_format_cannot_hold_is_refused_before_writing(store, tmp_path, state, cause):
    with pytest.raises(ckptdb.UnsupportedError, match=cause):
        ckptdb.export_file(store.snapshot(store.save(state)), tmp_path / "new" / "out.safetensors")
    assert not (tmp_path / "new").exists()


def test_a_failed_export_leaves_the_destination_as_it_was(store, tmp_path):
    snap = store.snapshot(store.save({"w": np.ones(100)}))
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "w.safetensors").write_text("earlier")
    next((store.path / "segments").iterdir()).unlink()
    for name in ("w.safetensors", "folder"):
        with pytest.raises(ckptdb.CorruptionError, match="missing"):
            ckptdb.export_file(snap, tmp_path / "out" / name)
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["earlier"]
