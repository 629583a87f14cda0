"""A run's folder of checkpoints as one history."""

import json
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from conversions import FIXTURES
from helpers import COMMAND, files_of, run_command
from safetensors.torch import save_file

import ckptdb

FROZEN = torch.rand(100_000)


def write(path, mark):
    state = {"frozen": FROZEN, "mark": torch.tensor(float(mark))}
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".safetensors":
        save_file(state, path)
    elif path.suffix == ".npz":
        np.savez(path, **state)
    elif path.name.startswith("dcp"):
        dcp.save(state, checkpoint_id=path)
    else:
        torch.save(state, path)


def history(path, branch="main"):
    store = ckptdb.open(path)
    return [(info.step, int(store.load(info)["model"]["mark"])) for info in store.snapshots(branch)]


@pytest.fixture
def run(tmp_path):
    for step in (10, 2, 100):
        write(tmp_path / f"out/step_{step}.pt", step)
    return tmp_path / "out"


@pytest.mark.filterwarnings("ignore:torch.distributed")
@pytest.mark.parametrize(
    "pattern",
    [
        "checkpoint-{step}/model.safetensors",
        "epoch={epoch}-step={step}-val_loss=0.{loss}.ckpt",
        "epoch={step}-val_loss={loss}.25.ckpt",
        "resnet50_{step:05}.pth.tar",
        "model_{step}_v2.SAFETENSORS",
        "checkpoint_{epoch}_{step}.pt",
        "{step}/weights.npz",
        "dcp-{step}",
        "llama3.2-1b-iter{step}.pt",
    ],
)
def test_steps_come_from_the_names_in_numeric_order(tmp_path, pattern):
    for step, epoch, loss in [(10, 1, 7), (2, 1, 9), (100, 2, 8)]:
        write(tmp_path / "out" / pattern.format(step=step, epoch=epoch, loss=loss), step)
    (tmp_path / "out/log_7.txt").write_text("no checkpoint")
    (tmp_path / "out/config_8.json").write_text("{}")
    (tmp_path / "out/runs_9").mkdir()
    before = files_of(tmp_path / "out")
    run_command("import", tmp_path / "out", tmp_path / "store", "--all")
    assert history(tmp_path / "store") == [(2, 2), (10, 10), (100, 100)]
    assert files_of(tmp_path / "out") == before


def test_it_reports_each_checkpoint_and_the_space_saved(run, tmp_path):
    lines = run_command("import", run, tmp_path / "store", "--all").stdout.splitlines()
    assert lines[0].startswith("[1/3] step_2.pt: imported as snapshot 1 on main, step 2; wrote 4")
    assert re.fullmatch(
        r"3 checkpoints of 1.2\d? MB took 4\d\d kB in the store: saved .* \(6\d.*%\)", lines[3]
    )
    report = json.loads(run_command("import", run, tmp_path / "store", "--all", "--json").stdout)
    assert report["source_bytes"] == sum(map(len, files_of(run).values()))
    assert report["bytes_written"] == sum(
        each.bytes_written for each in ckptdb.open(tmp_path / "store").snapshots()
    )
    assert [each["is_new"] for each in report["snapshots"]] == [False] * 3


def test_it_goes_on_after_a_kill_at_any_point(tmp_path):
    steps = range(1, 25)
    for step in steps:
        write(tmp_path / f"out/{step}.pt", step)
    words = [COMMAND, "import", tmp_path / "out", tmp_path / "store", "--all"]
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
            next((line for line in process.stdout if "imported as" in line), None)
            process.send_signal(number)
    run_command(*words[1:])
    assert history(tmp_path / "store") == list(zip(steps, steps, strict=True))


def test_it_stops_at_damage_and_goes_on_once_that_is_mended(run, tmp_path):
    os.truncate(run / "step_10.pt", 1000)
    refusal = run_command("import", run, tmp_path / "store", "--all", status=1)
    assert re.search("step_10.pt.*truncated", refusal.stderr)
    assert history(tmp_path / "store") == [(2, 2)]
    write(run / "step_10.pt", 10)
    run_command("import", run, tmp_path / "store", "--all")
    assert history(tmp_path / "store") == [(2, 2), (10, 10), (100, 100)]


def test_what_was_pruned_does_not_come_back_out_of_order(run, tmp_path):
    run_command("import", run, tmp_path / "store", "--all")
    run_command("prune", tmp_path / "store", "--keep-last", 1)
    write(run / "step_200.pt", 200)
    assert (
        "step_10.pt': a later step"
        in run_command("import", run, tmp_path / "store", "--all").stderr
    )
    assert history(tmp_path / "store") == [(100, 100), (200, 200)]


def test_another_run_with_the_same_names_is_not_taken_for_the_first(run, tmp_path):
    run_command("import", run, tmp_path / "store", "--all")
    for step in (2, 10, 100):
        write(tmp_path / f"other/step_{step}.pt", -step)
    words = ["import", tmp_path / "other", tmp_path / "store", "--all"]
    assert "another branch" in run_command(*words, status=1).stderr
    run_command(*words, "--branch", "other")
    assert history(tmp_path / "store", "other") == [(2, -2), (10, -10), (100, -100)]


def test_a_checkpoint_without_a_step_gets_a_branch(run, tmp_path):
    write(run / "best.pt", 7)
    write(run / "model.safetensors", 8)
    (run / "last.pt").symlink_to("step_100.pt")
    done = run_command("import", run, tmp_path / "store", "--all")
    assert "last.pt': it is a link" in done.stderr
    assert history(tmp_path / "store")[-1] == (100, 100)
    assert history(tmp_path / "store", "best") + history(tmp_path / "store", "final") == [
        (None, 7),
        (None, 8),
    ]
    assert ckptdb.open(tmp_path / "store").snapshot("final").attachments == {}


def test_checkpoints_of_several_files(tmp_path):
    (tmp_path / "tf").mkdir()
    for step in (9, 10):
        for file in (FIXTURES / "tensorflow/run").glob("ckpt-1.*"):
            shutil.copy(file, tmp_path / "tf" / file.name.replace("-1.", f"-{step}."))
        shutil.copytree(FIXTURES / "orbax/ocdbt", tmp_path / f"orbax/{step}/default")
        shutil.copytree(
            FIXTURES / "deepspeed/stage3/global_step1", tmp_path / f"zero/global_step{step}"
        )
    shutil.copytree(FIXTURES / "orbax/ocdbt", tmp_path / "orbax/11.orbax-checkpoint-tmp/default")
    for name in ("tf", "orbax", "zero"):
        done = run_command("import", tmp_path / name, tmp_path / f"{name}.store", "--all", "--json")
        report = json.loads(done.stdout)
        assert [each["step"] for each in report["snapshots"]] == [9, 10]
        files = {f: data for f, data in files_of(tmp_path / name).items() if "-tmp/" not in str(f)}
        assert report["source_bytes"] == sum(map(len, files.values()))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (
            ["model_1.pt", "optimizer_1.pt"],
            "several series, such as 'model_1.pt', 'optimizer_1.pt'",
        ),
        (["step_1.pt", "ema_step_1.pt"], "several series, such as 'step_1.pt', 'ema_step_1.pt'"),
        (["step_1_a.pt", "step_1_b.pt"], "one step: 'step_1_a.pt', 'step_1_b.pt'"),
        (["step=2.ckpt", "step=2-v1.ckpt", "step=4.ckpt"], "one step"),
        (["step_1_rank0.pt", "step_1_rank1.pt"], "several series"),
        (["consolidated.00.pth", "consolidated.01.pth"], "several series"),
        (["model-00001-of-00002.pt", "model-00002-of-00002.pt"], "several series"),
        (["world_size_2_rank_0.pt", "world_size_2_rank_1.pt"], "several series"),
        (["fold0_epoch=12.ckpt", "fold1_epoch=7.ckpt"], "several series"),
        (["resnet50.pth", "saved/step_1.pt", "saved/step_2.pt"], "saved' holds several"),
        (["step_1/optimizer.pt", "step_1/mean.txt.tmp"], "holds 'optimizer.pt'"),
        (["step_1/model.pt", "step_1/optimizer.pt.tmp"], "holds 'model.pt'"),
        (["ckpt_2024-12-31_23-00.pt", "ckpt_2025-01-01_01-00.pt"], "no order of steps"),
        (["ckpt_2024-12-31_2300.pt", "ckpt_2025-01-01_0100.pt"], "no order of steps"),
        (["epoch_1.pt", "epoch_2.pt", "step_5.pt", "step_9.pt"], "several series"),
        (["epoch0_step200.pt", "epoch1_step50.pt"], "no order of steps"),
        (["a_1_9.pt", "a_2_3.pt", "a_2_4.pt"], "no order of steps"),
        (["model.safetensors"], "without --all"),
        (["step_1/model.pt", "step_1/optimizer.pt"], "'model.pt', 'optimizer.pt'; name one\n"),
    ],
)
def test_names_that_give_no_one_history_are_refused(tmp_path, names, cause):
    for name in names:
        write(tmp_path / "out" / name, 1)
    assert (
        cause
        in run_command("import", tmp_path / "out", tmp_path / "store", "--all", status=1).stderr
    )
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("series", "others"),
    [
        ({"ckpt_500": 500, "ckpt_1k": 1000, "ckpt_1.5M": 1_500_000}, []),
        ({"step_500": 500, "step_1,000": 1000, "step_2000_best": 2000}, []),
        ({"model_10": 10, "model_20": 20}, ["model_final_fp16"]),
        ({"1": 1, "2": 2, "10": 10}, ["best_top5"]),
        ({"epoch_1": 1, "epoch_2": 2}, ["best_step_150"]),
        ({"llama_7b_3": 3, "llama_7b_20": 20}, []),
        ({"step_1": 1, "step_3": 3}, ["ema_step_2"]),
        ({"step_1": 1, "step_3": 3}, ["step_4_ema"]),
        ({"iter_100": 100, "iter_200": 200}, ["best_mIoU_iter_200", "iter_200_best"]),
        ({"step_1": 1, "best_step_2": 2, "step_3-v1": 3, "final_step_4": 4}, []),
        ({"step0": 0, "step10-tokens4B": 10, "step20_a3f9c1": 20}, []),
        ({"model_5_rank0": 5, "model_10_rank0": 10}, []),
        ({"2024-12-31_23-00_500": 500, "2025-01-01_01-00_1000": 1000}, []),
        ({"step=1-loss=0.5": 1, "step=2-loss=nan": 2, "step=3-loss=1e-05": 3}, []),
    ],
)
def test_only_the_series_gives_steps(tmp_path, series, others):
    for name, mark in (series | dict.fromkeys(others, 0)).items():
        write(tmp_path / f"out/{name}.pt", mark)
    run_command("import", tmp_path / "out", tmp_path / "store", "--all")
    assert history(tmp_path / "store") == [(step, step) for step in series.values()]
    assert set(ckptdb.open(tmp_path / "store").branches()) == {"main", *others}


def test_a_folder_with_one_file_of_weights_brings_its_other_files(tmp_path):
    for step in (1, 2):
        write(tmp_path / f"out/step_{step}/model.pt", step)
        (tmp_path / f"out/step_{step}/config.yaml").write_text(f"step: {step}")
    (tmp_path / "out/step_2/data").mkdir()
    (tmp_path / "out/step_2/data/rows.csv").write_text("1")
    done = run_command("import", tmp_path / "out", tmp_path / "store", "--all")
    assert "data': it is a folder" in done.stderr
    assert history(tmp_path / "store") == [(1, 1), (2, 2)]
    assert dict(ckptdb.open(tmp_path / "store").snapshot().attachments) == {
        "config.yaml": b"step: 2"
    }


def test_a_side_file_is_not_taken_for_its_folders_checkpoint(tmp_path):
    write(tmp_path / "out/rng_state.pth", 1)
    (tmp_path / "out/model.onnx").write_bytes(b"a model")
    refusal = run_command("import", tmp_path / "out", tmp_path / "store", status=1)
    assert "holds 'rng_state.pth'; name one" in refusal.stderr


def test_unfinished_saves_and_other_runs_are_reported_and_left_out(run, tmp_path):
    for name in (
        "step_200.pt.tmp",
        "tmp-checkpoint-300/model.pt",
        "ema/step_1.pt",
        "ema/step_2.pt",
    ):
        write(run / name, 0)
    notes = run_command("import", run, tmp_path / "store", "--all").stderr
    left_out = re.findall(r"left out '.*/out/(.*)':", notes)
    assert left_out == ["ema", "step_200.pt.tmp", "tmp-checkpoint-300"]
    assert len(ckptdb.open(tmp_path / "store").snapshots()) == 3


@pytest.mark.parametrize(
    ("name", "is_noted"),
    [
        ("model-00001-of-00002.safetensors", True),
        ("zero_pp_rank_0_mp_rank_00_model_states.pt", True),
        ("model-00001-of-00001.safetensors", False),
    ],
)
def test_one_shard_is_not_taken_for_the_whole(tmp_path, name, is_noted):
    write(tmp_path / "out" / name, 1)
    notes = run_command("import", tmp_path / "out" / name, tmp_path / "store").stderr
    assert ("out': the file is one shard" in notes) == is_noted


def test_it_finds_the_sub_folder_of_checkpoints(tmp_path):
    for step in (2, 10):
        write(tmp_path / f"version_0/checkpoints/epoch=0-step={step}.ckpt", step)
    (tmp_path / "version_0/hparams.yaml").write_text("{}")
    run_command("import", tmp_path / "version_0", tmp_path / "store", "--all")
    assert history(tmp_path / "store") == [(2, 2), (10, 10)]


def test_the_last_checkpoint_is_imported_again_if_the_run_was_still_writing_it(run, tmp_path):
    run_command("import", run, tmp_path / "store", "--all")
    write(run / "step_100.pt", 101)
    write(run / "step_200.pt", 200)
    for _ in range(2):
        run_command("import", run, tmp_path / "store", "--all")
    assert history(tmp_path / "store")[2:] == [(100, 100), (100, 101), (200, 200)]


def test_what_only_has_the_name_of_a_checkpoint_is_reported(run, tmp_path):
    (run / "step_3.pt.gz").write_bytes(b"\x1f\x8b\x08")
    (run / "step_4.pt").symlink_to("gone")
    (run / "step_5.orbax-checkpoint-tmp").mkdir()
    (run / "step_10.png").write_bytes(b"a plot")
    notes = run_command("import", run, tmp_path / "store", "--all").stderr
    assert re.findall(r"left out '.*/step_(\d+)", notes) == ["3", "4", "5"]


def test_a_format_chooses_what_is_read_of_each_checkpoint(tmp_path):
    for step in (9, 10):
        folder = shutil.copytree(FIXTURES / "deepspeed/stage2", tmp_path / f"out/checkpoint-{step}")
        write(folder / "model.safetensors", step)
        (folder / "config.json").write_text("{}")
    run_command("import", tmp_path / "out", tmp_path / "store", "--all", "--format", "deepspeed")
    store = ckptdb.open(tmp_path / "store")
    assert [info.step for info in store.snapshots()] == [9, 10]
    assert all("1.weight" in store.load(info)["optimizer"]["state"] for info in store.snapshots())
