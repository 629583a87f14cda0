"""Runs that format 1 holds with pointers, wrappers' names and rank 0's buffers."""

import contextlib
import shutil

import lightning
import pytest
import sample_frameworks as sample
import torch
from helpers import ROOT, assert_same
from ranks import run_on_ranks
from training_runs import steps_in

import ckptdb

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/version-1-runs", tmp_path / "released")


def test_a_trainer_resumes_from_a_pointer_and_keeps_what_any_pointer_names(released, tmp_path):
    whole, run = sample.trainer(tmp_path / "whole", 4), released / "trainer"
    whole.train()
    resumed = sample.trainer(run, 4, save_total_limit=3)
    resumed.train(True)
    assert_same(resumed.model.state_dict(), whole.model.state_dict())
    assert steps_in(run) == [2, 3, 4]
    assert_same(
        *(
            ckptdb.transformers.snapshot_of(each / "checkpoint-2").load(root="model/weight")
            for each in (run, tmp_path / "whole")
        )
    )


def test_a_pointer_that_is_moved_alone_says_so(released, tmp_path):
    plugin = ckptdb.lightning.CheckpointIO()
    plugin.save_checkpoint({}, tmp_path / "other.ckpt")
    with pytest.raises(ckptdb.NotFoundError, match="moved only together"):
        plugin.load_checkpoint(shutil.copy(released / "lightning/last.ckpt", tmp_path))


def test_a_lightning_pointer_lasts_until_it_is_replaced(released):
    plugin, run = ckptdb.lightning.CheckpointIO(), released / "lightning"
    plugin.save_checkpoint({"global_step": 1}, run / "best.ckpt")
    assert plugin.load_checkpoint(run / "last.ckpt")["hyper_parameters"]["rate"] == 0.5
    plugin.save_checkpoint({"global_step": 2}, run / "last.ckpt")
    assert steps_in(run) == [1, 2]


def test_a_hyperparameter_of_which_only_a_repr_was_kept_is_not_taken_for_text(released):
    class Module(lightning.LightningModule):
        def __init__(self, data, rate):
            super().__init__()
            self.given = data, rate

    path = released / "lightning/last.ckpt"
    with pytest.raises(ckptdb.UnsupportedError, match="pass data="):
        ckptdb.lightning.load_from_checkpoint(Module, path)
    assert ckptdb.lightning.load_from_checkpoint(Module, path, data=1).given == (1, 0.5)


@pytest.mark.parametrize(
    ("text", "is_a_repr"),
    [
        ("[PosixPath('a')]", True),
        ("(1, <function f.<locals>.g at 0x1>)", True),
        ("<Loss.SQUARED: 2>", True),
        ("<pad>", False),
        ("[CLS]", False),
        ("a test (small)", False),
    ],
)
def test_a_repr_is_told_from_text(tmp_path, text, is_a_repr):
    class Module(lightning.LightningModule):
        def __init__(self, text):
            super().__init__()
            self.text = text

    saved = {"state_dict": {}, "hyper_parameters": {"text": text}}
    ckptdb.open(tmp_path, "a").save(saved | {"pytorch-lightning_version": "2.6.0"})
    refusal = pytest.raises(ckptdb.UnsupportedError, match="pass text=")
    with refusal if is_a_repr else contextlib.nullcontext():
        assert ckptdb.lightning.load_from_checkpoint(Module, tmp_path).text == text


def test_a_run_of_pointers_resumes_from_its_store_alone(released, tmp_path):
    (run := tmp_path / "run").mkdir()
    ckptdb.remote.push(released / "trainer/_ckptdb", f"file://{tmp_path}/bucket")
    ckptdb.remote.pull(f"file://{tmp_path}/bucket", run / "_ckptdb")
    whole, resumed = sample.trainer(tmp_path / "whole", 3), sample.trainer(run, 3)
    whole.train()
    resumed.train(True)
    assert_same(resumed.model.state_dict(), whole.model.state_dict())
    assert steps_in(run) == [1, 2, 3]


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_a_run_with_a_wrapper_s_names_resumes_and_keeps_its_own_buffer(released, is_wrapped):
    objects = sample.wrapped(5.0)
    layer = objects["model"][0]._checkpoint_wrapped_module
    if not is_wrapped:
        objects["model"][0] = layer
    ckptdb.torch.Checkpointer(released / "wrapped", objects, rng=False, grads=True).restore()
    moment = objects["optimizer"].state[layer.weight]["momentum_buffer"]
    found = torch.stack([layer.weight, layer.weight.grad, moment, layer.table])
    assert found.tolist() == [[value] * 2 for value in (0.5, 1, 1, 5)]


def test_a_run_on_ranks_resumes(released):
    found = run_on_ranks(2, sample.on_a_rank, released / "ranks", False)
    assert found == [([1, 1], rank) for rank in range(2)]
