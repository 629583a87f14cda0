"""What ONNX Runtime does in these tests. It runs in its own environment: FUNCTION ARGUMENT..."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.training import artifacts, onnxblock
from onnxruntime.training.api import CheckpointState, Module, Optimizer

OPTIMIZERS = {"adamw": artifacts.OptimType.AdamW, "sgd": artifacts.OptimType.SGD}
SHAPES = {"body.weight": (4, 3), "head.weight": (3, 2), "head.bias": (2,)}
INPUT = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)


def make_artifacts(kind):
    random = np.random.default_rng(0)
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "body.weight"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "head.weight", "head.bias"], ["y"]),
        ],
        "two_layers",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(random.random(s, np.float32), n) for n, s in SHAPES.items()],
    )
    folder = Path(tempfile.mkdtemp(dir="."))
    artifacts.generate_artifacts(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9),
        requires_grad=["head.weight", "head.bias"],
        frozen_params=["body.weight"],
        loss=artifacts.LossType.MSELoss,
        optimizer=OPTIMIZERS[kind],
        artifact_directory=folder,
        nominal_checkpoint=True,
    )
    return folder


def train(models, state, steps):
    module = Module(models / "training_model.onnx", state)
    optimizer = Optimizer(models / "optimizer_model.onnx", module)
    for _ in range(steps):
        module(INPUT, np.ones((2, 2), np.float32))
        optimizer.step()
        module.lazy_reset_grad()


def values_of(state):
    return {name: parameter.data.copy() for name, parameter in state.parameters}


def write(folder):
    for kind in OPTIMIZERS:
        models = make_artifacts(kind)
        state = CheckpointState.load_checkpoint(models / "checkpoint")
        train(models, state, 3)
        state.properties["epoch"] = 3
        state.properties["loss"] = 0.25
        state.properties["note"] = "größer"
        CheckpointState.save_checkpoint(state, f"{folder}/{kind}.ckpt", True)
        np.savez(f"{folder}/{kind}.npz", **values_of(state))
    shutil.copy(models / "nominal_checkpoint", f"{folder}/nominal.ckpt")


def trains_on(kind, original, exported):
    """The export is the original with head.bias set to 7, in every way that training can tell."""
    models = make_artifacts(kind)
    expected, found = map(CheckpointState.load_checkpoint, (original, exported))
    # ONNX Runtime crashes if a parameter is set before its state has a module.
    module = Module(models / "training_model.onnx", expected)
    expected.parameters["head.bias"] = np.full(2, 7, np.float32)
    del module
    assert dict(found.properties) == dict(expected.properties)
    assert not found.parameters["body.weight"].requires_grad
    np.testing.assert_equal(values_of(found), values_of(expected))
    for state in (expected, found):
        train(models, state, 2)
    assert 6 < found.parameters["head.bias"].data[0] < 7
    np.testing.assert_equal(values_of(found), values_of(expected))


def fills_nominal(exported, original):
    models = make_artifacts("adamw")
    full, nominal = map(CheckpointState.load_checkpoint, (original, exported))
    buffer = Module(models / "training_model.onnx", full).get_contiguous_parameters(False)
    Module(models / "training_model.onnx", nominal).copy_buffer_to_parameters(buffer, False)
    np.testing.assert_equal(values_of(nominal), values_of(full))


def write_external(path):
    """Past 1800 MiB it moves the data to a second file."""
    large = np.arange(1801 << 18, dtype=np.int32)
    small = np.array([1.5, 2.5], np.float32)
    tensors = [numpy_helper.from_array(small, "small")], [numpy_helper.from_array(large, "large")]
    onnxblock.save_checkpoint(tensors, path)


def reads_external(path):
    values = values_of(CheckpointState.load_checkpoint(path))
    assert values["small"].tolist() == [7, 7]
    assert np.array_equal(values["large"], np.arange(1801 << 18, dtype=np.int32))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
