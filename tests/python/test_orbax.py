"""Orbax's checkpoints, with Orbax as the judge."""

import json
import math
import shutil

import numpy as np
import pytest
from conversions import FIXTURES, assert_import_refused, copy_of, imported
from helpers import assert_same, run_python

import ckptdb

# JAX runs in a process of its own, which can then have several devices.
JOB = """
    import os, sys
    os.environ |= {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    os.chdir(sys.argv[1])
    import ckptdb, ckptdb.jax, jax, jax.numpy as jnp, numpy as np, optax, orbax.checkpoint as ocp
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    from orbax.checkpoint import v1

    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
    def sharded(array, *axes):
        return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))

    key = jax.random.key(1)
    params = {
        "grid": sharded(jax.random.normal(key, (1200, 1000)), "a", "b"),
        "columns": sharded(jax.random.normal(key, (5, 3, 8), jnp.bfloat16), None, None, ("a", "b")),
        "a.b/c": jnp.zeros(3, jnp.int8),
    }
    tree = {
        "params": params, "optimizer": optax.adam(0.1).init({"w": params["columns"]}), "key": key,
        "list": [np.arange(n) for n in range(1, 12)], "step": 3, "rate": 0.5, "done": False,
        "nothing": None, "empty": {},
    }

    def plain(leaf):
        is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
        return is_key, isinstance(leaf, jax.Array), array.dtype, array.shape, array.tobytes()

    def assert_equal(found, expected):
        assert jax.tree.structure(found) == jax.tree.structure(expected)
        assert all(map(lambda a, b: plain(a) == plain(b), *map(jax.tree.leaves, (found, expected))))

    def imported(source):
        ckptdb.import_file(source, "run")
        return ckptdb.open("run").snapshot()

    small = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=2**17), tree)
    for ocdbt in (True, False):
        for zarr3 in (True, False):
            folder = os.path.abspath(f"{ocdbt}-{zarr3}")
            handler = ocp.PyTreeCheckpointHandler(
                use_ocdbt=ocdbt, use_zarr3=zarr3, use_compression=ocdbt or zarr3
            )
            saver = ocp.Checkpointer(handler)
            saver.save(folder, ocp.args.PyTreeSave(tree, save_args=small if zarr3 else None))
            assert_equal(imported(folder).load(), saver.restore(folder))
    with ckptdb.jax.Checkpointer("run") as ck:
        assert_equal(ck.restore(tree), tree)

    expected = saver.restore(folder)
    v1.save(os.path.abspath("second"), tree)
    assert_equal(imported("second").load(), expected)

    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"])
    with ocp.CheckpointManager(os.path.abspath("steps"), options=options) as manager:
        for step in (9, 10):
            manager.save(step, args=ocp.args.StandardSave(tree), metrics={"loss": 1 / step})
    snap = imported("steps/10")
    assert_equal(snap.load(), expected)
    assert snap.info.properties == {"loss": 0.1}

    from flax import nnx
    variables = nnx.state(nnx.Linear(2, 2, rngs=nnx.Rngs(0)))
    saver.save(os.path.abspath("12"), variables)
    imported("12")
    with ckptdb.jax.Checkpointer("run") as ck:
        assert ck.latest_step == 12
        assert_equal(ck.restore(jax.tree.map(jnp.zeros_like, variables)), variables)

    settings = {"name": "größe", "sizes": [1, -2, 2**63, 0.5, None]}
    items = {"state": ocp.args.PyTreeSave({"text": "a"} | params)}
    items["settings"] = ocp.args.JsonSave(settings)
    with ocp.CheckpointManager(os.path.abspath("items")) as manager:
        manager.save(1, args=ocp.args.Composite(**items))
    state = imported("items/1").load()
    assert state["settings"] == settings
    assert_equal(state["state"], {"text": "a"} | params)

    # A tree of several levels, as a checkpoint of very many arrays has.
    import tensorstore as ts
    def database(folder, **config):
        base = f"file://{os.path.abspath(folder)}/"
        return ts.KvStore.open({"driver": "ocdbt", "base": base, "config": config}).result()
    flat = database("True-True")
    deep = database("deep", max_decoded_node_bytes=300, max_inline_value_bytes=50)
    with ts.Transaction() as transaction:
        for name in flat.list().result():
            deep.with_transaction(transaction)[name] = flat[name]
    assert ts.ocdbt.dump(deep.base).result()["versions"][-1]["root_height"] > 1
    for name in ("_METADATA", "array_metadatas"):
        os.rename(f"True-True/{name}", f"deep/{name}")
    assert_equal(imported("deep").load(), expected)
"""


@pytest.mark.slow
def test_what_orbax_has_just_written(tmp_path):
    pytest.importorskip("orbax")
    run_python(JOB, tmp_path)


def test_the_fixtures_agree(store):
    database, files = (
        imported(store, FIXTURES / f"orbax/{name}").load(root="w") for name in ("ocdbt", "files")
    )
    assert_same(database, np.arange(600, dtype=np.float32).reshape(20, 30))
    assert_same(files, database)


@pytest.mark.parametrize("form", ["ocdbt", "files"])
def test_no_missing_or_truncated_file_gives_other_values(store, tmp_path, form):
    folder = copy_of(f"orbax/{form}", tmp_path)
    expected, refused = imported(store, folder).load(), 0
    for file in [each for each in folder.rglob("*") if each.is_file()]:
        whole = file.read_bytes()
        for damage in (file.unlink, lambda: file.write_bytes(whole[: len(whole) // 2])):  # noqa: B023
            damage()
            try:
                assert_same(imported(store, folder, format="orbax").load(), expected)
            except ckptdb.Error:
                refused += 1
        file.write_bytes(whole)
    assert refused >= 8


def test_an_unfinished_save_is_refused(tmp_path):
    folder = shutil.copytree(FIXTURES / "orbax/files", tmp_path / "7.orbax-checkpoint-tmp-1")
    assert_import_refused(folder, tmp_path, ckptdb.CorruptionError, "did not finish")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": [2**20, 2**20]}, "too many chunks"),
        ({"shape": [2**40, 2**40]}, "limit"),
        ({"shape": [20]}, "do not fit"),
        ({"data_type": "float64"}, "bytes of its shape"),
        ({"codecs": [{"name": "transpose"}]}, "codec"),
        ({"fill_value": json.loads("[" * 200 + "]" * 200)}, "too deeply"),
    ],
)
def test_limits(tmp_path, change, cause):
    file = copy_of("orbax/files", tmp_path) / "w/zarr.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert_import_refused(file.parents[1], tmp_path, ckptdb.Error, cause)


def step_with_items(tmp_path, name="7"):
    folder = tmp_path / name
    shutil.copytree(FIXTURES / "orbax/files", folder / "state")
    (folder / "meta").mkdir()
    (folder / "meta/metadata").write_text(json.dumps({"best": -math.inf, "NaN": 'a "NaN" \\'}))
    handlers = {"item_handlers": {"state": "", "meta": ""}}
    (folder / "_CHECKPOINT_METADATA").write_text(json.dumps(handlers))
    return folder


@pytest.mark.parametrize(("name", "step"), [("7", 7), ("checkpoint_007", 7), ("resnet_50", None)])
def test_the_name_of_a_steps_folder_gives_the_step(store, tmp_path, name, step):
    folder = step_with_items(tmp_path, name)
    assert [imported(store, each).info.step for each in (folder, folder / "state")] == [step] * 2


def test_json_as_python_writes_it(store, tmp_path):
    found = imported(store, step_with_items(tmp_path)).load(root="meta")
    assert found == {"best": -math.inf, "NaN": 'a "NaN" \\'}


def test_an_item_cannot_be_missing_or_truncated(tmp_path):
    folder = step_with_items(tmp_path)
    (folder / "meta/metadata").write_text('{"best": ')
    assert_import_refused(folder, tmp_path, ckptdb.CorruptionError, "meta/metadata")
    shutil.rmtree(folder / "state")
    assert_import_refused(folder, tmp_path, ckptdb.NotFoundError, "lacks its item 'state'")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"scalar"', '"Scalar"', "type 'Scalar'"), ('"key_type": 1', '"key_type": "1"', "JSON")],
)
def test_metadata_that_orbax_does_not_write_is_refused(tmp_path, old, new, cause):
    file = copy_of("orbax/files", tmp_path) / "_METADATA"
    file.write_text(file.read_text().replace(old, new))
    assert_import_refused(file.parent, tmp_path, ckptdb.Error, cause)
