"""Starting from other weights: a part of a snapshot, the best of a run, or the mean of several."""

import copy
import math

import pytest
import torch
from helpers import assert_same
from torch import nn

import ckptdb
from ckptdb.torch import Checkpointer, average, load_module


def net(seed, body="body", classes=3):
    torch.manual_seed(seed)
    layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    layers(torch.rand(5, 4))
    return nn.ModuleDict({body: layers, "head": nn.Linear(4, classes)})


@pytest.fixture
def snap(store):
    return store.snapshot(store.save({"model": net(0).state_dict()}))


def assert_has(module, source):
    assert_same(dict(module.state_dict()), dict(source.state_dict()))


@pytest.mark.parametrize("exclude", ["head.*", ["head"], ("*d.w*", "head.bias")])
def test_a_new_head_is_left_as_it_is(snap, exclude):
    live = net(1, classes=7)
    with pytest.raises(ckptdb.InvalidArgumentError, match=r"head\.weight"):
        load_module(live, snap, strict=False)
    assert_has(live, net(1, classes=7))
    assert load_module(live, snap, exclude=exclude) == ckptdb.LoadStatus([], [])
    assert_has(live.body, net(0).body)
    assert_has(live.head, net(1, classes=7).head)


@pytest.mark.parametrize(
    "rename",
    [
        {"body.": "encoder."},
        {"": "wrong.", "body": "encoder", "head.": "head."},
        lambda name: name.replace("body", "encoder"),
    ],
)
@pytest.mark.parametrize("mmap", [False, True])
def test_a_prefix_changes(snap, rename, mmap):
    live = net(1, "encoder")
    assert load_module(live, snap, rename=rename, mmap=mmap).missing == []
    assert_has(live, net(0, "encoder"))


def test_a_part_of_a_snapshot_fills_a_smaller_module(snap):
    live = net(1).body
    load_module(live, snap, rename={"body.": "", "head.": None})
    assert_has(live, net(0).body)


def test_without_strict_both_sides_spare_names_are_returned(snap, recwarn):
    live = nn.ModuleDict({"body": net(1).body, "probe": nn.LayerNorm(2)})
    with pytest.raises(ckptdb.NotFoundError, match=r"lacks 'probe\.weight'"):
        load_module(live, snap)
    status = load_module(live, snap, strict=False)
    assert status == ckptdb.LoadStatus(["probe.weight", "probe.bias"], ["head.weight", "head.bias"])
    assert_has(live.body, net(0).body)
    assert not recwarn


def tied():
    module = net(1)
    module["other"] = module.head
    return module


@pytest.mark.parametrize(
    ("build", "options", "error", "cause"),
    [
        (tied, {"exclude": "other.*"}, ckptdb.InvalidArgumentError, "excluded, but is tied"),
        (lambda: net(1), {"exclude": "haed.*"}, ckptdb.NotFoundError, "matches no name"),
        (lambda: net(1), {"rename": lambda _: "a"}, ckptdb.InvalidArgumentError, "both renamed"),
        (lambda: net(1), {"rename": lambda _: 3}, ckptdb.UnsupportedError, "rename gave 3"),
        (lambda: net(1), {"rename": "body"}, ckptdb.UnsupportedError, "dict of prefixes"),
        (lambda: net(1), {"rename": {"": "x."}, "strict": False}, ckptdb.NotFoundError, "lacks"),
        (lambda: net(1).half(), {}, ckptdb.InvalidArgumentError, "is now float16"),
    ],
)
def test_what_would_load_the_wrong_weights_changes_nothing(snap, build, options, error, cause):
    with pytest.raises(error, match=cause):
        load_module(live := build(), snap, **options)
    assert_has(live, build())


def test_nothing_is_left_on_the_meta_device(snap):
    with pytest.raises(ckptdb.InvalidArgumentError, match="left on the meta device"):
        load_module(net(1).to("meta"), snap, exclude="head")
    with pytest.raises(ckptdb.NotFoundError, match="left on the meta device"):
        load_module(net(1, "encoder").to("meta"), snap, strict=False)


@pytest.mark.parametrize("how", ["in place", "meta", "mmap", "hooked"])
def test_a_cast_gives_the_module_s_own_dtypes(snap, how):
    live, expected = net(1).bfloat16(), net(1).bfloat16()
    expected.load_state_dict(net(0).state_dict())
    if how == "hooked":
        live.register_load_state_dict_pre_hook(lambda *_: None)
    weight = live.head.weight
    live = live.to("meta") if how in ("meta", "hooked") else live
    load_module(live, snap, cast=True, mmap=how == "mmap")
    assert_has(live, expected)
    assert (live.head.weight is weight) == (how == "in place")


def test_a_snapshot_is_found_by_its_step_or_its_metric(store):
    losses = [(10, 0.5), (20, math.nan), (30, 0.2), (40, 0.2), (30, 0.9)]
    infos = [store.save({}, step=step, properties={"loss": loss}) for step, loss in losses]
    other = store.save({}, step=10, properties={"loss": 0}, branch="other")
    store.annotate(infos[1], {"score": 3})
    for options, expected in [
        ({"step": 10}, infos[0]),
        ({"step": 30}, infos[4]),
        ({"best": ("loss", "min")}, infos[2]),
        ({"best": ("loss", "max")}, infos[4]),
        ({"best": ("score", "min")}, infos[1]),
        ({"step": 30, "best": ("loss", "min")}, infos[2]),
        ({"best": ("loss", "min"), "branch": "other"}, other),
        ({}, infos[4]),
    ]:
        assert store.find(**options).id == expected.id
    for options, cause in [
        ({"step": 11}, "has the step 11"),
        ({"best": ("los", "min")}, "number named 'los'"),
        ({"step": 20, "best": ("loss", "min")}, "of that step"),
        ({"step": 10, "branch": "gone"}, "no branch named"),
    ]:
        with pytest.raises(ckptdb.NotFoundError, match=cause):
            store.find(**options)
    for best in ("loss", ("loss", "lowest"), ("loss", "min", 1)):
        with pytest.raises(ckptdb.InvalidArgumentError, match="best"):
            store.find(best=best)


def saved_nets(store, change=lambda module: module):
    nets = [change(net(seed)) for seed in range(3)]
    for seed, each in enumerate(nets):
        each.body[1].num_batches_tracked += seed
        each.register_buffer("cache", torch.rand(seed + 1), persistent=False)
        each["other"] = each.head
        with Checkpointer(store, {"model": each}) as ck:
            ck.save()
    return nets, [store.snapshot(info) for info in store.snapshots()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("weights", [None, [1, 0, 3]])
def test_an_average_is_the_weighted_mean_and_loads_as_a_state_dict(store, dtype, weights):
    nets, snaps = saved_nets(store, lambda module: module.to(dtype))
    found = average(snaps, weights=weights)
    shares = torch.tensor(weights or [1, 1, 1], dtype=torch.float64)
    for name, last in nets[-1].state_dict().items():
        stacked = torch.stack([each.state_dict()[name] for each in nets], -1).double()
        mean = (stacked @ shares / shares.sum()).to(dtype) if last.is_floating_point() else last
        assert_same(found[name], mean)
    assert found["other.weight"] is found["head.weight"]
    copy.deepcopy(nets[0]).load_state_dict(found)


def test_an_average_refuses_what_has_no_mean(store):
    _, snaps = saved_nets(store)

    def with_one(state):
        return [*snaps, store.snapshot(store.save({"model": state}))]

    for arguments, error, cause in [
        ({"snaps": []}, ckptdb.InvalidArgumentError, "at least one"),
        ({"snaps": store.snapshots()}, ckptdb.UnsupportedError, "open snapshots"),
        ({"snaps": snaps, "weights": [1]}, ckptdb.InvalidArgumentError, "3 snapshots, and 1"),
        ({"snaps": snaps, "weights": [1, -1, 0]}, ckptdb.InvalidArgumentError, "positive sum"),
        ({"snaps": snaps, "root": "other"}, ckptdb.NotFoundError, "other"),
        ({"snaps": with_one(net(0).state_dict())}, ckptdb.NotFoundError, r"other\.bias"),
        ({"snaps": with_one(saved_nets(store)[0][0].half().state_dict())}, ckptdb.Error, "float16"),
        ({"snaps": with_one({"w": torch.eye(2).to_sparse()})}, ckptdb.UnsupportedError, "sparse"),
    ]:
        with pytest.raises(error, match=cause):
            average(**arguments)


def test_a_tensor_is_averaged_across_its_pieces(store):
    tensors = [torch.rand(1031, 1033).T for _ in range(2)]
    snaps = [store.snapshot(store.save({"model": {"w": each}})) for each in tensors]
    assert_same(average(snaps)["w"], ((tensors[0].double() + tensors[1]) / 2).float())
