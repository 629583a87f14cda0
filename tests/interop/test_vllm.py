"""The real vLLM, on the CPU. The checks themselves are in in_vllm.py."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import seaweedfs
from huggingface_hub import snapshot_download

import ckptdb

HERE = Path(__file__).resolve().parent


@pytest.fixture
def run(tmp_path):
    def run(*arguments, **variables):
        own = {
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        }
        done = subprocess.run(
            [os.environ["CKPTDB_VLLM_PYTHON"], *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | own | variables,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout

    return run


def test_a_hub_model_answers_as_from_its_files_and_follows_its_fine_tuning(run):
    run(HERE / "in_vllm.py", "hub_model", "distilbert/distilgpt2", "run")


def test_the_same_holds_in_a_bucket(run):
    reserved = seaweedfs.reserve_port()
    with seaweedfs.serving(reserved) as port:
        arguments = "hub_model", "HuggingFaceTB/SmolLM2-135M-Instruct", "s3://runs/served"
        run(HERE / "in_vllm.py", *arguments, **seaweedfs.environment_for(port))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("family", ["Llama", "Mixtral"])
def test_each_rank_reads_its_part_and_then_the_change_and_all_move_or_none(run, family, ranks):
    run(HERE / "in_vllm.py", "following", family, ranks)


@pytest.mark.parametrize("family", ["Llama", "Mixtral"])
def test_vllms_own_reload_answers_as_a_fresh_load(run, family):
    run(HERE / "in_vllm.py", "reloaded_by_vllm", family)


def test_a_model_that_vllms_reload_spoils_is_refused_at_the_start(run):
    run(HERE / "in_vllm.py", "spoiled_by_a_reload")


def test_a_quantized_model_loads_whole_or_not_at_all_and_is_not_followed_on_a_cpu(run):
    run(HERE / "in_vllm.py", "quantized")


def test_the_engine_follows_a_branch_through_vllms_own_calls(run):
    run(HERE / "in_vllm.py", "engine_by_itself")


def test_a_trainers_checkpoint_needs_only_the_load_format(run):
    run(HERE / "in_vllm.py", "checkpoint_of_a_trainer")


@pytest.mark.parametrize("fault", ["missing", "shape", "architecture", "damage", "tokenizer"])
def test_a_bad_snapshot_gets_an_error_that_names_the_cause(run, fault):
    run(HERE / "in_vllm.py", "bad_snapshot", fault)


def test_the_script_in_the_docs_runs(run, tmp_path):
    page = (HERE.parents[1] / "docs/serving.md").read_text()
    (tmp_path / "script.py").write_text(re.search(r'```python\n(""".*?)```', page, re.DOTALL)[1])
    model = snapshot_download(
        "distilbert/distilgpt2", allow_patterns=["*.json", "model.safetensors"]
    )
    ckptdb.import_file(model, tmp_path / "run")
    assert re.search("^1 ", run("script.py", VLLM_ENABLE_V1_MULTIPROCESSING="1"), re.MULTILINE)


def test_the_example_follows_20_steps_with_a_compaction_and_a_rollback(run):
    output = run(HERE.parents[1] / "docs/examples/follow_with_vllm.py")
    lines = re.findall(r"^step (\d+): (.*), as from a fresh load$", output, re.MULTILINE)
    assert [int(step) for step, _ in lines] == [*range(1, 14), 10, *range(15, 21)]
    assert lines[13] == lines[9]
    assert len({answer for _, answer in lines}) == 19
