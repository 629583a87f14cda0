"""Writes the fuzzer's seeds with PyTorch, NumPy and gguf. It runs in the tests' own environment."""

import argparse
import contextlib
import io
import zipfile
from collections import OrderedDict, defaultdict

import gguf
import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from torch.jit import _script


def write_script(module, file):
    """Without the entries for debugging, which have the paths of source files."""
    scripted = zipfile.ZipFile(io.BytesIO(_script.script(module).save_to_buffer()))
    with zipfile.ZipFile(file, "w") as archive:
        for name in scripted.namelist():
            if not name.endswith(".debug_pkl"):
                archive.writestr(name, scripted.read(name))


def write_gguf(file):
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_tensor("norm", np.ones(3, np.float32))
    writer.add_tensor(
        "blocks", np.ones((2, 34), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0
    )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(folder):
    grid = torch.arange(12.0).reshape(3, 4)
    state = {
        "model": OrderedDict(grid=grid, tied=grid, view=grid.T[1:], w=torch.nn.Parameter(grid[0])),
        "sparse": torch.eye(2).to_sparse(),
        "numpy": [np.ones((2, 2), order="F"), np.float32(1)],
        "other": ({1}, b"\xff", 2**70, 1j, torch.Size([2]), torch.float16, None),
    }
    torch.save(state, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    module = torch.nn.Sequential(torch.nn.Linear(1, 1))
    module.extra = grid
    write_script(module, folder / "script.pt")
    write_gguf(folder / "model.gguf")
    arrays = {"w": grid.numpy().T, "text": ["a", "b"], "objects": {"a": np.ones(1)}}
    np.savez_compressed(folder / "arrays.npz", **arrays)
    torch.serialization.set_crc32_options(False)
    objects = {
        "module": module,
        "args": argparse.Namespace(a={(1, 2): max}),
        "by": defaultdict(int),
    }
    torch.save(objects, folder / "objects.pt")
    with zipfile.ZipFile(folder / "bundle.zip", "w") as bundle:
        bundle.writestr("data", "{}")
        for name in ("policy", "optimizer"):
            with bundle.open(f"{name}.pth", "w") as entry:
                torch.save({"w": grid[0]}, entry)
    with contextlib.chdir(folder):
        dcp.save({"model": {"w": grid}, "list": [grid[0], 2]}, checkpoint_id="dcp")
    torch.save(state, folder / "without_checksums.pt", pickle_protocol=4)
    torch.serialization.set_crc32_options(True)
