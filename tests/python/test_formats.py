"""How a source is recognised, and a trip from one system to another."""

import shutil

import numpy as np
import pytest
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


@pytest.mark.parametrize("format", ["ort", "torchsharp", "tensorflow", "paddle"])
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
