"""Libraries whose modules and optimizers have a state of their own kind, beside torch.save."""

import copy
import io

import bitsandbytes as bnb
import pytest
import schedulefree
import torch
import torchao.optim
from torch import nn
from torchao import quantization

import ckptdb
from ckptdb.torch import Checkpointer, load_module

pytestmark = pytest.mark.filterwarnings("ignore")
WIDTH = 128


def through_torch_save(saved, live):
    torch.save({name: each.state_dict() for name, each in saved.items()}, file := io.BytesIO())
    for name, state in torch.load(io.BytesIO(file.getvalue()), weights_only=False).items():
        live[name].load_state_dict(state)
    return live


def through_a_store(path, saved, live):
    with Checkpointer(path, saved) as ck:
        ck.save()
    with Checkpointer(path, live) as ck:
        ck.restore()
    return live


def net(seed, layer=nn.Linear):
    torch.manual_seed(seed)
    return nn.Sequential(layer(WIDTH, WIDTH), nn.Tanh(), layer(WIDTH, WIDTH))


def inputs():
    return torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(0))


def three_steps(model, optimizer):
    getattr(optimizer, "train", lambda: None)()
    for _ in range(3):
        model(inputs()).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return copy.deepcopy(model.state_dict())


@pytest.mark.parametrize(
    "optimize",
    [
        schedulefree.AdamWScheduleFree,
        schedulefree.SGDScheduleFree,
        lambda weights: schedulefree.ScheduleFreeWrapper(torch.optim.SGD(weights, lr=0.1)),
        torchao.optim.AdamW8bit,
        torchao.optim.AdamW4bit,
        torchao.optim.AdamWFp8,
        bnb.optim.AdamW8bit,
    ],
)
def test_an_optimizer_takes_the_same_steps(tmp_path, optimize):
    def objects(seed):
        model = net(seed)
        return {"model": model, "optimizer": optimize(model.parameters())}

    three_steps(**(saved := objects(0)))
    theirs, ours = (
        through_torch_save(saved, objects(1)),
        through_a_store(tmp_path, saved, objects(2)),
    )
    torch.testing.assert_close(three_steps(**ours), three_steps(**theirs), rtol=0, atol=0)


def with_torchao(config):
    def build(seed):
        quantization.quantize_(model := net(seed), config())
        return model

    return build


def with_bitsandbytes(layer, **options):
    return lambda seed: net(seed, lambda *shape: layer(*shape, **options)).to("cpu").eval()


@pytest.mark.parametrize(
    "build",
    [
        with_torchao(quantization.Int8WeightOnlyConfig),
        with_torchao(quantization.Int8DynamicActivationInt8WeightConfig),
        with_torchao(quantization.Float8WeightOnlyConfig),
        with_torchao(quantization.IntxWeightOnlyConfig),
        with_bitsandbytes(bnb.nn.Linear8bitLt, has_fp16_weights=False),
        with_bitsandbytes(bnb.nn.LinearNF4, compress_statistics=False),
        with_bitsandbytes(bnb.nn.LinearNF4),
    ],
)
def test_a_quantized_model_gives_the_same_outputs(tmp_path, build):
    saved, loaded = build(0), build(2)
    restored = through_a_store(tmp_path, {"model": saved}, {"model": build(1)})["model"]
    load_module(loaded, ckptdb.open(tmp_path).snapshot())
    for model in (restored, loaded):
        assert torch.equal(model(inputs()), saved(inputs()))


def test_a_model_on_meta_names_the_class_that_it_needs(tmp_path):
    saved = with_torchao(quantization.Int8DynamicActivationInt8WeightConfig)(0)
    store = ckptdb.open(tmp_path, "a")
    snap, kind = store.snapshot(store.save(saved.state_dict())), saved[0].weight.act_quant_kwargs
    live = net(1).to("meta").requires_grad_(False)
    with pytest.raises(ckptdb.UnsupportedError, match=f"PerRow.*{type(kind).__name__}"):
        load_module(live, snap, root="")
    ckptdb.register_type(type(kind))
    ckptdb.register_type(quantization.PerRow)
    load_module(live, snap, root="")
    assert torch.equal(live(inputs()), saved(inputs()))
