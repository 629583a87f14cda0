"""What a framework wrote is imported, edited in the store, exported, and handed back to it."""

import pytest
from frameworks import FIXTURES, OLD_PADDLE_PROGRAMS, call

import ckptdb


@pytest.fixture
def through_a_store(tmp_path):
    def convert(source, framework, *, edit=None, to="out"):
        with ckptdb.open(tmp_path / "store", "a") as store:
            ckptdb.import_file(source, store)
            if edit is not None:
                with store.edit() as tx:
                    tx.tensor(edit)[:] = 7
            ckptdb.export_file(store.snapshot(), f"{tmp_path}/{to}", format=framework)
        return tmp_path / to

    return convert


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_ort_trains_on(through_a_store, optimizer):
    source = FIXTURES / "ort" / f"{optimizer}.ckpt"
    exported = through_a_store(source, "ort", edit="model/head.bias")
    call("ort", "trains_on", optimizer, source, exported)


def test_ort_fills_a_nominal_checkpoint(through_a_store):
    exported = through_a_store(FIXTURES / "ort/nominal.ckpt", "ort")
    call("ort", "fills_nominal", exported, FIXTURES / "ort/adamw.ckpt")


def test_ort_external_data(through_a_store, tmp_path):
    call("ort", "write_external", tmp_path / "large")
    exported = through_a_store(tmp_path / "large", "ort", edit="model/small")
    assert (tmp_path / "large.data").exists()
    assert (tmp_path / "out.data").exists()
    call("ort", "reads_external", exported)


def test_tensorflow_restores_a_whole_run(through_a_store):
    source = FIXTURES / "tensorflow/run"
    exported = through_a_store(source, "tensorflow", edit="model/bias", to="out/")
    call("tensorflow", "restores_run", source, exported)


@pytest.mark.parametrize(
    ("source", "weight", "to", "check"),
    [
        ("shards/ckpt", "model/bias", "out", "restores_model"),
        ("keras/ckpt.index", "model/_functional/_operations/1/bias", "out", "restores_keras"),
        ("saved_model", "bias", "out/", "runs_saved_model"),
        ("named", "model/bias", "out", "restores_named"),
    ],
)
def test_tensorflow_takes_an_export(through_a_store, source, weight, to, check):
    exported = through_a_store(FIXTURES / "tensorflow" / source, "tensorflow", edit=weight, to=to)
    call("tensorflow", check, exported)


def test_tensorflow_index_of_several_blocks(through_a_store, tmp_path):
    call("tensorflow", "write_many", tmp_path / "many")
    call("tensorflow", "reads_many", through_a_store(tmp_path / "many", "tensorflow"))


@pytest.mark.parametrize("source", ["plain", "methods", "combined"])
@pytest.mark.parametrize("program", ["json", "pdmodel"])
def test_paddle_runs_and_tunes_a_program(through_a_store, program, source):
    weight = "model/head.bias" if program == "pdmodel" else "model/linear_1.b_0"
    exported = through_a_store(FIXTURES / "paddle" / program / source, "paddle", edit=weight)
    call(
        "paddle",
        "runs_and_tunes",
        exported,
        env=OLD_PADDLE_PROGRAMS if program == "pdmodel" else None,
    )


def test_paddle_reads_separate_parameters(through_a_store):
    source = FIXTURES / "paddle/json/separate"
    exported = through_a_store(source, "paddle", edit="model/linear_1.b_0", to="out/")
    call("paddle", "reads_separate", exported)


def test_paddle_resumes(through_a_store):
    source = FIXTURES / "paddle/run"
    call("paddle", "resumes", source, through_a_store(source, "paddle", edit="model/head.bias"))


def test_paddle_loads_a_nested_state(through_a_store):
    source = FIXTURES / "paddle/nested.pdparams"
    exported = through_a_store(source, "paddle", edit="net/head.bias", to="out.pdparams")
    call("paddle", "loads_nested", exported)


def test_paddle_split_arrays(through_a_store, tmp_path):
    call("paddle", "write_split", tmp_path / "split.pdparams")
    exported = through_a_store(tmp_path / "split.pdparams", "paddle", to="out.pdparams")
    call("paddle", "reads_large", exported)
