"""TensorFlow's bundles. tests/interop has TensorFlow itself read the exports."""

import shutil

import numpy as np
import pytest
from conversions import (
    FIXTURES,
    assert_export_refused,
    assert_import_refused,
    assert_truncations_refused,
    contents_of,
    copy_of,
    imported,
    noted,
    shapes_of,
)
from helpers import assert_same, bits, public_file

import ckptdb

HERE = FIXTURES / "tensorflow"
SOURCES = ["run", "shards", "keras", "saved_model", "named"]


def published(store, name):
    return imported(store, public_file(f"tensorflow/{name}"))


def test_published_variables(store):
    for name, root in [("half_plus_two_tf2", ""), ("half_plus_two_tf1", "model")]:
        state = published(store, name).load(root=root)
        assert [state[key].item() for key in "abc"] == [0.5, 2, 3]
    assert set(state) == {"a", "b", "c", "a2", "c2"}
    assert published(store, "text_regression").names() == []
    assert published(store, "java_python_model").load()["variable"] == 2

    state = published(store, "regression").load()
    assert (state["w"].tolist(), state["b"].tolist()) == ([np.float32(0.20429754)], [0])
    assert (state["optimizer"]["learning_rate"], state["optimizer"]["iter"]) == (0.5, 0)


def test_a_published_keras_model(store):
    state = published(store, "simple_model_from_auto_compile").load()
    kernels = [state[f"layer_with_weights-{number}"]["kernel"].shape for number in (0, 1)]
    assert kernels == [(784, 100), (100, 10)]
    assert [metric["count"] for metric in state["keras_api"]["metrics"].values()] == [60000] * 2


def test_a_published_checkpoint_folder(store):
    snap = published(store, "sonnet_mlp_3x4x5_1x3")
    shapes = {name: shape for name, shape in shapes_of(snap, "").items() if shape}
    assert [shape for shape in shapes.values() if len(shape) == 2] == [(3, 3), (3, 4), (4, 5)]
    for name in shapes:
        values = snap.load(root=name).ravel()
        assert values.tolist() == list(range(len(values)))
    assert snap.load()["save_counter"] == 1


@pytest.mark.parametrize("source", SOURCES)
def test_every_value_that_tensorflow_reads_is_imported(store, source):
    snap = imported(store, HERE / source)
    found = {bits(snap.load(root=name)) for name in snap.names()}
    assert found == set(noted(f"tensorflow/{source}.npz").values())


@pytest.mark.parametrize("source", SOURCES)
def test_an_export_imports_as_the_same(store, tmp_path, source):
    snap = imported(store, HERE / source)
    ckptdb.export_file(snap, f"{tmp_path}/out/", format="tensorflow")
    again = imported(store, tmp_path / "out")
    assert again.names() == snap.names()
    assert not any(again.diff(snap))
    assert dict(again.attachments) == dict(snap.attachments)
    ckptdb.export_file(again, f"{tmp_path}/twice/", format="tensorflow")
    assert contents_of(tmp_path / "twice") == contents_of(tmp_path / "out")


@pytest.mark.parametrize(
    "source", ["", "checkpoint", "ckpt-1", "ckpt-1.index", "ckpt-1.data-00000-of-00001"]
)
def test_the_graph_becomes_the_tree(store, source):
    state = imported(store, HERE / "run" / source).load()
    model = state["model"]
    assert state["twin"] is model["itself"] is model
    assert model["again"]["0"] is model["kernel"]
    assert model["again"]["1"]["größe/1.5"] == 5
    assert state["save_counter"] == 1
    assert state["words"] == ((b"aaaaa", "größer".encode()), (b"", b"\0\1"))
    assert all(str(value.dtype) == name for name, value in state["every"].items())
    slots = state["optimizer"][".OPTIMIZER_SLOT"]["model/kernel"]
    expected = noted("tensorflow/run.npz")
    for name in "mv":
        key = f"model/kernel/.OPTIMIZER_SLOT/optimizer/{name}/.ATTRIBUTES/VARIABLE_VALUE"
        assert bits(slots[name]) == expected[key]


def test_slices_are_joined(store):
    table = imported(store, HERE / "named").load()["model"]["embed/table"]
    assert_same(table, np.arange(35, dtype=np.float32).reshape(7, 5))


def test_a_saved_model_keeps_its_program_and_assets(store, tmp_path):
    snap = imported(store, HERE / "saved_model")
    ckptdb.export_file(snap, tmp_path / "out", format="tensorflow")
    assert (tmp_path / "out/variables/variables.index").exists()
    assert list(snap.attachments) == ["assets/words.txt", "saved_model.pb"]
    assert snap.attachments["saved_model.pb"] == (HERE / "saved_model/saved_model.pb").read_bytes()


def test_any_tree_of_tensors_exports_under_a_prefix(store, tmp_path):
    snap = store.snapshot(store.save({"net": {"a.b/c": np.ones(2), "layers": [np.arange(3)]}}))
    ckptdb.export_file(snap, tmp_path / "ckpt.index")
    expected = {"net": {"a.b/c": np.ones(2), "layers": {"0": np.arange(3)}}}
    assert_same(imported(store, tmp_path / "ckpt").load(), expected)
    with pytest.raises(ckptdb.ConflictError, match="exists"):
        ckptdb.export_file(snap, tmp_path / "ckpt.index")


def test_what_it_cannot_hold_is_refused(store, tmp_path):
    snap = store.snapshot(store.save({"w": np.ones(2), "notes": {"rate": 0.5}}))
    assert_export_refused(snap, tmp_path / "ckpt.index", "'notes/rate'")


def test_the_state_file_names_only_a_neighbour(store, tmp_path):
    folder = copy_of("tensorflow/run", tmp_path)
    (folder / "checkpoint").write_text('model_checkpoint_path: "C:\\\\runs\\\\ckpt-1"\r\n')
    assert imported(store, folder).load()["save_counter"] == 1
    shutil.copytree(HERE / "keras", tmp_path / "elsewhere")
    (folder / "checkpoint").write_text('model_checkpoint_path: "../elsewhere/ckpt"\n')
    assert_import_refused(folder, tmp_path, ckptdb.NotFoundError, "source/ckpt.index")


def test_several_checkpoints_need_a_choice(tmp_path):
    folder = copy_of("tensorflow/keras", tmp_path)
    shutil.copy(folder / "ckpt.index", folder / "other.index")
    assert_import_refused(folder, tmp_path, ValueError, "several checkpoints")


def test_damaged_files_are_refused(tmp_path):
    folder = copy_of("tensorflow/shards", tmp_path)
    for file in sorted(folder.iterdir()):
        assert_truncations_refused(file, folder, tmp_path, None)
    shard = folder / "ckpt.data-00000-of-00002"
    shard.write_bytes(shard.read_bytes()[:-1] + b"\xff")
    assert_import_refused(folder, tmp_path, ckptdb.CorruptionError, f"checksum in '{shard.name}")
    shard.unlink()
    assert_import_refused(folder, tmp_path, FileNotFoundError, shard.name)
