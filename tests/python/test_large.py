"""Sizes past 32 bits, in a folder with a non-ASCII name."""

import shutil

import numpy as np
import pytest
import safetensors

import ckptdb


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "größe 模型"
    shutil.rmtree(tmp_path)


def marked(size):
    """Every page differs, so all are written; the rest is untouched and takes no memory."""
    array = np.zeros(size, np.uint8)
    starts = array[: size // 2**18 * 2**18].view(np.uint32).reshape(-1, 2**16)[:, 0]
    starts[:] = np.arange(1, len(starts) + 1)
    array[-3:] = (7, 8, 9)
    return array


def assert_marked(found, size):
    assert found.shape == (size,)
    starts = found[: size // 2**18 * 2**18].view(np.uint32)[:: 2**16]
    assert np.array_equal(starts, np.arange(1, len(starts) + 1))
    assert found[-4:].tolist() == [0, 7, 8, 9]


@pytest.mark.long
@pytest.mark.parametrize("size", [2**31 + 5, 2**32 + 5])
def test_a_tensor_just_past_a_limit(folder, size):
    store, array = ckptdb.open(folder / "store", "a"), marked(size)
    snap = store.snapshot(store.save({"w": array}))
    assert snap.info.bytes_written > size
    assert snap.tensor("w")[-3:].tolist() == [7, 8, 9]
    assert_marked(snap.load(mmap=True)["w"], size)
    array[-4:] = array[:: 2**18] = 1
    snap.load_into({"w": array})
    assert_marked(array, size)

    file = folder / "w.safetensors"
    ckptdb.export_file(snap, file)
    with file.open("rb") as opened:
        assert file.stat().st_size == 8 + int.from_bytes(opened.read(8), "little") + size
    assert safetensors.safe_open(file, "np").get_slice("w")[size - 3 :].tolist() == [7, 8, 9]
    assert ckptdb.import_file(file, store).bytes_written < 100_000
    assert_marked(store.load(root="model/w", mmap=True).numpy(), size)
