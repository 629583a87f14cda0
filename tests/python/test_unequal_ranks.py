"""Ranks that hold different values, and that have to agree on a snapshot all the same."""

import copy
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from helpers import assert_same
from ranks import gathered, run_on_ranks
from safetensors.torch import load_file
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import ckptdb
from ckptdb.torch import Checkpointer

pytestmark = pytest.mark.slow


def carry(path, saved, live):
    with Checkpointer(path, saved) as ck:
        ck.save()
    with Checkpointer(path, live) as ck:
        ck.restore()


def keep_own_values(path):
    rank = dist.get_rank()
    norm = nn.BatchNorm1d(2)
    norm.running_mean += rank + 1
    objects = {"model": nn.BatchNorm1d(2), "seen": [], "weights": torch.empty(2)}
    carry(path, {"model": norm, "seen": [rank], "weights": torch.ones(2) * rank}, objects)
    return objects["model"].running_mean.tolist(), objects["seen"], objects["weights"].tolist()


def test_values_and_buffers_are_each_rank_s_own_and_rank_0_s_serve_elsewhere(tmp_path):
    found = run_on_ranks(2, keep_own_values, tmp_path / "run")
    assert found == [([rank + 1] * 2, [rank], [rank] * 2) for rank in range(2)]
    norm = nn.BatchNorm1d(2)
    with pytest.warns(UserWarning, match="that of rank 0"):
        Checkpointer(tmp_path / "run", {"model": norm}).restore(strict=False)
    assert norm.running_mean.tolist() == [1, 1]
    ckptdb.export_file(ckptdb.open(tmp_path / "run").snapshot(), tmp_path / "out.safetensors")


def keep_ties_to_a_module(path):
    norm = nn.BatchNorm1d(2)
    norm.running_mean += dist.get_rank() + 1
    objects = {"mean": norm.running_mean, "norm": norm, "layer": nn.LayerNorm(2)}
    if dist.get_rank() == 0:
        objects = {"view": norm.state_dict()} | dict(reversed(objects.items()))
    with Checkpointer(path, objects) as ck:
        ck.save()
        norm.reset_running_stats()
        ck.restore()
    return objects["mean"].tolist()


def test_what_is_tied_to_a_module_is_kept_in_any_order(tmp_path):
    assert run_on_ranks(2, keep_ties_to_a_module, tmp_path) == [[1, 1], [2, 2]]


def mixture():
    return nn.ModuleDict({"shared": nn.Linear(512, 512), "expert": nn.Linear(512, 512)})


def keep_experts(path):
    """Ranks 0 and 1 have equal ones. That of rank 2 differs in one bit, far from either end."""

    def objects(seed):
        torch.manual_seed(seed)
        model = mixture()
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}

    saved, live = objects(0), objects(1)
    for parameter in saved["model"].parameters():
        parameter.grad = torch.rand_like(parameter)
    saved["optimizer"].step()
    weight = saved["model"].expert.weight
    for tensor in (weight.data, saved["optimizer"].state[weight]["exp_avg"]):
        tensor.view(torch.int32)[301, 77] ^= dist.get_rank() == 2
    carry(path, saved, live)
    for name in saved:
        assert_same(live[name].state_dict(), saved[name].state_dict())


def restore_a_mixture(path):
    model = mixture()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ckptdb.InvalidArgumentError, match=r"'model/expert\.weight' differed"):
        Checkpointer(path, {"model": model}).restore(strict=False)
    assert_same(model.state_dict(), before)


def test_parameters_that_differ_are_kept_and_no_other_world_gets_rank_0_s(store, tmp_path):
    assert run_on_ranks(3, keep_experts, store.path) == [None] * 3
    snap = store.snapshot()
    # Of the 18 tensors of 1 MiB that the ranks hold, 8 are distinct.
    assert snap.info.bytes_written // 2**20 == 8

    assert run_on_ranks(2, restore_a_mixture, store.path) == [None] * 2
    restore_a_mixture(store.path)
    for use in (
        lambda: ckptdb.torch.load_module(mixture(), snap),
        lambda: ckptdb.export_file(snap, tmp_path / "out"),
        lambda: ckptdb.export_file(snap, tmp_path / "out.safetensors"),
    ):
        with pytest.raises(ckptdb.Error, match=r"'model/expert\.weight' differed"):
            use()
    with pytest.raises(dcp.CheckpointException, match=r"'model/expert\.weight' differed"):
        dcp.load({"model": mixture().state_dict()}, storage_reader=ckptdb.dcp.Reader(store.path))
    assert snap.load(root="model")["expert.weight"] is None
    assert not list(tmp_path.glob("out*"))


class App:
    def __init__(self, model):
        self.state_dict = lambda: {"model": model.state_dict()}
        self.load_state_dict = lambda state: model.load_state_dict(state["model"])


def in_an_app(model):
    return {"app": App(model)}


def as_a_state_dict(model):
    return {"model": model.state_dict()}


def keep_weights_outside_a_module(path, objects_for):
    saved, live = nn.LayerNorm(2), nn.LayerNorm(2)
    saved.weight.data += 1
    saved.bias.data += dist.get_rank() + 1
    carry(path, objects_for(saved), objects_for(live))
    assert_same(live.state_dict(), saved.state_dict())


@pytest.mark.parametrize("objects_for", [in_an_app, as_a_state_dict])
def test_so_are_the_weights_of_a_model_that_is_not_given_as_a_module(tmp_path, objects_for):
    assert run_on_ranks(2, keep_weights_outside_a_module, tmp_path, objects_for) == [None] * 2
    with pytest.raises(ckptdb.InvalidArgumentError, match="model/bias' differed"):
        Checkpointer(tmp_path, objects_for(nn.LayerNorm(2))).restore()


def keep_sharded_experts(path):
    """Each pair of ranks has one."""
    pair = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replica", "shard"))["shard"]

    def experts(value):
        shards = DTensor.from_local(torch.full([2], float(value)), pair, [Shard(0)])
        return nn.ParameterDict({"shards": shards})

    live = experts(-1)
    carry(path, {"experts": experts(dist.get_rank())}, {"experts": live})
    return gathered(live["shards"]).tolist()


def test_shards_of_different_tensors_are_kept_apart(tmp_path):
    assert (
        run_on_ranks(4, keep_sharded_experts, tmp_path) == [[0, 0, 1, 1]] * 2 + [[2, 2, 3, 3]] * 2
    )


def keep_stages(path):
    """They use one name for different layers, and the last has a module that the first lacks."""
    rank = dist.get_rank()

    def objects(seed):
        torch.manual_seed(seed)
        layers = {"first": nn.Linear(2, 4), f"layer{rank}": nn.Linear(4, 1 + rank)}
        model = nn.ModuleDict(layers)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1 + rank)
        return {"model": model, "optimizer": optimizer} | (
            {"head": nn.Linear(1, 1)} if rank else {}
        )

    saved, live = objects(rank), objects(2)
    nn.Sequential(*saved["model"].values())(torch.ones(2)).sum().backward()
    saved["optimizer"].step()
    carry(path, saved, live)
    for name in saved:
        assert_same(live[name].state_dict(), saved[name].state_dict())


def test_each_stage_of_a_pipeline_is_kept(store, tmp_path):
    assert run_on_ranks(2, keep_stages, store.path) == [None] * 2
    with pytest.raises(ckptdb.UnsupportedError, match=r"model/first\.weight.*ranks/RANK/model"):
        ckptdb.export_file(store.snapshot(), tmp_path / "out")
    file = tmp_path / "stage.safetensors"
    ckptdb.export_file(store.snapshot(), file, root="checkpointer/ranks/1/model")
    assert load_file(file)["layer1.weight"].shape == (2, 4)


def save_without_waiting_for_rank_1(path):
    layer, returned = nn.LayerNorm(2), path.with_name("returned")
    layer.bias.data += dist.get_rank()
    with Checkpointer(path, {"model": layer}) as ck:
        ck.save().result()
        while dist.get_rank() == 1 and not returned.exists():
            time.sleep(0.01)
        ck.save()
        layer.weight.data += 5
        layer.bias.data += 5
        returned.touch()
        ck.restore()
    return layer.weight.tolist(), layer.bias.tolist()


def test_a_late_rank_neither_holds_the_others_nor_changes_what_they_saved(store):
    found = run_on_ranks(2, save_without_waiting_for_rank_1, store.path)
    assert found == [([1, 1], [rank] * 2) for rank in range(2)]


def restore_while_the_branch_moves(path):
    objects = {"value": None}
    with Checkpointer(path, objects, rng=False) as ck:
        usual = ck.store.snapshot

        def move_and_open(ref):
            ck.store.save({"value": "later"})
            return usual(ref)

        if dist.get_rank() == 1:
            ck.store.snapshot = move_and_open
        return ck.restore().info.id, objects["value"]


def test_ranks_restore_one_snapshot_though_the_branch_moves(store):
    store.save({"value": "first"})
    assert run_on_ranks(2, restore_while_the_branch_moves, store.path) == [(1, "first")] * 2
    assert store.load() == {"value": "later"}


def disagree(path):
    rank = dist.get_rank()
    for each in range(2):
        with Checkpointer(path / str(each), {"model": nn.LayerNorm(2)}) as ck:
            ck.save()
            ck.save()
    fitting, other = nn.LayerNorm(2), nn.LayerNorm(2 + rank)
    fitting.bias.data += 1
    other.bias.data += 1
    for folder, model, ref, error, cause in [
        (0, fitting, 1 + rank, ckptdb.InvalidArgumentError, "different snapshots"),
        (rank, fitting, None, ckptdb.ConflictError, "not the store that rank 0 has"),
        (0, other, None, ckptdb.InvalidArgumentError, r"is now float32 \[3\]"),
    ]:
        with (
            Checkpointer(path / str(folder), {"model": model}) as ck,
            pytest.raises(error, match=cause),
        ):
            ck.restore(ref)
        assert set(model.bias.tolist()) == {1}


def test_what_stops_one_rank_s_restore_stops_all(tmp_path):
    assert run_on_ranks(2, disagree, tmp_path) == [None] * 2
