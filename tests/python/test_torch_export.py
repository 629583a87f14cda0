"""Exports for torch.load with weights_only=True, which is the judge; and casts, in every format."""

import argparse
import collections
import dataclasses
import datetime
import enum
import io
import json
import pathlib
import pickle
import subprocess
import warnings
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch
from conversions import assert_export_refused, exported, imported
from helpers import COMMAND, assert_same, run_command
from safetensors.torch import load_file

import ckptdb
from ckptdb.torch import Checkpointer


def load(file, **options):
    return torch.load(file, weights_only=True, **options)


def trained():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
    model.register_buffer("mask", torch.ones(4), persistent=False)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])
    return model, optimizer, scheduler


def step(model, optimizer, scheduler):
    model(torch.arange(12.0).view(3, 4)).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    scheduler.step()


@pytest.mark.filterwarnings("error:the export")
@pytest.mark.parametrize("mmap", [False, True])
def test_what_torch_load_allows_comes_back_as_it_was(store, tmp_path, mmap):
    objects = trained()
    step(*objects)
    weight, shared, loop = torch.rand(2, 3), [1], {}
    raw = torch.randint(0, 99, (2, 32), dtype=torch.uint8)
    dtypes = "bool int8 int16 int32 float16 bfloat16 float64 complex64 float8_e4m3fn uint16 uint32"
    state = {
        "run": [each.state_dict() for each in objects],
        "numbers": [0, -1, 2**31, -(2**63), 2**200, -0.0, float("inf"), 1j, True, None],
        "text": ("größe \ud800", "", b"\0\x7f\x80\xff", b"", bytearray(b"ab")),
        "containers": [(), {}, {1, (2, "a")}, collections.Counter("aab"), {(1, "a"): 2, 3: 4}],
        "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1)],
        "dtypes": [(raw % 2).view(getattr(torch, name)) for name in dtypes.split()],
        "shapes": [torch.tensor(1.5), torch.ones(2, 0), weight.T, weight, weight],
        "trained": [torch.nn.Parameter(torch.ones(2), each) for each in (True, False)],
        "sparse": [torch.eye(3).to_sparse(), torch.eye(3).to_sparse_csr()],
        "quantized": [
            torch.quantize_per_tensor(torch.randn(4), 0.5, 3, torch.quint8),
            torch.quantize_per_channel(weight, torch.rand(2), torch.tensor([0, 1]), 0, torch.qint8),
        ],
        "shared": [shared, shared],
    }
    loop["itself"] = loop
    file = exported(store, state | {"loop": loop}, tmp_path / "last.pt")
    assert zipfile.ZipFile(file).testzip() is None
    found = load(file, mmap=mmap)
    assert (cycle := found.pop("loop"))["itself"] is cycle
    assert_same(found, state)
    assert found["run"][0]._metadata == state["run"][0]._metadata
    assert found["shapes"][3].data_ptr() == found["shapes"][4].data_ptr()
    assert found["shared"][0] is found["shared"][1]
    assert [each.requires_grad for each in found["trained"]] == [True, False]
    assert_same(
        imported(store, file).load(include=["run", "dtypes"]),
        {k: state[k] for k in ("run", "dtypes")},
    )


@dataclasses.dataclass
class Settings:
    weight: torch.Tensor


class Colour(enum.Enum):
    RED = "red"


Point = collections.namedtuple("Point", "x y")


def test_any_other_value_goes_as_plain_data_and_is_listed(store, tmp_path):
    weight = torch.rand(2)
    values = {
        "array": (np.arange(3), torch.arange(3)),
        "scalars": (
            [np.float16(1.5), np.uint64(2**63), np.int8(-1), np.True_],
            [1.5, 2**63, -1, True],
        ),
        "namespace": (argparse.Namespace(rate=0.1), {"rate": 0.1}),
        "instance": (Settings(weight), {"weight": weight}),
        "record": (ckptdb.Record("a.B", {"c": 1}, [2]), {"c": 1, None: (2,)}),
        "enum": (Colour.RED, "red"),
        "named": (Point(1, 2), (1, 2)),
        "path": (pathlib.PurePosixPath("a/b"), "a/b"),
        "date": (datetime.date(2020, 1, 2), "2020-01-02"),
        "default": (collections.defaultdict(list, a=[1]), {"a": [1]}),
        "deque": (collections.deque([1]), [1]),
        "frozen": (frozenset([1]), {1}),
        "set": ({Colour.RED}, ["red"]),
        "keys": ({Colour.RED: 1, np.int64(2): 3}, {"red": 1, 2: 3}),
        "buffer": (io.BytesIO(b"\xff"), b"\xff"),
        "huge": (2**3000, (2**3000).to_bytes(376, "little")),
        "narrow": (np.array([1, -2], ml_dtypes.int4), torch.tensor([1, 14], dtype=torch.uint8)),
    }
    with pytest.warns(UserWarning, match="wrote these as something else") as warned:
        file = exported(store, {key: pair[0] for key, pair in values.items()}, tmp_path / "a.pth")
    assert_same(load(file), {key: pair[1] for key, pair in values.items()})
    assert [key for key in values if f"\n  '{key}" not in str(warned[0].message)] == []

    done = run_command("export", store.path, tmp_path / "b.pt", "--json")
    assert "wrote 'path', a PurePosixPath, as text\n" in done.stderr
    assert json.loads(done.stdout)["changed"]["namespace"] == "a Namespace, as a dict"
    snap = store.snapshot(store.save({"a": {"red": 1, Colour.RED: 2}}))
    assert_export_refused(snap, tmp_path / "c.pt", "'a' has two keys")


def test_a_run_goes_on_without_ckptdb(tmp_path):
    ours, theirs = trained(), trained()
    names = ("model", "optimizer", "scheduler")
    with Checkpointer(tmp_path / "run", dict(zip(names, ours, strict=True))) as ck:
        step(*ours)
        ck.save(1)
    piped = subprocess.run(
        [COMMAND, "export", tmp_path / "run", "-", "--format", "torch"],
        capture_output=True,
        check=True,
    )
    state = load(io.BytesIO(piped.stdout))
    for name, each in zip(names, theirs, strict=True):
        each.load_state_dict(state[name])
    for objects in (ours, theirs):
        step(*objects)
        step(*objects)
    assert_same(theirs[0].state_dict(), ours[0].state_dict())
    run_command("export", tmp_path / "run", tmp_path / "model.pt", "--root", "model")
    assert_same(load(tmp_path / "model.pt"), state["model"])


FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_cast_rounds_as_pytorch_does(store, tmp_path, dtype):
    every = torch.arange(-(2**15), 2**15).to(torch.int16)
    bits = torch.randint(-(2**31), 2**31, (1_200_001,), generator=torch.Generator().manual_seed(1))
    halves = every.view(torch.float16).float()
    state = {
        "float16": every.view(torch.float16),
        "bfloat16": every.view(torch.bfloat16),
        "float32": bits.to(torch.int32).view(torch.float32),
        "ties": torch.cat(
            [(halves[1:] + halves[:-1]) / 2, ((every.int() << 16) + 2**15).view(torch.float32)]
        ),
        "float64": bits.double() / 3e5,
    }
    state = {key: each[each.to(dtype).isinf() == each.isinf()] for key, each in state.items()}
    found = load_file(exported(store, state, tmp_path / "cast.safetensors", dtype=dtype))
    for key, each in state.items():
        is_number = ~each.isnan()
        assert_same(found[key][is_number], each.to(dtype)[is_number])
        assert found[key][~is_number].isnan().all()


def test_a_cast_leaves_integers_steps_and_scales(store, tmp_path):
    objects = trained()
    step(*objects)
    objects[1].state[objects[0][0].weight]["step"].fill_(1001)
    quantized = torch.quantize_per_channel(
        torch.rand(2, 2), torch.rand(2), torch.tensor([0, 1]), 0, torch.qint8
    )
    store.save(
        {"model": objects[0].state_dict(), "optimizer": objects[1].state_dict(), "q": quantized}
    )
    run_command("export", store.path, tmp_path / "half.pt", "--dtype", "bf16")
    found = load(tmp_path / "half.pt")
    assert_same(found["model"], objects[0].bfloat16().state_dict())
    slots = found["optimizer"]["state"][0]
    assert (slots["step"].item(), slots["exp_avg"].dtype) == (1001, torch.bfloat16)
    assert_same(found["q"], quantized)


@pytest.mark.parametrize(
    "format", ["npz", "ort", "torchsharp", "tensorflow", "paddle", "huggingface"]
)
def test_every_format_casts(store, tmp_path, format):
    weight = torch.rand(3, 2).bfloat16()
    exported(
        store,
        {"model": {"w": weight}},
        tmp_path / "out",
        format=format,
        dtype="float32",
        root="model",
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        snap = imported(store, tmp_path / "out")
    assert_same(np.asarray(snap.tensor(snap.names()[0])[...]), weight.float().numpy())


def test_a_cast_that_would_overflow_or_is_unknown_is_refused(store, tmp_path):
    snap = store.snapshot(store.save({"model": {"w": torch.tensor([1.0, 70000.0])}}))
    assert_export_refused(
        snap, tmp_path / "a.pt", "'model/w'.*too large for float16", dtype=np.float16
    )
    with pytest.raises(ckptdb.InvalidArgumentError, match="not to 'int8'"):
        ckptdb.export_file(snap, tmp_path / "a.pt", dtype="int8")
    refusal = run_command("export", store.path, tmp_path / "a.pt", "--dtype", "flaot", status=2)
    assert "bfloat16" in refusal.stderr
    assert_export_refused(snap, tmp_path / "out", "only imported", format="dcp")


def test_a_cast_leaves_what_it_would_spoil(store, tmp_path):
    objects = trained()
    step(*objects)
    weights = {"l.weight": torch.ones(2, 2).to(torch.float8_e4m3fn), "l.bias": torch.rand(2)}
    weights |= {"l.weight_scale_inv": torch.tensor([[2e-8]]), "temperature": torch.tensor(0.1)}
    ema = {"step": torch.tensor(2049.0), "decay": torch.tensor(0.9999), "w": torch.rand(2)}
    state = {"model": weights, "ema": ema, "optimizer": objects[1].state_dict()}
    found = load(exported(store, state, tmp_path / "half.pth.tar", dtype="float16"))
    weights |= {name: weights[name].half() for name in ("l.bias", "temperature")}
    ema["w"] = ema["w"].half()
    assert_same(found, state)

    config = json.dumps({"quantization_config": {"quant_method": "fp8"}})
    snap = store.snapshot(store.save({"model": weights}, attachments={"config.json": config}))
    assert_export_refused(snap, tmp_path / "folder", "quantized", dtype="float16")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("share", [dict, lambda same: same], ids=["tensors", "dict"])
def test_a_weight_that_is_also_a_master_is_cast(store, tmp_path, order, share):
    weights = {"w": torch.rand(3), "scalar": torch.tensor(0.1)}
    optimizer = {"param_groups": [], "masters": share(weights), "moment": torch.full([3], 1e-9)}
    state = {"model": weights, "optimizer": optimizer, "optimizers": [optimizer]}
    torch.save(dict(list(state.items())[::order]), tmp_path / "in.pt")
    snap = imported(store, tmp_path / "in.pt")
    state["model"] = optimizer["masters"] = {name: each.half() for name, each in weights.items()}
    for root in (None, "model", "model/", "optimizer", "optimizers"):
        ckptdb.export_file(snap, tmp_path / "out.pt", dtype="float16", root=root)
        expected = state[root.rstrip("/")] if root else state
        torch.testing.assert_close(load(tmp_path / "out.pt"), expected, rtol=0, atol=0)


class Method(enum.Enum):
    ADAM = "adam"


def test_imported_objects_of_one_value_become_that_value(store, tmp_path):
    paths = [pathlib.Path("/a/b"), pathlib.PurePosixPath("a"), pathlib.Path()]
    torch.save([*paths, Method.ADAM, torch.__version__, np.str_("größe"), len], tmp_path / "in.pt")
    with pytest.warns(UserWarning, match="as text"):
        ckptdb.export_file(imported(store, tmp_path / "in.pt"), tmp_path / "out.pt")
    # Debian's Python 3.11.2 pickles only the name of an enum's member.
    method = "adam" if b"adam" in pickle.dumps(Method.ADAM) else f"{__name__}.Method.ADAM"
    expected = ["/a/b", "a", ".", method, str(torch.__version__), "größe", "builtins.len"]
    assert load(tmp_path / "out.pt") == expected
