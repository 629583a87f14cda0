"""Files of torch.save that hold more than plain data: instances, modules, scripts and archives."""

import argparse
import collections
import dataclasses
import enum
import functools
import io
import os
import pathlib
import sys
import zipfile

import numpy as np
import omegaconf
import pytest
import torch
from conversions import FIXTURES, assert_import_refused, assert_truncations_refused, imported
from helpers import assert_same
from torch import nn

import ckptdb
from ckptdb import Record

HERE = __name__


class Scaler:
    class Inner:
        pass

    def __init__(self):
        self.mean, self.inner = torch.rand(3), Scaler.Inner()
        self.inner.count = 2


@dataclasses.dataclass(slots=True)
class Slotted:
    weight: torch.Tensor


class OwnState:
    def __getstate__(self):
        return [1, torch.ones(2)]


class Settings(dict):
    def __init__(self, **values):
        super().__init__(values)
        self.__dict__ = self


class Batches(list):
    pass


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Labelled(torch.Tensor):
    pass


Point = collections.namedtuple("Point", "x y")


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def loaded(store, file):
    """Also checks that it saves again unchanged."""
    snap = imported(store, file)
    state = snap.load()
    again = store.snapshot(store.save(state))
    assert repr(again.load()) == repr(state)
    return state


def test_an_instance_becomes_a_record_with_its_tensors(store, saved):
    scaler = Scaler()
    args = argparse.Namespace(rate=0.1, out=pathlib.PurePosixPath("runs"))
    state = loaded(store, saved({"args": args, "scaler": scaler, "same": scaler}))
    assert (state["args"].type_name, state["args"].rate) == ("argparse.Namespace", 0.1)
    assert state["args"].out == Record("pathlib.PurePosixPath", args=["runs"])
    assert state["scaler"].type_name == f"{HERE}.Scaler"
    assert state["scaler"].inner == Record(f"{HERE}.Scaler.Inner", {"count": 2})
    assert state["same"] is state["scaler"]
    assert_same(store.snapshot().tensor("scaler/mean")[...], scaler.mean)


def test_every_way_that_pickle_spells_an_instance(store, saved):
    weight = torch.rand(2)
    labelled = weight.clone().as_subclass(Labelled)
    labelled.label = "cat"
    values = {
        "slots": Slotted(weight),
        "own state": OwnState(),
        "dict": Settings(rate=0.5, weight=weight),
        "list": Batches([weight, 2]),
        "tuple": Point(1, weight),
        "deque": collections.deque([weight], 3),
        "code": [torch.nn.functional.relu, Scaler, functools.partial(max, 1)],
        "objects": np.array([weight, "text"], object),
        "subclass": labelled,
        "plain subclass": weight.as_subclass(Labelled),
        "meta": nn.Parameter(torch.empty(2, 3, device="meta")),
    }
    state = loaded(store, saved(values))
    assert_same(state["slots"].weight, weight)
    assert_same(state["own state"].args, ([1, torch.ones(2)],))
    assert_same(state["dict"].fields, {"rate": 0.5, "weight": weight})
    assert_same(state["list"].args, ([weight, 2],))
    assert_same(state["tuple"].args, (1, weight))
    assert_same(state["deque"].args[-1], [weight])
    assert state["code"][:2] == [
        Record("ckptdb.code", args=[name])
        for name in ("torch.nn.functional.relu", f"{HERE}.Scaler")
    ]
    assert state["code"][2].type_name == "functools.partial"
    assert_same(state["objects"].args[-1][-1], [weight, "text"])
    assert (state["subclass"].type_name, state["subclass"].label) == (f"{HERE}.Labelled", "cat")
    assert_same(state["subclass"].args, (weight,))
    assert_same(state["plain subclass"], weight)
    assert state["meta"].args[0].args[:2] == (torch.float32, (2, 3))


def test_containers_of_the_standard_library_stay_what_they_are(store, saved):
    state = {
        "by default": [collections.defaultdict(kind, a=1) for kind in (dict, int, str, None)],
        "tuple keys": {(1, "a"): 1, (1, ("a",)): 2, ("1", "a"): 3, frozenset([1]): 4},
        "buffer": io.BytesIO(b"\xff"),
    }
    found = imported(store, saved(state)).load()
    assert_same(found, state)
    assert [each.default_factory for each in found["by default"]] == [dict, int, str, None]


def test_keys_that_are_instances_lose_no_entry(store, saved):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    twins = {Scaler.Inner(): 1, Scaler.Inner(): 2}
    values = {"optimizer": optimizer, "twins": twins, "colours": {Colour.RED: 1, Colour.BLUE: 2}}
    state = imported(store, saved(values)).load()
    assert_same(state["optimizer"].state, list(optimizer.state.items()))
    assert [value for _, value in state["twins"]] == list(state["colours"].values()) == [1, 2]


def test_a_config_whose_nodes_know_their_parents(store, saved):
    config = omegaconf.OmegaConf.create({"optimizer": {"rate": 0.1}})
    node = loaded(store, saved({"config": config}))["config"]._content["optimizer"]
    assert node._content["rate"]._val == 0.1
    assert node._parent == Record("ckptdb.enclosing", args=["config"])


def test_nothing_is_imported_or_run(store, saved, tmp_path):
    file = saved({"call": MakesAFolder(tmp_path / "ran"), "w": torch.ones(1)})
    assert loaded(store, file)["call"] == Record("posix.mkdir", args=[str(tmp_path / "ran")])
    assert not (tmp_path / "ran").exists()
    with zipfile.ZipFile(tmp_path / "this.pt", "w") as archive:
        archive.writestr("this/data.pkl", b"\x80\x02cthis\ns\n)R.")
    assert loaded(store, tmp_path / "this.pt") == Record("this.s")
    assert "this" not in sys.modules


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2), nn.ReLU())
        self.memory = nn.LSTM(2, 2)
        self.head = nn.Linear(2, 2)
        self.head.weight = self.body[0].weight
        self.scale = nn.Parameter(torch.rand(1))
        self.register_buffer("mask", torch.ones(2), persistent=False)

    def forward(self, x):
        return self.head(self.body(x)) * self.scale * self.mask


def test_a_whole_module_gives_its_state_dict(store, saved):
    model = Network()
    model.again = model.body
    state = imported(store, saved(model)).load()
    beside = {"module_attributes": {"model.mask": model.mask}}
    assert_same(state, {"model": model.state_dict()} | beside)
    assert state["model"]["head.weight"].data_ptr() == state["model"]["body.0.weight"].data_ptr()
    both = imported(store, saved({"model": model, "ema": model.head, "epoch": 3})).load()
    assert_same(
        both, {"model": model.state_dict(), "ema": model.head.state_dict(), "epoch": 3} | beside
    )


def test_tensors_that_no_state_dict_has_are_kept_beside_it(store, saved):
    model = Network()
    model.head.anchors, model.hidden = torch.rand(2), [nn.Linear(1, 1)]
    assert_same(
        imported(store, saved(model)).load()["module_attributes"],
        {
            "model.mask": model.mask,
            "model.hidden": [model.hidden[0].state_dict()],
            "model.head.anchors": model.head.anchors,
        },
    )
    in_a_list = imported(store, saved([model])).load()[0]
    assert_same(in_a_list._modules["head"].anchors, model.head.anchors)


def test_modules_that_never_end_are_refused(saved, tmp_path):
    loop = nn.Module()
    loop._modules["itself"] = loop
    assert_import_refused(saved(loop), tmp_path, ckptdb.UnsupportedError, "too deeply")
    doubling = nn.Linear(1, 1)
    for _ in range(40):
        doubling = nn.Sequential(doubling, doubling)
    assert_import_refused(saved(doubling), tmp_path, ckptdb.UnsupportedError, "takes over")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["script", "trace", "freeze"])
def test_torchscript(store, tmp_path, way):
    # Recent releases of PyTorch keep these functions only in their private modules.
    from torch.jit import _freeze, _script, _trace

    model = Network().eval()
    made = _trace.trace(model, torch.ones(3, 2)) if way == "trace" else _script.script(model)
    made = _freeze.freeze(made) if way == "freeze" else made
    made.save(tmp_path / "made.pt", _extra_files={"names.txt": "cat"})
    state = imported(store, tmp_path / "made.pt").load()
    assert store.snapshot().attachments == {"names.txt": b"cat"}
    expected = torch.jit._serialization.load(tmp_path / "made.pt").state_dict()
    assert_same(state["model"], expected)
    if way == "freeze":
        assert any(torch.equal(each, model.head.bias) for each in state["constants"])
    else:
        assert list(state) == ["model"]
        assert expected.keys() >= model.state_dict().keys()


@pytest.mark.parametrize("name", ["state_dict", "checkpoint"])
def test_what_python_2_saved(store, name, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Old", Scaler.Inner, raising=False)
    file = FIXTURES / f"python2/{name}.pth"
    state = imported(store, file).load()
    expected = torch.load(file, weights_only=False, encoding="latin1")
    if name == "state_dict":
        assert_same(state, {"model": expected})
        assert state["model"]._metadata == expected._metadata
    else:
        assert state.pop("args") == Record("argparse.Namespace", vars(expected.pop("args")))
        assert state.pop("old") == Record("__main__.Old", {"count": 2**40})
        assert state.pop("bytes") == expected.pop("bytes").encode("latin1")
        assert_same(state, {key: expected[key] for key in state})


def write_archive(file, entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in entries.items():
            with archive.open(name, "w") as entry:
                entry.write(content) if isinstance(content, bytes) else torch.save(content, entry)
    return file


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_of_several_files(store, tmp_path, compression):
    shared = [1]
    state = {
        "policy": nn.Linear(300, 300).state_dict(),
        "policy.optimizer": {"state": {}, "param_groups": [shared, shared]},
    }
    entries = {"data": b"{}"} | {f"{key}.pth": value for key, value in state.items()}
    file = write_archive(tmp_path / "agent.zip", entries, compression)
    snap = imported(store, file)
    assert_same(snap.load(), state)
    assert snap.attachments == {"data": b"{}"}
    assert_truncations_refused(file, file, tmp_path, "torch")

    alone = write_archive(tmp_path / "one.zip", {"model.pt": state["policy"]}, compression)
    assert_same(imported(store, alone).load(), {"model": state["policy"]})


def test_archives_are_opened_one_level_deep(tmp_path):
    inner = write_archive(io.BytesIO(), {"model.pt": torch.ones(1)}).getvalue()
    file = write_archive(tmp_path / "outer.zip", {"inner.zip": inner})
    assert_import_refused(file, tmp_path, ckptdb.UnsupportedError, "zip archive with nothing")
    file = write_archive(tmp_path / "up.zip", {"model.pt": torch.ones(1), "../up": b""})
    assert_import_refused(file, tmp_path, ckptdb.CorruptionError, "not a plain path")


class Counting(nn.Linear):
    def get_extra_state(self):
        return self._count


@pytest.mark.filterwarnings("ignore")
def test_what_a_program_put_in_a_module_is_kept(store, saved):
    model = Counting(1, 1)
    model._count, model.names = 7, {0: "cat"}
    kept = imported(store, saved(model)).load(root="module_attributes")
    assert (kept["model._count"], kept["model.names"]) == (7, {0: "cat"})
    assert_same(imported(store, saved(model.state_dict())).load(), {"model": model.state_dict()})


@pytest.mark.parametrize("wrap", [torch.compile, torch.fx.symbolic_trace])
def test_a_compiled_or_traced_module(store, saved, wrap):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2).eval())
    assert_same(imported(store, saved(wrap(model))).load(root="model"), model.state_dict())
