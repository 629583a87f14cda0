"""Accelerate, the Trainer and Lightning over a sharded model, on ranks that have only CPUs.

A setup is a function that makes a run from a folder, a seed and the step to stop at. It runs in
each rank's process.
"""

import contextlib
import os
from unittest import mock

import accelerate
import lightning
import stacks
import torch
import torch.distributed as dist
import transformers
from accelerate.state import AcceleratorState
from helpers import assert_same
from lightning.pytorch.callbacks import ModelCheckpoint
from ranks import KILLED, gathered, run_on_ranks
from stacks import KILLED_AT, STEPS
from torch.distributed import fsdp
from torchdata.stateful_dataloader import StatefulDataLoader

import ckptdb

AS_IF_ELASTIC = {"TORCHELASTIC_RUN_ID": "test", "GROUP_RANK": "0", "MASTER_PORT": "1"}
"""With these, Lightning starts no processes of its own."""


def examples():
    tokens = torch.randint(101, (48, 8), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": row, "labels": row} for row in tokens]


def start_accelerate_afresh():
    stacks.as_launched()
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()
    for name in [name for name in os.environ if name.startswith(("ACCELERATE_", "FSDP_"))]:
        del os.environ[name]


@contextlib.contextmanager
def let_accelerate_shard_on_cpus():
    """Unless it finds GPUs, it ignores a plug-in for FSDP, and counts one process under DeepSpeed.
    All that follows from these two choices is its own.
    """
    usual, usual_backend = AcceleratorState.__init__, accelerate.PartialState._prepare_backend

    def with_gloo(state, cpu, sagemaker_dp, backend):
        return usual_backend(state, cpu, sagemaker_dp, "gloo")

    def with_fsdp(state, *arguments, fsdp_plugin=None, **options):
        usual(state, *arguments, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin is not None:
            state.distributed_type, state.fsdp_plugin = accelerate.DistributedType.FSDP, fsdp_plugin
            state.device = accelerate.PartialState().device = torch.device("cpu")

    with (
        mock.patch.object(AcceleratorState, "__init__", with_fsdp),
        mock.patch.object(accelerate.PartialState, "_prepare_backend", with_gloo),
    ):
        yield


class Counter:
    count = 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Accelerated(stacks.Stack):
    """Its loss depends on a registered object, and its batches come from a prepared loader."""

    def __init__(self, seed, make_accelerator):
        start_accelerate_afresh()
        with let_accelerate_shard_on_cpus():
            self.accelerator = accelerator = make_accelerator(
                gradient_accumulation_steps=2,
                dataloader_config=accelerate.DataLoaderConfiguration(use_stateful_dataloader=True),
            )
        model = stacks.gpt2(seed)
        optimizer = torch.optim.AdamW(stacks.two_groups(model), lr=0.01)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        loader = torch.utils.data.DataLoader(examples() * 2, batch_size=2)
        self.config, self.counter, self.batches = model.config, Counter(), None
        self.model, self.optimizer, self.loader, self.scheduler = accelerator.prepare(
            model, optimizer, loader, scheduler
        )
        accelerator.register_for_checkpointing(self.counter)

    def step(self):
        self.batches = self.batches or iter(self.loader)
        for _ in range(2):
            with self.accelerator.accumulate(self.model):
                self.counter.count += 1
                self.accelerator.backward(
                    self.model(**next(self.batches)).loss * self.counter.count
                )
                self.optimizer.step()
                self.scheduler.step()
                self.optimizer.zero_grad()

    def weights(self):
        return whole_weights(self.accelerator, self.model)

    def checkpointer(self, path):
        return ckptdb.accelerate.Checkpointer(path, self.accelerator)


def whole_weights(accelerator, model):
    if not isinstance(model, fsdp.FullyShardedDataParallel):
        return from_rank_0(accelerator.get_state_dict(model))
    # Accelerate has it offload them to the CPU, which mangles those that are there already.
    whole = fsdp.StateDictType.FULL_STATE_DICT, fsdp.FullStateDictConfig(offload_to_cpu=False)
    with model.state_dict_type(model, *whole):
        return gathered(dict(model.state_dict()))


def from_rank_0(weights):
    held = [gathered(dict(weights or {}))]
    dist.broadcast_object_list(held)
    return held[0]


class Stop(Exception):
    pass


def in_trainer(folder, seed, stop_at=None, *, steps=STEPS, **options):
    """Returns the step that it began from, and the weights as its Accelerator has them."""
    begun = []

    class Watch(transformers.TrainerCallback):
        def on_step_begin(self, arguments, state, control, **_):
            begun.append(state.global_step)
            if state.global_step == stop_at:
                raise Stop

        def on_train_begin(self, *arguments, **options):
            torch.manual_seed(100 * seed + dist.get_rank())

    start_accelerate_afresh()
    usual = {"per_device_train_batch_size": 2, "learning_rate": 0.01, "disable_tqdm": True}
    usual |= {"max_steps": steps, "save_steps": 1, "save_total_limit": 2, "use_cpu": True}
    with let_accelerate_shard_on_cpus():
        arguments = transformers.TrainingArguments(str(folder), **usual | options)
        trainer = ckptdb.transformers.Trainer(
            stacks.gpt2(seed), arguments, train_dataset=examples(), callbacks=[Watch()]
        )
    assert trainer.args.world_size == dist.get_world_size()
    assert trainer.is_fsdp_enabled == ("fsdp" in options)
    trainer.train(seed > 0)
    return begun[:1], whole_weights(trainer.accelerator, trainer.model_wrapped)


class Lit(lightning.LightningModule):
    def __init__(self, seed=0, stop_at=None):
        super().__init__()
        self.save_hyperparameters("seed")
        self.net, self.stop_at, self.begun = stacks.gpt2(seed), stop_at, []

    def on_fit_start(self):
        torch.manual_seed(100 * self.hparams.seed + self.global_rank)

    def training_step(self, batch):
        self.begun.append(self.global_step)
        if self.global_step == self.stop_at:
            raise Stop
        return self.net(**batch).loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(stacks.two_groups(self), lr=0.01)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def in_lightning(
    folder, seed, stop_at=None, *, steps=STEPS, strategy, gather, module=Lit, **options
):
    """`strategy` makes one, and `gather` gets the whole weights from the trainer in its own way."""
    stacks.as_launched()
    os.environ |= AS_IF_ELASTIC
    weights = {}

    class Gather(lightning.Callback):
        def on_train_end(self, trainer, module):
            weights.update(from_rank_0(gather(trainer)))

    saver = ModelCheckpoint(folder, every_n_train_steps=1, save_last=True)
    trainer = lightning.Trainer(
        strategy=strategy(),
        plugins=[ckptdb.lightning.CheckpointIO()],
        callbacks=[ckptdb.lightning.RandomState(), saver, Gather()],
        accelerator="cpu",
        devices=dist.get_world_size(),
        max_steps=steps,
        use_distributed_sampler=False,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    own = examples()[dist.get_rank() :: 2]
    trainer.fit(module := module(seed, stop_at), StatefulDataLoader(own, 2), ckpt_path="last")
    return module.begun[:1], {name.removeprefix("net."): each for name, each in weights.items()}


def _train_and_die(folder, setups):
    for name, run in setups.items():
        _, weights = run(folder / f"{name}-unbroken", 0)
        torch.save(weights, folder / f"{name}.0.pt") if dist.get_rank() == 0 else None
        try:
            run(folder / name, 0, KILLED_AT)
        except Stop:
            continue
    stacks.die()


def _resume(folder, setups):
    for name, run in setups.items():
        begun, weights = run(folder / name, 1)
        assert begun == [KILLED_AT], name
        assert_same(weights, torch.load(folder / f"{name}.0.pt"))


def kill_and_resume(folder, setups):
    """Each setup's run is then in `folder / name`."""
    assert run_on_ranks(2, _train_and_die, folder, setups) == [KILLED] * 2
    assert run_on_ranks(2, _resume, folder, setups) == [None] * 2
    return folder


def _go_on_unchanged(moves, options):
    for folder, run in moves.items():
        assert run(folder, 1, steps=STEPS + 1, **options)[0] == [STEPS]


def go_on_with(count, moves, **options):
    """Each run, by its folder, takes one more step on `count` ranks."""
    assert run_on_ranks(count, _go_on_unchanged, moves, options) == [None] * count


def run_snippet_on_this_rank(code, folder):
    """Runs an example of the docs on a rank that has joined its group already."""
    os.chdir(folder)
    start_accelerate_afresh()
    os.environ |= AS_IF_ELASTIC | {"ACCELERATE_USE_CPU": str("deepspeed" not in code)}
    with let_accelerate_shard_on_cpus(), mock.patch.object(dist, "init_process_group"):
        exec(code, {"__name__": "__main__"})


def assert_took_one_step(before, after, root):
    """Each moment of AdamW is a decayed one plus a share of the new gradient, so the two moments
    before and after a step agree on that gradient only if the step began from those before.
    """
    old, new = (snap.load(root=f"{root}/state") for snap in (before, after))
    assert old.keys() == new.keys()
    for name, slots in new.items():
        assert slots["step"] == old[name]["step"] + 1
        gradient = (slots["exp_avg"] - 0.9 * old[name]["exp_avg"]) / 0.1
        expected = 0.999 * old[name]["exp_avg_sq"] + 0.001 * gradient**2
        torch.testing.assert_close(slots["exp_avg_sq"], expected, rtol=1e-3, atol=1e-12)
