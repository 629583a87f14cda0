"""Checkpoints of the Hugging Face Trainer, used as people use them."""

import json
import os
import shutil

import pytest
import torch
import training_runs as runs
import transformers
from helpers import flip_bit, rot
from ranks import run_on_ranks
from training_runs import STEPS, Setting, bytes_in, steps_in

import ckptdb

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]
BEST = {
    "eval_strategy": "steps",
    "eval_steps": 1,
    "load_best_model_at_end": True,
    "greater_is_better": True,  # So that the best is an early one.
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return runs.in_trainer(Setting(tmp_path_factory.mktemp("run"), every=0))[1]


def stop_at_4(folder, **options):
    with pytest.raises(InterruptedError):
        runs.hugging_face_trainer(Setting(folder, stop_at=4), **options).train()
    return folder


def resume(folder, checkpoint=True, **options):
    trainer = runs.hugging_face_trainer(Setting(folder, seed=1), **options)
    trainer.train(checkpoint)
    return trainer.steps_begun[0], runs.digest(trainer.model)


@pytest.mark.parametrize("limit", [1, 3])
def test_the_trainer_rotates_and_loads_the_best_as_it_usually_does(limit, tmp_path):
    options = BEST | {"save_total_limit": limit}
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


def test_the_trainer_resumes_from_an_ordinary_checkpoint(tmp_path, unbroken):
    assert resume(stop_at_4(tmp_path, trainer_type=transformers.Trainer)) == (4, unbroken)


@pytest.mark.parametrize("latest", [True, "_ckptdb"])
def test_the_latest_is_the_newest_sound_checkpoint(tmp_path, unbroken, latest):
    stop_at_4(tmp_path, save_total_limit=2)
    with ckptdb.transformers.snapshot_of(tmp_path / "checkpoint-4") as snap:
        rot(tmp_path / "checkpoint-4", snap.load(root="model/transformer.wte.weight"))
    with pytest.raises(ckptdb.CorruptionError):
        resume(tmp_path, str(tmp_path / "checkpoint-4"))
    with pytest.warns(match="checkpoint-3.*damage"):
        resumed = resume(tmp_path, latest is True or str(tmp_path / latest), save_total_limit=9)
    assert resumed == (3, unbroken)
    # The same weights have been saved again, and must not have been shared.
    assert ckptdb.open(tmp_path / "checkpoint-4").verify().ok


@pytest.mark.parametrize(
    "name", ["snapshots/4.0", "catalog", "trainer_state.json", "rng_state.pth"]
)
def test_a_run_goes_on_past_damage_to_any_file_of_its_latest(tmp_path, unbroken, name):
    damaged = stop_at_4(tmp_path, save_total_limit=2) / "checkpoint-4" / name
    damaged.unlink() if name == "catalog" else flip_bit(damaged, 40)
    with pytest.warns(match="checkpoint-3.*damage"):
        assert resume(tmp_path, save_total_limit=2) == (3, unbroken)
    assert ckptdb.open(tmp_path / "_ckptdb").verify().ok
    assert steps_in(tmp_path) == [STEPS - 1, STEPS]


def test_a_checkpoint_that_is_named_resumes_with_its_edited_files(tmp_path, unbroken, monkeypatch):
    with open(stop_at_4(tmp_path) / "checkpoint-4/trainer_state.json", "a") as file:
        file.write("\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.warns(match="not as it was saved"):
        assert resume(tmp_path, "~/checkpoint-4") == (4, unbroken)


def test_rotation_removes_the_oldest_checkpoint_though_its_folder_has_changed_since(tmp_path):
    stop_at_4(tmp_path, save_total_limit=2)
    os.utime(tmp_path / "checkpoint-4", (1, 1))
    ckptdb.open(tmp_path / "checkpoint-3", "a").tag("looked-at")
    with pytest.raises(InterruptedError):
        runs.hugging_face_trainer(Setting(tmp_path, stop_at=5), save_total_limit=2).train(True)
    assert sorted(path.name[11:] for path in tmp_path.glob("checkpoint-*")) == ["4", "5"]


def test_a_url_as_the_output_is_refused_before_it_becomes_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ckptdb.InvalidArgumentError, match="URL"):
        runs.hugging_face_trainer(Setting("nosuch://bucket/run"))
    assert os.listdir() == []


def test_a_checkpoint_that_fails_costs_the_trainer_none(tmp_path):
    trainer = runs.hugging_face_trainer(Setting(tmp_path, stop_at=2))
    with pytest.raises(InterruptedError):
        trainer.train()
    trainer.lr_scheduler.note = object()
    trainer.state.global_step += 1
    with pytest.raises(ckptdb.UnsupportedError, match="scheduler/note"):
        trainer._save_checkpoint(trainer.model, None)
    assert runs.in_trainer(Setting(tmp_path))[0] == 2


def test_a_checkpoint_that_is_copied_away_holds_all_that_it_needs(tmp_path, unbroken):
    run = stop_at_4(tmp_path / "run")
    kept = shutil.copytree(run / "checkpoint-4", tmp_path / "kept")
    expected = ckptdb.transformers.snapshot_of(kept).tensor("model/lm_head.weight")[...].clone()
    shutil.rmtree(run)
    ckptdb.export_file(ckptdb.transformers.snapshot_of(kept), tmp_path / "tuned")
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    assert exported.lm_head.weight.equal(expected)
    assert resume(tmp_path / "other", str(kept)) == (4, unbroken)


def test_a_checkpoint_takes_no_space_for_its_weights(tmp_path):
    run = stop_at_4(tmp_path, save_total_limit=None)
    small = sum(path.stat().st_size for path in run.glob("checkpoint-*/*") if path.is_file())
    assert bytes_in(run) == bytes_in(run / "_ckptdb") + small


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree], ids=["moved", "copied"])
def test_a_run_resumes_elsewhere_and_finds_its_best_checkpoint_there(tmp_path, carry):
    whole = runs.hugging_face_trainer(Setting(tmp_path / "whole"), **BEST)
    whole.train()
    carry(stop_at_4(tmp_path / "run", **BEST), run := tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "run", ignore_errors=True)
    assert resume(run, **BEST) == (4, runs.digest(whole.model))
    assert [path.name for path in run.glob("checkpoint-*")] == ["checkpoint-1"]
    assert steps_in(run) == [1, STEPS]


@pytest.mark.parametrize("is_named", [False, True])
def test_a_run_resumes_from_its_store_alone_after_a_push_and_a_pull(tmp_path, unbroken, is_named):
    bucket, run = f"file://{tmp_path}/bucket", tmp_path / "elsewhere"
    ckptdb.remote.push(stop_at_4(tmp_path / "run") / "_ckptdb", bucket)
    shutil.rmtree(tmp_path / "run")
    run.mkdir()
    ckptdb.remote.pull(bucket, pulled := tmp_path / "pulled" if is_named else run / "_ckptdb")
    assert resume(run, str(pulled) if is_named else True) == (4, unbroken)
    assert steps_in(run) == [STEPS]


def test_a_run_that_goes_to_another_machine_and_back_resumes_from_its_latest(tmp_path, unbroken):
    bucket, here, there = f"file://{tmp_path}/bucket", tmp_path / "here", tmp_path / "there"
    ckptdb.remote.push(stop_at_4(here, save_total_limit=2) / "_ckptdb", bucket)
    there.mkdir()
    ckptdb.remote.pull(bucket, there / "_ckptdb")
    with pytest.raises(InterruptedError):
        runs.hugging_face_trainer(Setting(there, stop_at=6), save_total_limit=2).train(True)
    ckptdb.remote.push(there / "_ckptdb", bucket)
    shutil.rmtree(here / "checkpoint-3")
    ckptdb.remote.pull(bucket, here / "_ckptdb")
    by_age = sorted(here.glob("checkpoint-*"), key=os.path.getmtime)
    assert [path.name for path in by_age] == [f"checkpoint-{step}" for step in (4, 5, 6)]
    assert resume(here, save_total_limit=3) == (6, unbroken)
    assert steps_in(here) == [6, 7, STEPS]


def test_a_pull_does_not_bring_back_a_checkpoint_that_was_abandoned(tmp_path):
    bucket, run = f"file://{tmp_path}/bucket", stop_at_4(tmp_path / "run", save_total_limit=None)
    ckptdb.remote.push(run / "_ckptdb", bucket)
    for step in (2, 3, 4):
        shutil.rmtree(run / f"checkpoint-{step}")
    with pytest.raises(InterruptedError):
        runs.hugging_face_trainer(Setting(run, stop_at=2), save_total_limit=None).train(True)
    ckptdb.remote.push(run / "_ckptdb", bucket)
    (there := tmp_path / "there").mkdir()
    for each in (run, there):
        ckptdb.remote.pull(bucket, each / "_ckptdb")
        assert sorted(os.listdir(each)) == ["_ckptdb", "checkpoint-1", "checkpoint-2"]


def test_a_store_alone_does_not_resume_into_another_run(tmp_path):
    ours, theirs = (stop_at_4(tmp_path / name) for name in ("ours", "theirs"))
    with pytest.raises(ckptdb.ConflictError, match="checkpoint-4"):
        resume(theirs, str(ours / "_ckptdb"))


def test_files_of_others_stay_in_a_checkpoint_and_out_of_its_export(tmp_path):
    class Note(transformers.TrainerCallback):
        def on_step_end(self, arguments, state, control, **_):
            (folder := tmp_path / f"run/checkpoint-{state.global_step}/notes").mkdir(parents=True)
            (folder / "early").write_text("before the save")
            (folder / "empty").mkdir()
            (folder / "link").symlink_to("empty")

    trainer = runs.hugging_face_trainer(Setting(tmp_path / "run"), max_steps=1)
    trainer.add_callback(Note())
    trainer.train()
    (folder := tmp_path / "run/checkpoint-1").joinpath("index.md").write_text("after the save")
    (folder / "model_ema.safetensors").touch()
    trainer._save_checkpoint(trainer.model, None)
    assert (folder / "model_ema.safetensors").exists()
    assert (folder / "notes/link").resolve(strict=True) == folder / "notes/empty"
    texts = [(folder / name).read_text() for name in ("notes/early", "index.md")]
    assert texts == ["before the save", "after the save"]
    assert "catalog" not in ckptdb.transformers.snapshot_of(folder).attachments

    with ckptdb.open(folder, "a") as store:
        store.save(store.load(), attachments={"README.md": "a model card"})
    ckptdb.export_file(ckptdb.transformers.snapshot_of(folder), tmp_path / "tuned")
    trainer.model.save_pretrained(tmp_path / "usual")
    assert {*os.listdir(tmp_path / "tuned")} == {*os.listdir(tmp_path / "usual"), "README.md"}


def test_an_ordinary_checkpoint_that_is_replaced_leaves_no_stale_weights(tmp_path):
    stop_at_4(tmp_path, trainer_type=transformers.Trainer, save_total_limit=None)
    runs.hugging_face_trainer(Setting(tmp_path, seed=1), max_steps=1, save_total_limit=None).train()
    assert not {"model.safetensors", "optimizer.pt"} & {*os.listdir(tmp_path / "checkpoint-1")}
    assert ckptdb.transformers.snapshot_of(tmp_path / "checkpoint-1").info.step == 1


def test_a_resume_refuses_a_missing_weight_and_warns_of_a_spare_one(tmp_path):
    larger, smaller = (runs.hugging_face_trainer(Setting(stop_at_4(tmp_path))) for _ in range(2))
    larger.model.register_buffer("added", torch.ones(1))
    with pytest.raises(ckptdb.NotFoundError, match=r"model/added'; nothing was restored$"):
        larger.train(True)
    smaller.model.transformer.ln_f = torch.nn.Identity()
    with pytest.warns(UserWarning, match="no place for 'model/transformer.ln_f.weight'"):
        smaller._load_from_checkpoint(str(tmp_path / "checkpoint-4"))


def test_nothing_that_is_done_to_the_run_s_store_harms_a_checkpoint(tmp_path, unbroken):
    with ckptdb.open(stop_at_4(tmp_path) / "_ckptdb", "a") as store:
        store.compact()
        store.save({})
        store.prune(keep_last=1)
    assert ckptdb.open(tmp_path / "checkpoint-4").verify().ok
    shutil.rmtree(tmp_path / "_ckptdb")
    assert resume(tmp_path) == (4, unbroken)


def test_a_tag_keeps_a_snapshot_whose_checkpoint_is_rotated_away(tmp_path):
    with ckptdb.open(stop_at_4(tmp_path) / "_ckptdb", "a") as store:
        store.tag("kept")
    resume(tmp_path)
    assert steps_in(tmp_path) == [4, STEPS]
    state = json.loads(ckptdb.open(store.path).snapshot("kept").attachments["trainer_state.json"])
    assert state["global_step"] == 4


def resume_on_a_rank(folder):
    os.environ["LOCAL_RANK"] = os.environ["RANK"] = str(torch.distributed.get_rank())
    os.environ["WORLD_SIZE"] = os.environ["LOCAL_WORLD_SIZE"] = "2"
    whole = runs.hugging_face_trainer(Setting(folder / "whole", every=0))
    whole.train()
    assert whole.args.world_size == 2
    return resume(stop_at_4(folder / "run")) == (4, runs.digest(whole.model))


def test_a_run_on_two_ranks_resumes_exactly(tmp_path):
    assert run_on_ranks(2, resume_on_a_rank, tmp_path) == [True] * 2
