"""TorchSharp's state dicts, tensors and optimizers."""

import shutil
import struct

import numpy as np
import pytest
import torch
from conversions import (
    assert_export_refused,
    assert_import_refused,
    assert_truncations_refused,
    imported,
    shapes_of,
)
from helpers import assert_same, bits, public_file
from torch import nn, optim

import ckptdb
from ckptdb.torch import Checkpointer

ADAM = {"lr": [0.001, 0.01], "betas": [(0.8, 0.9), (0.7, 0.79)]}
PUBLISHED = {
    "sgd1": ("SGD", {"momentum": [0.1]}),
    "asgd1": ("ASGD", {"alpha": [0.65], "lambd": [1e-3], "t0": [1e5]}),
    "rmsprop1": ("RMSprop", {"lr": [0.001, 0.01], "momentum": [0.1, 0], "centered": [False, True]}),
    "adam1": ("Adam", ADAM | {"amsgrad": [False, True]}),
    "adamw1": ("AdamW", ADAM | {"amsgrad": [False, True]}),
    "radam1": ("RAdam", ADAM | {"weight_decay": [0, 0.3]}),
    "adamax1": ("Adamax", ADAM | {"weight_decay": [0, 0.3]}),
    "adadelta1": (
        "Adadelta",
        {"lr": [0.001, 0.01], "rho": [0.85, 0.79], "weight_decay": [0.3] * 2, "maximize": [0, 1]},
    ),
    "adagrad1": ("Adagrad", {"lr_decay": [0.85], "weight_decay": [0.3]}),
}
OPTIONAL_SLOTS = {
    "sgd1": {"momentum_buffer": [0, 1]},
    "rmsprop1": {"momentum_buffer": [0, 1], "grad_avg": [2, 3]},
    "adam1": {"max_exp_avg_sq": [2, 3]},
    "adamw1": {"max_exp_avg_sq": [2, 3]},
}
OPTIONS = {
    optim.SGD: {"momentum": 0.9, "nesterov": True},
    optim.ASGD: {"t0": 1},
    optim.Rprop: {"etas": (0.4, 1.3)},
    optim.RMSprop: {"momentum": 0.5, "centered": True},
    optim.Adam: {"amsgrad": True},
    optim.AdamW: {"weight_decay": 0.2},
    optim.NAdam: {"momentum_decay": 0.01},
    optim.RAdam: {"betas": (0.5, 0.6)},
    optim.Adamax: {"eps": 0.01},
    optim.Adadelta: {"rho": 0.5},
    optim.Adagrad: {"initial_accumulator_value": 0.25, "lr_decay": 0.1},
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_optimizer_imports(store, name):
    kind, options = PUBLISHED[name]
    stored = imported(store, public_file(f"torchsharp/{name}.dat")).load()["optimizer"]
    groups, states = stored["param_groups"], stored["state"]
    assert stored["class"] == kind
    assert {key: [group[key] for group in groups] for key in options} == options
    assert len(states) == 2 * len(groups)
    for number, state in states.items():
        assert state.get("step") == (None if kind == "SGD" else 1)
        shapes = {slot.shape for slot in state.values() if hasattr(slot, "shape")}
        assert shapes == {(10,) if number % 2 else (10, 10)}
    for slot, numbers in OPTIONAL_SLOTS.get(name, {}).items():
        assert [number for number, state in states.items() if slot in state] == numbers


def test_a_published_state_dict_and_tensor_import(store):
    snap = imported(store, public_file("torchsharp/bug510.dat"))
    assert len(snap.names()) == 6
    assert shapes_of(snap)["stack.0.weight"] == (32, 1, 3)
    assert_same(snap.load(root="model/stack.1.num_batches_tracked"), torch.tensor(0))
    tensor = imported(store, public_file("torchsharp/tensor2345.dat")).load()["tensor"]
    assert (tensor.shape, tensor.dtype) == ((2, 3, 4, 5), torch.float32)


@pytest.mark.parametrize("name", [*PUBLISHED, "bug510", "tensor2345"])
def test_a_published_file_exports_byte_for_byte_under_any_name(store, tmp_path, name):
    source = shutil.copy(public_file(f"torchsharp/{name}.dat"), tmp_path / "weights.bin")
    ckptdb.export_file(imported(store, source), tmp_path / "out.dat")
    assert (tmp_path / "out.dat").read_bytes() == source.read_bytes()


def make_run(kind, **options):
    """Groups of unequal size, and buffers with the shapes of parameters."""
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)).double()
    groups = [{"params": model[:2].parameters()}, {"params": model[2].parameters(), "lr": 0.25}]
    return {"model": model, "optimizer": kind(groups, **options)}


def train(model, optimizer, steps=2):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.eye(4, dtype=torch.float64)).sin().sum().backward()
        optimizer.step()


def export_run(store, run, folder):
    snap = store.snapshot(Checkpointer(store, run).save().result())
    ckptdb.export_file(snap, folder / "model.dat")
    ckptdb.export_file(snap, folder / "optimizer.dat", root="optimizer")
    return folder


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("kind", OPTIONS)
def test_each_optimizer_goes_through_files_and_resumes(store, tmp_path, kind, steps):
    first, second = make_run(kind, lr=0.125, **OPTIONS[kind]), make_run(kind)
    train(**first, steps=steps)
    files = export_run(store, first, tmp_path / "files")
    for source in [files] if steps else [files / "model.dat", files / "optimizer.dat"]:
        ckptdb.import_file(source, tmp_path / "other")
    Checkpointer(tmp_path / "other", second).restore()
    for run in (first, second):
        train(**run)
    torch.testing.assert_close(second["model"].state_dict(), first["model"].state_dict())


def test_the_layout_of_an_optimizer_with_no_published_file(store, tmp_path):
    model = nn.Linear(1, 1, bias=False)
    optimizer = optim.Rprop(model.parameters(), 0.5, etas=(0.25, 2), step_sizes=(0.125, 8))
    files = export_run(store, {"model": model, "optimizer": optimizer}, tmp_path / "files")
    group = struct.pack("<dd?dddd", 0.5, 0.5, False, 0.25, 2, 0.125, 8)
    state = struct.pack("<q4Bf4Bf", 0, 6, 2, 1, 1, 0, 6, 2, 1, 1, 0.5)
    assert (files / "optimizer.dat").read_bytes() == b"\5Rprop\1\1" + group + state


def test_an_optimizer_of_another_model_is_neither_joined_nor_restored(store, tmp_path):
    run = make_run(optim.Adam)
    train(**run)
    files = export_run(store, run, tmp_path / "files")
    other = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2))
    store.save({"model": other.state_dict()})
    with pytest.warns(UserWarning, match="does not match"):
        assert list(imported(store, files / "optimizer.dat").load()) == ["optimizer"]
    ckptdb.import_file(files, store)
    with pytest.raises(ValueError, match="2 groups"):
        Checkpointer(store, run | {"optimizer": optim.Adam(run["model"].parameters())}).restore()


def test_bfloat16_complex_and_names_beyond_ascii(store, tmp_path):
    half, number = torch.tensor([1.5, -2.5]).bfloat16(), torch.tensor(1 + 2j)
    state = {"model": {"größe/重み": half, "z": number}}
    ckptdb.export_file(store.snapshot(store.save(state)), tmp_path / "out.dat")
    name = "größe/重み".encode()
    expected = bytes([2, len(name), *name, 15, 1, 2]) + bits(half) + b"\1z\x09\0" + bits(number)
    assert (tmp_path / "out.dat").read_bytes() == expected
    assert_same(imported(store, tmp_path / "out.dat").load(), state)


def test_what_it_cannot_hold_is_refused(store, tmp_path):
    snap = store.snapshot(store.save({"w": np.ones(2, np.uint16)}))
    assert_export_refused(snap, tmp_path / "out.dat", "'w'.*uint16")
    for run, cause in [
        (make_run(optim.Adafactor), "Adafactor"),
        (make_run(optim.Adamax, maximize=True), "maximize"),
    ]:
        snap = store.snapshot(Checkpointer(store, run).save().result())
        assert_export_refused(snap, tmp_path / "out.dat", cause, root="optimizer")


def test_damaged_files_are_refused(store, tmp_path):
    run = make_run(optim.Adam)
    for file in export_run(store, run, tmp_path / "files").iterdir():
        assert_truncations_refused(file, file, tmp_path, None)
    (tmp_path / "huge.dat").write_bytes(b"\1\1w\6\2" + b"\xff\xff\xff\xff\x7f" * 2)
    assert_import_refused(tmp_path / "huge.dat", tmp_path, ckptdb.CorruptionError, "huge.dat")
