"""One Checkpointer on each of several ranks."""

import os
import signal
import warnings

import pytest
import torch
import torch.distributed as dist
from helpers import assert_same
from ranks import KILLED, Transformer, gathered, run_on_ranks, train_on
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel
from torchdata.stateful_dataloader import StatefulDataLoader

import ckptdb
from ckptdb.torch import Checkpointer

STEPS = 6


def hybrid(model):
    return model.sharded(init_device_mesh("cpu", (2, 2), mesh_dim_names=("replica", "shard")))


def train(path, spread, seed, last_step):
    """Returns the step that it started from, the states then and at the end, and any warnings."""
    model = Transformer(seed)
    spread_model = spread(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    rank = dist.get_rank()
    torch.manual_seed(rank)
    examples = list(torch.randint(Transformer.VOCABULARY, (2 * STEPS, 8)))
    torch.manual_seed(100 * seed + rank)
    loader = StatefulDataLoader(examples, batch_size=2, shuffle=True)
    objects = {"model": spread_model, "optimizer": optimizer, "lr": scheduler, "loader": loader}

    def state():
        moments = {name: optimizer.state.get(p) for name, p in model.named_parameters()}
        return gathered({"model": dict(model.state_dict()), "moments": moments})

    with Checkpointer(path, objects, keep_last=2) as ck:
        with warnings.catch_warnings(record=True) as caught:
            first = ck.restore().step or 0
        at_first = state()
        for step, batch in zip(range(first + 1, last_step + 1), loader, strict=False):
            train_on(batch, spread_model, optimizer)
            scheduler.step()
            ck.save(step)
    return first, at_first, state(), [str(each.message) for each in caught]


def train_with_and_without_a_break(folder, spread):
    unbroken = train(folder / "unbroken", spread, 0, STEPS)
    train(folder / "broken", spread, 0, 3)
    return unbroken, train(folder / "broken", spread, 1, STEPS)


@pytest.mark.parametrize(
    ("spread", "count"), [(DistributedDataParallel, 2), (Transformer.sharded, 2), (hybrid, 4)]
)
def test_each_rank_resumes_bit_for_bit(tmp_path, spread, count):
    for unbroken, resumed in run_on_ranks(count, train_with_and_without_a_break, tmp_path, spread):
        assert (resumed[0], resumed[3]) == (3, [])
        assert_same(resumed[2], unbroken[2])
    store = ckptdb.open(tmp_path / "broken")
    assert [info.step for info in store.snapshots()] == [3, 5, 6]
    weights = store.load(root="model")
    assert_same({name: each.detach() for name, each in weights.items()}, unbroken[2]["model"])
    assert weights["head.weight"] is weights["embedding.weight"]


def test_another_world_gets_the_weights_and_a_warning(tmp_path):
    saved = run_on_ranks(2, train, tmp_path, Transformer.sharded, 0, 2)[0][2]
    for first, restored, _, said in run_on_ranks(3, train, tmp_path, Transformer.sharded, 1, 2):
        assert first == 2
        assert_same(restored, saved)
        assert "world size of 2, which is now 3, so 'loader'" in said[0]

    model = Transformer(1)
    with pytest.warns(UserWarning, match="which is now 1"):
        Checkpointer(tmp_path, {"model": model}).restore(strict=False)
    assert_same(dict(model.state_dict()), saved["model"])


def keep_own_values(path):
    rank = dist.get_rank()
    norm = torch.nn.BatchNorm1d(2)
    norm.running_mean += rank
    with Checkpointer(path, {"norm": norm, "seen": [rank], "weights": torch.ones(2) * rank}) as ck:
        ck.save()
    objects = {"norm": torch.nn.BatchNorm1d(2), "seen": [], "weights": torch.empty(2)}
    Checkpointer(path, objects).restore()
    return objects["norm"].running_mean.tolist(), objects["seen"], objects["weights"].tolist()


def test_values_are_each_rank_s_own_and_buffers_those_of_rank_0(tmp_path):
    found = run_on_ranks(2, keep_own_values, tmp_path)
    assert found == [([0, 0], [rank], [rank] * 2) for rank in range(2)]


def save_a_layer(path, differs):
    torch.manual_seed(dist.get_rank() * differs)
    layer = torch.nn.Linear(2, 2, bias=False)
    with (
        warnings.catch_warnings(record=True) as caught,
        Checkpointer(path, {"expert": layer}) as ck,
    ):
        ck.save()
    return "".join(str(each.message) for each in caught)


def test_plain_parameters_that_differ_between_ranks_get_a_warning(tmp_path):
    assert run_on_ranks(2, save_a_layer, tmp_path, False) == ["", ""]
    assert "'expert/weight'" in run_on_ranks(2, save_a_layer, tmp_path, True)[0]


def fail_once_on_one_rank(path):
    values = {"value": slice(3) if dist.get_rank() == 1 else 0}
    with Checkpointer(path, {"values": values}) as ck:
        with pytest.raises(ckptdb.UnsupportedError, match="slice"):
            ck.save(1).result()
        values["value"] = 1
        return ck.save(2).result().step


def test_a_failure_on_one_rank_reaches_all_and_the_next_save_works(store):
    assert run_on_ranks(2, fail_once_on_one_rank, store.path) == [2, 2]
    assert [info.step for info in store.snapshots()] == [2]


def lose_a_rank(path):
    ck = Checkpointer(path, {"model": Transformer(0).sharded()})
    ck.save(1).result()
    if dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return repr(ck.save(2).exception())


def test_a_lost_rank_fails_the_save(store):
    survivor, lost = run_on_ranks(2, lose_a_rank, store.path)
    assert "Connection" in survivor
    assert lost == KILLED
    assert [info.step for info in store.snapshots()] == [1]


def save_on_one_rank_alone(path):
    if dist.get_rank() == 1:
        with Checkpointer(path, {"rank": 1}, distributed=False) as ck:
            ck.save()


def test_a_rank_can_act_alone(store):
    run_on_ranks(2, save_on_one_rank_alone, store.path)
    assert store.load(root="rank") == 1
