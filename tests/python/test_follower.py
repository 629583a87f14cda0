"""`Snapshot.changes`, and the Follower of a live module."""

import copy
import threading

import numpy as np
import pytest
import torch
from helpers import assert_same, files_of, flip_bit, rot
from ranks import run_on_ranks
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import ckptdb
from ckptdb.torch import Follower

pytestmark = pytest.mark.each_place


def model_of(seed=0, width=512):
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Embedding(2000, width), nn.Linear(width, width), nn.Linear(width, 2000)
    )
    model[2].weight = model[0].weight
    return model.bfloat16().requires_grad_(False)


class Trainer:
    """Each step moves 1% of the values by one unit in the last place."""

    def __init__(self, store, model=None):
        self.store, self.model = store, model_of() if model is None else model
        self.changed = self.most_written = 0
        self.save()

    def save(self, **options):
        return self.store.save({"model": self.model.state_dict()}, **options)

    def step(self, count=1, **options):
        for _ in range(count):
            for parameter in self.model.parameters():
                words = parameter.detach().view(torch.int16)
                chosen = torch.rand(words.shape) < 0.01
                words += chosen * (2 * torch.randint(2, words.shape, dtype=torch.int16) - 1)
                self.changed += int(chosen.sum())
            info = self.save(**options)
            self.most_written = max(self.most_written, info.bytes_written)
        return info

    def roll_back(self, info):
        self.store.branch("main", info, force=True)
        ckptdb.torch.load_module(self.model, self.store.snapshot())


@pytest.fixture
def trainer(store):
    return Trainer(store)


def follower_of(store, module, **options):
    """With no cache, so that a bucket's bytes count as a folder's do."""
    return Follower(ckptdb.open(store.path, cache_limit=0), module, **options)


def bytes_to_update(follower, module, trainer):
    before = follower.store.stats.bytes_read
    assert follower.update().id == follower.info.id == trainer.store.branches()["main"]
    assert_same(module.state_dict(), trainer.model.state_dict())
    return follower.store.stats.bytes_read - before


def test_a_follower_loads_the_head_and_then_each_step_in_place(store, trainer):
    follower = Follower(store.path, module := model_of(1))
    assert_same(module.state_dict(), trainer.model.state_dict())
    addresses = [each.data_ptr() for each in module.parameters()]
    assert follower.update() is None
    assert follower.update(timeout=0.05) is None
    trainer.step(branch="other")
    assert follower.update() is None
    for _ in range(3):
        trainer.step()
        bytes_to_update(follower, module, trainer)
    assert [each.data_ptr() for each in module.parameters()] == addresses
    follower.close()
    with pytest.raises(ckptdb.InvalidArgumentError, match="closed"):
        follower.update()


def test_an_update_waits_for_the_trainer(store, trainer):
    follower = Follower(store.path, model_of(1))
    saving = threading.Timer(0.1, trainer.step)
    saving.start()
    assert follower.update(timeout=60).id == 2
    saving.join()


@pytest.mark.parametrize(("missed", "keep_last"), [(1, 2), (12, None)])
def test_an_update_costs_what_changed_across_the_ends_of_chains(store, missed, keep_last):
    trainer = Trainer(store, model_of(width=2048)[:1])
    follower = follower_of(store, module := model_of(1, width=2048)[:1])
    read = 0
    for _ in range(36 // missed):
        trainer.step(missed)
        if keep_last:
            store.prune(keep_last=keep_last)
        read += bytes_to_update(follower, module, trainer)
    assert trainer.most_written > 2 * 2**20  # Some chains have ended.
    # A bucket is read in whole blocks, and each look at its log counts too.
    assert read < (3.5 if isinstance(store.path, str) else 2) * trainer.changed


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0), (3, 2)])
def test_an_update_costs_what_changed_across_a_compaction(store, trainer, before, after):
    trainer.step(4)
    follower = follower_of(store, module := model_of(1))
    trainer.changed = 0
    if before:
        trainer.step(before)
    store.compact()
    if after:
        trainer.step(after)
    size = sum(each.nbytes for each in module.parameters())
    assert bytes_to_update(follower, module, trainer) < 2 * trainer.changed + size / 10


def test_a_follower_is_right_after_a_rollback_and_once_its_snapshot_is_gone(store, trainer):
    good = trainer.step(2)
    trainer.step(2)
    follower = follower_of(store, module := model_of(1))
    trainer.roll_back(good)
    bytes_to_update(follower, module, trainer)
    trainer.step(3)
    store.compact()
    store.prune(keep_last=1, grace=0)
    bytes_to_update(follower, module, trainer)


def test_a_branch_that_moves_to_another_branchs_older_snapshot_is_followed(store, trainer):
    older = trainer.step(branch="other")
    expected = copy.deepcopy(trainer.model.state_dict())
    trainer.step()
    follower = Follower(store, module := model_of(1))
    store.branch("main", older, force=True)
    assert follower.update(timeout=60).id == older.id
    assert_same(module.state_dict(), expected)


@pytest.mark.parametrize("has_hooks", [False, True])
def test_a_damaged_page_leaves_every_weight_as_it_was(store, has_hooks):
    def build(seed):
        return model_of(seed).append(nn.BatchNorm1d(4)) if has_hooks else model_of(seed)

    trainer = Trainer(store, build(0))
    follower = Follower(store.path, module := build(1))
    held = copy.deepcopy(module.state_dict())
    trainer.model[1].weight.normal_()
    trainer.step()
    rot(store.path, trainer.model[1].weight)
    with pytest.raises(ckptdb.CorruptionError, match=r"model/1\.weight"):
        follower.update()
    with pytest.raises(ckptdb.CorruptionError, match=r"model/1\.weight"):
        Follower(store.path, module)
    assert follower.info.id == 1
    assert_same(module.state_dict(), held)
    trainer.step(full=True)
    bytes_to_update(follower, module, trainer)


@pytest.mark.folder_only
def test_no_flipped_bit_in_a_step_gives_a_wrong_weight(store):
    trainer = Trainer(store, model_of(width=64))
    first = copy.deepcopy(trainer.model.state_dict())
    known = files_of(store.path / "segments")
    trainer.step()
    outcomes = set()
    for path in files_of(store.path / "segments").keys() - known.keys():
        size = path.stat().st_size
        for offset in (*range(0, size, 97), *range(size - 150, size, 7)):
            store.branch("served", 1, force=True)
            follower = Follower(store, module := model_of(1, width=64), branch="served")
            store.branch("served", 2, force=True)
            flip_bit(path, offset)
            try:
                follower.update()
            except ckptdb.CorruptionError:
                assert_same(module.state_dict(), first)
            else:
                assert_same(module.state_dict(), trainer.model.state_dict())
            outcomes.add(follower.info.id)
            flip_bit(path, offset)
    assert outcomes == {1, 2}


@pytest.mark.parametrize("change", ["lacks", "shape", "dtype", "untied"])
def test_a_snapshot_that_does_not_fit_changes_nothing(store, change):
    trainer = Trainer(store)
    state = trainer.model.state_dict()
    state["2.weight"] = state["2.weight"].clone()
    store.save({"model": state})
    follower = Follower(store.path, module := model_of(1))
    held = copy.deepcopy(module.state_dict())
    state["1.weight"] += 1
    if change == "lacks":
        del state["2.bias"]
    elif change == "untied":
        state["2.weight"] += 1
    else:
        state["2.bias"] = state["2.bias"][1:] if change == "shape" else state["2.bias"].float()
    store.save({"model": state})
    with pytest.raises(ckptdb.Error, match=r"2\.(bias|weight)"):
        follower.update()
    assert_same(module.state_dict(), held)


@pytest.mark.parametrize("write", ["in place", "new memory", "new parameter"])
def test_a_write_that_pytorch_shows_has_the_module_read_afresh(store, trainer, write):
    follower = Follower(store.path, module := model_of(1))
    if write == "in place":
        module[1].weight.zero_()
    elif write == "new memory":
        module[1].weight.data = torch.zeros_like(module[1].weight)
    else:
        module[1].weight = nn.Parameter(torch.zeros_like(module[1].weight))
    trainer.step()
    bytes_to_update(follower, module, trainer)


def test_an_update_that_is_cut_short_is_not_built_on(store, trainer, monkeypatch):
    follower = Follower(store.path, module := model_of(1))
    trainer.step()

    def interrupt(tensors):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(torch.autograd.graph, "increment_version", interrupt)
        with pytest.raises(KeyboardInterrupt):
            follower.update()
    bytes_to_update(follower, module, trainer)


class Awkward(nn.Module):
    """It has a hooked layer, a permuted weight, views of one memory, and extra state."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(128, 128, 3).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm2d(128)
        self.flat = nn.Parameter(torch.randn(40_000))
        self.register_buffer("half_of_flat", self.flat.detach()[:20_000])
        self.note = 0

    def get_extra_state(self):
        return self.note

    def set_extra_state(self, state):
        self.note = state


def test_hooks_layouts_views_and_extra_state_are_followed(store):
    trained, module = Awkward().requires_grad_(False), Awkward()
    with ckptdb.torch.Checkpointer(store, {"model": trained}) as ck:
        ck.save().result()
        follower = follower_of(store, module)
        for step in range(1, 4):
            trained.conv.weight[::9, ::9] += 1
            trained.flat[::50] += 1
            trained.norm.running_mean += 1
            trained.note = step
            ck.save().result()
            before = follower.store.stats.bytes_read
            follower.update()
            assert_same(module.state_dict(), trained.state_dict())
            if not isinstance(store.path, str):
                assert follower.store.stats.bytes_read - before < module.conv.weight.nbytes


def test_a_hook_that_changes_weights_after_a_load_is_not_built_on(store, trainer):
    def halve(module, keys):
        module[1].weight.data /= 2

    (module := model_of(1)).register_load_state_dict_post_hook(halve)
    follower = Follower(store.path, module)
    trainer.step()
    follower.update()
    assert_same(module[1].weight, nn.Parameter(trainer.model[1].weight / 2, False))


def test_a_module_on_meta_is_followed_in_inference_mode(store, trainer):
    with torch.inference_mode():
        with torch.device("meta"):
            module = model_of()
        follower = follower_of(store, module)
        trainer.step()
        assert bytes_to_update(follower, module, trainer) < module[1].weight.nbytes / 2


def follow_in_shards(path):
    trained, module = model_of(), model_of(1)
    trainer = Trainer(ckptdb.open(f"{path}-{torch.distributed.get_rank()}", "a"), trained)
    follower = Follower(trainer.store.path, fully_shard(module, mesh=init_device_mesh("cpu", (2,))))
    trainer.step()
    before = follower.store.stats.bytes_read
    follower.update()
    whole = {name: each.full_tensor() for name, each in module.state_dict().items()}
    assert_same(whole, dict(trained.state_dict()))
    return (follower.store.stats.bytes_read - before) / trainer.changed


@pytest.mark.slow
def test_a_rank_reads_only_the_change_to_its_shards(tmp_path):
    assert max(run_on_ranks(2, follow_in_shards, tmp_path / "run")) < 1.5


def test_a_follower_names_what_is_wrong_with_its_arguments(store, trainer):
    with pytest.raises(ckptdb.NotFoundError, match="'mian'"):
        Follower(store.path, model_of(), branch="mian")
    with pytest.raises(ckptdb.NotFoundError, match="'policy'"):
        Follower(store.path, model_of(), root="policy")
    with pytest.raises(ckptdb.UnsupportedError, match="Module"):
        Follower(store.path, model_of().state_dict())
    with pytest.raises(ckptdb.InvalidArgumentError, match="timeout"):
        Follower(store.path, model_of()).update(timeout=-1)


def test_changes_turn_the_earlier_state_into_the_later(store, trainer):
    state = copy.deepcopy(trainer.model.state_dict())
    trainer.model[1].bias.normal_()
    snap = store.snapshot(trainer.step(3))
    changes = {change.name: change for change in snap.changes(1)}
    assert list(changes) == ["0.weight", "1.bias", "1.weight", "2.bias", "2.weight"]
    assert changes["1.bias"].indices is None
    for name, expected in trainer.model.state_dict().items():
        if (indices := changes[name].indices) is None:
            assert_same(changes[name].values, expected)
        else:
            differs = state[name].view(torch.int16) != expected.view(torch.int16)
            assert_same(indices, differs.flatten().nonzero()[:, 0])
            assert_same(changes[name].values, expected.flatten()[indices])
    assert snap.changes(snap) == []


def test_changes_go_by_bits_and_give_a_new_or_reshaped_tensor_whole(store):
    old = {"zero": np.zeros(9), "nan": np.full(9, np.nan), "shape": np.ones(6), "gone": np.ones(1)}
    new = {**old, "zero": np.array([0.0] * 8 + [-0.0]), "shape": np.ones((2, 3))}
    new |= {"empty": np.ones((0, 2)), "scalar": np.array(3)}
    del new["gone"]
    held = store.snapshot(store.save(old))
    snap = store.snapshot(store.save(new))
    found = {each.name: (each.indices, each.values) for each in snap.changes(held, root="")}
    whole = {name: (None, new[name]) for name in ("empty", "scalar", "shape")}
    assert_same(found, {**whole, "zero": (np.array([8]), np.array([-0.0]))})
    with pytest.raises(ckptdb.NotFoundError, match="'model'"):
        snap.changes(held)

    store.prune(keep_last=1)
    assert len(snap.changes(held, root="")) == 4
    assert [each.indices for each in snap.changes(1, root="")] == [None] * 5


def test_changes_read_only_the_pages_that_differ_and_check_them(store):
    table = torch.randn(40_000, 128)
    store.save({"model": {"table": table}})
    table[30_000, 5] = 1
    store.save({"model": {"table": table}})
    reader = ckptdb.open(store.path, cache_limit=0)
    (change,) = reader.snapshot().changes(1)
    assert (change.indices.tolist(), change.values.tolist()) == ([30_000 * 128 + 5], [1])
    assert reader.stats.bytes_read < 600_000

    table[:512].normal_()
    store.save({"model": {"table": table}})
    rot(store.path, table)
    with pytest.raises(ckptdb.CorruptionError, match="model/table"):
        reader.snapshot().changes(2)
