"""What TensorFlow does in these tests. It runs in its own environment: FUNCTION ARGUMENT..."""

import os
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

INPUT = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
DTYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float64",
    "complex64",
    "complex128",
]


class Model(tf.Module):
    def __init__(self):
        super().__init__()
        self.kernel = tf.Variable(np.arange(12, dtype=np.float32).reshape(4, 3), name="kernel")
        self.bias = tf.Variable(tf.zeros(3), name="bias")

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def __call__(self, x):
        return x @ self.kernel + self.bias


def make_run(fill):
    """With shared nodes, a cycle, slots, an iterator and a table. `fill` tells two runs apart."""
    model = Model()
    model.again = [model.kernel, {"größe/1.5": tf.Variable(fill)}]
    model.itself = model
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert(["key"], [fill])
    return tf.train.Checkpoint(
        model=model,
        twin=model,
        optimizer=tf.compat.v1.train.AdamOptimizer(0.1),
        words=tf.Variable([["a" * fill, "größer"], ["", "\0\1"]]),
        every={name: tf.Variable(tf.cast([0, 1, fill], name)) for name in DTYPES},
        data=iter(tf.data.Dataset.range(fill, 100)),
        table=table,
    )


def step(run):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(run.model(INPUT) ** 2)
    weights = [run.model.kernel, run.model.bias]
    run.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    return int(next(run.data))


def values_in(prefix):
    reader = tf.train.load_checkpoint(prefix)
    return {
        key: np.asarray(reader.get_tensor(key))
        for key, dtype in reader.get_variable_to_dtype_map().items()
        if dtype not in (tf.variant, tf.string)
    }


def note_values(prefix, file):
    """As bytes, since NumPy's files cannot hold bfloat16."""
    np.savez(file, **{k: np.frombuffer(v.tobytes(), "u1") for k, v in values_in(prefix).items()})


def make_keras():
    tf.keras.utils.set_random_seed(0)
    model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(2)])
    model.compile("adam", "mse")
    model.fit(INPUT, np.ones((2, 2)), verbose=0)
    return tf.train.Checkpoint(model=model)


def make_partitioned():
    def start(shape, dtype, partition_info):
        first = partition_info.var_offset[1]
        return tf.constant(np.arange(35).reshape(7, 5)[:, first : first + shape[1]], dtype)

    parts = tf.compat.v1.fixed_size_partitioner(3, axis=1)
    table = tf.compat.v1.get_variable("embed/table", (7, 5), initializer=start, partitioner=parts)
    tf.compat.v1.get_variable("bias", initializer=[1.0, 2.0])
    return table, tf.compat.v1.train.Saver(save_relative_paths=True)


def write(folder):
    os.chdir(folder)
    run = make_run(5)
    step(run)
    note_values(tf.train.CheckpointManager(run, "run", 1).save(), "run.npz")

    small = tf.train.experimental.MaxShardSizePolicy(max_shard_size=40)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=small)
    note_values(tf.train.Checkpoint(model=Model()).write("shards/ckpt", options), "shards.npz")

    note_values(make_keras().write("keras/ckpt"), "keras.npz")

    Path("words.txt").write_text("one\ntwo\n")
    model = Model()
    model.words = tf.saved_model.Asset("words.txt")
    tf.saved_model.save(model, "saved_model")
    Path("words.txt").unlink()
    note_values("saved_model/variables/variables", "saved_model.npz")

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        saver = make_partitioned()[1]
        session.run(tf.compat.v1.global_variables_initializer())
        note_values(saver.save(session, "named/ckpt", write_meta_graph=False), "named.npz")


def restores_run(original, exported):
    """The export is the original with the bias set to 7, in every way that training can tell."""
    expected, found = make_run(1), make_run(2)
    for run, folder in ((expected, original), (found, exported)):
        step(run)
        run.restore(tf.train.latest_checkpoint(folder)).assert_consumed()
    expected.model.bias.assign([7, 7, 7])
    assert step(found) == step(expected) == 6
    assert found.words.numpy().tolist() == [[b"aaaaa", "größer".encode()], [b"", b"\0\1"]]
    assert found.table.lookup("key") == 5
    assert found.save_counter == 1
    np.testing.assert_equal(values_in(found.write("found")), values_in(expected.write("expected")))


def restores_model(prefix):
    model = Model()
    model.kernel.assign(tf.zeros((4, 3)))
    tf.train.Checkpoint(model=model).read(prefix).assert_consumed()
    np.testing.assert_equal(model(INPUT).numpy(), Model()(INPUT).numpy() + 7)


def restores_keras(prefix):
    checkpoint = make_keras()
    checkpoint.read(prefix).assert_consumed()
    assert checkpoint.model.layers[0].bias.numpy().tolist() == [7, 7]


def runs_saved_model(folder):
    model = tf.saved_model.load(folder)
    np.testing.assert_equal(model(INPUT).numpy(), Model()(INPUT).numpy() + 7)
    assert tf.io.read_file(model.words) == b"one\ntwo\n"


def restores_named(prefix):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        table, saver = make_partitioned()
        saver.restore(session, prefix)
        assert session.run(tf.convert_to_tensor(table)).ravel().tolist() == list(range(35))
    assert values_in(prefix)["bias"].tolist() == [7, 7]


def many_names():
    """Enough for an index of several blocks."""
    return [f"{number:05}" + "x" * 200 for number in range(3000)]


def write_many(prefix):
    values = [tf.constant(number) for number in range(3000)]
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=many_names(), shape_and_slices=[""] * 3000, tensors=values
    )


def reads_many(prefix):
    assert values_in(prefix) == {name: int(name[:5]) for name in many_names()}


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
