"""NumPy's files, with NumPy as the judge."""

import io
import zipfile

import numpy as np
import pytest
import torch
from conversions import (
    assert_export_refused,
    assert_import_refused,
    assert_truncations_refused,
    exported,
    imported,
)
from helpers import assert_same

import ckptdb

CODES = ["?", "i1", "<u2", ">i4", "u8", "f2", ">f4", "f8", ">c8", "c16"]
BLOCK = np.arange(24).reshape(2, 3, 4)
ARRAYS = {f"as {code}": BLOCK.astype(code) for code in CODES} | {
    "fortran": np.asfortranarray(BLOCK),
    "layer/größe": np.array(1.5),
    "empty": np.zeros((2, 0)),
}


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_arrays_go_in_and_out(store, tmp_path, write):
    large = np.random.default_rng(1).integers(0, 9, (1500, 1100))
    arrays = ARRAYS | {"large": large, "large and transposed": large.T}
    write(tmp_path / "in.npz", **arrays)
    snap = imported(store, tmp_path / "in.npz")
    assert_same(snap.load(), {"model": arrays})
    ckptdb.export_file(snap, tmp_path / "out.npz")
    assert_same(dict(np.load(tmp_path / "out.npz")), arrays)


def test_arrays_that_are_not_of_numbers_are_kept_beside_the_model(store, tmp_path):
    table = np.array([(1, 2.0)], [("shape", "i4"), ("descr", "f4")])
    others = {"text": "größe 😀", "labels": [["a", "bc"], ["", "d"]], "config": {"w": np.ones(2)}}
    np.savez(tmp_path / "a.npz", w=np.ones(2), table=table, **others)
    state = imported(store, tmp_path / "a.npz").load()
    record = state["other"].pop("table")
    assert_same(state, {"model": {"w": np.ones(2)}, "other": others})
    assert (record.descr, record.shape) == (str(table.dtype.descr), (1,))
    assert record.bytes.tobytes() == table.tobytes()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_a_single_array(store, tmp_path, version):
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array(file, BLOCK.T, version)
    assert_same(imported(store, tmp_path / "a.npy").load(), {"tensor": BLOCK.T})


@pytest.mark.parametrize("count", [0, pytest.param(2**16 + 1, marks=pytest.mark.long)])
def test_no_arrays_and_more_than_a_plain_zip_file_holds(store, tmp_path, count):
    one = np.ones(1, np.uint8)
    file = exported(store, {str(n): one for n in range(count)}, tmp_path / "many.npz")
    assert len(np.load(file).files) == len(imported(store, file).names()) == count


def test_what_numpy_cannot_hold_is_refused(store, tmp_path):
    snap = store.snapshot(store.save({"w": torch.ones(2).bfloat16()}))
    assert_export_refused(snap, tmp_path / "a.npz", "'w' is bfloat16.*float32")


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_damage_is_found_before_a_store_is_made(tmp_path, write):
    write(file := tmp_path / "a.npz", w=np.random.default_rng(1).random(100))
    assert_truncations_refused(file, file, tmp_path, None)
    whole = bytearray(file.read_bytes())
    whole[400] ^= 1
    file.write_bytes(whole)
    assert_import_refused(file, tmp_path, ckptdb.CorruptionError, "a.npz.*w.npy.*damaged")


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (f"({2**40},)", "truncated"),
        (f"({2**62}, {2**62})", "limit"),
        ("(" + "1," * 99 + ")", "short tuple"),
    ],
)
def test_a_header_cannot_claim_more_than_there_is(tmp_path, shape, cause):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header)
    assert_import_refused(tmp_path / "a.npy", tmp_path, ckptdb.CorruptionError, cause)


def test_an_entry_cannot_claim_a_vast_size(tmp_path):
    np.save(array := io.BytesIO(), np.zeros(1))
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("w.npy", array.getvalue())
        archive.filelist[0].file_size = 2**40
    assert_import_refused(tmp_path / "a.npz", tmp_path, ckptdb.UnsupportedError, "would expand")
