"""Folders of torch.distributed.checkpoint, with its own consolidation as the judge."""

import pickle
from unittest import mock

import accelerate
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from accelerate.utils import FullyShardedDataParallelPlugin, save_fsdp_model, save_fsdp_optimizer
from conversions import assert_import_refused, assert_truncations_refused, imported
from helpers import assert_same
from ranks import Transformer, run_on_ranks, train_on
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import ckptdb

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed")


def consolidated(folder):
    dcp_to_torch_save(folder, folder.with_suffix(".pt"))
    return torch.load(folder.with_suffix(".pt"), weights_only=False)


def save_sharded(folder):
    model = Transformer(1).sharded()
    optimizer = torch.optim.AdamW(model.parameters())
    train_on(torch.randint(100, (2, 5)), model, optimizer)
    mesh = init_device_mesh("cpu", (2, 2))
    grids = [
        distribute_tensor(torch.arange(rows * 35.0).view(rows, 5, 7), mesh, [Shard(2), Shard(0)])
        for rows in (1, 3)
    ]
    weights, moments = get_state_dict(model, optimizer)
    state = {"model": weights, "optimizer": moments, "grids": grids, f"rank {dist.get_rank()}": 1}
    dcp.save(state, checkpoint_id=folder)


@pytest.mark.slow
def test_a_run_on_four_ranks(store, tmp_path):
    run_on_ranks(4, save_sharded, tmp_path / "step")
    snap = imported(store, tmp_path / "step")
    assert_same(snap.load(), consolidated(tmp_path / "step"))
    assert_same(snap.tensor("grids/1")[...], torch.arange(105.0).view(3, 5, 7))
    ckptdb.torch.load_module(Transformer(2), snap)


STATE = {
    "model": {"w": torch.rand(300, 200).T, "half": torch.rand(3).bfloat16(), "none": torch.ones(0)},
    "a.b": {"list": [torch.tensor(1), {"x": None}], "betas": (0.9, 0.99)},
    "step": 3,
}


@pytest.mark.parametrize(
    "options", [{}, {"single_file_per_rank": False}, {"_extensions": [ZStandard()]}]
)
def test_each_way_of_writing(store, tmp_path, options):
    dcp.save(STATE, storage_writer=dcp.FileSystemWriter(tmp_path / "step", **options))
    (tmp_path / "step/config.json").write_text("{}")
    for source in ("step", "step/.metadata"):
        snap = imported(store, tmp_path / source)
        assert_same(snap.load(), STATE)
        assert snap.attachments == {"config.json": b"{}"}


def test_a_state_dict_is_the_model(store, tmp_path):
    dcp.save(STATE["model"], checkpoint_id=tmp_path / "step")
    assert_same(imported(store, tmp_path / "step").load(), {"model": STATE["model"]})


@pytest.fixture
def folder(tmp_path):
    dcp.save({"w": torch.rand(4, 4), "step": 3}, checkpoint_id=tmp_path / "step")
    return tmp_path / "step"


def test_missing_and_truncated_files_are_named(folder, tmp_path):
    for name in (".metadata", "__0_0.distcp"):
        assert_truncations_refused(folder / name, folder, tmp_path, None)
    (folder / "__0_0.distcp").rename(folder / "__1_0.distcp")
    assert_import_refused(folder, tmp_path, FileNotFoundError, "__0_0.distcp")
    (folder / ".metadata").unlink()
    assert_import_refused(folder, tmp_path, ckptdb.NotFoundError, "no .metadata.*did not finish")


def lead_outside(metadata):
    for info in metadata.storage_data.values():
        info.relative_path = "../step/__0_0.distcp"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lead_outside, "outside its folder"),
        (lambda m: setattr(m.state_dict_metadata["w"], "size", torch.Size([5, 4])), "not cover"),
        (lambda m: setattr(m.state_dict_metadata["w"], "size", torch.Size([2, 8])), "outside"),
        (
            lambda m: setattr(m.state_dict_metadata["w"].properties, "dtype", torch.int32),
            "not hold",
        ),
        (lambda m: m.storage_data.clear(), "no place"),
        (lambda m: m.planner_data.update(step=("w", "a")), "clashes"),
        (lambda m: m.planner_data.update(step=("a", 2**40)), "lacks most"),
        (lambda m: m.planner_data.update(step=("a",) * 300), "too deeply"),
    ],
)
def test_metadata_that_does_not_fit_is_refused(folder, tmp_path, change, cause):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    assert_import_refused(folder, tmp_path, ckptdb.Error, cause)


def test_the_folders_of_accelerate_are_one_checkpoint(store, tmp_path):
    """Accelerate uses FSDP only on GPUs, so its two functions that save are called directly."""
    accelerate.PartialState(cpu=True)
    plugin = FullyShardedDataParallelPlugin(fsdp_version=2, state_dict_type="SHARDED_STATE_DICT")
    accelerator = mock.Mock(process_index=0, num_processes=1, is_fsdp2=True)
    folder, expected = tmp_path / "checkpoint_1", {}
    for number, suffix in enumerate(["", "_1"]):
        model = torch.nn.Linear(2, 2 + number)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        save_fsdp_model(plugin, accelerator, model, folder, number)
        save_fsdp_optimizer(plugin, accelerator, optimizer, model, folder, number)
        expected[f"model{suffix}"], expected[f"optimizer{suffix}"] = get_state_dict(
            model, optimizer
        )
    torch.save({"last_epoch": 1}, folder / "scheduler.bin")
    snap = imported(store, folder)
    state = snap.load()
    assert (state.keys(), list(snap.attachments)) == (expected.keys(), ["scheduler.bin"])
    for suffix in ("", "_1"):
        torch.testing.assert_close(
            state[f"model{suffix}"], expected[f"model{suffix}"], rtol=0, atol=0
        )
        found, wanted = (each[f"optimizer{suffix}"]["state"] for each in (state, expected))
        torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_a_folder_that_dcp_cannot_read_is_named(tmp_path):
    writer = dcp.FileSystemWriter(
        tmp_path / "in", serialization_format=SerializationFormat.SAFETENSORS
    )
    dcp.save({"w": torch.ones(3)}, storage_writer=writer)
    assert_import_refused(tmp_path / "in", tmp_path, ckptdb.UnsupportedError, "as safetensors")
