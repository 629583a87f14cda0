"""One Checkpointer on each of several ranks."""

import contextlib
import errno
import os
import resource
import signal
import time
import warnings

import pytest
import torch
import torch.distributed as dist
from helpers import assert_same
from ranks import KILLED, Transformer, gathered, run_on_ranks, train_on
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torchdata.stateful_dataloader import StatefulDataLoader

import ckptdb
from ckptdb.torch import Checkpointer

pytestmark = pytest.mark.slow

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


def keep_queues(path):
    def queue(rank):
        return [torch.full([2], 10.0 * rank + at) for at in range([1, 3, 0][rank])]

    rank = dist.get_rank()
    with Checkpointer(path, {"queue": queue(rank), "seen": {rank: torch.ones(rank)}}) as ck:
        ck.save()
    for now in ([], [torch.zeros_like(each) for each in queue(rank)]):
        objects = {"queue": now, "seen": {}}
        Checkpointer(path, objects).restore()
        assert_same(objects, {"queue": queue(rank), "seen": {rank: torch.ones(rank)}})


def test_containers_may_hold_other_tensors_on_each_rank(tmp_path):
    assert run_on_ranks(3, keep_queues, tmp_path) == [None] * 3


class Average:
    def __init__(self, model):
        self.weights = {name: 2 * each.detach() for name, each in model.named_parameters()}
        self.weights["tied"] = model.head.bias

    def state_dict(self):
        return self.weights

    def load_state_dict(self, weights):
        self.weights = weights


def keep_an_average_and_gradients(path):
    def objects(seed):
        model = Transformer(seed).sharded()
        return {"model": model, "average": Average(model)}

    def tensors(of):
        found = {name: each.grad for name, each in of["model"].named_parameters()}
        found |= {f"average {name}": each for name, each in of["average"].weights.items()}
        assert all(isinstance(each, DTensor) for each in found.values())
        return gathered(found)

    saved, restored = objects(0), objects(1)
    saved["model"](torch.arange(8)[None]).backward()
    with Checkpointer(path, saved, grads=True) as ck:
        ck.save()
    Checkpointer(path, restored, grads=True).restore()
    assert_same(tensors(restored), tensors(saved))


def test_gradients_and_an_object_s_shards_come_back_as_shards(tmp_path):
    assert run_on_ranks(2, keep_an_average_and_gradients, tmp_path) == [None] * 2


class Nested(torch.optim.AdamW):
    def state_dict(self):
        return {"inner": super().state_dict()}

    def load_state_dict(self, state):
        super().load_state_dict(state["inner"])


class Wrapper:
    """It is no Optimizer."""

    def __init__(self, parameters):
        inner = torch.optim.AdamW(parameters)
        for name in ("step", "zero_grad", "state_dict", "load_state_dict"):
            setattr(self, name, getattr(inner, name))


def resume_optimizers_of_other_layouts(path):
    for kind in (Nested, Wrapper):
        models = [Transformer(seed).sharded() for seed in range(2)]
        saved, live = ({"model": each, "optimizer": kind(each.parameters())} for each in models)
        train_on(torch.arange(8)[None], **saved)
        with Checkpointer(path, saved) as ck:
            ck.save()
        for objects in (saved, live):
            Checkpointer(path, live).restore()
            train_on(torch.arange(8)[None], **objects)
        assert_same(*(gathered(dict(each.state_dict())) for each in models))


def test_moments_come_back_as_shards_in_any_layout(tmp_path):
    assert run_on_ranks(2, resume_optimizers_of_other_layouts, tmp_path) == [None] * 2


def restore_an_optimizer_that_cannot_give_its_state(path):
    def objects(seed):
        model = Transformer(seed)
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
        return {"model": model, "optimizer": optimizer}

    saved, live = objects(0), objects(1)
    saved["optimizer"].consolidate_state_dict(0)
    if dist.get_rank() == 0:
        Checkpointer(path, saved, distributed=False).save().result()
        with pytest.raises(RuntimeError, match="consolidated"):
            Checkpointer(path, live, distributed=False).restore()
    assert_same(live["model"].state_dict(), Transformer(1).state_dict())


def test_an_optimizer_that_cannot_be_restored_fails_before_any_weight_changes(tmp_path):
    assert run_on_ranks(2, restore_an_optimizer_that_cannot_give_its_state, tmp_path) == [None] * 2


def restore_after_a_drop(path):
    model = Transformer(0).sharded()
    objects = {"model": model, "average": Average(model), "other": torch.nn.BatchNorm1d(2)}
    with Checkpointer(path, objects) as ck:
        first = ck.save().result()
        ck.save().result()
        if dist.get_rank() == 0:
            ck.store.compact(drop=["average/*", "other/*"])
        dist.barrier()
        return ck.restore(first, strict=False).missing


def test_what_compaction_has_dropped_is_missing_on_every_rank(tmp_path):
    assert run_on_ranks(2, restore_after_a_drop, tmp_path) == [["average", "other"]] * 2


def fail_once_on_one_rank(path, ranks_that_look):
    values, learnt_at = {}, []
    with Checkpointer(path, {"values": values}) as ck:
        for step in range(1, 5):
            values["value"] = slice(3) if (dist.get_rank(), step) == (1, 1) else step
            try:
                future = ck.save(step)
                if dist.get_rank() in ranks_that_look:
                    future.result()
            except ckptdb.UnsupportedError as error:
                learnt_at.append((step, "slice" in str(error)))
    return learnt_at


@pytest.mark.parametrize("ranks_that_look", [(), (0,), (0, 1)], ids=str)
def test_a_failure_on_one_rank_reaches_all_and_costs_one_save(store, ranks_that_look):
    learnt_at = run_on_ranks(2, fail_once_on_one_rank, store.path, ranks_that_look)
    assert learnt_at == [[(1 if 0 in ranks_that_look else 2, True)], [(1, True)]]
    assert [info.step for info in store.snapshots()] == [2, 3, 4]


class FormattedError(Exception):
    def __init__(self, code):
        super().__init__(f"code {code}")


def fail_at_each_step(path):
    """While a rank prepares, while rank 0 begins the commit, and while a rank writes."""

    class Local(Exception):
        """It cannot be pickled."""

    def fail_with(error):
        def hook():
            if rank == 1:
                raise error

        with ck.register_pre_save_hook(hook):
            return ck.save().exception()

    rank = dist.get_rank()
    with Checkpointer(path, {"own": torch.rand(1 << 18)}) as ck:
        error = fail_with(ZeroDivisionError())
        assert type(error) is ZeroDivisionError
        assert getattr(error, "__notes__", []) == ([] if rank == 1 else ["on rank 1"])
        expected = "code 3" if rank == 1 else "on rank 1: FormattedError: code 3"
        assert str(fail_with(FormattedError(3))) == expected
        assert type(fail_with(Local())) is (Local if rank == 1 else ckptdb.ConflictError)
        assert type(ck.save(parent="nowhere").exception()) is ckptdb.NotFoundError

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]) if rank == 1 else usual)
        error = ck.save().exception()
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert (type(error), error.errno) == (ckptdb.StorageError, errno.EFBIG)
        assert ("on rank 1" in str(error)) == (rank != 1)
        return ck.save().result().id


def test_all_ranks_get_the_error_of_any_step_and_nothing_is_published(store):
    assert run_on_ranks(3, fail_at_each_step, store.path) == [1] * 3
    assert store.verify().ok


def fail_while_filling(path):
    class Counter:
        fails = dist.get_rank() == 1

        def state_dict(self):
            return {"count": 1}

        def load_state_dict(self, state):
            if self.fails:
                raise ckptdb.NotFoundError("no such count")

    with Checkpointer(path, {"weight": torch.ones(3), "counter": (counter := Counter())}) as ck:
        ck.save().result()
        with pytest.raises(ckptdb.NotFoundError) if counter.fails else contextlib.nullcontext():
            ck.restore()
        with pytest.raises(ckptdb.ConflictError, match="restore has not finished"):
            ck.save().result()
        counter.fails = False
        ck.restore()
        return ck.save().result().id


def test_a_rank_that_is_half_restored_fails_the_save_of_all(store):
    assert run_on_ranks(2, fail_while_filling, store.path) == [2, 2]


def end_the_job_during_a_save(path):
    ck = Checkpointer(path, {"rank": dist.get_rank()})
    ck.save(1).result()
    ended = path.with_name("ended")
    if dist.get_rank() == 1:
        while not ended.exists():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    future = ck.save(2)
    dist.destroy_process_group()
    ended.touch()
    return str(future.exception())


def test_a_save_that_outlives_its_process_group_says_so(store):
    assert "close the Checkpointer" in run_on_ranks(2, end_the_job_during_a_save, store.path)[0]
    assert [info.step for info in store.snapshots()] == [1]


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
