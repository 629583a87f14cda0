"""The examples that the docs give.

test_tutorial.py has those that show their output, and installed_package.sh those in C and C++.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
import transformers
from framework_stacks import run_snippet_on_this_rank
from helpers import COMMAND, ROOT
from ranks import run_on_ranks, status_of_script

import ckptdb

pytestmark = pytest.mark.slow

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, start=""):
    return [
        pytest.param(code, id=page.name)
        for page in PAGES
        for code in re.findall(rf"```{language}\n({start}.*?)```", page.read_text(), re.DOTALL)
    ]


@pytest.mark.parametrize("code", blocks("python", start=r'(?!"""\w+\.py: |# torchrun)'))
def test_a_snippet_runs(code, s3, tmp_path):
    assert status_of_script(code, tmp_path) == 0


@pytest.mark.parametrize("code", blocks("python", start=r"# torchrun(?![^`]*deepspeed)"))
def test_a_snippet_for_ranks_runs_and_saves(code, tmp_path):
    """tests/interop/test_deepspeed.py has the one for DeepSpeed."""
    assert run_on_ranks(2, run_snippet_on_this_rank, code, tmp_path) == [None] * 2
    store = ckptdb.open(min(tmp_path.rglob("catalog")).parent)
    assert store.load(root="checkpointer/world_size") == 2


@pytest.fixture(scope="module")
def files_of_a_user(tmp_path_factory):
    """All that the docs' commands name."""
    folder = tmp_path_factory.mktemp("user")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=4, n_head=1))
    model.save_pretrained(folder / "gpt2")
    objects = {"model": model, "optimizer": torch.optim.AdamW(model.parameters())}
    with ckptdb.torch.Checkpointer(folder / "run", objects) as ck:
        for step in range(12):
            model(torch.tensor([[step]])).logits.sum().backward()
            objects["optimizer"].step()
            ck.save(step, tag="best" if step == 5 else None)
    torch.save({name: each.state_dict() for name, each in objects.items()}, folder / "last.pt")
    for step in (500, 1000):
        model.save_pretrained(folder / f"outputs/checkpoint-{step}")
    with ckptdb.open(folder / "run").snapshot() as snap:
        for root in objects:
            ckptdb.export_file(snap, folder / f"{root}.dat", root=root)
    return folder


@pytest.mark.parametrize("commands", blocks("sh", start="ckptdb"))
def test_the_commands_run(commands, files_of_a_user, s3, tmp_path):
    shutil.copytree(files_of_a_user, tmp_path, dirs_exist_ok=True)
    environment = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-exc", commands], cwd=tmp_path, env=environment, check=True)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, (page.name, path)


def run_example(name):
    command = [sys.executable, ROOT / "docs/examples" / name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout, [float(number) for number in re.findall(r"([\d.]+) MB", done.stdout)]


@pytest.mark.long
def test_training_in_place_equals_training_in_plain_memory():
    output, (written, size) = run_example("train_in_place.py")
    assert "After 200 commits the store has the same bits" in output
    assert written < size / 100


def test_five_fine_tunes_share_disk_and_page_cache():
    _, (separate, disk, cache, private) = run_example("serve_fine_tunes.py")
    assert separate / 6 < cache < separate / 4
    assert disk < separate / 4
    assert private < separate / 100


def test_a_worker_follows_a_trainer():
    output, (first, *later) = run_example("follow_trainer.py")
    assert "step 20:" in output
    assert all(read < first / 10 for read in later)
