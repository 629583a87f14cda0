"""Writes the fuzzer's seeds with torch.save. It runs in the tests' own environment."""

from collections import OrderedDict

import numpy as np
import torch


def write(folder):
    grid = torch.arange(12.0).reshape(3, 4)
    state = {
        "model": OrderedDict(grid=grid, tied=grid, view=grid.T[1:], w=torch.nn.Parameter(grid[0])),
        "sparse": torch.eye(2).to_sparse(),
        "numpy": [np.ones((2, 2), order="F"), np.float32(1)],
        "other": ({1}, b"\xff", 2**70, 1j, torch.Size([2]), torch.float16, None),
    }
    torch.save(state, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.serialization.set_crc32_options(False)
    torch.save(state, folder / "without_checksums.pt", pickle_protocol=4)
