"""ckptdb beside its oracles: torch.save with load_state_dict, and save_pretrained."""

import copy
import io

import accelerate
import pytest
import torch
import transformers
import zoo
from helpers import assert_same, run_command
from safetensors.torch import load_file
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.utils import parametrizations, prune
from torch.optim import lr_scheduler, swa_utils

import ckptdb
from ckptdb.torch import Checkpointer

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]


def states_of(objects):
    return copy.deepcopy({name: each.state_dict() for name, each in objects.items()})


def check_both_ways(store, build, step):
    """Carries a run into fresh objects each way. They must agree after each of three more steps."""
    source = build(0)
    for _ in range(3):
        step(**source)
    torch.save(states_of(source), file := io.BytesIO())
    Checkpointer(store, source).save().result()
    random_state = torch.get_rng_state()

    theirs = build(1)
    for name, state in torch.load(io.BytesIO(file.getvalue()), weights_only=False).items():
        theirs[name].load_state_dict(state)
    torch.set_rng_state(random_state)
    expected = [(step(**theirs), states_of(theirs)) for _ in range(3)]

    ours = build(2)
    Checkpointer(store, ours).restore()
    assert_same([(step(**ours), states_of(ours)) for _ in range(3)], expected)
    assert not torch.equal(expected[0][0], expected[2][0])


def net(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.BatchNorm1d(4), nn.Linear(4, 4))


def step_once(model, optimizer, loss_of=lambda model: model(torch.randn(5, 4)).square().mean()):
    def closure():
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        return loss

    return optimizer.step(closure).detach()


class WithMasters(torch.optim.AdamW):
    """It steps copies of the parameters, which are in no module."""

    def __init__(self, parameters):
        self.weights = list(parameters)
        self.masters = [each.detach().double() for each in self.weights]
        super().__init__(self.masters)

    def step(self, closure):
        loss = closure()
        for weight, master in zip(self.weights, self.masters, strict=True):
            master.grad, weight.grad = weight.grad.double(), None
        super().step()
        for weight, master in zip(self.weights, self.masters, strict=True):
            weight.data.copy_(master)
        return loss

    def state_dict(self):
        return {"inner": super().state_dict(), "masters": self.masters}

    def load_state_dict(self, state):
        super().load_state_dict(state["inner"])
        for master, saved in zip(self.masters, state["masters"], strict=True):
            master.copy_(saved)


class WithSmallFiles(torch.optim.RMSprop):
    """It saves its moments in half precision, and widens them again."""

    def state_dict(self):
        state = copy.deepcopy(super().state_dict())
        for slots in state["state"].values():
            slots["square_avg"] = slots["square_avg"].bfloat16()
        return state

    def load_state_dict(self, state):
        super().load_state_dict(state)
        for slots in self.state.values():
            slots["square_avg"] = slots["square_avg"].float()


@pytest.mark.parametrize("kind", [WithMasters, WithSmallFiles])
def test_optimizers_with_a_protocol_of_their_own(store, kind):
    def build(seed):
        return {"model": (model := net(seed)), "optimizer": kind(model.parameters())}

    check_both_ways(store, build, step_once)


def with_adam(model):
    return {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), lr=0.01)}


@pytest.mark.parametrize("name", zoo.NAMES)
def test_architectures(store, name):
    batch = zoo.build(name, 0)[1]
    check_both_ways(
        store,
        lambda seed: with_adam(zoo.build(name, seed)[0]),
        lambda model, optimizer: step_once(model, optimizer, lambda each: each(**batch()).loss),
    )


def subclasses_in(module, base):
    kinds = (each for name, each in vars(module).items() if name[0] != "_")
    return [
        each
        for each in kinds
        if isinstance(each, type) and issubclass(each, base) and each is not base
    ]


@pytest.mark.parametrize("kind", subclasses_in(torch.optim, torch.optim.Optimizer))
def test_optimizers(store, kind):
    is_sparse = kind is torch.optim.SparseAdam

    def build(seed):
        model = net(seed)
        model = nn.Embedding(4, 4, sparse=True) if is_sparse else model
        options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(kind.__name__, {})
        chosen = [p for p in model.parameters() if p.dim() == 2 or kind.__name__ != "Muon"]
        return {"model": model, "optimizer": kind(chosen, lr=0.01, **options)}

    def loss_of(model):
        return model(torch.randint(4, (3,)) if is_sparse else torch.randn(5, 4)).square().mean()

    check_both_ways(store, build, lambda model, optimizer: step_once(model, optimizer, loss_of))


class Decay:
    """An object, so that the scheduler saves its attributes."""

    def __init__(self):
        self.calls = 0

    def __call__(self, step):
        self.calls += 1
        return 0.9**self.calls


SCHEDULER_ARGUMENTS = {
    "ChainedScheduler": lambda o: [[lr_scheduler.LinearLR(o), lr_scheduler.StepLR(o, 2)]],
    "ConstantLR": lambda o: [o],
    "CosineAnnealingLR": lambda o: [o, 5],
    "CosineAnnealingWarmRestarts": lambda o: [o, 2, 2],
    "CyclicLR": lambda o: [o, 0.01, 0.1, 2],
    "ExponentialLR": lambda o: [o, 0.9],
    "LambdaLR": lambda o: [o, lambda step: 0.5**step],
    "LinearLR": lambda o: [o],
    "MultiStepLR": lambda o: [o, [1, 4]],
    "MultiplicativeLR": lambda o: [o, Decay()],
    "OneCycleLR": lambda o: [o, 0.1, 9],
    "PolynomialLR": lambda o: [o, 9],
    "ReduceLROnPlateau": lambda o: [o, "max", 0.5, 1],
    "SWALR": lambda o: [o, 0.1, 5],
    "SequentialLR": lambda o: [o, [lr_scheduler.LinearLR(o), lr_scheduler.StepLR(o, 1)], [4]],
    "StepLR": lambda o: [o, 2],
}


@pytest.mark.parametrize("rate", [float, torch.tensor])
@pytest.mark.parametrize(
    "kind", [*subclasses_in(lr_scheduler, lr_scheduler.LRScheduler), swa_utils.SWALR]
)
def test_schedulers(store, kind, rate):
    def build(seed):
        optimizer = torch.optim.AdamW((model := net(seed)).parameters(), lr=rate(0.01))
        scheduler = kind(*SCHEDULER_ARGUMENTS[kind.__name__](optimizer))
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    def step(model, optimizer, scheduler):
        loss = step_once(model, optimizer)
        scheduler.step(**{"metrics": loss.item()} if "Plateau" in kind.__name__ else {})
        return loss

    check_both_ways(store, build, step)


@pytest.mark.parametrize(
    "parametrize",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        parametrizations.orthogonal,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda layer: prune.random_unstructured(layer, "weight", 0.5),
    ],
)
def test_parametrizations(store, parametrize):
    def build(seed):
        parametrize((model := net(seed))[0])
        return with_adam(model)

    check_both_ways(store, build, step_once)


@pytest.mark.parametrize("average", [None, swa_utils.get_ema_multi_avg_fn(0.9)])
def test_averaged_models(store, average):
    def build(seed):
        model = net(seed)
        return with_adam(model) | {"ema": swa_utils.AveragedModel(model, multi_avg_fn=average)}

    def step(model, optimizer, ema):
        loss = step_once(model, optimizer)
        ema.update_parameters(model)
        return loss

    check_both_ways(store, build, step)


WRAPPERS = {
    "compile": lambda module: torch.compile(module, backend="eager"),
    "DDP": nn.parallel.DistributedDataParallel,
    "DataParallel": nn.DataParallel,
    "checkpoint": checkpoint_wrapper,
}


@pytest.mark.parametrize("outer", WRAPPERS)
@pytest.mark.parametrize("inner", ["compile", "checkpoint"])
def test_wrappers(store, process_group, outer, inner):
    def build(seed):
        model = net(seed)
        model[0] = WRAPPERS[inner](model[0])
        return with_adam(WRAPPERS[outer](model))

    check_both_ways(store, build, step_once)
    state, plain = store.load(), net(0)
    assert list(state["model"]) == list(plain.state_dict())
    assert state["model"]._metadata == plain.state_dict()._metadata
    assert list(state["optimizer"]["state"]) == list(dict(plain.named_parameters()))


def test_what_accelerate_has_prepared(store):
    def build(seed):
        objects = with_adam(net(seed))
        objects["scheduler"] = lr_scheduler.StepLR(objects["optimizer"], 2)
        prepared = accelerate.Accelerator(cpu=True).prepare(*objects.values())
        return dict(zip(objects, prepared, strict=True))

    def step(model, optimizer, scheduler):
        optimizer.zero_grad()
        (loss := model(torch.randn(5, 4)).square().mean()).backward()
        optimizer.step()
        scheduler.step()
        return loss.detach()

    check_both_ways(store, build, step)
    plain = with_adam(net(3))
    assert Checkpointer(store, plain).restore(strict=False).unexpected == ["scheduler"]


def trained(model, batch, folder):
    columns = batch()
    rows = [{key: column[at] for key, column in columns.items()} for at in range(2)]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=1,
        learning_rate=0.1,
        use_cpu=True,
        disable_tqdm=True,
        remove_unused_columns=False,
    )
    ckptdb.transformers.Trainer(model, arguments, train_dataset=rows).train()
    return folder / "checkpoint-1"


def files_in(folder):
    return {str(p.relative_to(folder)): p for p in sorted(folder.rglob("*")) if p.is_file()}


def assert_exports_as_it_saves(model, checkpoint, folder):
    model.save_pretrained(folder / "theirs")
    run_command("export", checkpoint, folder / "ours")
    ours, theirs = files_in(folder / "ours"), files_in(folder / "theirs")
    assert list(ours) == list(theirs)
    for name in theirs:
        if name.endswith(".safetensors"):
            assert_same(*(sorted(load_file(each[name]).items()) for each in (ours, theirs)))
        else:
            assert ours[name].read_text() == theirs[name].read_text()


@pytest.mark.parametrize("name", zoo.NAMES)
def test_an_export_is_what_save_pretrained_writes(tmp_path, name):
    model, batch = zoo.build(name, 0)
    checkpoint = trained(model, batch, tmp_path / "run")
    assert_exports_as_it_saves(model, checkpoint, tmp_path)
    names = ckptdb.transformers.snapshot_of(checkpoint).names()
    has_computed_weights = name in ("NomicBertForMaskedLM", "prompts")
    assert any(each.startswith("checkpointer/") for each in names) == has_computed_weights


def test_each_of_several_adapters_is_exported(tmp_path):
    model, batch = zoo.build("LoRA", 0)
    model.add_adapter("second", zoo.ADAPTERS["DoRA"]())
    assert_exports_as_it_saves(model, trained(model, batch, tmp_path / "run"), tmp_path)
    assert (tmp_path / "ours/second/adapter_model.safetensors").exists()


def test_an_adapter_that_transformers_added_is_exported(tmp_path):
    model, batch = zoo.build("LlamaForCausalLM", 0)
    model.add_adapter(zoo.ADAPTERS["DoRA"]())
    assert_exports_as_it_saves(model, trained(model, batch, tmp_path / "run"), tmp_path)
    assert (tmp_path / "ours/adapter_model.safetensors").exists()


def test_an_export_follows_an_edit_into_the_experts(tmp_path):
    model, batch = zoo.build("MixtralForCausalLM", 0)
    checkpoint = trained(model, batch, tmp_path / "run")
    name = "model.layers.0.mlp.experts.gate_up_proj"
    with ckptdb.open(checkpoint, "a").edit() as tx:
        tx[f"model/{name}"][1] += 1
    model.get_parameter(name).data[1] += 1
    assert_exports_as_it_saves(model, checkpoint, tmp_path)
