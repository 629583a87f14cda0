"""ckptdb.torch.Checkpointer: counting, retention, hooks and overlap."""

import copy
import signal
import subprocess
import threading

import numpy as np
import pytest
import torch
from helpers import assert_same, held_writers, python_command
from torch import nn

import ckptdb
from ckptdb.torch import Checkpointer

pytestmark = pytest.mark.each_place


def steps_in(store):
    return [info.step for info in store.snapshots()]


def trained():
    model = nn.Sequential(nn.Linear(300, 300), nn.BatchNorm1d(300))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 300)).square().sum().backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer}


def test_saves_are_counted_across_a_restore(store):
    ck = Checkpointer(store, {})
    assert [ck.save().result().step, ck.save(50).result().step] == [1, 50]
    ck = Checkpointer(store, {})
    assert ck.restore().step == 50
    assert ck.save().result().step == 3
    assert Checkpointer(store, {}, branch="other").restore().step is None


def test_the_best_the_last_and_the_resume_source_are_kept_apart(store):
    def run(losses):
        with Checkpointer(store, {}, keep_last=1, keep_best=("loss", "min", 1)) as ck:
            ck.restore()
            for loss in losses:
                ck.save(properties={"loss": loss})

    run([float("nan"), 0.4, 0.5, 0.6])
    assert steps_in(store) == [2, 4]
    run([float("nan")] * 2)
    assert steps_in(store) == [2, 4, 6]
    run([0.3])
    assert steps_in(store) == [6, 7]


def test_nothing_is_pruned_until_there_is_a_metric_to_rank_by(store):
    ck = Checkpointer(store, {}, keep_last=1, keep_best=("loss", "min", 1))
    ck.save().result()
    with pytest.warns(UserWarning, match="not pruned.*'loss'"):
        ck.save().result()
    assert steps_in(store) == [1, 2]


def test_a_failed_save_is_raised_by_the_next_and_costs_no_snapshot(store):
    ck = Checkpointer(store, {}, keep_last=1)
    ck.save()
    ck.save(parent="nothing")
    with pytest.raises(ckptdb.NotFoundError, match="nothing"):
        ck.wait()
    assert steps_in(store) == [1]
    ck.save().result()
    assert steps_in(store) == [3]


def test_a_kill_right_after_the_call_leaves_a_whole_snapshot(tmp_path):
    script = """
        import ckptdb, os, sys, torch
        table = torch.ones(20_000_000)
        ck = ckptdb.torch.Checkpointer(sys.argv[1], {"table": table}, keep_last=1)
        ck.save().result()
        table.copy_(torch.arange(20_000_000))
        ck.save()
        os.kill(os.getpid(), 9)
    """
    assert subprocess.run(python_command(script, tmp_path)).returncode == -signal.SIGKILL
    table = torch.zeros(20_000_000)
    step = Checkpointer(tmp_path, {"table": table}).restore().step
    assert_same(table, torch.ones(20_000_000) if step == 1 else torch.arange(20_000_000).float())


def test_rollback_moves_the_branch_and_forgets_later_state(store):
    model = nn.Linear(300, 300)
    optimizer = torch.optim.Adam(model.parameters())
    ck = Checkpointer(store, {"model": model, "optimizer": optimizer})
    first, weights = ck.save(), copy.deepcopy(model.state_dict())
    model(torch.ones(300)).sum().backward()
    optimizer.step()
    ck.save()
    assert ck.rollback(first.result()).step == 1
    assert_same(model.state_dict(), weights)
    assert not optimizer.state
    assert store.branches() == {"main": 1}
    info = ck.save().result()
    assert (info.parent, info.step) == (1, 2)


def test_hooks_run_in_order_until_they_are_removed(store):
    ck = Checkpointer(store, {"calls": (calls := [])})
    first = ck.register_pre_save_hook(lambda: calls.append("first"))
    ck.register_pre_save_hook(lambda: calls.append("second"))
    ck.save()
    first.remove()
    assert store.load(ck.save().result())["calls"] == ["first", "second", "second"]


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.folder_only
def test_everything_is_saved_as_it_was_at_the_call(store, overlap):
    objects = trained() | {"array": np.ones(3), "epoch": 1}
    model, optimizer = objects["model"], objects["optimizer"]
    expected = store.load(Checkpointer(store, objects, branch="expected").save().result())
    with held_writers(store):
        future = Checkpointer(store, objects, overlap=overlap).save(full=True)
        optimizer.state[model[0].bias]["step"] += 1
        objects["array"] += 1
        objects["epoch"] = optimizer.param_groups[0]["lr"] = 2
        model(torch.randn(4, 300)).sum().backward()
        optimizer.step()
    assert_same(store.load(future.result()), expected)


@pytest.fixture
def slow_store(tmp_path):
    """Under held_writers it captures nothing."""
    with ckptdb.open(tmp_path, "a", staging_budget=0) as store:
        yield store


def test_with_overlap_a_step_waits_for_the_capture(slow_store):
    objects = trained()
    expected = copy.deepcopy(objects["model"][0].weight)
    with held_writers(slow_store):
        future = Checkpointer(slow_store, objects, overlap=True).save()
        stepper = threading.Thread(target=objects["optimizer"].step)
        stepper.start()
        stepper.join(0.3)
        assert stepper.is_alive()
    stepper.join()
    assert_same(slow_store.load(future.result())["model"]["0.weight"], expected)
    assert not torch.equal(objects["model"][0].weight, expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda weight, moment: weight.detach()[150, 150].add_(1),
        lambda weight, moment: weight.data.mul_(2),
        lambda weight, moment: moment[150].zero_(),
    ],
)
def test_with_overlap_a_change_before_the_capture_fails_the_save(slow_store, change):
    objects = trained()
    weight = objects["model"][0].weight
    ck = Checkpointer(slow_store, objects, overlap=True)
    with held_writers(slow_store):
        future = ck.save()
        change(weight, objects["optimizer"].state[weight]["exp_avg"])
    with pytest.raises(ckptdb.ConflictError, match=r"0\.weight.* changed"):
        future.result()
    assert ck.save().result().id == 1
    assert slow_store.verify().ok
