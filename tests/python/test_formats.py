"""How a source is recognised, and a trip from one system to another."""

import bz2
import gzip
import io
import lzma
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import torch
import zstandard
from conversions import FIXTURES, assert_import_refused, bits_of, copy_of, imported, noted
from helpers import run_command
from safetensors.numpy import load_file, save_file

import ckptdb


@pytest.mark.parametrize("name", ["weights", "model.pt", "model.safetensors", "model.dat"])
@pytest.mark.parametrize("source", ["ort/adamw.ckpt", "torch/legacy.pt"])
def test_content_counts_for_more_than_a_name(store, tmp_path, source, name):
    renamed = imported(store, shutil.copy(FIXTURES / source, tmp_path / name))
    assert renamed.names() == imported(store, FIXTURES / source).names()


def test_an_ambiguous_source_asks_for_the_format(tmp_path):
    folder = copy_of("tensorflow/keras", tmp_path)
    save_file({"w": np.ones(2)}, folder / "model.safetensors")
    refusal = run_command("import", folder, tmp_path / "store", status=1).stderr
    assert "could be tensorflow or huggingface; choose with --format" in refusal
    assert not (tmp_path / "store").exists()
    run_command("import", folder, tmp_path / "store", "--format", "huggingface")
    assert ckptdb.open(tmp_path / "store").snapshot().names() == ["model/w"]


def test_a_file_of_no_format(tmp_path):
    (tmp_path / "notes").write_text("These are not weights.")
    assert_import_refused(tmp_path / "notes", tmp_path, ckptdb.UnsupportedError, "notes.*none of")


def zip_of(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return file.getvalue()


def tar_of(content):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pt"), io.BytesIO(content))
    return file.getvalue()


CHECKPOINT = (FIXTURES / "torch/legacy.pt").read_bytes()
OTHER_FILES = {
    "gzip": gzip.compress(CHECKPOINT),
    "bzip2": bz2.compress(CHECKPOINT),
    "xz": lzma.compress(CHECKPOINT),
    "zstd": zstandard.compress(CHECKPOINT),
    "tar archive": tar_of(CHECKPOINT),
    "HTML page": b"\xef\xbb\xbf\r\n<!DOCTYPE HTML><title>Sign in</title>",
    "XML document": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\n",
    "HDF5 file, as Keras writes": b"\x89HDF\r\n\x1a\n" + bytes(100),
    "empty": b"",
    "zeros": bytes(4096),
}


@pytest.mark.parametrize("what", OTHER_FILES)
def test_a_file_that_is_something_else_is_named_for_what_it_is(tmp_path, what):
    for name in ("a", "a.pt", "a.safetensors", "a.npz", "a.gguf", "a.dat", "a.pdparams", "a.index"):
        (tmp_path / name).write_bytes(OTHER_FILES[what])
        assert_import_refused(tmp_path / name, tmp_path, ckptdb.Error, f"{name}' .*{what}")
        (tmp_path / name).unlink()
    for name in ("model.safetensors", "pytorch_model.bin"):
        (folder := tmp_path / name[:5]).mkdir()
        (folder / name).write_bytes(OTHER_FILES[what])
        assert_import_refused(folder, tmp_path, ckptdb.Error, f"{name}' .*{what}")


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("a.keras", zip_of("metadata.json", "config.json", "model.weights.h5"), "Keras model"),
        ("a.zip", zip_of("gpt2/config.json", "gpt2/model.safetensors"), "unpack it"),
        ("a.pt2", zip_of("a/archive_format"), "torch.export"),
        ("a.onnx", b"\x08\x07\x12\x07pytorch", "ONNX model"),
        ("cut.ckpt", zip_of("a/data.pkl")[:50], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_so_is_an_archive_or_a_model_of_another_kind(tmp_path, name, content, what):
    (tmp_path / name).write_bytes(content)
    assert_import_refused(tmp_path / name, tmp_path, ckptdb.Error, f"{name}' .*{what}")


def test_a_state_past_a_limit_creates_no_store(tmp_path):
    save_file({"w" * 5000: np.ones(1)}, tmp_path / "long.safetensors")
    assert_import_refused(tmp_path / "long.safetensors", tmp_path, ckptdb.Error, "long.*4096")


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("A.SAFETENSORS", "safetensors"),
        ("A.SafeTensors.Index.JSON", "safetensors"),
        ("A.PT", "torch"),
        ("A.Pth", "torch"),
        ("A.NPZ", "npz"),
        ("A.DAT", "torchsharp"),
        ("A.PDPARAMS", "paddle"),
    ],
)
def test_extensions_match_in_any_case(store, tmp_path, name, format):
    store.save({"model": {"w": torch.ones(2)}})
    assert run_command("export", store.path, tmp_path / name).stdout.endswith(f"as {format}\n")
    assert imported(store, tmp_path / name).tensor("model/w")[...].tolist() == [1, 1]


@pytest.mark.parametrize("format", ["ort", "torchsharp", "tensorflow", "paddle", "torch", "npz"])
def test_weights_pass_through_every_format(tmp_path, format):
    run_command("import", FIXTURES / "ort/adamw.ckpt", tmp_path / "a")
    run_command("export", tmp_path / "a", tmp_path / "out", "--format", format, "--root", "model")
    run_command("import", tmp_path / "out", tmp_path / "b")
    run_command("export", tmp_path / "b", tmp_path / "out.safetensors")
    assert bits_of(load_file(tmp_path / "out.safetensors")) == noted("ort/adamw.npz")


@pytest.mark.parametrize("format", ["ort", "torchsharp"])
def test_a_file_is_not_written_where_a_folder_was_asked_for(store, tmp_path, format):
    store.save({"w": np.ones(2)})
    refusal = run_command("export", store.path, f"{tmp_path}/out/", "--format", format, status=1)
    assert "is a folder" in refusal.stderr
    assert "as huggingface" in run_command("export", store.path, f"{tmp_path}/out/").stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"Entry not found", "is text.*Entry not found"),
        (pickle.dumps({"w": [0] * 20}), "plain pickle"),
    ],
)
def test_what_else_is_often_named_as_weights(tmp_path, content, cause):
    (tmp_path / "model.pt").write_bytes(content)
    assert_import_refused(tmp_path / "model.pt", tmp_path, ckptdb.Error, cause)


@pytest.mark.parametrize("scheme", ["https", "http", "s3"])
def test_a_url_is_refused_with_a_hint_and_is_not_shown(tmp_path, scheme):
    url = f"{scheme}://user:secret@host.invalid/model.safetensors"
    refusal = assert_import_refused(url, tmp_path, ckptdb.InvalidArgumentError, "hf://OWNER")
    assert "secret" not in refusal
