"""A restore beside what load_state_dict would do, for objects with ways of their own."""

import argparse
import collections
import copy
import dataclasses
import enum
import multiprocessing
import signal
import subprocess
import types

import accelerate
import numpy
import pytest
import torch
from helpers import assert_same, files_of, python_command, run_python
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.optim import lr_scheduler
from torch.testing._internal.two_tensor import TwoTensor

import ckptdb
from ckptdb.torch import Checkpointer, load_module

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture
def carry(store):
    def save_and_restore(saved, live, **options):
        Checkpointer(store, saved).save().result()
        return Checkpointer(store, live).restore(**options)

    return save_and_restore


@pytest.fixture(params=["restore", "load_module", "mapped"])
def load(request, store):
    """Each way to load a module."""

    def save_and_load(saved, live):
        snap = store.snapshot(Checkpointer(store, {"model": saved}).save().result())
        if request.param == "restore":
            Checkpointer(store, {"model": live}).restore()
        else:
            load_module(live, snap, mmap=request.param == "mapped")
        return live

    return save_and_load


@pytest.fixture(scope="module")
def lazy():
    """A device other than the CPU, whose tensors have no address."""
    import torch._lazy.ts_backend

    if not torch._C._dispatch_has_kernel_for_dispatch_key("aten::empty.memory_format", "Lazy"):
        torch._lazy.ts_backend.init()
    return torch.device("lazy", 0)


def stepped(model, kind=torch.optim.Adam):
    optimizer = kind(model.parameters())
    model(torch.randn(3, 2)).square().sum().backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer}


def rotary(base, length=4, device="cpu"):
    module = nn.Linear(2, 2)
    frequencies = base ** -torch.arange(float(length), device=device)
    module.register_buffer("frequencies", frequencies, persistent=False)
    return module


@pytest.mark.parametrize("length", [4, 8])
def test_a_non_persistent_buffer_keeps_its_live_values(load, length):
    longer = load(rotary(10.0), rotary(500.0, length))
    assert_same(longer.frequencies, rotary(500.0, length).frequencies)


def test_a_non_persistent_buffer_may_come_and_go(load):
    unset = rotary(10.0)
    unset.frequencies = None
    assert load(rotary(10.0), unset).frequencies is None
    assert not hasattr(load(rotary(10.0), nn.Linear(2, 2)), "frequencies")
    assert_same(load(nn.Linear(2, 2), rotary(5.0)).frequencies, rotary(5.0).frequencies)


def test_a_buffer_on_meta_is_filled(load):
    live = load(rotary(10.0), rotary(500.0, device="meta"))
    assert_same(live.frequencies, rotary(10.0).frequencies)
    assert "frequencies" not in live.state_dict()


def test_an_export_has_no_non_persistent_buffer(store, tmp_path):
    from safetensors.torch import load_file

    snap = store.snapshot(Checkpointer(store, {"model": rotary(10.0)}).save().result())
    ckptdb.export_file(snap, tmp_path / "weights.safetensors")
    assert sorted(load_file(tmp_path / "weights.safetensors")) == ["bias", "weight"]


@pytest.mark.parametrize("is_trained", [True, False])
def test_requires_grad_stays_as_it_is(load, is_trained):
    saved, live = (nn.Linear(2, 2).requires_grad_(each) for each in (not is_trained, is_trained))
    assert load(saved, live).weight.requires_grad == is_trained


class Version1(nn.Linear):
    _version = 1


class Version2(nn.Linear):
    """It keeps its weight transposed, and its bias negated."""

    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *others):
        if metadata["version"] == 1:
            state[f"{prefix}weight"] = state[f"{prefix}weight"].T
            state[f"{prefix}bias"].neg_()
        super()._load_from_state_dict(state, prefix, metadata, *others)


@pytest.mark.parametrize("wrap", [lambda module: module, checkpoint_wrapper, torch.compile])
@pytest.mark.parametrize("rows", [2, 3])
def test_a_module_migrates_from_the_version_that_was_saved(load, wrap, rows):
    old, new, newer = Version1(2, rows), Version2(rows, 2), Version2(rows, 2)
    old.bias.data = torch.randn(2)
    load(nn.Sequential(old), nn.Sequential(wrap(new)))
    load(nn.Sequential(wrap(new)), nn.Sequential(newer))
    for each in (new, newer):
        assert_same([each.weight.data, each.bias.data], [old.weight.data.T, -old.bias.data])


def test_a_hook_may_swap_two_entries(load):
    def swap(module, state, prefix, *others):
        state["0.bias"], state["1.bias"] = state["1.bias"], state["0.bias"]

    saved, live = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2))
    live.register_load_state_dict_pre_hook(swap)
    load(saved, live)
    assert_same([live[0].bias, live[1].bias], [saved[1].bias, saved[0].bias])


def test_a_hook_may_rename_and_the_optimizer_follows(carry, load):
    old = stepped(nn.utils.weight_norm(nn.Linear(2, 2)))
    new = stepped(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)))
    carry(old, new)
    assert_same(*(each["optimizer"].state_dict()["state"] for each in (new, old)))
    other = load(old["model"], nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)))
    for model in (new["model"], other):
        assert_same(model(torch.ones(2)), old["model"](torch.ones(2)))


def test_a_hook_may_add_a_key_or_excuse_one(load):
    def add(module, state, prefix, *others):
        state.setdefault(f"{prefix}bias", torch.ones(2))

    added, excused = nn.Linear(2, 2), nn.Linear(2, 2)
    added.register_load_state_dict_pre_hook(add)
    excused.register_load_state_dict_post_hook(lambda _, keys: keys.missing_keys.clear())
    saved, bias = nn.Linear(2, 2, bias=False), excused.bias.detach().clone()
    assert load(saved, added).bias.tolist() == [1, 1]
    assert_same([load(saved, excused).weight, excused.bias.data], [saved.weight, bias])


def test_an_overridden_load_state_dict_is_used(load):
    class Renamed(nn.Sequential):
        def load_state_dict(self, state, *others, **options):
            state = {f"0.{key}": value for key, value in state.items()}
            return super().load_state_dict(state, *others, **options)

    saved = nn.Linear(2, 2)
    assert_same(load(saved, Renamed(nn.Linear(2, 2)))[0].weight, saved.weight)


class Delegating(nn.Module):
    """Its methods take no options, and report nothing."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def state_dict(self):
        return self.inner.state_dict()

    def load_state_dict(self, state):
        self.inner.load_state_dict(state)


class Nesting(Delegating):
    def state_dict(self):
        return {"net": self.inner.state_dict()}

    def load_state_dict(self, state, strict=True):
        return self.inner.load_state_dict(state["net"], strict)


@pytest.mark.parametrize("kind", [Delegating, Nesting])
def test_a_loader_that_delegates_loads_all_or_nothing(carry, store, kind):
    saved, live = {"model": kind(nn.Linear(2, 2))}, kind(nn.Linear(2, 2))
    carry(saved, {"model": live})
    assert_same(live.state_dict(), saved["model"].state_dict())
    other = kind(nn.Linear(2, 2, bias=False))
    before = copy.deepcopy(other.state_dict())
    for attempt in (carry, lambda *_: load_module(other, store.snapshot())):
        with pytest.raises(ckptdb.InvalidArgumentError, match=r"Unexpected.*bias"):
            attempt(saved, {"model": other})
        assert_same(other.state_dict(), before)


def test_a_parameter_with_memory_is_filled_in_place_beside_one_on_meta(store):
    saved = nn.Sequential(nn.BatchNorm1d(2), nn.BatchNorm1d(2))
    live = nn.Sequential(nn.BatchNorm1d(2), nn.BatchNorm1d(2, device="meta"))
    weight, saved[0].weight.data = live[0].weight, torch.rand(2)
    load_module(live, store.snapshot(store.save({"model": saved.state_dict()})))
    assert live[0].weight is weight
    assert_same(live.state_dict(), saved.state_dict())


@pytest.mark.parametrize("last", [nn.LayerNorm(2), nn.BatchNorm1d(3)], ids=["names", "shape"])
def test_a_module_whose_loader_refuses_is_left_as_it_was(load, last):
    live = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    before, weight = copy.deepcopy(live.state_dict()), live[0].weight
    with pytest.raises((ckptdb.NotFoundError, ckptdb.InvalidArgumentError), match="running_mean"):
        load(nn.Sequential(nn.Linear(2, 2), last), live)
    assert_same(live.state_dict(), before)
    assert live[0].weight is weight


def test_a_trial_is_taken_back_if_another_object_does_not_fit(carry):
    live = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))
    before = copy.deepcopy(live.state_dict())
    with pytest.raises(ckptdb.NotFoundError, match="lacks 'epoch'"):
        carry({"model": nn.utils.weight_norm(nn.Linear(2, 2))}, {"model": live, "epoch": 0})
    assert_same(live.state_dict(), before)


class Scaled(nn.Linear):
    """As in bitsandbytes, the scale is no parameter, and a module may have none until it loads."""

    def __init__(self, scale):
        super().__init__(2, 2)
        self.scale = scale

    def _save_to_state_dict(self, state, prefix, keep_vars):
        super()._save_to_state_dict(state, prefix, keep_vars)
        if self.scale is not None:
            state[f"{prefix}weight.scale"] = self.scale.detach()


class ScaledWithALoader(Scaled):
    def _load_from_state_dict(self, state, prefix, *others):
        self.scale = state.pop(f"{prefix}weight.scale")
        super()._load_from_state_dict(state, prefix, *others)


@pytest.mark.parametrize(
    ("kind", "has_scale"), [(Scaled, True), (ScaledWithALoader, True), (ScaledWithALoader, False)]
)
def test_keys_that_no_parameter_has_are_carried(load, kind, has_scale):
    saved = kind(torch.rand(2))
    assert_same(load(saved, kind(torch.zeros(2) if has_scale else None)).scale, saved.scale)


def test_a_key_that_cannot_be_carried_is_named(carry):
    class Computed(Scaled):
        def _save_to_state_dict(self, state, prefix, keep_vars):
            super()._save_to_state_dict(state, prefix, keep_vars)
            state[f"{prefix}weight.scale"] = 2 * self.scale

    with pytest.raises(ckptdb.NotFoundError, match=r"did not take 'model/weight\.scale'"):
        carry({"model": Computed(torch.ones(2))}, {"model": Computed(torch.zeros(2))})


def test_a_run_may_gain_or_lose_activation_checkpointing(carry):
    def build(wrap):
        return stepped(wrap(nn.Sequential(wrap(nn.Linear(2, 2)))))

    for wraps in [
        (checkpoint_wrapper, lambda module: module),
        (lambda module: module, checkpoint_wrapper),
    ]:
        saved, live = map(build, wraps)
        carry(saved, live)
        for part in (lambda o: o["model"].state_dict(), lambda o: o["optimizer"].state_dict()):
            assert_same(part(live), part(saved))


class Lookahead(torch.optim.Optimizer):
    """Its state_dict has the inner one's, a count, and slow weights by their very parameters."""

    def __init__(self, parameters):
        self.inner = torch.optim.Adam(parameters)
        self.param_groups, self.slow, self.count = self.inner.param_groups, {}, 0

    def step(self):
        self.inner.step()
        self.count += 1
        self.slow = {each: each.detach() / 2 for each in self.param_groups[0]["params"]}

    def state_dict(self):
        return {"inner": self.inner.state_dict(), "slow": self.slow, "count": self.count}

    def load_state_dict(self, state):
        self.inner.load_state_dict(state["inner"])
        self.slow, self.count = state["slow"], state["count"]


def test_an_optimizer_with_a_state_dict_of_its_own(carry):
    saved, model = stepped(nn.Linear(2, 2), Lookahead), nn.Linear(2, 2)
    carry(saved, {"model": model, "optimizer": (live := Lookahead(model.parameters()))})
    assert_same([live.count, live.slow[model.bias]], [1, saved["model"].bias.detach() / 2])
    assert_same(live.inner.state_dict(), saved["optimizer"].inner.state_dict())
    with pytest.raises(ckptdb.InvalidArgumentError, match="'bias' is where 'weight' was"):
        carry(saved, {"model": model, "optimizer": Lookahead([model.bias, model.weight])})


class WarmUp(lr_scheduler.LinearLR):
    def __init__(self, optimizer, after):
        self.phases = [types.SimpleNamespace(name="decay"), after]
        if after is not None:
            after.before = self
        super().__init__(optimizer)


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_scheduler_that_holds_a_scheduler(carry, is_listed):
    def build(has_next=True):
        objects = stepped(nn.Linear(2, 2))
        after = lr_scheduler.StepLR(objects["optimizer"], 3)
        objects["scheduler"] = WarmUp(objects["optimizer"], after if has_next else None)
        return objects | ({"after": after} if is_listed else {}), after

    (saved, saved_after), (live, after) = build(), build()
    saved_after.last_epoch = 7
    carry(saved, live)
    assert live["scheduler"].phases[1] is after
    assert (after.last_epoch, after.optimizer, after.before) == (
        7,
        live["optimizer"],
        live["scheduler"],
    )
    with pytest.raises(ckptdb.InvalidArgumentError, match="'scheduler' was saved holding"):
        carry(saved, build(has_next=False)[0])


def pair(*shape):
    return TwoTensor(torch.rand(shape), torch.rand(shape))


def test_subclasses_with_inner_tensors_as_objects_weights_and_moments(carry, store):
    def build():
        model = nn.Linear(2, 2)
        model.weight = nn.Parameter(pair(2, 2))
        nested = TwoTensor(pair(3), pair(3))
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters()), "pair": nested}

    saved, live = build(), build()
    saved["optimizer"].state[saved["model"].bias] = {"step": torch.tensor(1.0), "exp_avg": pair(2)}
    weight, inner = live["model"].weight, live["pair"].b.a
    carry(saved, live)
    assert live["model"].weight is weight
    assert_same([inner, weight.b], [saved["pair"].b.a, saved["model"].weight.b])
    moments = [each["optimizer"].state[each["model"].bias]["exp_avg"] for each in (live, saved)]
    assert_same(*([type(each), each.a, each.b] for each in moments))
    assert isinstance(store.load(root="model/weight"), nn.Parameter)
    assert ckptdb.open(store.path, framework="numpy").load(root="pair").b.a.shape == (3,)
    with pytest.raises(ckptdb.InvalidArgumentError, match="'pair' is now a TwoTensor"):
        carry({"pair": pair(3)}, {"pair": pair(4)})


def test_tensors_with_no_address_are_not_ties(store, lazy):
    first, second = (torch.full([4], value).to(lazy) for value in (1.0, 2.0))
    for save in (store.save, lambda state: store.save_async(state).result()):
        loaded = store.load(save([first, second, first]))
        assert [each[0] for each in loaded] == [1, 2, 1]
        assert loaded[0] is loaded[2]
    targets = [torch.zeros(4).to(lazy) for _ in range(3)]
    store.snapshot().load_into(targets)
    assert [each.cpu()[0] for each in targets] == [1, 2, 1]


def test_a_tensor_rate_returns_to_its_device(carry, lazy):
    def build(rate):
        model = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=torch.tensor(rate).to(lazy))
        return {"model": model, "optimizer": optimizer, "lr": lr_scheduler.StepLR(optimizer, 1)}

    carry(build(0.5), live := build(0.25))
    group = live["optimizer"].param_groups[0]
    for rate in (group["lr"], group["initial_lr"], *live["lr"].base_lrs):
        assert (rate.device.type, rate.item()) == ("lazy", 0.5)


def test_cuda_is_started_before_its_generators_are_set(carry, monkeypatch):
    """As it starts, CUDA applies the last seed after whatever else has been waiting."""
    device = types.SimpleNamespace(is_started=True, state=torch.tensor([7]), seed=torch.tensor([0]))

    def start():
        if not device.is_started:
            device.is_started, device.state = True, device.seed

    monkeypatch.setattr(torch.cuda, "init", start)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(
        torch.cuda, "is_initialized", lambda: not setattr(device, "is_started", False)
    )
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", lambda: [device.state])
    monkeypatch.setattr(torch.cuda, "set_rng_state_all", lambda s: setattr(device, "state", s[0]))
    carry({}, {})
    start()
    assert device.state == 7


@pytest.mark.parametrize(
    ("options", "stop"),
    [
        ({}, None),
        ({"generator": True}, None),
        ({"use_seedable_sampler": True}, None),
        ({"use_seedable_sampler": True}, 6),
        ({"use_seedable_sampler": True, "use_stateful_dataloader": True}, 4),
        ({"use_seedable_sampler": True, "use_stateful_dataloader": True}, 6),
        ({"use_seedable_sampler": True, "dispatch_batches": True}, None),
    ],
    ids=str,
)
def test_a_loader_that_accelerate_has_prepared_resumes(store, options, stop):
    """It is saved after `stop` batches, or else after the loop of the second epoch."""

    def run(seed, seen):
        torch.manual_seed(seed)
        settings = dict(options)
        generator = torch.Generator().manual_seed(seed) if settings.pop("generator", 0) else None
        settings = accelerate.DataLoaderConfiguration(**settings)
        loader = torch.utils.data.DataLoader(range(12), 4, shuffle=True, generator=generator)
        loader = accelerate.Accelerator(cpu=True, dataloader_config=settings).prepare(loader)
        ck = Checkpointer(store, {"loader": loader, "seen": seen})
        is_first = ck.restore().step is None
        while len(seen) < 12:
            for batch in loader:
                seen.append(batch.tolist())
                if is_first and len(seen) == stop:
                    ck.save()
            if is_first and stop is None and len(seen) == 6:
                ck.save()
        ck.wait()
        return seen

    assert run(0, []) == run(1, [])


def test_values_of_a_program_s_own_classes_are_refilled(carry):
    class Phase(enum.Enum):
        WARM = 1
        DECAY = 2

    @dataclasses.dataclass(frozen=True)
    class Score:
        loss: float = 9.0

    @dataclasses.dataclass
    class Progress:
        tokens: int = 0
        phase: Phase = Phase.WARM
        best: Score = dataclasses.field(default_factory=Score)
        last: torch.Tensor | None = None

    class Meter:
        def __init__(self, *values):
            self.window = collections.deque(values, 3)

    def build(progress, *values):
        totals = collections.defaultdict(list, {("loss", 1): list(values)} if values else {})
        options = argparse.Namespace(rate=len(values))
        return {"progress": progress, "meter": Meter(*values), "totals": totals, "options": options}

    saved = build(Progress(9, Phase.DECAY, Score(0.5), torch.ones(())), 1, 2)
    live = build(Progress(best=(default := Score())))
    held, window = dict(live), live["meter"].window
    carry(saved, live)
    assert all(live[name] is held[name] for name in held)
    assert (list(window), default) == ([1, 2], Score())
    assert live | {"meter": None} == saved | {"meter": None}


@dataclasses.dataclass
class Tally:
    best: object = torch.zeros(1)


@pytest.mark.parametrize("now", [None, torch.zeros(3), [torch.ones(1)] * 2, Tally.best])
@pytest.mark.parametrize(
    "then",
    [0.5, torch.ones(1), [torch.zeros(1)], collections.defaultdict(list, loss=[torch.ones(1)])],
)
def test_a_field_may_have_changed_its_type_or_shape(carry, then, now):
    live = Tally(now if now is Tally.best else copy.deepcopy(now))
    carry({"tally": Tally(then)}, {"tally": live})
    assert_same([live.best, Tally().best], [then, torch.zeros(1)])


def test_a_dict_of_tensors_keeps_its_type(carry):
    saved = {"seen": collections.defaultdict(list, a=torch.ones(1))}
    saved["best"] = nn.Linear(2, 2).state_dict()
    carry(saved, live := dict.fromkeys(saved))
    assert_same(live, saved)
    assert live["best"]._metadata == saved["best"]._metadata


def test_a_refill_keeps_a_tensor_s_aliases_and_never_writes_over_a_weight(carry):
    def build():
        model, total = nn.Linear(2, 2), torch.rand(2)
        views = types.SimpleNamespace(now=model.weight.data, best=model.weight.data, total=total)
        return {"model": model, "views": views}, total

    (saved, _), (live, total) = build(), build()
    saved["views"].best = torch.rand(2, 2)
    carry(saved, live)
    assert_same(vars(live["views"]), vars(saved["views"]))
    assert_same(live["model"].weight, saved["model"].weight)
    assert live["views"].now.data_ptr() == live["model"].weight.data_ptr()
    assert live["views"].total is total


def test_one_value_under_two_names_stays_one_if_it_was(carry):
    history = [1.0, float("nan")]
    for second, is_one in [(history, True), ([2.0], False)]:
        live = dict.fromkeys("ab", held := [])
        carry({"a": history, "b": second}, live)
        assert_same(live, {"a": history, "b": second})
        assert (live["a"] is held, live["b"] is held) == (True, is_one)


def test_a_live_class_serves_though_its_module_has_another_name(carry):
    def build(module, tokens):
        kind = dataclasses.make_dataclass("Progress", ["tokens", "stage"])
        kind.__module__ = module
        return kind(tokens, enum.Enum("Stage", "WARM DECAY", module=module)(tokens))

    live = build("imported", 1)
    stages = type(live.stage)
    carry({"progress": build("script", 2)}, {"progress": live})
    assert (live.tokens, live.stage) == (2, stages.DECAY)


class Projector:
    def __init__(self):
        self.basis = torch.rand(2)


def test_an_object_in_an_optimizer_s_state_is_rebuilt_once_its_class_is_registered(carry, store):
    saved, live = (stepped(nn.Linear(2, 2)) for _ in range(2))
    saved["optimizer"].state[saved["model"].weight]["projector"] = projector = Projector()
    carry(saved, live)
    with pytest.raises(AttributeError, match="register_type"):
        live["optimizer"].state[live["model"].weight]["projector"].project()
    ckptdb.register_type(Projector, "tests.Projector", vars, lambda fields: None)
    Checkpointer(store, live := stepped(nn.Linear(2, 2))).restore()
    found = live["optimizer"].state[live["model"].weight]["projector"]
    assert_same([type(found), found.basis], [Projector, projector.basis])


def test_a_dataclass_may_hold_the_objects_of_a_run(carry, store):
    @dataclasses.dataclass
    class Run:
        model: nn.Module
        optimizer: torch.optim.Optimizer
        step: int

    saved, live = (Run(**stepped(nn.Linear(2, 2)), step=step) for step in (5, 0))
    carry({"run": saved}, {"run": live})
    assert_same([live.step, live.model.weight], [5, saved.model.weight])
    assert_same(live.optimizer.state_dict(), saved.optimizer.state_dict())
    assert store.load(root="run").step == 5


def test_a_value_that_cannot_be_held_is_refused_at_the_call(store):
    objects = stepped(nn.Linear(2, 2))
    objects["optimizer"].param_groups[0]["clip"] = lambda gradient: gradient
    before = files_of(store.path)
    with pytest.raises(ckptdb.UnsupportedError, match=r"'optimizer/param_groups/0/clip'.*function"):
        Checkpointer(store, objects).save()
    assert files_of(store.path) == before


@pytest.mark.parametrize(
    ("saved", "both_sides"),
    [
        (
            {"model": nn.ModuleDict({"body": nn.Linear(2, 2)})},
            "'model/weight'.*'model/body.weight'",
        ),
        ({"net": nn.Linear(2, 2)}, "'model'.*'net'"),
    ],
)
def test_a_lenient_restore_that_matches_no_weight_is_an_error(carry, saved, both_sides):
    live = {"model": nn.Linear(2, 2), "epoch": 0}
    with pytest.raises(ckptdb.NotFoundError, match=both_sides):
        carry(saved | {"epoch": 3}, live, strict=False)
    assert live["epoch"] == 0


def test_another_module_that_matches_does_not_excuse_the_model(carry):
    saved, live = (
        {"model": model, "loss": nn.CrossEntropyLoss(torch.ones(3))}
        for model in (nn.Sequential(nn.Linear(2, 2)), nn.Linear(2, 2))
    )
    with pytest.raises(ckptdb.NotFoundError, match=r"model/weight.*model/0\.weight"):
        carry(saved, live, strict=False)


def test_a_lenient_restore_or_load_that_matches_no_name_is_an_error(carry, store):
    with pytest.raises(ckptdb.NotFoundError, match=r"'now'.*'then'"):
        carry({"then": torch.ones(1)}, {"now": torch.ones(1)}, strict=False)
    with pytest.raises(ckptdb.NotFoundError, match=r"'now'.*'then'"):
        store.snapshot().load_into({"now": torch.ones(1)}, strict=False)


JOB = """
    import sys, ckptdb
    with ckptdb.torch.Checkpointer(sys.argv[1], {}, keep_last=1, branch=sys.argv[2]) as ck:
        ck.restore()
        print(ck.save().result().id, flush=True)
        sys.stdin.read()
"""


@pytest.mark.parametrize("end", ["close", "die"])
def test_a_job_keeps_its_branch_until_it_ends(store, end):
    command = python_command(JOB, store.path, "main")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        theirs = int(job.stdout.readline())
        ck = Checkpointer(store, {}, keep_last=1)
        assert ck.restore().info.id == theirs
        for call in (ck.save, lambda: ck.rollback(theirs)):
            with pytest.raises(
                ckptdb.ConflictError, match="another job is saving to the branch 'main'"
            ):
                call()
        ck.save(branch="other").result()
        assert store.branches()["main"] == theirs
        job.send_signal(signal.SIGKILL) if end == "die" else job.stdin.close()
    assert ck.save().result().id == store.branches()["main"]


def test_closing_frees_the_branch_though_a_forked_worker_lives_on(store):
    with Checkpointer(store, {}) as ck:
        ck.save().result()
        worker = multiprocessing.get_context("fork").Process(target=signal.pause)
        worker.start()
    try:
        assert run_python(JOB, store.path, "main", input="") == "2\n"
    finally:
        worker.kill()


@pytest.mark.parametrize("make", [lambda: torch.rand(3), lambda: nn.Linear(2, 2)])
def test_one_object_cannot_take_the_values_of_two(store, make):
    with ckptdb.torch.Checkpointer(store, {"a": make(), "b": make()}) as ck:
        ck.save()
    with ckptdb.torch.Checkpointer(store, dict.fromkeys("ab", make())) as ck:
        with pytest.raises(ckptdb.NotFoundError, match="has 'b', for which there is no place"):
            ck.restore()
        assert ck.restore(strict=False).unexpected == ["b"]
        ck.save().result()
        assert ck.restore().unexpected == []


@pytest.mark.parametrize(
    "mask",
    [torch.ones(5).expand(3, -1), numpy.frombuffer(bytes(8))],
    ids=["broadcast", "read-only"],
)
def test_what_cannot_be_filled_is_refused_before_any_change_and_stops_no_save(store, mask):
    weight = torch.zeros(3)
    with ckptdb.torch.Checkpointer(store, {"weight": weight, "mask": mask}) as ck:
        ck.save().result()
        weight += 1
        with pytest.raises(ckptdb.InvalidArgumentError, match="'mask': it is read-only or broad"):
            ck.restore()
        assert weight.tolist() == [1, 1, 1]
        assert ck.save().result().id == 2
