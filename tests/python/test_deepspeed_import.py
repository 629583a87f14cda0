"""Folders that DeepSpeed wrote, and what zero_to_fp32 made of them. tools/interop runs both."""

import pytest
import torch
from conversions import (
    FIXTURES,
    assert_import_refused,
    assert_truncations_refused,
    copy_of,
    exported,
    imported,
)
from helpers import assert_same

import ckptdb


@pytest.mark.parametrize("stage", ["stage2", "stage3"])
@pytest.mark.parametrize("below", ["", "global_step1"])
def test_the_model_has_the_master_weights(store, stage, below):
    snap = imported(store, FIXTURES / "deepspeed" / stage / below)
    state, expected = snap.load(), torch.load(FIXTURES / f"deepspeed/{stage}.pt")
    assert_same(dict(sorted(state["model"].items())), dict(sorted(expected.items())))
    assert state["model"]["2.weight"] is state["model"]["1.weight"]
    assert (snap.info.step, snap.attachments) == (1, {})
    assert state["optimizer"]["param_groups"][0]["params"] == ["1.weight", "1.bias", "2.bias"]


def test_the_stages_give_the_same_moments(store):
    two, three = (
        imported(store, FIXTURES / f"deepspeed/stage{n}").load()["optimizer"]["state"]
        for n in (2, 3)
    )
    torch.testing.assert_close(two, three, rtol=0.02, atol=0)
    assert two["1.weight"]["exp_avg"].all()
    assert two["1.weight"]["step"] is not two["1.bias"]["step"]


@pytest.mark.parametrize("stage", ["stage2", "stage3"])
def test_no_file_can_be_missing_or_truncated(tmp_path, stage):
    folder = copy_of(f"deepspeed/{stage}", tmp_path) / "global_step1"
    for file in list(folder.iterdir()):
        assert_truncations_refused(file, folder, tmp_path, None, lengths=[0, 100, 2000])
        file.rename(tmp_path / "aside")
        assert_import_refused(
            folder, tmp_path, ckptdb.Error, "missing|saved by 2 ranks|has no file"
        )
        (tmp_path / "aside").rename(file)


def test_the_latest_step_is_taken_however_its_name_was_saved(store, tmp_path):
    folder = copy_of("deepspeed/stage2", tmp_path)
    (folder / "global_step0").symlink_to("global_step1")
    (folder / "latest").write_bytes(b"\xef\xbb\xbfglobal_step1\r\n")
    with pytest.warns(UserWarning, match="global_step0.*another checkpoint"):
        assert imported(store, folder).info.step == 1
    (folder / "latest").write_text("../source/global_step1")
    assert_import_refused(
        folder, tmp_path, ckptdb.InvalidArgumentError, "'global_step0', 'global_step1'"
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mp_rank_01_model_states.pt", "tensor or pipeline"),
        ("layer_01-model_00-model_states.pt", "pipeline"),
        ("layer_0_expert_0_mp_rank_00_model_states.pt", "expert"),
    ],
)
def test_a_model_that_ranks_had_different_parts_of_is_refused(tmp_path, name, cause):
    folder = copy_of("deepspeed/stage2", tmp_path)
    (folder / "global_step1" / name).touch()
    assert_import_refused(folder, tmp_path, ckptdb.UnsupportedError, f"with {cause} parallelism")


@pytest.mark.filterwarnings("ignore:the export")
@pytest.mark.parametrize("stage", ["stage2", "stage3"])
@pytest.mark.parametrize("kind", ["model", "optim"])
def test_files_of_two_saves_are_not_joined(store, tmp_path, stage, kind):
    """The last such file is rewritten, through a store, as a later save would have it."""
    folder = copy_of(f"deepspeed/{stage}", tmp_path) / "global_step1"
    file = max(folder.glob(f"*_{kind}_states.pt"))
    saved = imported(store, file, format="torch").load()
    exported(store, saved, file, format="torch")
    assert imported(store, folder).info.step == 1
    if kind == "model":
        saved["global_steps"] += 1
        saved["module"] = {name: 2 * weight for name, weight in saved["module"].items()}
    else:
        zero = saved["optimizer_state_dict"]
        zero.get("base_optimizer_state", zero.get("optimizer_state_dict"))["state"][0]["step"] += 1
    exported(store, saved, file, format="torch")
    assert_import_refused(folder, tmp_path, ckptdb.CorruptionError, "different saves")


def test_a_tag_that_is_missing_is_named_as_the_cause(tmp_path):
    folder = copy_of("deepspeed/stage2", tmp_path)
    (folder / "latest").write_text("global_step2")
    assert_import_refused(folder, tmp_path, ckptdb.InvalidArgumentError, "'latest'.*'global_step1'")
