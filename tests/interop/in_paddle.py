"""What Paddle does in these tests. It runs in its own environment: FUNCTION ARGUMENT..."""

import os
import sys
import traceback

import numpy as np
import paddle
from paddle.static import InputSpec

INPUT = paddle.to_tensor(np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4))
SPEC = [InputSpec([None, 4], "float32", "x")]


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        paddle.seed(0)
        self.body = paddle.nn.Linear(4, 3)
        self.body.weight.trainable = False
        self.head = paddle.nn.Linear(3, 2)

    def forward(self, x):
        return self.head(self.body(x))


class NetWithMethods(Net):
    @paddle.jit.to_static(input_spec=SPEC, full_graph=True)
    def forward(self, x):
        return self.head(self.body(x))

    @paddle.jit.to_static(input_spec=SPEC, full_graph=True)
    def embed(self, x):
        return self.body(x)


class NetWithProperties(NetWithMethods):
    @paddle.jit.to_static(property=True, full_graph=True)
    def scale(self):
        return 0.5

    @paddle.jit.to_static(property=True, full_graph=True)
    def sizes(self):
        return [4, 3, 2]

    @paddle.jit.to_static(property=True, full_graph=True)
    def title(self):
        return "two layers"


def make(kind=Net):
    with paddle.utils.unique_name.guard():
        return kind()


def make_run():
    with paddle.utils.unique_name.guard():
        net = Net()
        rates = paddle.optimizer.lr.StepDecay(0.1, 2)
        run = net, paddle.optimizer.AdamW(rates, parameters=net.parameters()), rates
        step(*run)
    return run


def step(net, optimizer, rates=None):
    net(INPUT).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
    if rates is not None:
        rates.step()


def values_of(state):
    return {key: value.numpy() for key, value in state.items() if paddle.is_tensor(value)}


def write_programs(folder):
    # A program records the stack that made each operation, with paths that no fixture should have.
    traceback.extract_stack = lambda *_: []
    paddle.jit.save(make(), f"{folder}/plain/net", SPEC)
    paddle.jit.save(make(NetWithMethods), f"{folder}/methods/net")
    paddle.jit.save(make(NetWithProperties), f"{folder}/combined/net", combine_params=True)
    if paddle.framework.use_pir_api():
        paddle.jit.save(make(), f"{folder}/separate/net", SPEC, separate_parameters=True)
        sequences = [InputSpec([None, 5, 3], "float32", "x")]
        paddle.jit.save(paddle.nn.LSTM(3, 2), f"{folder}/recurrent/net", sequences)


def write(folder):
    os.chdir(folder)
    write_programs("json")
    np.savez("net.npz", **values_of(make().state_dict()))
    net, optimizer, _ = make_run()
    paddle.save(net.state_dict(), "run.pdparams")
    paddle.save(optimizer.state_dict(), "run.pdopt")
    np.savez("run.npz", **values_of(net.state_dict()), **values_of(optimizer.state_dict()))
    half = paddle.to_tensor([1.5, -2.5]).astype("bfloat16")
    nested = {"epoch": 3, "net": net.state_dict(), "more": [half, (net.head.bias, "text")]}
    paddle.save(nested, "nested.pdparams", protocol=2)


def runs_and_tunes(prefix):
    """The export has 7 for the bias of its head, which started at 0."""
    net = paddle.jit.load(prefix)
    np.testing.assert_allclose(net(INPUT).numpy(), make()(INPUT).numpy() + 7, rtol=1e-6)
    if not paddle.framework.use_pir_api():
        return  # Paddle 3 finds no gradients through a .pdmodel, even one that it has just written.
    before = float(net(INPUT).square().mean())
    net.train()
    step(net, paddle.optimizer.SGD(0.01, parameters=net.parameters()))
    assert float(net(INPUT).square().mean()) < before


def reads_separate(folder):
    """jit.load cannot load separate parameters, even those that jit.save has just written."""
    assert np.array(paddle.load(f"{folder}/linear_1.b_0")).tolist() == [7, 7]
    np.testing.assert_equal(
        np.array(paddle.load(f"{folder}/linear_0.w_0")), make().body.weight.numpy()
    )


def resumes(original, exported):
    runs = make_run(), make_run()
    for (net, optimizer, rates), prefix in zip(runs, (original, exported), strict=True):
        step(net, optimizer, rates)
        assert net.set_state_dict(paddle.load(f"{prefix}.pdparams")) == ([], [])
        optimizer.set_state_dict(paddle.load(f"{prefix}.pdopt"))
    runs[0][0].head.bias.set_value(np.full(2, 7, np.float32))
    for run in runs:
        step(*run)
        step(*run)
    np.testing.assert_equal(*(values_of(net.state_dict()) for net, _, _ in runs))


def loads_nested(file):
    nested = paddle.load(file)
    assert nested["epoch"] == 3
    assert nested["more"][0].dtype == paddle.bfloat16
    assert nested["more"][0].astype("float32").tolist() == [1.5, -2.5]
    assert nested["net"]["head.bias"].tolist() == [7, 7]


def write_split(file):
    """Protocol 2 splits an array of 1 GiB."""
    large = paddle.arange(1025 << 18, dtype="int32").reshape([1025, -1])
    paddle.save({"large": large}, file, protocol=2)


def reads_large(file):
    large = paddle.load(file, return_numpy=True)["large"]
    assert np.array_equal(large, np.arange(1025 << 18, dtype=np.int32).reshape(1025, -1))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
