"""ONNX Runtime's training checkpoints. tests/interop has ONNX Runtime itself read the exports."""

import shutil

import numpy as np
import pytest
import torch
from conversions import (
    FIXTURES,
    assert_export_refused,
    assert_truncations_refused,
    bits_of,
    imported,
    noted,
    shapes_of,
)
from helpers import assert_same, public_file

import ckptdb


def trainable_in(snap):
    names = (name for name in snap.names() if name.startswith("model/"))
    return {name for name in names if snap.tensor(name).attributes["requires_grad"]}


def through_a_file(store, snap, tmp_path, **options):
    ckptdb.export_file(snap, tmp_path / "out", format="ort", **options)
    return imported(store, tmp_path / "out")


def test_a_published_checkpoint_imports(store):
    snap = imported(store, public_file("ort/checkpoint.ckpt"))
    assert shapes_of(snap) == {
        "fc1.weight": (500, 784),
        "fc1.bias": (500,),
        "fc2.weight": (10, 500),
        "fc2.bias": (10,),
    }
    assert snap.load(root="model/fc1.bias")[0] == pytest.approx(0.0245838, abs=1e-7)


@pytest.mark.parametrize("name", ["ort_format_v1", "ort_format"])
def test_both_versions_keep_frozen_parameters_apart(store, name):
    snap = imported(store, public_file(f"ort/{name}.ckpt"))
    assert shapes_of(snap) == {
        "fc1.weight": (20, 10),
        "fc1.bias": (20,),
        "fc2.weight": (5, 20),
        "fc2.bias": (5,),
    }
    assert trainable_in(snap) == {"model/fc2.weight", "model/fc2.bias"}
    if name == "ort_format":
        assert snap.load(root="model/fc2.bias")[0] == pytest.approx(-0.1954689, abs=1e-7)


def test_a_nominal_checkpoint_stays_nominal(store, tmp_path):
    snap = imported(store, public_file("ort/nominal.ckpt"))
    for each in (snap, through_a_file(store, snap, tmp_path)):
        assert set(shapes_of(each)) == {"fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"}
        assert each.tensor("model/fc1.bias").attributes["nominal"]


def test_nominal_parameters_are_not_saved_back_as_empty_values(store):
    state = imported(store, FIXTURES / "ort/nominal.ckpt").load()
    with pytest.raises(ckptdb.UnsupportedError, match="nominal"):
        store.save(state)
    state["model"] = {name: np.ones(2) for name in state["model"]}
    assert_same(store.load(store.save(state)), state)


@pytest.mark.parametrize("optimizer", ["AdamW", "SGD"])
def test_a_training_run_goes_in_and_out(store, tmp_path, optimizer):
    snap = imported(store, FIXTURES / f"ort/{optimizer.lower()}.ckpt")
    state = snap.load()
    assert bits_of(state["model"]) == noted(f"ort/{optimizer.lower()}.npz")
    assert trainable_in(snap) == {"model/head.weight", "model/head.bias"}
    assert_same(snap.info.properties, {"epoch": 3, "loss": 0.25, "note": "größer"})
    assert state["optimizer"]["class"] == optimizer
    assert state["optimizer"]["param_groups"][0]["step"] == 3

    again = through_a_file(store, snap, tmp_path)
    assert_same(again.load(), state)
    assert_same(again.info.properties, snap.info.properties)
    assert trainable_in(again) == trainable_in(snap)
    assert list(through_a_file(store, snap, tmp_path, root="model").load()) == ["model"]


def torch_run(kind=torch.optim.AdamW, **options):
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))
    model[0].bias.requires_grad_(False)
    optimizer = kind([p for p in model.parameters() if p.requires_grad], **options)
    model(torch.randn(5, 4)).square().sum().backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer}


def test_a_torch_run_goes_through_a_file_and_resumes(store, tmp_path):
    first, second = torch_run(), torch_run()
    snap = store.snapshot(ckptdb.torch.Checkpointer(store, first).save().result())
    again = through_a_file(store, snap, tmp_path)
    assert trainable_in(again) == {"model/0.weight", "model/1.weight", "model/1.bias"}
    ckptdb.torch.Checkpointer(store, second).restore()
    for run in (first, second):
        run["optimizer"].zero_grad()
        run["model"](torch.eye(4)).square().sum().backward()
        run["optimizer"].step()
    torch.testing.assert_close(second["model"].state_dict(), first["model"].state_dict())


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"kind": torch.optim.RMSprop}, "RMSprop"), ({"amsgrad": True}, "amsgrad")],
)
def test_an_optimizer_that_it_lacks_is_refused(store, tmp_path, options, cause):
    snap = store.snapshot(ckptdb.torch.Checkpointer(store, torch_run(**options)).save().result())
    assert_export_refused(snap, tmp_path / "out", f"{cause}.*root 'model'", format="ort")


@pytest.mark.parametrize(
    ("state", "properties", "cause"),
    [
        ({"w": np.ones(2, np.complex64)}, {}, "'w'.*complex64"),
        ({"w": np.ones(2), "note": "text"}, {}, "'note'"),
        ({"w": np.ones(2)}, {"sizes": [1, 2]}, "'sizes'"),
    ],
)
def test_what_it_cannot_hold_is_refused(store, tmp_path, state, properties, cause):
    snap = store.snapshot(store.save(state, properties=properties))
    assert_export_refused(snap, tmp_path / "out", cause, format="ort")


def test_a_truncated_file_is_refused(tmp_path):
    file = shutil.copy(FIXTURES / "ort/adamw.ckpt", tmp_path / "cut.ckpt")
    assert_truncations_refused(file, file, tmp_path, "ort")


def test_a_plain_state_dict_trains_all_but_its_statistics(store, tmp_path):
    snap = store.snapshot(store.save({"model": torch.nn.BatchNorm1d(2).state_dict()}))
    assert trainable_in(through_a_file(store, snap, tmp_path)) == {"model/weight", "model/bias"}
