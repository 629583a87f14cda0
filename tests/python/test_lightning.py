"""Lightning's checkpoints, used as people use them."""

import argparse
import dataclasses
import decimal
import enum
import functools
import os
import pathlib
import shutil
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import lightning
import pytest
import torch
import torch.distributed.checkpoint as dcp
import training_runs as runs
from helpers import assert_same, flip_bit, rot
from lightning.pytorch.callbacks import ModelCheckpoint, WeightAveraging
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import AttributeDict
from omegaconf import OmegaConf
from torch import nn
from torch.optim.swa_utils import get_ema_avg_fn
from torch.utils.data import DataLoader
from training_runs import BATCHES, Setting, bytes_in, steps_in

import ckptdb
from ckptdb.lightning import CheckpointIO, load_from_checkpoint

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]
plugin = CheckpointIO()


class Loss(enum.Enum):
    SQUARED = 2
    FOURTH = 4


@dataclasses.dataclass
class Settings:
    width: int = 1
    loss: Loss = Loss.SQUARED


class Plain:
    def __init__(self, config):
        self.config = config


class Regression(lightning.LightningModule):
    def __init__(
        self,
        lr: float = 0.1,
        data: pathlib.Path | None = None,
        settings: Settings | None = None,
        activation: type[nn.Module] = nn.Identity,
        other=None,
    ):
        super().__init__()
        self.save_hyperparameters()
        self.settings = settings or Settings()
        self.layer = nn.Sequential(nn.Linear(2, self.settings.width), activation())

    def train_dataloader(self):
        return DataLoader(torch.ones(2, 2))

    def training_step(self, batch):
        loss = self.layer(batch).pow(self.settings.loss.value).mean()
        self.log("train/loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr, momentum=0.5)


def fit(module, folder, steps=2, **options):
    checkpoint = ModelCheckpoint(folder, **options)
    runs.lightning_trainer(checkpoint, max_steps=steps).fit(module)
    return pathlib.Path(checkpoint.best_model_path)


def test_lightning_rotates_links_and_finds_its_checkpoints(tmp_path):
    checkpoint = ModelCheckpoint(
        tmp_path, "{step}", "loss", save_last="link", save_top_k=2, every_n_train_steps=1
    )
    module = runs.Lit(Setting(tmp_path))
    runs.lightning_trainer(checkpoint).fit(module, DataLoader(runs.examples(), 2))
    kept = sorted(plugin.load_checkpoint(path)["global_step"] for path in checkpoint.best_k_models)
    assert len(kept) == 2
    assert steps_in(tmp_path) == kept
    assert plugin.load_checkpoint(tmp_path / "last.ckpt")["global_step"] == kept[-1]
    assert "model/net.lm_head.weight" in ckptdb.open(tmp_path / "_ckptdb").snapshot().names()


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree], ids=["moved", "copied"])
def test_a_checkpoint_holds_its_weights_wherever_it_goes(tmp_path, carry):
    run, module = tmp_path / "run", Regression()
    carry(fit(module, run), kept := tmp_path / "kept.ckpt")
    fit(Regression(), run, steps=4)
    assert steps_in(run) == [2, 4]
    shutil.rmtree(run)
    assert_same(plugin.load_checkpoint(kept)["state_dict"], module.state_dict())
    plugin.remove_checkpoint(kept)
    assert list(tmp_path.iterdir()) == []


def test_a_run_resumes_from_its_store_alone_after_a_push_and_a_pull(tmp_path):
    _, expected = runs.in_lightning(Setting(tmp_path, every=0))
    with pytest.raises(InterruptedError):
        runs.in_lightning(Setting(tmp_path / "run", stop_at=4))
    ckptdb.remote.push(tmp_path / "run/_ckptdb", f"file://{tmp_path}/bucket")
    shutil.rmtree(tmp_path / "run")
    ckptdb.remote.pull(f"file://{tmp_path}/bucket", tmp_path / "pulled")
    found = runs.in_lightning(Setting(tmp_path / "new", seed=1), ckpt_path=tmp_path / "pulled")
    assert found == (4, expected)


@pytest.mark.parametrize("is_pulled", [True, False])
def test_a_store_alone_gets_back_its_best_and_last_checkpoints(tmp_path, is_pulled):
    def save(path, step):
        state = {"global_step": step, "callbacks": {"saver": {"dirpath": str(tmp_path / "run")}}}
        plugin.save_checkpoint(state, tmp_path / "run" / path)

    def carry():
        ckptdb.remote.push(tmp_path / "run/_ckptdb", f"file://{tmp_path}/bucket")
        ckptdb.remote.pull(f"file://{tmp_path}/bucket", there / "_ckptdb")

    (there := tmp_path / "there").mkdir()
    for step, path in enumerate(["best/0.1.ckpt", "last.ckpt", "last.ckpt"]):
        save(path, step)
        if is_pulled:
            carry()
    if not is_pulled:
        plugin.load_checkpoint(shutil.copytree(tmp_path / "run/_ckptdb", there / "_ckptdb"))
    plugin.save_checkpoint({"global_step": 3}, there / "next.ckpt")
    assert plugin.load_checkpoint(there / "best/0.1.ckpt")["global_step"] == 0
    assert plugin.load_checkpoint(there / "last.ckpt")["global_step"] == 2
    assert steps_in(there) == [0, 2, 3]


@pytest.mark.parametrize("save_last", [True, "link"])
def test_a_job_that_pulls_trains_and_pushes_keeps_only_what_lightning_would(tmp_path, save_last):
    bucket, run = f"file://{tmp_path}/bucket", tmp_path / "run"
    for epochs in (2, 3, 4):
        run.mkdir()
        if epochs > 2:
            ckptdb.remote.pull(bucket, run / "_ckptdb")
            assert plugin.load_checkpoint(run / "last.ckpt")["epoch"] == epochs - 2
        saver = ModelCheckpoint(run, "{epoch}", save_last=save_last)
        runs.lightning_trainer(saver, max_steps=2 * epochs).fit(Regression(), ckpt_path="last")
        assert {path.stem for path in run.glob("*.ckpt")} == {f"epoch={epochs - 1}", "last"}
        ckptdb.remote.push(run / "_ckptdb", bucket)
        shutil.rmtree(run)


def test_a_pull_replaces_no_checkpoint_with_other_files_in_it(tmp_path):
    (there := tmp_path / "there").mkdir()
    bucket, note = f"file://{tmp_path}/bucket", there / "last.ckpt/note"
    for step in (1, 2):
        plugin.save_checkpoint({"global_step": step}, tmp_path / "run/last.ckpt")
        ckptdb.remote.push(tmp_path / "run/_ckptdb", bucket)
        if step == 1:
            ckptdb.remote.pull(bucket, there / "_ckptdb")
            note.touch()
    with pytest.raises(ckptdb.ConflictError, match="move them away"):
        ckptdb.remote.pull(bucket, there / "_ckptdb")
    note.unlink()
    ckptdb.remote.pull(bucket, there / "_ckptdb")
    assert plugin.load_checkpoint(there / "last.ckpt") == {"global_step": 2}


def test_a_pull_makes_only_checkpoints_and_replaces_none_of_another_run(tmp_path):
    (run := tmp_path / "run").mkdir()
    plugin.save_checkpoint({"global_step": 7}, tmp_path / "other/last.ckpt")
    shutil.move(tmp_path / "other/last.ckpt", run)
    with ckptdb.open(tmp_path / "source", "a") as store:
        for name in ("../out.ckpt", f"{tmp_path}/out.ckpt", "torch", "a/.b/c.ckpt", "last.ckpt"):
            store.save({}, properties={"ckptdb.linked": name})
        ckptdb.remote.push(store, f"file://{tmp_path}/bucket")
    with pytest.raises(ckptdb.ConflictError, match=r"last\.ckpt"):
        ckptdb.remote.pull(f"file://{tmp_path}/bucket", run / "_ckptdb")
    assert sorted(path.name for path in run.iterdir()) == ["_ckptdb", "last.ckpt"]
    assert not (tmp_path / "out.ckpt").exists()
    assert plugin.load_checkpoint(run / "last.ckpt") == {"global_step": 7}


def test_a_checkpoint_that_was_edited_is_replaced_and_no_other_store_is(tmp_path):
    plugin.save_checkpoint({"w": 0}, tmp_path / "last.ckpt")
    for name in ("last.ckpt", "mine.ckpt", "mine.ckpt"):
        ckptdb.open(tmp_path / name, "a").save({"w": 1})
    plugin.save_checkpoint({"w": 2}, tmp_path / "last.ckpt")
    assert plugin.load_checkpoint(tmp_path / "last.ckpt") == {"w": 2}
    for name in ("mine.ckpt", "_ckptdb"):
        with pytest.raises(ckptdb.ConflictError):
            plugin.save_checkpoint({"w": 2}, tmp_path / name)


def test_a_removal_that_is_interrupted_leaves_no_part_of_a_checkpoint(tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    for name in ("a.ckpt", "b.ckpt"):
        plugin.save_checkpoint({"callbacks": [], "w": torch.ones(999)}, f"file://{tmp_path}/{name}")
    monkeypatch.setattr(shutil, "rmtree", interrupt)
    with pytest.raises(KeyboardInterrupt):
        plugin.remove_checkpoint(tmp_path / "a.ckpt")
    monkeypatch.undo()
    assert [path.name for path in tmp_path.glob("*.ckpt")] == ["b.ckpt"]
    plugin.remove_checkpoint(f"file://{tmp_path}/b.ckpt")
    assert [path.name for path in tmp_path.iterdir()] == ["_ckptdb"]


def test_an_ordinary_checkpoint_loads_and_is_replaced(tmp_path):
    torch.save({"w": torch.ones(2)}, path := tmp_path / "a.ckpt")
    assert_same(plugin.load_checkpoint(path), {"w": torch.ones(2)})
    for step in (1, 2):
        plugin.save_checkpoint({"model": 1, "global_step": step}, path)
    assert plugin.load_checkpoint(path) == {"model": 1, "global_step": 2}
    assert steps_in(tmp_path) == [2]
    with pytest.raises(FileNotFoundError):
        plugin.load_checkpoint(tmp_path / "missing.ckpt")


def test_a_folder_of_other_things_is_never_replaced(tmp_path):
    (notes := tmp_path / "a.ckpt/notes").parent.mkdir()
    notes.write_text("mine")
    with pytest.raises(ckptdb.ConflictError, match=r"a\.ckpt"):
        plugin.save_checkpoint({}, notes.parent)
    assert notes.read_text() == "mine"


def with_ballast():
    module = Regression()
    module.register_buffer("ballast", torch.rand(1 << 20))
    return module


@pytest.mark.parametrize("only_weights", [False, True])
def test_a_slash_in_a_file_name_leaks_nothing(tmp_path, only_weights):
    name = "{epoch}-{train/loss:.3f}"
    fit(with_ballast(), tmp_path, steps=12, filename=name, save_weights_only=only_weights)
    assert bytes_in(tmp_path) // (4 << 20) == 1
    assert list(tmp_path.rglob("_ckptdb")) == [tmp_path / "_ckptdb"]


def test_finding_a_rate_leaks_nothing(tmp_path):
    trainer = runs.lightning_trainer(default_root_dir=tmp_path)
    Tuner(trainer).lr_find(with_ballast(), num_training=4, update_attr=False)
    assert steps_in(tmp_path) == []
    assert bytes_in(tmp_path) < 1 << 20


def test_saves_beside_each_other_lose_no_checkpoint(tmp_path):
    def save_and_rotate(job):
        for step in range(12):
            state = {"w": torch.full([2000], 100.0 * job + step)}
            plugin.save_checkpoint(state, tmp_path / f"{job}-{step}.ckpt")
            assert_same(plugin.load_checkpoint(tmp_path / f"{job}-{step}.ckpt"), state)
            if step % 2:
                plugin.remove_checkpoint(tmp_path / f"{job}-{step - 1}.ckpt")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(save_and_rotate, range(3)))
    plugin.save_checkpoint({"w": torch.tensor([-1])}, tmp_path / "last.ckpt")
    expected = {-1} | {100 * job + step for job in range(3) for step in range(1, 12, 2)}
    assert {int(plugin.load_checkpoint(p)["w"][0]) for p in tmp_path.glob("*.ckpt")} == expected
    store = ckptdb.open(tmp_path / "_ckptdb")
    assert {int(store.load(info)["w"][0]) for info in store.snapshots()} == expected


@pytest.mark.parametrize(
    "other",
    [
        "Settings(width=1)",
        {(1, 2): range(3), "kind": torch.bfloat16},
        argparse.Namespace(folder=pathlib.Path("a")),
        AttributeDict(scale=3.0, inner=AttributeDict(depth=2)),
        OmegaConf.create({"rate": 0.5, "same": "${rate}", "text": "\\${oc.env:HOME}", "n": [1]}),
    ],
    ids=lambda other: type(other).__name__,
)
def test_a_module_is_built_again_from_the_values_of_its_hyperparameters(tmp_path, other):
    module = Regression(0.01, pathlib.Path("data"), Settings(3, Loss.FOURTH), other=other)
    loaded = load_from_checkpoint(Regression, fit(module, tmp_path))
    assert_same(loaded.state_dict(), module.state_dict())
    assert_same(dict(loaded.hparams), dict(module.hparams))


def test_instances_and_the_configs_in_them_come_back_as_their_classes(tmp_path):
    config = OmegaConf.create({"rate": 0.5, "folder": "${hydra:run.dir}", "unset": "???"})
    other = [Plain(1), Settings(config), argparse.Namespace(config=config), Setting("elsewhere")]
    loaded = load_from_checkpoint(Regression, fit(Regression(other=other), tmp_path)).hparams.other
    assert list(map(type, loaded)) == list(map(type, other))
    for found in (loaded[1].width, loaded[2].config):
        assert OmegaConf.to_container(found) == {"rate": 0.5, "folder": "???", "unset": "???"}


def test_classes_of_a_script_are_found_once_it_is_imported(tmp_path, monkeypatch):
    for cls in (Settings, Loss):
        monkeypatch.setattr(cls, "__module__", "__main__")
    saved = {"hyper_parameters": {"settings": Settings(1, Loss.FOURTH)}}
    saved |= {"state_dict": Regression().state_dict(), "pytorch-lightning_version": "2.6.0"}
    plugin.save_checkpoint(saved, tmp_path / "a.ckpt")
    monkeypatch.undo()
    assert load_from_checkpoint(Regression, tmp_path / "a.ckpt").settings == Settings(
        1, Loss.FOURTH
    )


@pytest.mark.parametrize(
    ("other", "data"),
    [(decimal.Decimal("0.1"), ("0.1",)), (textwrap.TextWrapper(), ())],
    ids=["reduced", "plain"],
)
def test_a_module_never_gets_a_record_in_place_of_a_class_that_it_has(tmp_path, other, data):
    path = fit(Regression(other=other), tmp_path)
    assert plugin.load_checkpoint(path)["hyper_parameters"]["other"].args[1:] == data
    with pytest.raises(ckptdb.UnsupportedError, match="pass other="):
        load_from_checkpoint(Regression, path)


def test_overrides_and_ordinary_checkpoints_are_as_in_lightning(tmp_path):
    module, ordinary = Regression(0.01), tmp_path / "ordinary.ckpt"
    ours = fit(module, tmp_path)
    plain = {"hyper_parameters": {"lr": 0.01}, "rng": None}
    torch.save(plugin.load_checkpoint(ours) | plain, ordinary)
    for path in (ours, ordinary):
        loaded = load_from_checkpoint(Regression, path, map_location="cpu", data="here")
        assert (loaded.hparams.lr, loaded.hparams.data) == (0.01, "here")
        assert_same(loaded.state_dict(), module.state_dict())


@pytest.mark.parametrize(
    "given",
    [
        {"activation": nn.Tanh},
        {"activation": functools.partial(nn.LeakyReLU, 0.3)},
        {"other": {"deep": [nn.functional.gelu]}},
        {"other": nn.Tanh()},
        {"other": {nn.Linear: 1}},
    ],
)
def test_a_hyperparameter_that_is_code_has_to_be_given_again(tmp_path, given):
    module = Regression(**given)
    path = fit(module, tmp_path)
    with pytest.raises(ckptdb.UnsupportedError, match=f"pass {next(iter(given))}="):
        load_from_checkpoint(Regression, path)
    loaded = load_from_checkpoint(Regression, path, **given)
    assert_same(loaded.layer(torch.ones(2)), module.layer(torch.ones(2)))


def test_the_command_line_resumes_with_the_saved_hyperparameters(tmp_path, monkeypatch):
    def run(folder, steps, *arguments):
        options = {"max_steps": steps, "default_root_dir": tmp_path / folder, "logger": "false"}
        options |= {"plugins": "ckptdb.lightning.CheckpointIO", "accelerator": "cpu"}
        words = [f"--trainer.{name}={value}" for name, value in options.items()]
        monkeypatch.setattr(sys, "argv", ["train", "fit", *words, *arguments])
        return LightningCLI(Regression, save_config_callback=None, seed_everything_default=0)

    given = ["--model.lr=0.01", "--model.data=here"]
    given.append('--model.settings={"width": 3, "loss": "FOURTH"}')
    whole = run("whole", 4, *given).model
    stopped = run("broken", 2, *given).trainer.checkpoint_callback.best_model_path
    resumed = run("broken", 4, f"--ckpt_path={stopped}").model
    assert resumed.settings == whole.settings == Settings(3, Loss.FOURTH)
    assert (resumed.hparams.lr, resumed.hparams.data) == (0.01, whole.hparams.data)
    assert_same(resumed.state_dict(), whole.state_dict())
    assert_same(load_from_checkpoint(Regression, stopped).settings, whole.settings)

    by_hand = f"--ckpt_path={fit(Regression(activation=nn.Tanh), tmp_path / 'by hand')}"
    with pytest.raises(ckptdb.UnsupportedError, match=r"--model\.activation"):
        run("other", 4, by_hand)
    assert (
        type(run("other", 4, by_hand, "--model.activation=torch.nn.Tanh").model.layer[1]) is nn.Tanh
    )


@pytest.mark.parametrize("step", [2, BATCHES, BATCHES + 1])
@pytest.mark.parametrize("module_type", [runs.Lit, runs.Validated])
def test_a_run_with_averaged_weights_resumes_exactly(tmp_path, module_type, step):
    def run(setting):
        averaging = WeightAveraging(avg_fn=get_ema_avg_fn(0.5))
        return runs.in_lightning(setting, module_type=module_type, callbacks=[averaging])

    _, expected = run(Setting(tmp_path, every=0))
    with pytest.raises(InterruptedError):
        run(Setting(tmp_path, stop_at=step))
    assert run(Setting(tmp_path, seed=1)) == (step, expected)


def test_the_last_checkpoint_is_the_newest_sound_one(tmp_path):
    unbroken = runs.in_lightning(Setting(tmp_path / "unbroken", every=0))[1]
    run = tmp_path / "run"

    def train(path="last", **setting):
        every = ModelCheckpoint(run, "{step}", save_top_k=-1, every_n_train_steps=2)
        return runs.in_lightning(Setting(run, **setting), callbacks=[every], ckpt_path=path)

    with pytest.raises(InterruptedError):
        train(stop_at=4)
    with ckptdb.lightning.snapshot_of(run / "last.ckpt") as snap:
        rot(run / "last.ckpt", snap.load(root="model/net.transformer.wte.weight"))
    with pytest.raises(ckptdb.CorruptionError):
        train(run / "step=4.ckpt", seed=1)
    with pytest.warns(match="step=2.ckpt.*damage"):
        assert train(seed=1) == (2, unbroken)
    assert ckptdb.open(run / "last.ckpt").verify().ok


@pytest.mark.parametrize("damaged", ["catalog", "snapshots/*"])
def test_the_last_checkpoint_gives_way_only_to_one_that_resumes_the_same_fit(tmp_path, damaged):
    saver = CheckpointIO()
    saver.save_checkpoint({"optimizer_states": [], "name": "first"}, tmp_path / "first.ckpt")
    saver.save_checkpoint({"name": "weights"}, tmp_path / "weights.ckpt")
    CheckpointIO().save_checkpoint({"optimizer_states": []}, tmp_path / "other.ckpt")
    resumed = CheckpointIO()
    resumed.load_checkpoint(tmp_path / "first.ckpt")
    resumed.save_checkpoint({"optimizer_states": [], "name": "last"}, tmp_path / "last.ckpt")
    flip_bit(next((tmp_path / "last.ckpt").glob(damaged)), 40)
    with pytest.warns(match="first.ckpt.*damage"):
        assert CheckpointIO().load_checkpoint(tmp_path / "last.ckpt")["name"] == "first"
    shutil.rmtree(tmp_path / "first.ckpt")
    with pytest.raises(ckptdb.CorruptionError):
        CheckpointIO().load_checkpoint(tmp_path / "last.ckpt")


def test_a_url_that_has_been_through_a_path_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ckptdb.UnsupportedError, match="file system"):
        plugin.save_checkpoint({}, pathlib.Path("nosuch://bucket") / "a.ckpt")
    assert os.listdir() == []


def test_a_run_in_a_folder_that_a_group_shares_is_open_to_the_group(tmp_path):
    tmp_path.chmod(0o770)
    before = os.umask(0o077)
    try:
        plugin.save_checkpoint({"state_dict": {"w": torch.rand(1 << 16)}}, tmp_path / "a.ckpt")
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o660, 0o770}


def test_an_import_of_only_the_shards_is_not_taken_for_a_whole_checkpoint(tmp_path):
    module = BoringModel()
    dcp.save({"state_dict": module.state_dict()}, checkpoint_id=tmp_path / "sharded.ckpt")
    ckptdb.import_file(tmp_path / "sharded.ckpt", tmp_path / "store")
    with pytest.raises(ckptdb.UnsupportedError, match=r"no whole checkpoint.*load_module"):
        load_from_checkpoint(BoringModel, tmp_path / "store")
    trainer = lightning.Trainer(plugins=[CheckpointIO()], logger=False, enable_checkpointing=False)
    with pytest.raises(ckptdb.UnsupportedError, match=r"no whole checkpoint.*load_module"):
        trainer.fit(module, ckpt_path=tmp_path / "store")
