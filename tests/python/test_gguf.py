"""GGUF, with llama.cpp's own Python package as the judge."""

import struct

import gguf
import numpy as np
import pytest
from conversions import (
    assert_export_refused,
    assert_import_refused,
    assert_truncations_refused,
    imported,
)
from gguf import GGMLQuantizationType as Type
from helpers import assert_same

import ckptdb

RANDOM = np.random.default_rng(1)
PLAIN = {
    "norm": RANDOM.random(5, np.float32),
    "matrix": RANDOM.random((3, 5), np.float32),
    "half": RANDOM.random((2, 3, 7)).astype(np.float16),
    "counts": np.arange(3, dtype=np.int16),
}
BLOCKS = {
    kind: RANDOM.integers(0, 256, (3, 2 * size), np.uint8)
    for kind, (values, size) in gguf.GGML_QUANT_SIZES.items()
    if values > 1
}


def write(file, alignment=None, **options):
    writer = gguf.GGUFWriter(file, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_file_type(0)
    for kind in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"):
        getattr(writer, f"add_{kind}")(f"a.{kind}", -3 if kind[0] == "i" else 3)
    writer.add_float32("a.float32", 0.5)
    writer.add_float64("a.float64", float("nan"))
    writer.add_bool("a.bool", True)
    writer.add_array("a.nested", [[1, 2], [3]])
    writer.add_token_list([b"\xff", b"", "größe".encode()])
    writer.add_chat_template("x" * 5000)
    for name, array in PLAIN.items():
        writer.add_tensor(name, array)
    for kind, blocks in BLOCKS.items():
        writer.add_tensor(kind.name, blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


@pytest.mark.parametrize("alignment", [None, 256])
def test_a_file_comes_back_byte_for_byte(store, tmp_path, alignment):
    snap = imported(store, write(tmp_path / "in.gguf", alignment))
    assert_same(
        snap.load(root="model"),
        {t.name: np.array(t.data) for t in gguf.GGUFReader(tmp_path / "in.gguf").tensors},
    )
    assert snap.tensor("model/Q4_K").attributes == {"gguf.type": "Q4_K"}
    wanted = {"general.architecture": "llama", "a.int16": -3, "a.float32": 0.5, "a.bool": True}
    assert {key: snap.info.properties[f"gguf.{key}"] for key in wanted} == wanted
    ckptdb.export_file(snap, tmp_path / "out.gguf")
    assert (tmp_path / "out.gguf").read_bytes() == (tmp_path / "in.gguf").read_bytes()


def test_a_split_model_is_joined_from_any_of_its_files(store, tmp_path):
    write(tmp_path / "in.gguf", split_max_tensors=12)
    files = sorted(tmp_path.glob("in-*.gguf"))
    ckptdb.export_file(imported(store, files[1]), tmp_path / "out.gguf")
    assert (tmp_path / "out.gguf").read_bytes() == write(tmp_path / "whole.gguf").read_bytes()
    assert_import_refused(
        files[1].rename(tmp_path / "part.gguf"), tmp_path, ckptdb.CorruptionError, "one of 3 parts"
    )
    assert_import_refused(files[0], tmp_path, FileNotFoundError, files[1].name)


def test_a_later_snapshot_keeps_the_metadata_and_the_types(store, tmp_path):
    state = imported(store, write(tmp_path / "in.gguf")).load()
    weights = RANDOM.random((3, 64), np.float32)
    state["model"] |= {"Q8_0": gguf.quantize(weights, Type.Q8_0), "Q4_0": weights}
    ckptdb.export_file(store.snapshot(store.save(state)), tmp_path / "out.gguf", dtype="float16")
    reader = gguf.GGUFReader(tmp_path / "out.gguf")
    tensors = {each.name: each for each in reader.tensors}
    kinds = [tensors[name].tensor_type for name in ("Q8_0", "Q4_0", "matrix", "norm")]
    assert kinds == [Type.Q8_0, Type.F16, Type.F16, Type.F32]
    np.testing.assert_allclose(gguf.dequantize(tensors["Q8_0"].data, Type.Q8_0), weights, atol=0.01)
    assert_same(np.array(tensors["matrix"].data), PLAIN["matrix"].astype(np.float16))
    assert reader.fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_F16

    state["model"]["Q8_0"] = state["model"]["Q8_0"][:, 1:]
    assert_export_refused(
        store.snapshot(store.save(state)), tmp_path / "bad.gguf", "Q8_0.*not the blocks"
    )


def test_blocks_are_never_passed_off_as_numbers(store, tmp_path):
    plain = store.snapshot(store.save({"model": PLAIN}))
    assert_export_refused(plain, tmp_path / "a.gguf", "imported from GGUF")
    snap = imported(store, write(tmp_path / "in.gguf"))
    assert_export_refused(snap, tmp_path / "a.safetensors", "quantized as 'Q4_0'")


def test_a_truncated_file_is_refused(tmp_path):
    file = write(tmp_path / "in.gguf")
    lengths = range(0, file.stat().st_size - 32, 300)  # It ends in padding.
    assert_truncations_refused(file, file, tmp_path, None, lengths=lengths)


def header(keys, rest=b"", version=3):
    return b"GGUF" + struct.pack("<IQQ", version, 0, keys) + rest


KEY, ARRAY = struct.pack("<Qc", 1, b"k"), struct.pack("<I", 9)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (header(2**60), "over 1000000"),
        (header(0, version=1), "version 1"),
        (header(0, version=3 << 24), "big-endian"),
        (header(1, KEY + ARRAY + struct.pack("<IQ", 9, 1) * 100_000), "too deeply"),
        (header(1, KEY + ARRAY + struct.pack("<IQ", 10, 2**61)), "truncated"),
        (header(1, KEY + struct.pack("<IQ", 8, 2**63)), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(tmp_path, content, cause):
    (tmp_path / "a.gguf").write_bytes(content)
    assert_import_refused(tmp_path / "a.gguf", tmp_path, ckptdb.Error, cause)


def test_a_cast_leaves_the_matrices_that_llama_cpp_needs_in_float32(store, tmp_path):
    kept = ["blk.0.ssm_conv1d.weight", "blk.0.ssm_a", "blk.0.ffn_gate_inp.weight"]
    imported(store, write(tmp_path / "in.gguf"))
    state = {"model": dict.fromkeys([*kept, "blk.0.ssm_dt.weight"], PLAIN["matrix"])}
    ckptdb.export_file(store.snapshot(store.save(state)), tmp_path / "out.gguf", dtype="float16")
    tensors = gguf.GGUFReader(tmp_path / "out.gguf").tensors
    assert [each.name for each in tensors if each.tensor_type == Type.F32] == kept
