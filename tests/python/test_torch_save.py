"""Importing what torch.save wrote, with torch.load as the judge."""

import collections
import itertools
import json
import math
import pickle
import shutil
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch
from conversions import (
    assert_import_refused,
    assert_truncations_refused,
    imported,
)
from helpers import assert_same, public_file

import ckptdb


def content_of(store, source):
    state = imported(store, source).load()
    return next(iter(state.values())) if list(state) in (["model"], ["tensor"]) else state


@pytest.mark.parametrize(
    "name",
    [
        *(f"zip/{name}_load.pth" for name in ("module", "adam", "sgd", "rmsprop")),
        *(f"zip/{name}.pt" for name in ("bfloat16", "float16", "bool", "scalar", "empty")),
        *(
            f"zip/{name}.pt"
            for name in ("mixed_types", "special_values", "checkpoint", "parameter")
        ),
        *(
            "legacy/simple_legacy.pt",
            "legacy/legacy_shared_storage.pt",
            "legacy/legacy_with_offsets.pt",
        ),
    ],
)
def test_a_published_file_imports_as_torch_loads_it(store, name):
    file = public_file(f"torch/{name}")
    assert_same(content_of(store, file), torch.load(file, weights_only="legacy" not in name))


@pytest.mark.parametrize(
    ("name", "key", "values"),
    [
        ("zip/module_load.pth", "lin1.weight", [[1] * 5]),
        ("zip/bfloat16.pt", "tensor", [1.5, -2.5, 3.5]),
        ("zip/scalar.pt", "tensor", 42),
        ("zip/special_values.pt", "tensor", [math.nan, math.inf, -math.inf, 0, 1]),
        ("legacy/legacy_with_offsets.pt", "tensor2", [2, 2.1, 2.2, 2.3, 2.4]),
    ],
)
def test_published_values(store, name, key, values):
    found = content_of(store, public_file(f"torch/{name}"))[key]
    np.testing.assert_allclose(found.float(), values, rtol=1e-6)


def test_a_training_checkpoint(store, saved):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])
    model(torch.randn(3, 4)).sum().backward()
    optimizer.step()
    state = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "random": [torch.get_rng_state(), np.random.get_state()],
    }
    found = imported(store, saved(state)).load()
    assert_same(found, state)
    assert found["model"]._metadata == state["model"]._metadata


def test_a_state_dict_is_the_model(store, saved):
    state = torch.nn.Linear(2, 2).state_dict()
    assert_same(imported(store, saved(state)).load(), {"model": state})


def test_plain_values(store, saved):
    state = {
        "numbers": [0, -1, 255, 65536, -(2**63), 2**200, -0.0, math.inf, 1j, True, None],
        "text": ("größe", "", b"\0\xff", b"", bytearray(b"ab"), "x" * 70000),
        "containers": [(), (1,), {}, {1, 2}, frozenset([3]), collections.Counter("aab")],
        "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1)],
        "numpy": [np.float32(1.5), np.int64(3), np.arange(6.0).reshape(2, 3).T, np.zeros(0)],
        7: "a key that is a number",
    }
    assert_same(imported(store, saved(state)).load(), state)


def test_every_dtype(store, saved):
    names = (
        "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
    )
    raw = torch.randint(0, 2, (2, 32), dtype=torch.uint8)
    state = {name: raw.clone().view(getattr(torch, name)) for name in names.split()}
    assert_same(content_of(store, saved(state)), state)


def test_dtypes_with_no_storage_class(store, tmp_path):
    raw = torch.randint(0, 99, (2, 32), dtype=torch.uint8)
    state = {
        str(dtype): raw.clone().view(dtype)[:, 1:] for dtype in (torch.float8_e4m3fn, torch.uint32)
    }
    torch.save(state, tmp_path / "new.pt")
    assert_same(content_of(store, tmp_path / "new.pt"), state)


def test_views_and_ties(store, saved):
    base = torch.randn(300, 40, 50)
    views = [
        base[1:, ::3],
        base.permute(2, 0, 1),
        base[5, 6, 7],
        base[0, 0].expand(9, 50),
        base[:0],
    ]
    shared = [1, 2]
    state = {"base": base, "tied": base.detach(), "views": views, "a": shared, "b": shared}
    found = imported(store, saved(state)).load()
    assert_same(found, state)
    assert found["tied"].data_ptr() == found["base"].data_ptr()
    assert found["a"] is found["b"]


def test_parameters_sparse_and_quantized_tensors(store, saved):
    state = {
        "frozen": torch.nn.Parameter(torch.ones(2), requires_grad=False),
        "trained": torch.nn.Parameter(torch.ones(2)),
        "sparse": [torch.eye(3).to_sparse(), torch.eye(3).to_sparse_csr()],
        "quantized": torch.quantize_per_tensor(torch.randn(4), 0.5, 3, torch.qint8),
    }
    found = imported(store, saved(state)).load()
    torch.testing.assert_close(found, state, rtol=0, atol=0)
    assert [found[key].requires_grad for key in ("frozen", "trained")] == [False, True]
    assert isinstance(found["frozen"], torch.nn.Parameter)


def test_an_archive_that_was_compressed_afterwards(store, tmp_path):
    state = {"w": torch.arange(600_000).reshape(600, -1).T}
    torch.save(state, tmp_path / "plain.pt")
    with (
        zipfile.ZipFile(tmp_path / "plain.pt") as plain,
        zipfile.ZipFile(tmp_path / "small.pt", "w", zipfile.ZIP_DEFLATED) as small,
    ):
        for name in plain.namelist():
            small.writestr(name, plain.read(name))
    assert_same(content_of(store, tmp_path / "small.pt"), state)


def test_permuted_big_endian_and_extended_arrays(store, saved):
    block = np.arange(24.0).reshape(2, 3, 4)
    state = {
        "permuted": [block.transpose(order) for order in itertools.permutations(range(3))],
        "big-endian": [block.astype(">f4").T, block.astype(">c16") * 1j, block.astype(">i2")],
        "extended": block.astype(ml_dtypes.bfloat16),
    }
    assert_same(imported(store, saved(state)).load(), state)


def test_lazy_signs_are_applied(store, tmp_path):
    number = torch.randn(3, 2, dtype=torch.complex64)
    state = {
        "conj": number.conj(),
        "neg": number.clone().conj().imag,
        "both": torch._neg_view(number.conj()),
    }
    torch.save(state, tmp_path / "lazy.pt")
    assert_same(content_of(store, tmp_path / "lazy.pt"), state)


def test_a_small_file_cannot_stand_for_a_vast_state(saved, tmp_path):
    file = saved({"w": torch.ones(1).expand(1 << 45)})
    assert_import_refused(file, tmp_path, ckptdb.UnsupportedError, "saved.ckpt")
    deep = pickle.PROTO + b"\2" + pickle.EMPTY_LIST * 100_000 + pickle.APPEND * 99_999 + pickle.STOP
    with zipfile.ZipFile(tmp_path / "deep.pt", "w") as archive:
        archive.writestr("deep/data.pkl", deep)
    assert_import_refused(tmp_path / "deep.pt", tmp_path, ckptdb.UnsupportedError, "too deeply")


def test_a_truncated_file_is_refused(saved, tmp_path):
    file = saved({"w": torch.ones(50), "step": 1})
    assert_truncations_refused(file, file, tmp_path, "torch")


def test_a_flipped_bit_in_an_archive_is_found(tmp_path):
    torch.save({"w": torch.full((64,), 65, dtype=torch.uint8)}, file := tmp_path / "flipped.pt")
    file.write_bytes(file.read_bytes().replace(b"A" * 64, b"A" * 63 + b"C"))
    assert_import_refused(file, tmp_path, ckptdb.CorruptionError, "flipped.pt.*CRC")


def test_a_large_compressed_tensor_is_read_in_any_order(store, tmp_path):
    state = {"plain": torch.arange(700_000), "permuted": torch.arange(700_000).view(50, -1).T}
    torch.save(state, tmp_path / "plain.pt")
    with zipfile.ZipFile(tmp_path / "plain.pt") as plain:
        plain.extractall(tmp_path / "unpacked")
    assert_import_refused(
        tmp_path / "unpacked/plain", tmp_path, ckptdb.UnsupportedError, "unpacked"
    )
    for root in ("unpacked", "unpacked/plain"):
        packed = shutil.make_archive(tmp_path / "again", "zip", tmp_path / root)
        assert_same(content_of(store, packed), state)
    assert not list(store.path.glob(".ckptdb*"))


@pytest.mark.parametrize("is_sharded", [False, True])
def test_a_hugging_face_folder_from_before_safetensors(store, tmp_path, is_sharded):
    state, folder = {"a": torch.ones(2), "b": torch.arange(3)}, tmp_path / "model"
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    if is_sharded:
        shards = {key: f"pytorch_model-{key}.bin" for key in state}
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
        for key, name in shards.items():
            torch.save({key: state[key]}, folder / name)
    else:
        torch.save(state, folder / "pytorch_model.bin")
    snap = imported(store, folder)
    assert_same(snap.load(), {"model": state})
    assert list(snap.attachments) == ["config.json"]
