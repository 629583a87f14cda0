"""Saves that overlap training on the host: no change to a tensor gives a torn snapshot."""

import ctypes
import mmap
import threading
import time

import pytest
import torch
import torch.distributed as dist
from helpers import assert_same, held_writers
from ranks import Transformer, gathered, run_on_ranks, train_on
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import ckptdb
from ckptdb.arrays import _torch_watch
from ckptdb.torch import Checkpointer


@pytest.fixture
def slow_store(tmp_path):
    """Under held_writers it captures nothing."""
    with ckptdb.open(tmp_path, "a", staging_budget=0) as store:
        yield store


def large_model():
    """Its weight is large enough that freeing it unmaps it."""
    model = nn.Module()
    model.weight = nn.Parameter(torch.randn(10_000_000))
    return model


def free_and_refill(weight):
    """As FSDP does, which leaves the version, both ends and perhaps the address as they were."""
    values, storage = weight.detach().clone(), weight.untyped_storage()
    storage.resize_(0)
    storage.resize_(values.nbytes)
    weight.data[:16], weight.data[-16:] = values[:16], values[-16:]


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight.untyped_storage().resize_(0),
        lambda weight: weight.data.resize_(30_000_000),
        free_and_refill,
    ],
)
def test_a_resize_that_cannot_wait_fails_the_save(slow_store, monkeypatch, change):
    monkeypatch.setattr(_torch_watch, "_RESIZE_WAIT_SECONDS", 0.01)
    model = large_model()
    with held_writers(slow_store):
        future = Checkpointer(slow_store, {"model": model}, overlap=True).save()
        change(model.weight)
    with pytest.raises(ckptdb.ConflictError, match=r"changed|freed"):
        future.result()
    assert not slow_store.snapshots()


def test_memory_that_has_been_unmapped_fails_the_save_and_not_the_process(slow_store):
    memory, model = mmap.mmap(-1, 1 << 20), nn.Module()
    model.weight = nn.Parameter(torch.frombuffer(memory, dtype=torch.float32))
    with held_writers(slow_store):
        future = Checkpointer(slow_store, {"model": model}, overlap=True).save()
        # An allocator may keep what is freed, so this stands for one that does not.
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(model.weight.data_ptr()), 1 << 20, 0) == 0
    with pytest.raises(ckptdb.ConflictError, match=r"changed|freed"):
        future.result()


def test_a_storage_that_is_freed_at_once_is_captured_first(store):
    expected = (model := large_model()).weight.detach().clone()
    future = Checkpointer(store, {"model": model}, overlap=True).save()
    model.weight.untyped_storage().resize_(0)
    assert_same(store.load(future.result())["model"]["weight"].detach(), expected)


def test_a_parameter_that_is_replaced_or_dropped_is_saved_as_it_was(slow_store):
    model = nn.Sequential(large_model(), large_model())
    expected = gathered(dict(model.state_dict()))
    with held_writers(slow_store):
        future = Checkpointer(slow_store, {"model": model}, overlap=True).save()
        model[0].weight.data = torch.zeros(3)
        del model[1].weight
    assert_same(gathered(dict(slow_store.load(future.result())["model"])), expected)


def test_a_write_that_is_counted_only_after_the_capture_fails_the_save(store):
    weight = (model := nn.Linear(300, 300)).weight
    with held_writers(store):
        future = Checkpointer(store, {"model": model}, overlap=True).save()
        future.capture.ended.wait()
        # The end of an operation that the capture may have seen half of.
        torch.autograd.graph.increment_version(weight)
    with pytest.raises(ckptdb.ConflictError, match="'model/weight' changed"):
        future.result()
    assert not store.snapshots()


def test_after_an_optimizers_step_anything_may_change(store):
    model = nn.Linear(300, 300)
    expected = gathered(dict(model.state_dict()))
    with held_writers(store), torch.no_grad():
        future = Checkpointer(store, {"model": model}, overlap=True).save()
        torch.optim.SGD(model.parameters(), lr=1).step()
        model.weight.clamp_(0, 0)
    assert_same(gathered(dict(store.load(future.result())["model"])), expected)


def test_a_strided_parameter_is_copied_by_the_call(slow_store):
    model = nn.Conv2d(8, 8, 3).to(memory_format=torch.channels_last)
    expected = model.weight.detach().clone()
    with held_writers(slow_store):
        future = Checkpointer(slow_store, {"model": model}, overlap=True).save()
        model.weight.untyped_storage().resize_(0)
    assert_same(slow_store.load(future.result())["model"]["weight"].detach(), expected)


def overlap_on_a_rank(path, is_sharded):
    model = Transformer(0)
    spread = model.sharded() if is_sharded else DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    tokens = torch.randint(Transformer.VOCABULARY, (2, 8))
    train_on(tokens, spread, optimizer)
    expected = gathered(dict(model.state_dict()))
    store = ckptdb.open(path, "a", staging_budget=0)
    with Checkpointer(store, {"model": spread, "optimizer": optimizer}, overlap=True) as ck:
        dist.barrier()
        with held_writers(store):
            dist.barrier()
            future = ck.save()
            spread(tokens).backward()
            (stepper := threading.Thread(target=optimizer.step)).start()
            stepper.join(0.3)
            assert stepper.is_alive()
        stepper.join()
        assert_same(gathered(dict(store.load(future.result())["model"])), expected)

        dist.barrier()
        with held_writers(store), torch.no_grad():
            dist.barrier()
            future = ck.save()
            if dist.get_rank() == 1:
                model.layers[0].linear1.weight.mul_(1)
        with pytest.raises(ckptdb.ConflictError, match=r"linear1\.weight' changed"):
            future.result()
    return len(store.snapshots())


@pytest.mark.slow
@pytest.mark.parametrize("is_sharded", [False, True])
def test_on_ranks_the_step_waits_and_a_write_on_one_fails_all(tmp_path, is_sharded):
    assert run_on_ranks(2, overlap_on_a_rank, tmp_path, is_sharded) == [1, 1]


def stage_on_a_rank(path, late_seconds):
    torch.manual_seed(dist.get_rank())
    own = torch.randn(4_000_000)
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4)))
    # The budget holds the change and what is due to be scrubbed, and not a rank's share.
    store = ckptdb.open(path, "a", staging_budget=8 << 20, threads=1)
    with Checkpointer(store, {"model": model, "own": own}) as ck:
        ck.save().result()
        own[5] += 1
        model[1].weight.data[5] += 1
        expected = gathered(dict(model.state_dict())), own.clone()
        dist.barrier()
        with held_writers(store):
            dist.barrier()
            time.sleep(late_seconds * dist.get_rank())
            ck.save()  # It would wait for ever if it needed the writer.
            own.zero_()
            model[2].weight.data.zero_()
        ck.restore()
    assert_same((gathered(dict(model.state_dict())), own), expected)


@pytest.mark.slow
@pytest.mark.parametrize("late_seconds", [0, 1.5])
def test_a_rank_stages_only_what_has_changed(tmp_path, late_seconds):
    run_on_ranks(2, stage_on_a_rank, tmp_path, late_seconds)


def late_and_over_budget_on_a_rank(path, overlap):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(6)))
    store = ckptdb.open(path, "a", staging_budget=6_000_000)
    with Checkpointer(store, {"model": model}, overlap=overlap) as ck:
        ck.restore()
        time.sleep(1.5 * dist.get_rank())
        saved = ck.save().result()
    assert_same(gathered(dict(store.load(saved)["model"])), gathered(dict(model.state_dict())))


@pytest.mark.slow
@pytest.mark.parametrize("overlap", [False, True])
def test_a_rank_over_its_budget_does_not_wait_for_what_a_late_rank_writes(tmp_path, overlap):
    run_on_ranks(2, late_and_over_budget_on_a_rank, tmp_path, overlap)
