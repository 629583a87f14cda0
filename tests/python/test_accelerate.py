"""The Checkpointer for Accelerate. tests/interop/test_deepspeed.py has it over DeepSpeed."""

import functools

import accelerate
import pytest
import stacks
import torch
from framework_stacks import Accelerated, Counter

import ckptdb

pytestmark = pytest.mark.slow


def with_ddp(**options):
    return accelerate.Accelerator(cpu=True, **options)


def with_fsdp(version, **options):
    plugin = accelerate.FullyShardedDataParallelPlugin(
        fsdp_version=version,
        auto_wrap_policy="transformer_based_wrap",
        **({"use_orig_params": True} if version == 1 else {}),
    )
    return accelerate.Accelerator(cpu=True, fsdp_plugin=plugin, **options)


SETUPS = {
    name: functools.partial(Accelerated, make_accelerator=make)
    for name, make in {
        "ddp": with_ddp,
        "fsdp1": functools.partial(with_fsdp, 1),
        "fsdp2": functools.partial(with_fsdp, 2),
    }.items()
}


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    return stacks.kill_and_resume(tmp_path_factory.mktemp("accelerate"), SETUPS)


@pytest.mark.parametrize("name", SETUPS)
def test_a_killed_run_resumes_exactly_from_an_ordinary_snapshot(resumed, name):
    stacks.assert_is_an_ordinary_snapshot(resumed, name)


def test_another_number_of_ranks_restores_with_another_plug_in(resumed):
    moves = {f"{a}-to-{b}": (a, SETUPS[b]) for a, b in [("ddp", "fsdp2"), ("fsdp2", "fsdp1")]}
    stacks.carry_over(resumed, 3, moves)


@pytest.fixture
def accelerator():
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    yield accelerate.Accelerator(cpu=True)
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def test_objects_are_found_at_each_call_and_keep_the_names_that_they_are_given(accelerator, store):
    objects = {"epoch": 3}
    with ckptdb.accelerate.Checkpointer(store, accelerator, objects, rng=False) as ck:
        first, second, third = accelerator.prepare(*(torch.nn.Linear(1, 1) for _ in range(3)))
        accelerator.register_for_checkpointing(counter := Counter())
        accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=8)
        ck["critic"] = third
        ck.save()
        weight, objects["epoch"], counter.count = second.weight.item(), 0, 9
        second.weight.data += 1
        accelerator.scaler = torch.amp.GradScaler("cpu")
        ck.restore()
        assert ck["model"] is first
    assert (second.weight.item(), objects["epoch"], counter.count) == (weight, 3, 0)
    assert accelerator.scaler.get_scale() == 8
    names = {"model", "model_1", "critic", "custom", "scaler", "accelerator", "epoch"}
    assert store.load().keys() == names | {"checkpointer"}


def test_what_would_be_lost_is_refused_before_a_store_is_made(accelerator, tmp_path):
    accelerator.prepare(torch.nn.Linear(1, 1))
    with pytest.raises(ckptdb.InvalidArgumentError, match="'model' names one"):
        ckptdb.accelerate.Checkpointer(tmp_path / "run", accelerator, {"model": 1})
    with pytest.raises(ckptdb.UnsupportedError, match="is an Accelerator"):
        ckptdb.accelerate.Checkpointer(tmp_path / "run", {"model": 1})
    accelerator.register_save_state_pre_hook(print)
    with pytest.raises(ckptdb.UnsupportedError, match="hooks for save_state"):
        ckptdb.accelerate.Checkpointer(tmp_path / "run", accelerator)
    assert not (tmp_path / "run").exists()


def test_no_save_is_made_without_the_accelerator_s_model(accelerator, store):
    with ckptdb.accelerate.Checkpointer(store, accelerator, keep_last=1) as ck:
        with pytest.raises(ckptdb.InvalidArgumentError, match="call prepare first"):
            ck.save(0)
        accelerator.prepare(torch.nn.Linear(1, 1))
        ck.save(1)
        accelerator.free_memory()
        with pytest.raises(ckptdb.InvalidArgumentError, match="no longer has 'model'"):
            ck.save(2)
    assert [info.step for info in store.snapshots()] == [1]
