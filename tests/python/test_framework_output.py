"""The Trainer's and Lightning's saves in the background, to buckets and to the hub."""

import concurrent.futures
import contextlib
import json
import shutil
import threading
import time
from pathlib import Path

import huggingface_hub.utils
import lightning
import pytest
import torch
import training_runs as runs
import transformers
from helpers import assert_same, run_python
from lightning.pytorch.callbacks import ModelCheckpoint
from ranks import run_on_ranks
from stacks import as_launched
from test_trainer import BEST, resume, stop_at_4
from training_runs import STEPS, Setting

import ckptdb
from ckptdb import _checkpoints

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]


class Watched(Setting):
    """A save cannot end until the next step has begun, which a synchronous one would prevent."""

    @contextlib.contextmanager
    def holding_saves(self, monkeypatch, fail_at=None):
        self.begun = {step: threading.Event() for step in range(STEPS)}
        self.overlapped, usual = [], _checkpoints.link

        def link(snap, folder):
            if (step := snap.info.step) < STEPS and self.begun[step].wait(20):
                self.overlapped.append(step)
            if step == fail_at:
                raise OSError("the disk is full")
            usual(snap, folder)

        with monkeypatch.context() as patch:
            patch.setattr(_checkpoints, "link", link)
            yield

    def begin(self, step):
        self.begun[step].set()


def fit(setting, *callbacks, ckpt_path=None, **options):
    saver = ModelCheckpoint(setting.folder, **{"every_n_train_steps": 1} | options)
    module = runs.Lit(setting)
    loader = runs.StatefulDataLoader(runs.examples(), batch_size=2)
    runs.lightning_trainer(saver, *callbacks).fit(module, loader, ckpt_path=ckpt_path)
    return saver, module


def train(setting):
    runs.hugging_face_trainer(setting).train()


@pytest.mark.parametrize("run", [train, fit])
def test_training_goes_on_while_a_checkpoint_is_saved(tmp_path, monkeypatch, run):
    with (setting := Watched(tmp_path)).holding_saves(monkeypatch):
        run(setting)
    assert setting.overlapped == list(range(1, STEPS))
    assert runs.steps_in(tmp_path) == [STEPS]
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("run", [train, fit])
def test_a_save_that_fails_in_the_background_stops_the_run_and_costs_no_checkpoint(
    tmp_path, monkeypatch, run
):
    setting = Watched(tmp_path)
    with setting.holding_saves(monkeypatch, fail_at=3), pytest.raises(OSError, match="is full"):
        run(setting)
    (kept,) = (path for path in tmp_path.iterdir() if path.name != "_ckptdb")
    assert ckptdb.open(kept).snapshot().info.step == 2


def test_a_trainer_s_callback_finds_the_checkpoint_that_it_is_told_of(tmp_path):
    class Upload(transformers.TrainerCallback):
        def on_save(self, arguments, state, control, **_):
            seen.append(ckptdb.open(tmp_path / f"checkpoint-{state.global_step}").verify().ok)

    seen, trainer = [], runs.hugging_face_trainer(Setting(tmp_path))
    trainer.add_callback(Upload())
    trainer.train()
    assert seen == [True] * STEPS


def test_a_subclass_of_lightning_s_saver_finds_the_checkpoint_that_it_has_asked_for(tmp_path):
    class Upload(ModelCheckpoint):
        def _save_checkpoint(self, trainer, filepath):
            super()._save_checkpoint(trainer, filepath)
            seen.append(Path(filepath).is_dir())

    seen, saver = [], Upload(tmp_path, every_n_train_steps=1)
    loader = runs.StatefulDataLoader(runs.examples(), batch_size=2)
    runs.lightning_trainer(saver).fit(runs.Lit(Setting(tmp_path)), loader)
    assert seen == [True] * STEPS


def test_a_lightning_callback_finds_the_checkpoint_whose_path_it_reads(tmp_path):
    class Look(lightning.Callback):
        def on_train_batch_start(self, trainer, *arguments):
            if trainer.global_step:
                seen.append(Path(trainer.checkpoint_callback.best_model_path).is_dir())

    seen = []
    fit(Setting(tmp_path), Look())
    assert seen == [True] * (STEPS - 1)


def test_lightning_never_gives_a_pending_checkpoint_s_name_to_another(tmp_path):
    class Look(lightning.Callback):
        def on_train_end(self, trainer, module):
            seen.extend(path.name for path in tmp_path.glob("*.ckpt"))

    seen = []
    fit(Setting(tmp_path), Look(), filename="same", monitor="loss", save_top_k=-1)
    assert len(seen) == STEPS


def names_in(url):
    infos = ckptdb.open(f"{url}/_ckptdb").snapshots()
    return [name for info in infos if (name := info.properties["ckptdb.linked"])]


def test_a_trainer_in_a_bucket_does_as_it_does_in_a_folder(tmp_path, url, s3, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = BEST | {"save_total_limit": 2}
    whole = runs.hugging_face_trainer(Setting(tmp_path / "whole"), **options)
    whole.train()
    stop_at_4(url, **options)
    assert names_in(url) == ["checkpoint-1", "checkpoint-4"]
    for given in (url, f"{url}/_ckptdb", f"{url}/checkpoint-4"):
        assert resume(tmp_path / "local", given, **options) == (4, runs.digest(whole.model))
        shutil.rmtree(tmp_path / "local")

    trainer = runs.hugging_face_trainer(Setting(url, seed=1), **options)
    trainer.train(True)
    assert (trainer.steps_begun[0], runs.digest(trainer.model)) == (4, runs.digest(whole.model))
    assert names_in(url) == sorted(path.name for path in (tmp_path / "whole").glob("checkpoint-*"))
    assert trainer.state.best_model_checkpoint == f"{url}/checkpoint-1"
    assert ckptdb.transformers.snapshot_of(trainer.state.best_model_checkpoint).info.step == 1
    served = ckptdb.transformers.from_pretrained(
        transformers.GPT2LMHeadModel, f"{url}/checkpoint-1"
    )
    assert runs.digest(served) == runs.digest(whole.model)

    trainer.save_model()
    trainer.save_model(f"{url}/final")
    trainer.save_state()
    s3.get(url, str(tmp_path / "fetched"), recursive=True)
    for folder in (tmp_path / "fetched", tmp_path / "fetched/final"):
        loaded = transformers.AutoModelForCausalLM.from_pretrained(folder)
        assert runs.digest(loaded) == runs.digest(whole.model)
    assert json.loads((tmp_path / "fetched/trainer_state.json").read_text())["global_step"] == STEPS
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fetched", "whole"]


def test_what_goes_to_a_trainer_s_own_output_dir_reaches_the_bucket(tmp_path, url, s3):
    script = f"""
        import ckptdb.transformers, pathlib, transformers

        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=4, n_head=1))
        given = transformers.TrainingArguments({url!r}, max_steps=1, save_steps=1)
        arguments = ckptdb.transformers.Trainer(model, given).args
        data = [{{"input_ids": [1, 2], "labels": [1, 2]}}]
        ckptdb.transformers.Trainer(model, arguments, train_dataset=data).train()
        pathlib.Path(arguments.output_dir, "late.txt").write_text("kept")
        print(arguments.output_dir)
    """
    assert not Path(run_python(script).splitlines()[-1]).exists()
    assert names_in(url) == ["checkpoint-1"]
    assert s3.cat(f"{url}/late.txt") == b"kept"


def test_a_bucket_with_no_checkpoint_is_not_resumed_from(url):
    with pytest.raises(ckptdb.NotFoundError, match="has no checkpoint"):
        resume(url)


def resume_from_a_bucket(folder, url):
    as_launched()
    whole = runs.hugging_face_trainer(Setting(folder, every=0))
    whole.train()
    return resume(stop_at_4(url)) == (4, runs.digest(whole.model))


def test_each_rank_s_random_state_goes_to_the_bucket(tmp_path, url):
    assert run_on_ranks(2, resume_from_a_bucket, tmp_path, url) == [True] * 2


def test_lightning_in_a_bucket_does_as_it_does_in_a_folder(tmp_path, url):
    options = {"save_last": True, "monitor": "loss", "save_top_k": 2, "filename": "best"}
    found = {}
    for place in (str(tmp_path), url):
        with pytest.raises(InterruptedError):
            fit(Setting(place, stop_at=4), **options)
        saver, module = fit(Setting(place, seed=1), ckpt_path="last", **options)
        best = ckptdb.lightning.snapshot_of(saver.best_model_path).info.step
        found[place] = module.first, runs.digest(module), Path(saver.best_model_path).name, best
    assert found[url] == found[str(tmp_path)]
    assert found[url][0] == 4
    assert sorted(names_in(url)) == sorted(path.name for path in tmp_path.glob("*.ckpt"))
    assert fit(Setting(tmp_path / "again"), ckpt_path=url)[1].first is None


def test_a_requeued_job_finds_its_checkpoint_in_a_bucket(url):
    trainer = runs.lightning_trainer(default_root_dir=url, enable_checkpointing=False, max_steps=1)
    trainer.fit(runs.Lit(Setting(url)), torch.utils.data.DataLoader(runs.examples()))
    for _ in range(2):
        trainer.save_checkpoint(trainer._checkpoint_connector.hpc_save_path(url))
    assert trainer._checkpoint_connector._hpc_resume_path == f"{url}/hpc_ckpt_2.ckpt"


class Hub:
    """It stands in for the hub's client, and copies what an upload would send."""

    def __init__(self, folder):
        self.folder = folder

    def create_repo(self, *arguments, **options):
        return huggingface_hub.RepoUrl("https://hub.invalid/owner/model", "https://hub.invalid")

    def upload_folder(self, *, folder_path, path_in_repo="", ignore_patterns=None, **options):
        names = list(_checkpoints.files_in(Path(folder_path)))
        for name in huggingface_hub.utils.filter_repo_objects(
            names, ignore_patterns=ignore_patterns
        ):
            (target := self.folder / path_in_repo / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(folder_path) / name, target)
        (done := concurrent.futures.Future()).set_result(None)
        return done


@pytest.mark.parametrize("strategy", ["every_save", "checkpoint"])
def test_a_push_to_the_hub_sends_the_usual_files(tmp_path, monkeypatch, strategy):
    for name, kind in [("ours", None), ("usual", transformers.Trainer)]:
        monkeypatch.setattr(transformers.trainer, "hf_api", lambda name=name: Hub(tmp_path / name))
        options = {"push_to_hub": True, "hub_strategy": strategy, "trainer_type": kind}
        stop_at_4(tmp_path / f"{name}-run", **options)
    ours, usual = (_checkpoints.files_in(tmp_path / name) for name in ("ours", "usual"))
    assert ours.keys() == usual.keys() >= {"model.safetensors", "config.json"}
    for name in (each for each in ours if each.endswith((".safetensors", "config.json"))):
        assert ours[name].read_bytes() == usual[name].read_bytes()
    for name in (each for each in ours if each.endswith(".pt")):
        assert_same(*(torch.load(each[name], weights_only=True) for each in (ours, usual)))


def push_slowly(folder):
    """Rank 0 uploads nothing until rank 1 has finished training."""
    as_launched()
    finished, pool = folder / "finished", concurrent.futures.ThreadPoolExecutor(1)

    class SlowHub(Hub):
        def upload_folder(self, **options):
            def upload():
                while not finished.exists():
                    time.sleep(0.01)
                Hub.upload_folder(self, **options)

            return pool.submit(upload)

    transformers.trainer.hf_api = lambda: SlowHub(folder / "hub")
    options = {"push_to_hub": True, "hub_strategy": "all_checkpoints", "hub_always_push": True}
    runs.hugging_face_trainer(Setting(folder / "run"), **options).train()
    finished.touch()


def test_no_rank_removes_what_another_is_pushing(tmp_path):
    assert run_on_ranks(2, push_slowly, tmp_path) == [None] * 2
    assert len(list(tmp_path.glob("hub/checkpoint-*/optimizer.pt"))) == STEPS
