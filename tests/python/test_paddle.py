"""Paddle's programs and state dicts. tests/interop has Paddle itself run the exports."""

import pickle
import shutil

import numpy as np
import pytest
import torch
from conversions import (
    FIXTURES,
    assert_export_refused,
    assert_import_refused,
    assert_truncations_refused,
    bits_of,
    contents_of,
    copy_of,
    imported,
    noted,
    shapes_of,
)
from helpers import assert_same, public_file

import ckptdb

HERE = FIXTURES / "paddle"
PROGRAMS = [f"{a}/{b}" for a in ("json", "pdmodel") for b in ("plain", "methods", "combined")]


def test_a_published_program_imports_and_exports_byte_for_byte(store, tmp_path):
    source = public_file("paddle/custom_gap.pdiparams")
    snap = imported(store, source)
    assert shapes_of(snap) == {
        "conv2d_0.b_0": (6,),
        "conv2d_0.w_0": (6, 3, 3, 3),
        "conv2d_1.b_0": (3,),
        "conv2d_1.w_0": (3, 6, 3, 3),
        "linear_0.b_0": (1,),
        "linear_0.w_0": (96, 1),
    }
    ckptdb.export_file(snap, tmp_path / "out.pdiparams")
    for suffix in (".pdiparams", ".pdmodel"):
        assert (tmp_path / f"out{suffix}").read_bytes() == source.with_suffix(suffix).read_bytes()


def test_published_names_without_weights_are_refused(tmp_path):
    source = public_file("paddle/resnet50_no_weights.pdiparams.info")
    assert_import_refused(source, tmp_path, ckptdb.NotFoundError, "resnet50.* has no weights")


def test_a_published_run_imports(store):
    state = imported(store, public_file("paddle/heat2d.pdparams").with_suffix("")).load()
    layers = [f"linears.{number}" for number in range(9)] + ["last_fc"]
    names = {f"{layer}.{part}" for layer in layers for part in ("weight", "bias")}
    assert set(state["model"]) == set(state["optimizer"]["state"]) == names
    for name, slots in state["optimizer"]["state"].items():
        assert slots["moment1"].shape == slots["moment2"].shape == state["model"][name].shape


@pytest.mark.parametrize("source", [*PROGRAMS, "json/separate"])
def test_a_program_goes_in_and_out_byte_for_byte(store, tmp_path, source):
    snap = imported(store, HERE / source)
    assert sorted(bits_of(snap.load()["model"]).values()) == sorted(
        noted("paddle/net.npz").values()
    )
    name = "" if source.endswith("separate") else "net"
    ckptdb.export_file(snap, f"{tmp_path}/out/{name}", format="paddle")
    assert contents_of(tmp_path / "out") == contents_of(HERE / source)


@pytest.mark.parametrize("source", ["", "net", "net.pdmodel", "net.pdiparams", "net.meta"])
def test_names_flags_and_properties(store, source):
    snap = imported(store, HERE / "pdmodel/combined" / source)
    assert bits_of(snap.load()["model"]) == noted("paddle/net.npz")
    for name, is_trained in [("body.weight", False), ("head.weight", True)]:
        flags = snap.tensor(f"model/{name}").attributes
        assert (flags["trainable"], flags["stop_gradient"]) == (is_trained, not is_trained)
    expected = {"scale": 0.5, "sizes": [4, 3, 2], "title": "two layers"}
    assert snap.info.properties == {f"NetWithProperties.{k}": v for k, v in expected.items()}


def test_an_edit_reaches_the_export(store, tmp_path):
    ckptdb.import_file(HERE / "pdmodel/combined", store)
    with store.edit() as tx:
        tx.tensor("model/head.bias")[:] = 7
        tx.properties["NetWithProperties.title"] = "edited"
    ckptdb.export_file(store.snapshot(), tmp_path / "out", format="paddle")
    again = imported(store, tmp_path / "out")
    assert again.load(root="model/head.bias").tolist() == [7, 7]
    assert again.info.properties["NetWithProperties.title"] == "edited"


def test_a_run_goes_in_and_out(store, tmp_path):
    ckptdb.import_file(HERE / "run.pdparams", store)
    snap = imported(store, HERE / "run.pdopt")
    state, expected = snap.load(), noted("paddle/run.npz")
    assert bits_of(state["model"]).items() <= expected.items()
    moments = bits_of(state["optimizer"]["state"]["head.weight"])
    assert moments["moment1"] == expected["linear_1.w_0_moment1_0"]
    assert state["optimizer"]["LR_Scheduler"]["last_epoch"] == 1

    ckptdb.export_file(snap, tmp_path / "out", format="paddle")
    np.testing.assert_equal(imported(store, tmp_path / "out").load(), state)
    written = pickle.loads((tmp_path / "out.pdparams").read_bytes())
    assert written.pop("StructuredToParameterName@@")["head.bias"] == "linear_1.b_0"
    assert_same(written, state["model"])


def test_a_nested_state(tmp_path):
    with ckptdb.open(tmp_path / "store", "a", framework="torch") as store:
        state = imported(store, HERE / "nested.pdparams").load()
        ckptdb.export_file(store.snapshot(), tmp_path / "out.pdparams")
        again = imported(store, tmp_path / "out.pdparams").load()
    assert_same(again, state | {"net": dict(state["net"])})
    assert state["epoch"] == 3
    assert_same(state["more"][0], torch.tensor([1.5, -2.5]).bfloat16())
    assert state["more"][1][1] == "text"
    assert state["net"]["head.bias"].shape == (2,)


def test_the_program_decides_what_an_export_holds(store, tmp_path):
    model = imported(store, HERE / "pdmodel/plain").load()["model"]
    for changed, cause in [
        (model | {"head.bias": np.zeros(3, np.float32)}, r"'head.bias' as float32 \[2\]"),
        (model | {"extra": np.zeros(1)}, "no place for 'model/extra'"),
    ]:
        snap = store.snapshot(store.save({"model": changed}))
        assert_export_refused(snap, tmp_path / "out.pdiparams", cause)
    snap = store.snapshot(store.save({"w": np.ones(1, np.uint16)}, attachments={}))
    assert_export_refused(snap, tmp_path / "out.pdiparams", "no Paddle program")
    assert_export_refused(snap, tmp_path / "out.pdparams", "'w'.*uint16")


def test_a_variable_names_no_file_outside_the_folder(store, tmp_path):
    folder = copy_of("paddle/json/separate", tmp_path)
    snap = imported(store, folder)
    shutil.copy(folder / "linear_0.b_0", tmp_path / "outside")
    program = folder / "__model__.json"
    program.write_text(program.read_text().replace("linear_0.b_0", "../outside"))
    assert_import_refused(folder, tmp_path, ckptdb.CorruptionError, "outside its folder")

    attachments = dict(snap.attachments)
    layout = attachments["paddle/parameters.json"].replace(b'"linear_0.b_0"', b'"../escaped"', 1)
    attachments["paddle/parameters.json"] = layout
    snap = store.snapshot(store.save(snap.load(), attachments=attachments))
    assert_export_refused(snap, tmp_path / "out", "'../escaped'", format="paddle")


def test_a_class_is_named(tmp_path):
    (tmp_path / "x.pdparams").write_bytes(pickle.dumps({"w": range(3)}))
    assert_import_refused(tmp_path / "x.pdparams", tmp_path, TypeError, "'builtins.range'")


def test_damaged_files_are_refused(tmp_path):
    folder = copy_of("paddle/json/plain", tmp_path)
    for file in folder.iterdir():
        assert_truncations_refused(file, folder, tmp_path, "paddle")
    file = shutil.copy(HERE / "run.pdopt", tmp_path / "cut.pdopt")
    assert_truncations_refused(file, file, tmp_path, None)
    shutil.copy(HERE / "json/methods/net.embed.pdiparams", folder / "net.pdiparams")
    assert_import_refused(
        folder, tmp_path, ckptdb.CorruptionError, "2 tensors, and its program has 4"
    )
    (folder / "net.json").unlink()
    assert_import_refused(folder, tmp_path, ckptdb.NotFoundError, r"no \.pdmodel or \.json")


def test_a_recurrent_layer_has_a_parameter_that_is_not_saved(store, tmp_path):
    snap = imported(store, HERE / "json/recurrent")
    assert sorted(shapes_of(snap).values()) == [(8,), (8,), (8, 2), (8, 3)]
    ckptdb.export_file(snap, tmp_path / "out/net", format="paddle")
    assert contents_of(tmp_path / "out") == contents_of(HERE / "json/recurrent")


def test_a_state_beside_a_program_is_noted(store, tmp_path):
    folder = copy_of("paddle/json/plain", tmp_path)
    shutil.copy(HERE / "run.pdopt", folder / "net.pdopt")
    with pytest.warns(UserWarning, match="net.pdopt"):
        ckptdb.import_file(folder, store)
