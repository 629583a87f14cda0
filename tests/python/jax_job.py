"""A small transformer in Flax NNX, trained by the processes of a real JAX job.

Run it as: jax_job.py PORT COUNT INDEX FUNCTION FOLDER.
"""

import json
import os
import signal
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import ckptdb

KILLED_AT, STEPS = 3, 6
WIDTH, WORDS = 24, 48


class Conv1D(nnx.Module):
    def __init__(self, inputs, outputs, rngs):
        self.weight = nnx.Param(0.1 * jax.random.normal(rngs.params(), (inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, hidden):
        return hidden @ self.weight[...] + self.bias[...]


class Norm(nnx.Module):
    def __init__(self):
        self.weight, self.bias = nnx.Param(jnp.ones(WIDTH)), nnx.Param(jnp.zeros(WIDTH))

    def __call__(self, hidden):
        return jax.nn.standardize(hidden) * self.weight[...] + self.bias[...]


class Table(nnx.Module):
    def __init__(self, rows, rngs):
        self.weight = nnx.Param(0.1 * jax.random.normal(rngs.params(), (rows, WIDTH)))


class Block(nnx.Module):
    def __init__(self, rngs):
        self.ln_1, self.ln_2 = Norm(), Norm()
        self.attn = nnx.Dict(
            c_attn=Conv1D(WIDTH, 3 * WIDTH, rngs), c_proj=Conv1D(WIDTH, WIDTH, rngs)
        )
        self.mlp = nnx.Dict(
            c_fc=Conv1D(WIDTH, 4 * WIDTH, rngs), c_proj=Conv1D(4 * WIDTH, WIDTH, rngs)
        )

    def __call__(self, hidden):
        parts = jnp.split(self.attn.c_attn(self.ln_1(hidden))[:, :, None], 3, -1)
        hidden += self.attn.c_proj(jax.nn.dot_product_attention(*parts, is_causal=True)[:, :, 0])
        return hidden + self.mlp.c_proj(jax.nn.gelu(self.mlp.c_fc(self.ln_2(hidden))))


class Gpt2(nnx.Module):
    """With the names that Transformers has for it."""

    def __init__(self, rngs):
        self.wte, self.wpe, self.ln_f = Table(WORDS, rngs), Table(12, rngs), Norm()
        self.h = nnx.List([Block(rngs)])

    def __call__(self, tokens):
        hidden = self.wte.weight[...][tokens] + self.wpe.weight[...]
        return self.ln_f(self.h[0](hidden)) @ self.wte.weight[...].T


CONFIG = {"model_type": "gpt2", "vocab_size": WORDS, "n_positions": 12, "n_embd": WIDTH}
CONFIG |= {"n_head": 1, "n_layer": 1, "bos_token_id": 0, "eos_token_id": 0}
OPTIMIZER = optax.adamw(0.01, mu_dtype=jnp.bfloat16)


def new_state(seed):
    model = nnx.state(Gpt2(nnx.Rngs(seed)))
    return {"model": model, "optimizer": OPTIMIZER.init(model), "key": jax.random.key(seed)}


def template_on(mesh, axis):
    """Each array that has that axis is cut along it."""

    def sharded(leaf):
        spec = PartitionSpec(*[None] * axis, "shards") if leaf.ndim > axis else PartitionSpec()
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map(sharded, jax.eval_shape(lambda: new_state(0)))


def training():
    """The template, a function that makes a first state, and the step, which donates its state."""
    template = template_on(Mesh(np.array(jax.devices()).reshape(2, -1), ("shards", "copies")), 0)
    shardings = jax.tree.map(lambda leaf: leaf.sharding, template)
    graph = nnx.graphdef(Gpt2(nnx.Rngs(0)))

    def step(state):
        key, draw = jax.random.split(state["key"])
        tokens = jax.random.randint(draw, (2, 12), 0, WORDS)

        def loss(model):
            logits = nnx.merge(graph, model)(tokens)
            return optax.softmax_cross_entropy_with_integer_labels(logits, tokens).mean()

        model = state["model"]
        updates, optimizer = OPTIMIZER.update(jax.grad(loss)(model), state["optimizer"], model)
        return {"model": optax.apply_updates(model, updates), "optimizer": optimizer, "key": key}

    start = jax.jit(lambda: new_state(0), out_shardings=shardings)
    return template, start, jax.jit(step, donate_argnums=0, out_shardings=shardings)


def gathered(state):
    def whole(leaf):
        data = (
            jax.random.key_data(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf
        )
        if jax.process_count() > 1:
            data = multihost_utils.process_allgather(data, tiled=True)
        return np.asarray(data).tobytes().hex()

    return [whole(leaf) for leaf in jax.tree.leaves(state)]


def train_and_die(folder):
    _, start, step = training()
    state = start()
    for _ in range(STEPS):
        state = step(state)
    (folder / f"unbroken-{jax.process_index()}").write_text(json.dumps(gathered(state)))
    ck, state = ckptdb.jax.Checkpointer(folder / "run", keep_last=2), step(start())
    for done in range(1, KILLED_AT + 1):
        ck.save(done, state | {"position": 10 * done + jax.process_index()})
        state = step(state)
    ck.wait()
    multihost_utils.sync_global_devices("saved")
    os.kill(os.getpid(), signal.SIGKILL)


def resume(folder):
    template, _, step = training()
    with ckptdb.jax.Checkpointer(folder / "run") as ck:
        state = ck.restore(template | {"position": 0})
        assert (ck.latest_step, state.pop("position")) == (KILLED_AT, 30 + jax.process_index())
        for _ in range(STEPS - KILLED_AT):
            state = step(state)
        ck.save(STEPS, state, attachments={"config.json": json.dumps(CONFIG)})
    assert gathered(state) == json.loads((folder / "unbroken-0").read_text())

    mine = jax.process_index()
    with ckptdb.jax.Checkpointer(folder / "refused") as ck:
        for tree, cause in [
            ({"w": jnp.ones(2 + mine)}, r"'w', which is float32 \[2\] on rank 0 and float32 \[3\]"),
            ({f"w{mine}": jnp.ones(2)}, "only one of processes 0 and 1 has 'w0', 'w1'"),
            ([mine], "'0' differ between the processes"),
        ]:
            with pytest.raises(ckptdb.InvalidArgumentError, match=cause):
                ck.save(1, tree).result()
        assert ck.latest_step is None
        with pytest.raises(ckptdb.UnsupportedError, match="sharded over processes"):
            ck.store.save(jax.tree.leaves(state["model"]))

        on_the_last = NamedSharding(Mesh(jax.devices()[2:], ("shards",)), PartitionSpec("shards"))
        stage = jax.make_array_from_callback((4,), on_the_last, np.arange(4).__getitem__, np.int32)
        ck.save(1, {"stage": stage})
        assert ck.restore()["stage"].tolist() == [0, 1, 2, 3]


def move(folder):
    template = template_on(Mesh(np.array(jax.devices()), ("shards",)), 1)
    with ckptdb.jax.Checkpointer(folder / "run") as ck:
        state = ck.restore(template)
        with pytest.raises(ckptdb.InvalidArgumentError, match="'position' differed"):
            ck.restore(template | {"position": 0}, ck.store.find(step=KILLED_AT))
    for leaf, like in zip(jax.tree.leaves(state), jax.tree.leaves(template), strict=True):
        assert leaf.sharding.is_equivalent_to(like.sharding, leaf.ndim)
    assert gathered(state) == json.loads((folder / "unbroken-0").read_text())


def lose_a_process(folder):
    ck = ckptdb.jax.Checkpointer(folder / "lost")
    ck.save(1, {"w": jnp.ones(2)}).result()
    multihost_utils.sync_global_devices("saved")
    if jax.process_index() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    ck.save(2, {"w": jnp.zeros(2)}).result()


if __name__ == "__main__":
    port, count, index = map(int, sys.argv[1:4])
    address = f"127.0.0.1:{port}"
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address, count, index, coordinator_bind_address=address, heartbeat_timeout_seconds=10
    )
    globals()[sys.argv[4]](Path(sys.argv[5]))
