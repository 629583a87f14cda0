"""Pytrees of JAX, in one process and in jobs of several."""

import collections
import functools
import http
import os
import signal
import socket
import subprocess
import sys
import types

import numpy as np
import pytest
import torch
import transformers
from helpers import assert_same, held_writers, rot

import ckptdb

# Flax and Equinox need Python 3.11.
eqx = pytest.importorskip("equinox")
import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import jax_job  # noqa: E402
import optax  # noqa: E402
from flax import nnx  # noqa: E402
from flax.training.train_state import TrainState  # noqa: E402

pytestmark = pytest.mark.slow


def run_job(count, function, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, jax_job.__file__, str(port), str(count)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    processes = [
        subprocess.Popen([*command, str(index), function, folder], env=environment)
        for index in range(count)
    ]
    try:
        return [each.wait(200) for each in processes]
    finally:
        for each in processes:
            each.kill()


def test_a_killed_job_resumes_exactly_moves_to_another_mesh_and_exports(tmp_path):
    assert run_job(2, "train_and_die", tmp_path) == [-signal.SIGKILL] * 2
    assert run_job(2, "resume", tmp_path) == [0] * 2
    assert run_job(3, "move", tmp_path) == [0] * 3

    with ckptdb.jax.Checkpointer(tmp_path / "run") as ck:
        state = ck.restore(jax.eval_shape(lambda: jax_job.new_state(0)))
        ckptdb.export_file(ck.store.snapshot(), tmp_path / "export")
    ours = nnx.merge(nnx.graphdef(jax_job.Gpt2(nnx.Rngs(0))), state["model"])
    theirs, report = transformers.GPT2LMHeadModel.from_pretrained(
        tmp_path / "export", output_loading_info=True
    )
    assert not report["missing_keys"]
    tokens = np.arange(12)[None]
    np.testing.assert_allclose(
        theirs(torch.tensor(tokens)).logits.detach(), ours(tokens), atol=1e-4
    )


def test_a_process_that_dies_fails_the_save_and_publishes_nothing(tmp_path):
    assert 0 not in run_job(2, "lose_a_process", tmp_path)
    assert [info.step for info in ckptdb.open(tmp_path / "lost").snapshots()] == [1]


@pytest.fixture
def ck(place):
    with ckptdb.jax.Checkpointer(place) as opened:
        yield opened


def assert_same_tree(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for leaf, like in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        if isinstance(like, jax.Array):
            assert jax.typeof(leaf) == jax.typeof(like)
            assert jax_job.gathered(leaf) == jax_job.gathered(like)
        else:
            assert_same(leaf, like)


Pair = collections.namedtuple("Pair", "first second")


def plain_tree(seed):
    draw = jax.random.normal(jax.random.key(seed), (3, 5))
    return {
        "floats": [draw.astype(kind) for kind in (jnp.bfloat16, jnp.float16, jnp.float8_e4m3fn)],
        "keys": (jax.random.key(seed), jax.random.split(jax.random.key(seed, impl="rbg"), 3)),
        "pair": Pair(jax.random.PRNGKey(seed), {7: draw > 0, 8: None}),
        "weak": [jnp.asarray(seed + 0.5), jnp.full(2, seed)],
        "empty": [jnp.zeros((0, 2)), (), {}],
        "python": [seed, f"text {seed}", np.arange(3) + seed],
    }


@pytest.mark.each_place
def test_a_plain_tree_comes_back_as_it_was_with_or_without_a_template(ck):
    ck.save(1, plain_tree(0))
    for found in (
        ck.restore(),
        ck.restore(plain_tree(1)),
        ck.store.load(),
        ck.store.load(mmap=True),
    ):
        assert_same_tree(found, plain_tree(0))
    assert_same_tree(ck.store.load(ck.store.save(plain_tree(2))), plain_tree(2))


def with_nnx(seed):
    rngs = nnx.Rngs(seed)
    model = nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    return model, nnx.Optimizer(model, jax_job.OPTIMIZER, wrt=nnx.Param)


def with_equinox(seed):
    model = eqx.nn.MLP(2, 2, 3, 1, key=jax.random.key(seed))
    return model, optax.lion(0.1).init(eqx.filter(model, eqx.is_array))


def with_linen(seed, optimizer=optax.chain(optax.clip(1), optax.sgd(0.1, 0.9))):  # noqa: B008
    return TrainState.create(apply_fn=None, params={"w": jnp.full(2, seed * 1.0)}, tx=optimizer)


@pytest.mark.parametrize(
    "build", [with_nnx, lambda seed: nnx.state(with_nnx(seed)), with_equinox, with_linen]
)
def test_a_library_s_own_nodes_come_back_through_a_template(ck, build):
    ck.save(1, build(0))
    assert_same_tree(ck.restore(build(1)), build(0))
    abstract = eqx.filter_eval_shape(build, 1)
    assert_same_tree(ck.restore(abstract), build(0))


def test_a_module_restores_into_its_state_and_keeps_the_template_s_shared_variables(ck):
    def model(first, second=None):
        own = nnx.Param(jnp.full(2, first))
        return nnx.Dict(
            embedding=own, head=own if second is None else nnx.Param(jnp.full(2, second))
        )

    ck.save(1, model(1.0))
    found = ck.restore(model(0.0))
    assert found.head is found.embedding
    assert found.head[...].tolist() == [1, 1]
    ck.save(2, model(1.0, 2.0))
    assert_same_tree(ck.restore(nnx.state(model(0.0, 0.0))), nnx.state(model(1.0, 2.0)))
    with pytest.raises(ckptdb.InvalidArgumentError, match="one variable in the template"):
        ck.restore(model(0.0))


class NoPytree(nnx.Module, pytree=False):
    def __init__(self):
        self.weight = nnx.Param(jnp.ones(2))

    def __call__(self):
        return self.weight


@pytest.mark.parametrize(
    "hiding",
    [
        NoPytree,
        lambda: NoPytree().__call__,
        lambda: functools.partial(jnp.add, np.ones(2)),
        lambda: types.SimpleNamespace(layers=[jnp.ones(2)]),
    ],
)
def test_arrays_in_an_object_that_is_no_pytree_are_refused(ck, hiding):
    code = [jax.nn.relu, jax.jit(jnp.sin), functools.partial(jnp.add, 1), jnp.add, nnx.Linear]
    ck.save(1, {"model": code})
    assert ck.restore({"model": code}) == {"model": code}
    for call in (functools.partial(ck.save, 2), ck.restore):
        with pytest.raises(ckptdb.UnsupportedError, match=r"'model' is a .*no pytree"):
            call({"model": hiding()})


@pytest.mark.parametrize("key", [("params", "bias"), http.HTTPStatus.OK, np.int64(3)], ids=repr)
def test_any_key_finds_its_place_in_a_template(ck, key):
    ck.save(1, {"model": {key: jnp.ones(2)}})
    assert ck.restore({"model": {key: jnp.zeros(2)}})["model"][key].tolist() == [1, 1]


def test_a_count_may_be_a_number_on_one_side_and_an_array_on_the_other(ck):
    ck.save(1, with_linen(0))
    assert ck.restore(jax.eval_shape(lambda: with_linen(0))).step.dtype == jnp.int32
    ck.save(2, jax.jit(lambda state: state.apply_gradients(grads=state.params))(with_linen(0)))
    assert ck.restore(with_linen(0)).step == 1


def test_a_save_is_safe_against_donation_and_a_restore_can_be_donated(ck):
    double = jax.jit(lambda tree: jax.tree.map(lambda each: each * 2, tree), donate_argnums=0)
    ones = jnp.ones(1 << 18)
    with held_writers(ck.store):
        future = ck.save(1, {"a": ones, "b": ones})
        double(ones).block_until_ready()
        assert not future.done()
    assert ones.is_deleted()
    assert_same_tree(double(ck.restore()), {"a": jnp.ones(1 << 18) * 2, "b": jnp.ones(1 << 18) * 2})
    with pytest.raises(ckptdb.InvalidArgumentError, match="'a' has been deleted, or donated"):
        ck.save(2, {"a": ones})


def test_arrays_cross_to_pytorch_and_numpy_and_back(ck):
    half = jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3)
    ck.save(1, {"a": half, "b": half, "key": jax.random.key(3)}).result()
    tensors = ckptdb.open(ck.store.path, framework="torch").load()
    assert_same(tensors["a"], torch.arange(6, dtype=torch.bfloat16).view(2, 3))
    assert tensors["a"].data_ptr() != tensors["b"].data_ptr()
    assert_same(ckptdb.open(ck.store.path, framework="numpy").load(root="a"), np.asarray(half))
    assert_same_tree(ck.store.snapshot().tensor("a")[1, ::-1], half[1, ::-1])

    ck.store.save(tensors | {"a": tensors["a"].T, "wide": torch.tensor([2**40])})
    found = ck.restore({"a": half.T, "key": jax.random.key(0)})
    assert_same_tree(found, {"a": half.T, "key": jax.random.key(3)})
    assert_same_tree(ckptdb.open(ck.store.path, framework="jax").load(root="a"), half.T)
    assert_same(ck.restore()["wide"], np.array([2**40]))
    with pytest.raises(ckptdb.UnsupportedError, match="jax_enable_x64"):
        ck.restore({"wide": jax.ShapeDtypeStruct((1,), np.int64)})


@pytest.mark.parametrize(
    ("template", "error", "cause"),
    [
        (
            {"layer": {"w": jnp.ones(3)}},
            ckptdb.NotFoundError,
            "has 'layer/key', which the template",
        ),
        ({"other": jnp.ones(1)}, ckptdb.NotFoundError, "lacks 'other'"),
        ({"w": jnp.ones(3)}, ckptdb.InvalidArgumentError, r"float32 \[2\], and the template has"),
        ({"w": jnp.ones(2, jnp.bfloat16)}, ckptdb.InvalidArgumentError, "has bfloat16"),
        ({"key": jax.random.key(0, impl="rbg")}, ckptdb.InvalidArgumentError, "a threefry2x32 key"),
        ({"key": jax.random.PRNGKey(0)}, ckptdb.InvalidArgumentError, "a threefry2x32 key"),
        ({"rate": jnp.ones((), int)}, ckptdb.InvalidArgumentError, "'rate' was saved as 0.5"),
        ({"w": 0}, ckptdb.InvalidArgumentError, r"float32 \[2\], and the template has 0"),
        ({"nothing": 0.5}, ckptdb.InvalidArgumentError, "'nothing' was saved as None"),
        ({"w": jax.nn.relu}, ckptdb.NotFoundError, "has 'w', which the template"),
    ],
)
def test_a_template_that_does_not_fit_is_refused_by_name(ck, template, error, cause):
    leaves = {"w": jnp.ones(2), "key": jax.random.key(0)}
    ck.save(1, leaves | {"layer": {"w": jnp.ones(3), "key": 1}, "rate": 0.5, "nothing": None})
    with pytest.raises(error, match=cause):
        ck.restore(template)


def test_retention_the_latest_step_and_a_damaged_head(tmp_path):
    def tree(step):
        return {"w": np.random.default_rng(step).random(1000)}

    with ckptdb.jax.Checkpointer(tmp_path, keep_last=2, keep_best=("loss", "min", 1)) as ck:
        assert ck.latest_step is None
        with pytest.raises(ckptdb.NotFoundError, match="has no snapshot"):
            ck.restore()
        for step in range(1, 6):
            ck.save(step, tree(step), properties={"loss": abs(step - 2)})
        assert ck.latest_step == 5
        assert [info.step for info in ck.store.snapshots()] == [2, 4, 5]
        rot(tmp_path, tree(5)["w"])
        with pytest.warns(match="damage"):
            assert_same(ck.restore(), tree(4))
        assert ck.latest_step == 4
        with pytest.raises(ckptdb.UnsupportedError, match="'x' is being traced"):
            jax.jit(lambda x: ck.save(6, {"x": x}))(1.0)
    with pytest.raises(ckptdb.InvalidArgumentError, match="closed"):
        ck.save(7, {})
