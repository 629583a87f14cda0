"""Whole runs: stopped, killed and resumed, and rotated by each framework's own options."""

import multiprocessing
import random
import shutil
import signal
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
import training_runs as runs
import transformers
from helpers import assert_same
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from training_runs import BATCHES, STEPS, Setting

import ckptdb

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
RUNS = [runs.plain, runs.in_lightning, runs.in_trainer]


def steps_in(folder):
    return [info.step for info in ckptdb.open(folder / "_ckptdb").snapshots()]


@pytest.mark.parametrize("run", RUNS)
def test_a_run_resumes_exactly_from_every_step(run, tmp_path_factory):
    _, expected = run(Setting(tmp_path_factory.mktemp("run"), every=0))
    for step in range(1, STEPS):
        folder = tmp_path_factory.mktemp("run")
        with pytest.raises(InterruptedError):
            run(Setting(folder, stop_at=step))
        assert run(Setting(folder, seed=1)) == (step, expected)


EPOCHS = {"max_steps": -1, "max_epochs": 3}
VALIDATED = {"module_type": runs.Validated}
AFTER_VALIDATION = VALIDATED | {"when": {"save_on_train_epoch_end": False}}


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"when": {}, "loader_type": DataLoader, **EPOCHS}, [BATCHES]),
        ({"when": {}, **EPOCHS}, [BATCHES]),
        ({"when": {}}, [BATCHES]),
        ({"when": {}, **VALIDATED, **EPOCHS}, [BATCHES]),
        (VALIDATED | EPOCHS, [BATCHES, BATCHES + 1]),
        (VALIDATED | {"val_check_interval": 1}, [BATCHES, BATCHES + 1]),
        (AFTER_VALIDATION | EPOCHS, [BATCHES]),
        (AFTER_VALIDATION | EPOCHS | {"loader_type": DataLoader}, [BATCHES]),
        (AFTER_VALIDATION | {"val_check_interval": 1}, [BATCHES, BATCHES + 1]),
    ],
)
def test_lightning_resumes_exactly_from_epochs_and_validations(options, steps, tmp_path):
    _, expected = runs.in_lightning(Setting(tmp_path, every=0), **options)
    for step in steps:
        folder = tmp_path / str(step)
        with pytest.raises(InterruptedError):
            runs.in_lightning(Setting(folder, stop_at=step), **options)
        assert runs.in_lightning(Setting(folder, seed=1), **options) == (step, expected)


def test_any_hyperparameter_can_be_saved(tmp_path):
    given = {"rate": 0.1, "data": tmp_path, "nested": {"kind": torch.nn.ReLU}}
    ckptdb.lightning.CheckpointIO().save_checkpoint(
        {"hyper_parameters": given}, tmp_path / "a.ckpt"
    )
    found = ckptdb.lightning.snapshot_of(tmp_path / "a.ckpt").load(root="hyper_parameters")
    assert found == {"rate": 0.1, "data": repr(tmp_path), "nested": {"kind": repr(torch.nn.ReLU)}}


class Doomed(Setting):
    """It never finishes, however late it is killed."""

    def stop(self):
        signal.pause()


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ckptdb.lightning", "ckptdb.transformers"])
    return context


@pytest.mark.parametrize("run", RUNS)
def test_distilgpt2_is_killed_at_a_random_moment_and_ends_with_the_same_bits(
    run, processes, tmp_path
):
    def finish(every):
        with ProcessPoolExecutor(1, processes) as pool:
            return pool.submit(run, Setting(tmp_path, every, is_small=False)).result()

    def has_a_checkpoint():
        patterns = ["snapshots/*.0", "last.ckpt", "checkpoint-*"]
        return any(any(tmp_path.glob(pattern)) for pattern in patterns)

    _, expected = finish(every=0)
    victim = processes.Process(target=run, args=(Doomed(tmp_path, 2, False, stop_at=STEPS - 1),))
    victim.start()
    while victim.is_alive() and not has_a_checkpoint():
        time.sleep(0.05)
    time.sleep(random.Random(run.__name__).uniform(0, 4))
    victim.kill()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL
    first, found = finish(every=STEPS - 1)
    assert 0 < first < STEPS
    assert found == expected


def test_lightning_rotates_links_and_finds_its_checkpoints(tmp_path):
    checkpoint = ModelCheckpoint(
        tmp_path, "{step}", "loss", save_last="link", save_top_k=2, every_n_train_steps=1
    )
    module = runs.Lit(Setting(tmp_path))
    runs.lightning_trainer(checkpoint).fit(module, DataLoader(runs.examples(), 2))
    plugin = ckptdb.lightning.CheckpointIO()
    kept = sorted(plugin.load_checkpoint(path)["global_step"] for path in checkpoint.best_k_models)
    assert len(kept) == 2
    assert steps_in(tmp_path) == kept
    assert plugin.load_checkpoint(tmp_path / "last.ckpt")["global_step"] == kept[-1]
    assert "model/net.lm_head.weight" in ckptdb.open(tmp_path / "_ckptdb").snapshot().names()


def test_a_pointer_may_be_copied_or_moved_with_its_folder_but_not_alone(tmp_path):
    plugin = ckptdb.lightning.CheckpointIO()
    run, other = tmp_path / "run", tmp_path / "other"
    plugin.save_checkpoint({"model": 1, "global_step": 1}, run / "a.ckpt")
    shutil.copy(run / "a.ckpt", run / "copy.ckpt")
    for step in (2, 3):
        plugin.save_checkpoint({"global_step": step}, run / "a.ckpt")
    assert steps_in(run) == [1, 3]
    run = run.rename(tmp_path / "moved")
    assert plugin.load_checkpoint(run / "copy.ckpt") == {"model": 1, "global_step": 1}

    plugin.save_checkpoint({}, other / "b.ckpt")
    shutil.copy(run / "copy.ckpt", other)
    with pytest.raises(ckptdb.NotFoundError, match="moved only together"):
        plugin.load_checkpoint(other / "copy.ckpt")
    torch.save({"w": torch.ones(2)}, other / "ordinary.ckpt")
    assert_same(plugin.load_checkpoint(other / "ordinary.ckpt"), {"w": torch.ones(2)})
    with pytest.raises(FileNotFoundError):
        plugin.load_checkpoint(other / "missing.ckpt")


@pytest.mark.parametrize("limit", [1, 3])
def test_the_trainer_rotates_and_loads_the_best_as_it_usually_does(limit, tmp_path):
    options = {
        "save_total_limit": limit,
        "eval_strategy": "steps",
        "eval_steps": 1,
        "load_best_model_at_end": True,
        "greater_is_better": True,  # So that the best is an early one.
    }
    ours, usual = (
        runs.hugging_face_trainer(Setting(tmp_path / name), kind, **options)
        for name, kind in [("ours", None), ("usual", transformers.Trainer)]
    )
    for trainer in (ours, usual):
        transformers.set_seed(0)
        trainer.train()
    folders = sorted(path.name for path in (tmp_path / "usual").glob("checkpoint-*"))
    assert sorted(path.name for path in (tmp_path / "ours").iterdir()) == ["_ckptdb", *folders]
    assert steps_in(tmp_path / "ours") == sorted({int(name[11:]) for name in folders} | {STEPS})
    assert ours.state.best_model_checkpoint == str(tmp_path / "ours" / folders[0])
    assert runs.digest(ours.model) == runs.digest(usual.model)

    ours.save_model(tmp_path / "saved")
    best = ckptdb.transformers.snapshot_of(ours.state.best_model_checkpoint)
    ckptdb.export_file(best, tmp_path / "exported")
    for name in ("saved", "exported"):
        loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / name)
        assert runs.digest(loaded) == runs.digest(usual.model)


def test_the_trainer_resumes_from_an_ordinary_checkpoint(tmp_path):
    _, expected = runs.in_trainer(Setting(tmp_path, every=0))
    with pytest.raises(InterruptedError):
        runs.hugging_face_trainer(Setting(tmp_path, stop_at=4), transformers.Trainer).train()
    assert runs.in_trainer(Setting(tmp_path, seed=1)) == (4, expected)


def test_a_checkpoint_that_fails_costs_the_trainer_none(tmp_path):
    trainer = runs.hugging_face_trainer(Setting(tmp_path, stop_at=2))
    with pytest.raises(InterruptedError):
        trainer.train()
    trainer.lr_scheduler.note = object()
    trainer.state.global_step += 1
    with pytest.raises(ckptdb.UnsupportedError, match="scheduler/note"):
        trainer._save_checkpoint(trainer.model, None)
    assert runs.in_trainer(Setting(tmp_path))[0] == 2
