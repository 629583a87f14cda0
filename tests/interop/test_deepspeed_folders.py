"""Imports of what DeepSpeed's own save_checkpoint has just written."""

import pytest
from test_deepspeed import ENGINES, Checkpointer, assert_same, ckptdb, run_on_ranks, stacks, torch

pytestmark = pytest.mark.filterwarnings("ignore")

STEPS = 3
SAVED = [name for name in ENGINES if not name.startswith("zero0") and "twice" not in name]


def save_both_ways(folder, names):
    for name in names:
        stack = ENGINES[name](0)
        for _ in range(STEPS):
            stack.step()
        stack.engine.save_checkpoint(folder / name / "theirs", client_state={"epoch": 7})
        with stack.checkpointer(folder / name / "ours") as ck:
            ck.save(STEPS)


def resume_both_ways(folder, names):
    for name in names:
        weights = []
        for store in ("ours", "imported"):
            stack = ENGINES[name](1)
            with Checkpointer(folder / name / store, stack.objects) as ck:
                assert ck.restore().step == STEPS
            torch.manual_seed(5)
            stack.step(), stack.step()
            weights.append(stack.weights())
        assert_same(*weights)


@pytest.fixture(scope="module", params=[2, 3])
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    assert run_on_ranks(request.param, save_both_ways, folder, SAVED) == [None] * request.param
    for name in SAVED:
        ckptdb.import_file(folder / name / "theirs", folder / name / "imported")
    return folder


@pytest.mark.parametrize("name", SAVED)
def test_the_weights_are_those_of_zero_to_fp32(saved, name):
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    found = stacks.weights_in(saved / name / "imported")
    assert found.keys() == stacks.gpt2(0).state_dict().keys()
    if name != "zero1-fp32-sums":  # The script cannot read that optimizer's files.
        expected = get_fp32_state_dict_from_zero_checkpoint(saved / name / "theirs")
        assert_same(found, {key: expected[key].detach() for key in sorted(expected)})


@pytest.mark.parametrize("name", SAVED)
def test_the_optimizer_is_as_a_checkpointer_saves_it(saved, name):
    imported, ours = (stacks.learned_in(saved / name / each)[1] for each in ("imported", "ours"))
    assert_same(imported, ours)
    assert ckptdb.open(saved / name / "imported").load(root="deepspeed/epoch") == 7


def test_an_engine_goes_on_from_an_import_exactly(saved):
    names = ["zero1", "zero2-fp16", "zero3-bf16", "zero3-frozen", "zero2-round-robin"]
    assert run_on_ranks(2, resume_both_ways, saved, names) == [None] * 2


def test_a_checkpoint_without_zero(tmp_path):
    assert run_on_ranks(2, save_both_ways, tmp_path, ["zero0"]) == [None] * 2
    ckptdb.import_file(tmp_path / "zero0/theirs", tmp_path / "imported")
    assert_same(
        stacks.weights_in(tmp_path / "imported"), stacks.weights_in(tmp_path / "zero0/ours")
    )
    assert ckptdb.open(tmp_path / "imported").load(root="optimizer")["state"]
