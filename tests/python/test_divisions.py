"""Ways to divide a model between ranks. Each saves as one snapshot, which any other restores."""

import functools
import itertools
import math
import os
import random
import signal

import pytest
import stacks
import torch
import torch.distributed as dist
from helpers import assert_same
from ranks import KILLED, gathered, mesh_of_all, run_on_ranks
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor import Shard, distribute_tensor
from torch.optim import lr_scheduler

import ckptdb
from ckptdb.arrays._torch_flat import boxes_in
from ckptdb.torch import Checkpointer

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*world size")]


class Plain(stacks.Stack):
    def __init__(self, seed, **config):
        self.inner = stacks.gpt2(seed, **config)
        self.config = self.inner.config
        self.model = self.wrap(self.inner)
        self.optimizer = self.optimize()
        scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.objects = {"model": self.model, "optimizer": self.optimizer, "scheduler": scheduler}

    def wrap(self, model):
        return nn.parallel.DistributedDataParallel(model)

    def optimize(self):
        return torch.optim.AdamW(self.model.parameters(), lr=0.01)

    def backward(self):
        self.model(**stacks.batch()).loss.backward()

    def step(self):
        self.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.objects["scheduler"].step()

    def weights(self):
        return gathered(self.inner.state_dict())


class Fsdp1(Plain):
    options = {}  # noqa: RUF012

    def wrap(self, model):
        policy = ModuleWrapPolicy([type(model.transformer.h[0])])
        return fsdp.FullyShardedDataParallel(
            model, auto_wrap_policy=policy, device_id=torch.device("cpu"), **self.options
        )

    def step(self):
        super().step()
        with torch.no_grad(), torch.random.fork_rng():
            self.model(**stacks.batch())  # As an evaluation does, it leaves the root gathered.

    def weights(self):
        return gathered(self.model.state_dict())


class Fsdp1WithOwnParameters(Fsdp1):
    options = {"use_orig_params": True}  # noqa: RUF012


class Fsdp1Unsharded(Fsdp1):
    options = {"use_orig_params": True, "sharding_strategy": fsdp.ShardingStrategy.NO_SHARD}  # noqa: RUF012


class Fsdp2(Plain):
    def wrap(self, model):
        mesh = mesh_of_all()
        for module in (*model.transformer.h, model):
            fsdp.fully_shard(module, mesh=mesh)
        return model


class Redundancy(Plain):
    def optimize(self):
        return ZeroRedundancyOptimizer(self.model.parameters(), torch.optim.AdamW, lr=0.01)


class Untied(Plain):
    def __init__(self, seed):
        super().__init__(seed, tie_word_embeddings=False)


class StageOfGpt2(nn.Module):
    """It keeps some of the model's layers, under the model's own names."""

    def __init__(self, model, layers, is_first, is_last):
        super().__init__()
        whole = model.transformer
        parts = {"wte": whole.wte, "wpe": whole.wpe} if is_first else {}
        parts["h"] = nn.ModuleDict({str(at): whole.h[at] for at in layers})
        self.transformer = nn.ModuleDict(parts | ({"ln_f": whole.ln_f} if is_last else {}))
        self.lm_head = model.lm_head if is_last else None

    def forward(self, hidden):
        parts = self.transformer
        if "wte" in parts:
            hidden = parts.wte(hidden) + parts.wpe.weight[: hidden.shape[1]]
        for layer in parts.h.values():
            hidden = layer(hidden)
        return hidden if self.lm_head is None else self.lm_head(parts.ln_f(hidden))


class Pipeline(Untied):
    """`cuts` are the first layers of the later stages."""

    def __init__(self, seed, cuts=(1,)):
        self.bounds = 0, *cuts, 3
        super().__init__(seed)

    def wrap(self, model):
        rank, count = dist.get_rank(), dist.get_world_size()
        layers = range(*self.bounds[rank : rank + 2])
        self.inner = stage = StageOfGpt2(model, layers, rank == 0, rank == count - 1)
        given = torch.zeros(1, 8, 14, requires_grad=True) if rank else torch.zeros(1, 8).long()
        # Without examples, the first step would draw numbers to work them out.
        examples = {"input_args": (given,), "output_args": (stage(given),)}
        self.schedule = ScheduleGPipe(
            PipelineStage(stage, rank, count, torch.device("cpu"), **examples),
            2,
            loss_fn=lambda logits, tokens: nn.functional.cross_entropy(logits.mT, tokens),
        )
        return stage

    def backward(self):
        tokens = stacks.batch()["input_ids"]
        self.schedule.step(*[tokens] * (dist.get_rank() == 0), target=tokens)


SETUPS = {
    "fsdp1": Fsdp1,
    "fsdp1-own-parameters": Fsdp1WithOwnParameters,
    "fsdp1-unsharded": Fsdp1Unsharded,
    "redundancy": Redundancy,
    "pipeline": Pipeline,
}


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    return stacks.kill_and_resume(tmp_path_factory.mktemp("divisions"), SETUPS)


@pytest.mark.parametrize("name", SETUPS)
def test_a_killed_run_resumes_exactly_from_an_ordinary_snapshot(resumed, name):
    stacks.assert_is_an_ordinary_snapshot(resumed, name)


def test_moments_are_those_that_fsdp1_itself_gathers(resumed):
    assert run_on_ranks(2, compare_with_fsdp1, resumed) == [None] * 2


def compare_with_fsdp1(folder):
    """On a CPU, it mixes up the moments that it gathers from a module's own parameters."""
    (flat := Fsdp1(0)).step()
    theirs = fsdp.FullyShardedDataParallel.optim_state_dict(flat.model, flat.optimizer)["state"]
    for name in ("fsdp1", "fsdp1-own-parameters"):
        (stack := SETUPS[name](0)).step()
        with stack.checkpointer(folder / f"{name}-moments") as ck:
            ours = ck.store.load(ck.save().result(), root="optimizer/state")
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_three_ranks_restore_in_any_other_way(resumed):
    moves = {
        "to-own-parameters": ("fsdp1", Fsdp1WithOwnParameters),
        "to-flat": ("redundancy", Fsdp1),
        "to-fsdp2": ("fsdp1-own-parameters", Fsdp2),
        "to-redundancy": ("fsdp1", Redundancy),
        "to-three-stages": ("pipeline", functools.partial(Pipeline, cuts=(1, 2))),
    }
    stacks.carry_over(resumed, 3, moves)


def test_as_many_ranks_restore_other_stages(resumed):
    moves = {
        "to-other-stages": ("pipeline", functools.partial(Pipeline, cuts=(2,))),
        "to-no-stages": ("pipeline", Untied),
        "back-to-stages": ("to-no-stages", Pipeline),
    }
    stacks.carry_over(resumed, 2, moves)


def test_one_process_counts_each_parameter_s_steps_apart(resumed):
    model = stacks.gpt2(5)
    optimizer = torch.optim.AdamW(model.parameters())
    objects = {"model": model, "optimizer": optimizer}
    Checkpointer(resumed / "fsdp1", objects).restore(strict=False)
    model(**stacks.batch()).loss.backward()
    optimizer.step()
    assert {int(slots["step"]) for slots in optimizer.state.values()} == {stacks.STEPS + 1}


def experts_on(meshes, fill):
    """A rank has only the experts whose mesh it is in."""
    made = {name: DeviceMesh("cpu", ranks) for name, ranks in meshes.items()}
    experts = {
        name: distribute_tensor(fill(name), mesh, [Shard(0)], src_data_rank=None)
        for name, mesh in made.items()
        if mesh.get_coordinate() is not None
    }
    return nn.ModuleDict({"experts": nn.ParameterDict(experts)})


def expert_values(name):
    return torch.arange(15.0).view(5, 3) + ord(name)


def move_experts(path):
    def objects(meshes, fill):
        model = experts_on(meshes, fill)
        loose = {name: each.detach() * 2 for name, each in model.experts.items()}
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters()), "loose": loose}

    saved = objects({"a": [0, 1], "b": [2, 3]}, expert_values)
    for expert in saved["model"].parameters():
        expert.grad = torch.zeros_like(expert)
    saved["optimizer"].step()
    live = objects({"b": [0, 1, 2], "a": [3]}, lambda name: torch.zeros(5, 3))
    with Checkpointer(path, saved) as ck:
        ck.save()
    with Checkpointer(path, live) as ck:
        status = ck.restore()
    ((name, expert),) = live["model"].experts.items()
    assert_same(gathered(expert), expert_values(name))
    assert_same(gathered(live["loose"][name]), 2 * expert_values(name))
    return status.unexpected, int(live["optimizer"].state[expert]["step"])


def test_experts_on_separate_meshes_move_to_other_meshes(store):
    assert run_on_ranks(4, move_experts, store.path) == [([], 1)] * 4
    assert_same(stacks.weights_in(store.path), {f"experts.{n}": expert_values(n) for n in "ab"})


def layers(names):
    model = nn.ModuleDict({name: nn.BatchNorm1d(2) for name in names})
    for name, layer in model.items():
        layer.bias.data += ord(name)
        layer.running_mean += dist.get_rank() if dist.is_initialized() else 0
    return model


def divide_by_names(path):
    rank = dist.get_rank()
    own = "ab"[rank]
    saved = {"model": layers(own + "c"), f"stage_{own}": layers("x")}
    for parameter in saved["model"].parameters():
        parameter.grad = torch.ones(2)
    with Checkpointer(path, saved, grads=True) as ck:
        ck.save()
    other = "ba"[rank]
    live = {"model": layers(other + "c"), f"stage_{other}": layers("x")}
    with Checkpointer(path, live) as ck:
        ck.restore()
    means = [live["model"][name].running_mean[0].item() for name in (other, "c")]
    assert means == [1 - rank, rank]
    assert live[f"stage_{other}"].x.running_mean[0] == 1 - rank

    with Checkpointer(path, {"model": layers("ac"), "stage_a": layers("x")}) as ck:
        with pytest.raises(ckptdb.NotFoundError, match=r"has 'model/b\.weight'.*no place"):
            ck.restore()
        assert "stage_b" in ck.restore(strict=False).unexpected


def test_a_name_is_unexpected_only_if_no_rank_has_a_place_for_it(store):
    assert run_on_ranks(2, divide_by_names, store.path) == [None] * 2
    whole = {"model": layers("abc"), "stage_a": layers("x"), "stage_b": layers("x")}
    Checkpointer(store.path, whole).restore()
    assert [each.running_mean[0] for each in whole["model"].values()] == [0, 1, 0]
    with pytest.raises(ckptdb.InvalidArgumentError, match="'grad' differed"):
        Checkpointer(store.path, whole, grads=True).restore()


def scheduled(*names):
    """Each layer is a group with a rate of its own."""
    model = layers(names)
    groups = [{"params": model[name].parameters(), "lr": ord(name)} for name in names]
    optimizer = torch.optim.SGD(groups)
    parts = [lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step) for _ in range(2)]
    scheduler = lr_scheduler.SequentialLR(optimizer, parts, [100])
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def rates_after_a_step(objects):
    objects["optimizer"].step()
    objects["scheduler"].step()
    return [group["lr"] for group in objects["optimizer"].param_groups]


def move_scheduled_stages(path):
    rank = dist.get_rank()
    rates_after_a_step(saved := scheduled(*["a", "cb"][rank]))
    with Checkpointer(path, saved) as ck:
        ck.save()
    for names in (["a", "cb"][rank], ["bc", "a"][rank], ["ca", "b"][rank]):
        with Checkpointer(path, live := scheduled(*names)) as ck:
            ck.restore()
        assert rates_after_a_step(live) == [ord(name) / 4 for name in names]


def test_a_scheduler_s_rates_follow_their_groups_to_other_ranks(store):
    assert run_on_ranks(2, move_scheduled_stages, store.path) == [None] * 2
    Checkpointer(store.path, whole := scheduled(*"bac")).restore()
    assert rates_after_a_step(whole) == [ord(name) / 4 for name in "bac"]


def test_a_scheduler_follows_reordered_groups_or_is_refused(store):
    rates_after_a_step(saved := scheduled(*"ab"))
    Checkpointer(store, saved).save().result()
    Checkpointer(store, live := scheduled(*"ba")).restore()
    assert rates_after_a_step(live) == [ord(name) / 4 for name in "ba"]
    saved["scheduler"].floors = [1, 2]
    Checkpointer(store, saved).save().result()
    with pytest.raises(ckptdb.InvalidArgumentError, match="not known how 'floors' follows"):
        Checkpointer(store, live).restore()


def with_a_tie(*names):
    model = nn.ModuleDict({name: nn.Embedding(2, 2) for name in names})
    model[names[-1]].weight = model[names[0]].weight
    nn.init.ones_(weight := model[names[0]].weight)
    weight.grad = torch.full((2, 2), 3.0)
    return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}


def moments_of(objects):
    return list(objects["optimizer"].state.values())


def divide_a_tie(path):
    with Checkpointer(path, stage := with_a_tie(["wte", "head"][dist.get_rank()])) as ck:
        ck.restore()
        ck.save()
    return moments_of(stage)


def test_each_stage_with_a_copy_of_a_tie_gets_its_moments_and_gives_them_back(store):
    (saved := with_a_tie("wte", "head"))["optimizer"].step()
    with Checkpointer(store, saved) as ck:
        ck.save()
    assert_same(run_on_ranks(2, divide_a_tie, store.path), [moments_of(saved)] * 2)
    Checkpointer(store, live := with_a_tie("wte", "head")).restore()
    assert_same(moments_of(live), moments_of(saved))


def refusals(path):
    rank = dist.get_rank()

    def fails(error, cause, objects, **options):
        with pytest.raises(error, match=cause), Checkpointer(path, objects, **options) as ck:
            ck.save().result()

    shapes = r"disagree on 'model/weight', which is float32 \[2\] on rank 0 and float32 \[3\]"
    fails(ckptdb.InvalidArgumentError, shapes, {"model": nn.LayerNorm(2 + rank)})
    sharded = distribute_tensor(torch.ones(4), mesh_of_all(), [Shard(0)])
    fails(ckptdb.InvalidArgumentError, "model/w[01]", {"model": {f"w{rank}": sharded}})

    stack = Fsdp1(0)
    with pytest.raises(ckptdb.UnsupportedError, match="grads=True"):
        Checkpointer(path, stack.objects, grads=True)
    for inner in (stack.inner, stack.inner.transformer.wpe, Fsdp1WithOwnParameters(0).inner):
        with pytest.raises(ckptdb.UnsupportedError, match="give the outermost"):
            Checkpointer(path, {"model": inner})
    early = ZeroRedundancyOptimizer(
        layers("a").parameters(), torch.optim.SGD, overlap_with_ddp=True
    )
    with pytest.raises(ckptdb.UnsupportedError, match="overlap_with_ddp"):
        Checkpointer(path, {"optimizer": early})
    if rank == 0:
        fails(ckptdb.UnsupportedError, "partitioned across ranks", stack.objects, distributed=False)
    stack.step()
    next(iter(stack.optimizer.state.values()))["blocks"] = torch.ones(7)
    fails(ckptdb.UnsupportedError, "AdamW keeps 'blocks' of 'optimizer'", stack.objects)


def test_what_cannot_be_saved_rightly_is_refused_by_name(store):
    assert run_on_ranks(2, refusals, store.path) == [None] * 2
    assert store.snapshots() == []


def load_into_fsdp1(path):
    stack, source = Fsdp1(0), stacks.gpt2(1)
    stack.step()
    snap = ckptdb.open(path).snapshot()
    ckptdb.torch.load_module(stack.model, snap, cast=True)
    tokens = torch.arange(8)[None]
    assert_same(stack.model.eval()(tokens).logits, source.half().float().eval()(tokens).logits)
    with pytest.raises(ckptdb.UnsupportedError, match="cannot be mapped"):
        ckptdb.torch.load_module(stack.model, snap, mmap=True)


def test_fsdp1_starts_from_other_weights(store):
    store.save({"model": stacks.gpt2(1).half().state_dict()})
    assert run_on_ranks(2, load_into_fsdp1, store.path) == [None] * 2


def lose_a_stage(path):
    with Checkpointer(path, {"model": layers("ab"[dist.get_rank()])}) as ck:
        ck.save(1).result()
        if dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return ck.save(2).exception() is not None


def test_a_stage_that_dies_fails_the_save_and_publishes_nothing(store):
    assert run_on_ranks(2, lose_a_stage, store.path) == [True, KILLED]
    assert [info.step for info in store.snapshots()] == [1]


def test_any_run_of_items_is_a_few_boxes():
    draw = random.Random(0)
    for _ in range(300):
        shape = [draw.randint(1, 4) for _ in range(draw.randint(0, 4))]
        start, stop = sorted(draw.randint(0, math.prod(shape)) for _ in range(2))
        items, boxes = (
            torch.arange(math.prod(shape)).view(shape),
            list(boxes_in(shape, start, stop)),
        )
        cut = (items[tuple(map(lambda at, n: slice(at, at + n), *box))] for box in boxes)
        found = itertools.chain.from_iterable(each.flatten().tolist() for each in cut)
        assert list(found) == list(range(start, stop))
        assert len(boxes) <= max(1, 2 * len(shape) - 1)
