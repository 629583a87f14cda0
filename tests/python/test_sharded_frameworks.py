"""The Trainer and Lightning under FSDP. tests/interop/test_deepspeed.py has them over DeepSpeed."""

import functools
import os
import shutil
from unittest import mock

import framework_stacks as runs
import lightning
import pytest
import stacks
import torch
from framework_stacks import Lit, in_lightning, in_trainer
from helpers import assert_same
from lightning.pytorch import strategies
from lightning.pytorch.demos.boring_classes import BoringModel
from ranks import gathered, run_on_ranks
from stacks import STEPS
from torch.distributed import fsdp
from transformers.models.gpt2.modeling_gpt2 import GPT2Block

import ckptdb

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


class FsdpOnCpus(strategies.FSDPStrategy):
    """Lightning refuses its own class without GPUs, and gives FSDP a GPU's index."""

    def _setup_model(self, model):
        usual = fsdp.FullyShardedDataParallel.__init__

        def on_a_cpu(wrapper, *arguments, **options):
            usual(wrapper, *arguments, **options | {"device_id": torch.device("cpu")})

        with mock.patch.object(fsdp.FullyShardedDataParallel, "__init__", on_a_cpu):
            return super()._setup_model(model)


class FullySharded(Lit):
    def configure_model(self):
        for module in (*self.net.transformer.h, self.net):
            fsdp.fully_shard(module, mesh=self.device_mesh["data_parallel"])


def model_parallel():
    ranks = torch.distributed.get_world_size()
    return strategies.ModelParallelStrategy(data_parallel_size=ranks, tensor_parallel_size=1)


def weights_of(trainer):
    return gathered(trainer.strategy.lightning_module_state_dict())


TRAINER = {
    f"trainer-fsdp{version}": functools.partial(
        in_trainer, fsdp=True, fsdp_config={"version": version, "sync_module_states": False}
    )
    for version in (1, 2)
}
LIGHTNING = {
    f"lightning-{name}": functools.partial(in_lightning, gather=weights_of, **options)
    for name, options in {
        "ddp": {"strategy": strategies.DDPStrategy},
        "fsdp1": {"strategy": functools.partial(FsdpOnCpus, auto_wrap_policy={GPT2Block})},
        "fsdp2": {"strategy": model_parallel, "module": FullySharded},
    }.items()
}


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    return runs.kill_and_resume(tmp_path_factory.mktemp("sharded"), TRAINER | LIGHTNING)


@pytest.mark.parametrize("name", TRAINER)
def test_a_trainer_resumes_exactly_and_exports_what_save_pretrained_would(resumed, name):
    checkpoints = [f"checkpoint-{step}" for step in (STEPS - 1, STEPS)]
    assert sorted(path.name for path in (resumed / name).iterdir()) == ["_ckptdb", *checkpoints]
    with ckptdb.transformers.snapshot_of(resumed / name / checkpoints[1]) as snap:
        stacks.assert_exports(
            snap, resumed / f"{name}-export", stacks.gathered_weights(resumed, name)
        )
    stacks.gpt2(0).save_pretrained(usual := resumed / f"{name}-usual")
    for file in usual.iterdir():
        exported = resumed / f"{name}-export" / file.name
        assert exported.stat().st_size == file.stat().st_size


@pytest.mark.parametrize("name", LIGHTNING)
def test_lightning_resumes_exactly_and_builds_the_module_in_one_process(resumed, name):
    module = ckptdb.lightning.load_from_checkpoint(Lit, resumed / name / "last.ckpt")
    expected = stacks.gathered_weights(resumed, name)
    assert_same(dict(sorted(module.net.state_dict().items())), expected)
    assert len(list((resumed / name).glob("*.ckpt"))) == 2


def test_three_ranks_go_on_in_another_way(resumed, tmp_path):
    ways = {
        "trainer-fsdp1": TRAINER["trainer-fsdp2"],
        "trainer-fsdp2": in_trainer,
        "lightning-fsdp2": LIGHTNING["lightning-fsdp1"],
    }
    copies = {name: shutil.copytree(resumed / name, tmp_path / name) for name in ways}
    runs.go_on_with(3, {copies[name]: run for name, run in ways.items()})
    for name, copy in copies.items():
        before, after = (
            ckptdb.open(each / "_ckptdb").snapshot() for each in (resumed / name, copy)
        )
        runs.assert_took_one_step(
            before, after, "optimizer" if name in TRAINER else "optimizer_states/0"
        )


def test_one_process_fits_on_from_a_sharded_checkpoint(resumed):
    path = resumed / "lightning-fsdp1/last.ckpt"
    options = {"logger": False, "enable_checkpointing": False, "max_steps": STEPS}
    trainer = lightning.Trainer(plugins=[ckptdb.lightning.CheckpointIO()], **options)
    trainer.fit(module := Lit(3), runs.StatefulDataLoader(runs.examples()), ckpt_path=path)
    saved = ckptdb.lightning.snapshot_of(path).load(root="optimizer_states/0/state")
    for name, parameter in module.named_parameters():
        assert_same(trainer.optimizers[0].state[parameter], saved[name])


def test_sharded_ranks_go_on_from_a_checkpoint_that_was_not(resumed, tmp_path):
    copy = shutil.copytree(resumed / "lightning-ddp", tmp_path / "run")
    runs.go_on_with(2, {copy: LIGHTNING["lightning-fsdp2"]})
    state = ckptdb.open(copy / "_ckptdb").load(root="optimizer_states/0/state")
    assert {int(slots["step"]) for slots in state.values()} == {STEPS + 1}


class Boring(BoringModel):
    def configure_model(self):
        fsdp.fully_shard(self.layer, mesh=self.device_mesh["data_parallel"])


def resume_from_lightnings_own_shards(folder):
    def fit(steps, plugins, path=None):
        options = {"logger": False, "enable_checkpointing": False, "accelerator": "cpu"}
        trainer = lightning.Trainer(
            strategy=model_parallel(), devices=2, max_steps=steps, plugins=plugins, **options
        )
        trainer.fit(Boring(), ckpt_path=path)
        return trainer

    stacks.as_launched()
    os.environ |= runs.AS_IF_ELASTIC
    (first := fit(2, [])).save_checkpoint(folder / "own.ckpt")
    resumed = fit(2, [ckptdb.lightning.CheckpointIO()], folder / "own.ckpt")
    assert_same(weights_of(resumed), weights_of(first))
    if first.is_global_zero:
        ckptdb.import_file(folder / "own.ckpt", folder / "store")
    torch.distributed.barrier()
    with pytest.raises(ckptdb.UnsupportedError, match="no whole checkpoint"):
        fit(2, [ckptdb.lightning.CheckpointIO()], folder / "store")


@pytest.mark.long
def test_ranks_resume_from_lightnings_own_shards_and_refuse_an_import_of_them(tmp_path):
    assert run_on_ranks(2, resume_from_lightnings_own_shards, tmp_path) == [None] * 2
