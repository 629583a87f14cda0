"""DeepSpeed on CPU ranks: by itself, and under Accelerate, the Trainer and Lightning."""

import functools
import gc
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    sys.path[:1] + os.environ.get("PYTHONPATH", "").split(os.pathsep)
)
os.environ |= {"DS_ACCELERATOR": "cpu", "TORCHDYNAMO_DISABLE": "1"}

import accelerate
import deepspeed
import framework_stacks as runs
import stacks
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer as split_groups
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state
from helpers import ROOT, assert_same
from lightning.pytorch import strategies
from ranks import run_on_ranks

import ckptdb
from ckptdb.torch import Checkpointer, load_module

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
# It asks for fp16 in the processor's own instructions, where PyTorch does without.
type(deepspeed.get_accelerator()).is_fp16_supported = lambda _: True
pytestmark = pytest.mark.filterwarnings("ignore")

BF16 = {"bf16": {"enabled": True}}
# The scale starts too high, so that some steps are skipped, and it then rises and falls.
FP16 = {
    "fp16": {"enabled": True, "initial_scale_power": 17, "loss_scale_window": 1, "hysteresis": 1}
}


def zero(stage, **options):
    if stage == 3:
        options |= {"stage3_param_persistence_threshold": 20, "sub_group_size": 2000}
        options["stage3_gather_16bit_weights_on_model_save"] = True
    return {"zero_optimization": {"stage": stage, "reduce_bucket_size": 10**5, **options}}


def weights_of(engine):
    with deepspeed.zero.GatheredParameters(list(engine.module.parameters())):
        return {name: each.clone() for name, each in engine.module.state_dict().items()}


class Engine(stacks.Stack):
    def __init__(self, seed, config, is_frozen=False, optimizer=torch.optim.AdamW):
        stacks.as_launched()
        model = stacks.gpt2(seed)
        model.transformer.h[0].requires_grad_(not is_frozen)
        batches = {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 2}
        schedule = {"type": "WarmupLR", "params": {"warmup_max_lr": 0.01, "warmup_num_steps": 9}}
        self.engine, *_ = deepspeed.initialize(
            model=model,
            optimizer=optimizer(stacks.two_groups(model), lr=0.01),
            config={
                **batches,
                "scheduler": schedule,
                "zero_allow_untested_optimizer": True,
                **config,
            },
        )
        self.config, self.objects = model.config, {"model": self.engine}

    def step(self):
        for _ in range(2):
            self.engine.backward(self.engine(**stacks.batch()).loss)
            self.engine.step()

    def weights(self):
        return weights_of(self.engine)


def engine(config, **options):
    return functools.partial(Engine, config=config, **options)


ENGINES = {
    **{f"zero{stage}": engine(zero(stage)) for stage in (0, 1, 2, 3)},
    **{f"zero{stage}-bf16": engine(zero(stage) | BF16) for stage in (0, 1, 2, 3)},
    **{f"zero{stage}-fp16": engine(zero(stage) | FP16) for stage in (0, 2, 3)},
    "zero1-fp32-sums": engine(zero(1) | BF16 | {"data_types": {"grad_accum_dtype": "fp32"}}),
    "zero2-round-robin": engine(zero(2, round_robin_gradients=True) | BF16),
    "zero2-frozen": engine(zero(2) | BF16, is_frozen=True),
    "zero3-frozen": engine(zero(3) | BF16, is_frozen=True),
    "zero3-frozen-twice-partitioned": engine(
        zero(3, zero_hpz_partition_size=2) | BF16, is_frozen=True
    ),
    "zero2-offloaded": engine(
        zero(2, offload_optimizer={"device": "cpu"}) | {"zero_force_ds_cpu_optimizer": False}
    ),
}


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    return stacks.kill_and_resume(tmp_path_factory.mktemp("engines"), ENGINES)


@pytest.mark.parametrize("name", ENGINES)
def test_a_killed_engine_resumes_exactly_from_an_ordinary_snapshot(resumed, name):
    stacks.assert_is_an_ordinary_snapshot(resumed, name)
    progress = ckptdb.open(resumed / name).load(root="deepspeed")
    assert progress["global_steps"] == stacks.STEPS
    assert ("loss_scale" in progress) == ("fp16" in name)
    assert (0 < progress["skipped_steps"] < stacks.STEPS) == (name in ("zero2-fp16", "zero3-fp16"))


@pytest.mark.parametrize("count", [1, 3])
def test_another_world_size_restores_at_another_stage(resumed, count):
    pairs = [
        ("zero1", "zero3"),
        ("zero3", "zero0"),
        ("zero0", "zero2"),
        ("zero2-fp16", "zero3-fp16"),
    ]
    pairs += [("zero3-bf16", "zero2-round-robin"), ("zero2-round-robin", "zero1-fp32-sums")]
    pairs += [("zero1-fp32-sums", "zero3-bf16"), ("zero2-frozen", "zero3-frozen")]
    moves = {f"{a}-to-{b}-on-{count}": (a, ENGINES[b]) for a, b in pairs}
    stacks.carry_over(resumed, count, moves)
    for name, (source, _) in moves.items():
        assert_same(
            *(ckptdb.open(resumed / each).load(root="deepspeed") for each in (name, source))
        )


def compare_with_deepspeed(folder):
    for name in ("zero1-bf16", "zero2-bf16", "zero3-bf16", "zero1-fp32-sums"):
        saved, live = ENGINES[name](0), ENGINES[name](1)
        saved.step(), saved.step()
        if "zero3" not in name:
            # It links its accessors once, when only its first group has moments.
            saved.engine.optimizer._hp_optimizer_states_linked = False
            saved.engine.optimizer._lazy_init_hp_params_optimizer_state()
        with saved.checkpointer(folder / name) as ck:
            ours = ck.store.load(ck.save().result(), root="optimizer")
        with live.checkpointer(folder / name) as ck:
            ck.restore()
        for key, parameter in (
            *saved.engine.module.named_parameters(),
            *live.engine.module.named_parameters(),
        ):
            assert_same(ours["masters"][key], safe_get_full_fp32_param(parameter).detach())
            for slot in ("exp_avg", "exp_avg_sq"):
                assert_same(
                    ours["state"][key][slot], safe_get_full_optimizer_state(parameter, slot)
                )


def test_masters_and_moments_are_those_that_deepspeed_itself_gathers(tmp_path):
    assert run_on_ranks(2, compare_with_deepspeed, tmp_path) == [None] * 2


def test_plain_pytorch_goes_on_from_an_engine_and_loses_no_masters_unawares(resumed):
    model = stacks.gpt2(5)
    objects = {"model": model, "optimizer": torch.optim.AdamW(stacks.two_groups(model))}
    status = Checkpointer(resumed / "zero3", objects).restore(strict=False)
    assert (status.missing, sorted(status.unexpected)) == ([], ["deepspeed", "scheduler"])
    stored = ckptdb.open(resumed / "zero3").load(root="optimizer/state")
    for name, parameter in model.named_parameters():
        assert_same(objects["optimizer"].state[parameter], stored[name])
    model.bfloat16()
    status = Checkpointer(resumed / "zero3-bf16", objects).restore(strict=False)
    assert "optimizer/masters" in status.unexpected


def load_weights_alone(path):
    """With no rate of learning, a step only copies the masters over the weights."""
    expected = stacks.gpt2(7).bfloat16().state_dict()
    for stage, how in [(1, "restore"), (3, "restore"), (2, "load"), (3, "load")]:
        stack = Engine(0, zero(stage) | BF16)
        stack.step()
        if how == "load":
            load_module(stack.engine, ckptdb.open(path).snapshot())
        else:
            with stack.checkpointer(path) as ck:
                ck.restore(strict=False)
        stack.engine.lr_scheduler = None
        for group in stack.engine.optimizer.param_groups:
            group["lr"] = 0.0
        stack.step()
        assert_same(stack.weights(), dict(expected))


def test_weights_that_are_loaded_alone_outlast_the_next_step(tmp_path):
    ckptdb.open(tmp_path, "a").save({"model": stacks.gpt2(7).bfloat16().state_dict()})
    assert run_on_ranks(2, load_weights_alone, tmp_path) == [None] * 2


class Experts(torch.nn.Module):
    def __init__(self, ranks):
        super().__init__()
        self.layer = MoE(4, torch.nn.Linear(4, 4), num_experts=4, ep_size=ranks, use_rts=False)

    def forward(self, batch):
        return self.layer(batch)[0].square().mean()


def engine_of_experts(ranks):
    stacks.as_launched()
    model = Experts(ranks)
    groups = split_groups({"params": list(model.parameters()), "name": "all"})
    config = zero(2) | BF16 | {"train_micro_batch_size_per_gpu": 8}
    return deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups), config=config)[0]


def move_experts(folder):
    def step(made):
        made.backward(made(torch.randn(8, 4, dtype=torch.bfloat16)))
        made.step()

    torch.manual_seed(dist.get_rank())
    step(divided := engine_of_experts(2))
    with Checkpointer(folder / "divided", {"model": divided}) as ck:
        ck.save()
    with Checkpointer(folder / "divided", {"model": (whole := engine_of_experts(1))}) as ck:
        ck.restore()
    with Checkpointer(folder / "whole", {"model": whole}) as ck:
        ck.save()
    own, every = (e.module.layer.deepspeed_moe.experts.deepspeed_experts for e in (divided, whole))
    for number, expert in enumerate(own, 2 * dist.get_rank()):
        assert_same(expert.state_dict(), every[number].state_dict())
    step(whole)


def test_experts_are_numbered_through_their_layer_and_go_to_other_ranks(tmp_path):
    assert run_on_ranks(2, move_experts, tmp_path) == [None] * 2
    assert_same(stacks.learned_in(tmp_path / "whole"), stacks.learned_in(tmp_path / "divided"))


def refusals(path):
    def save_and_restore(objects, **options):
        with Checkpointer(path, objects, **options) as ck:
            ck.save().result()
            ck.restore()

    def fails(error, cause, objects, **options):
        with pytest.raises(error, match=cause):
            save_and_restore(objects, **options)

    made = Engine(0, zero(3)).engine
    inner = {"model": made.module, "o": made.client_optimizer}
    fails(ckptdb.InvalidArgumentError, "give its engine", inner)
    stack = Engine(0, zero(2))
    made = stack.engine
    fails(ckptdb.UnsupportedError, "belongs to a DeepSpeed engine", {"model": made.module})
    fails(
        ckptdb.InvalidArgumentError, "give its engine", {"model": made.module, "o": made.optimizer}
    )
    fails(ckptdb.UnsupportedError, "grads=True", stack.objects, grads=True)
    with pytest.raises(ckptdb.UnsupportedError, match="belongs to a DeepSpeed engine"):
        load_module(made.module.lm_head, ckptdb.open(path).snapshot())
    with pytest.raises(ckptdb.UnsupportedError, match="DeepSpeed engine"):
        ckptdb.torch.Follower(path, made)
    made.backward(made(**stacks.batch()).loss)
    made.step()
    with stack.checkpointer(path) as ck:
        with pytest.warns(match="between two optimizer steps"):
            ck.save()
        with pytest.raises(ckptdb.ConflictError, match="finish the step"):
            ck.restore()
    made.optimizer.__class__ = type("Novel", (type(made.optimizer),), {})
    fails(ckptdb.UnsupportedError, "the optimizer Novel", stack.objects)


def test_what_cannot_be_saved_or_restored_rightly_is_refused_by_name(tmp_path):
    assert run_on_ranks(2, refusals, tmp_path) == [None] * 2


def load_beside_an_engine(path):
    made, other = Engine(0, zero(0)).engine, stacks.gpt2(1)
    with ckptdb.open(path, "a") as store:
        store.save({"model": other.transformer.state_dict()})
        snapshot = store.snapshot()
        gc.disable()
        collections = gc.get_stats()
        load_module(stacks.gpt2(2).transformer, snapshot)
        assert gc.get_stats() == collections
        # The engine's own module keeps it alive, through hooks. A part of that module does not.
        part = made.module.transformer
        with pytest.raises(ckptdb.UnsupportedError, match="belongs to a DeepSpeed engine"):
            load_module(part, snapshot)
        del made
        load_module(part, snapshot)
    assert_same(part.state_dict(), other.transformer.state_dict())


def test_only_a_live_engine_stops_a_load_and_other_modules_wait_for_no_collection(tmp_path):
    assert run_on_ranks(1, load_beside_an_engine, tmp_path) == [None]


def run_the_example(code, folder):
    """The rank imports this module for it, and so sets DeepSpeed up for a CPU."""
    runs.run_snippet_on_this_rank(code, folder)


def test_the_example_of_the_docs_runs(tmp_path):
    (code,) = re.findall("```python\n(.*?)```", (ROOT / "docs/deepspeed.md").read_text(), re.DOTALL)
    assert run_on_ranks(2, run_the_example, code, tmp_path) == [None] * 2
    assert ckptdb.open(tmp_path / "run").load(root="deepspeed/global_steps") == 10


def accelerator_at(stage, **options):
    config = (
        zero(stage)
        | BF16
        | {"train_micro_batch_size_per_gpu": "auto", "gradient_accumulation_steps": 2}
    )
    plugin = accelerate.DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)
    return accelerate.Accelerator(deepspeed_plugin=plugin, **options)


ACCELERATED = {
    f"zero{stage}": functools.partial(
        runs.Accelerated, make_accelerator=functools.partial(accelerator_at, stage)
    )
    for stage in (2, 3)
}


def test_accelerate_resumes_exactly_and_goes_to_another_stage(tmp_path):
    stacks.kill_and_resume(tmp_path, ACCELERATED)
    for name in ACCELERATED:
        stacks.assert_is_an_ordinary_snapshot(tmp_path, name)
    stacks.carry_over(tmp_path, 3, {"moved": ("zero3", ACCELERATED["zero2"])})


class DeepSpeedOnCpus(strategies.DeepSpeedStrategy):
    """Lightning refuses its own class without GPUs."""

    root_device = torch.device("cpu", 0)

    def setup_environment(self):
        strategies.DDPStrategy.setup_environment(self)

    def setup_distributed(self):
        self.set_world_ranks()
        deepspeed.init_distributed("gloo")


def lightning_strategy(stage):
    return DeepSpeedOnCpus(config=zero(stage) | {"train_micro_batch_size_per_gpu": 2})


def lightning_weights(trainer):
    return weights_of(trainer.strategy.deepspeed_engine)


def trainer_at(stage):
    config = zero(stage) | {"train_micro_batch_size_per_gpu": "auto"}
    return functools.partial(runs.in_trainer, deepspeed=config, use_cpu=False, optim="adamw_torch")


def lightning_at(stage):
    strategy = functools.partial(lightning_strategy, stage)
    return functools.partial(runs.in_lightning, strategy=strategy, gather=lightning_weights)


@pytest.mark.parametrize(
    ("setup", "root"), [(trainer_at, "optimizer"), (lightning_at, "optimizer_states/0")]
)
def test_a_framework_resumes_exactly_and_goes_to_another_stage(tmp_path, setup, root):
    runs.kill_and_resume(tmp_path, {f"zero{stage}": setup(stage) for stage in (1, 2, 3)})
    with ckptdb.open(tmp_path / "zero3/_ckptdb").snapshot() as before:
        expected = stacks.gathered_weights(tmp_path, "zero3")
        if setup is trainer_at:
            stacks.assert_exports(before, tmp_path / "export", expected)
        else:
            module = ckptdb.lightning.load_from_checkpoint(runs.Lit, tmp_path / "zero3/last.ckpt")
            assert_same(dict(sorted(module.net.state_dict().items())), expected)
        runs.go_on_with(3, {shutil.copytree(tmp_path / "zero3", tmp_path / "moved"): setup(2)})
        runs.assert_took_one_step(before, ckptdb.open(tmp_path / "moved/_ckptdb").snapshot(), root)
