"""Writes tests/fixtures/python2. Run it with Python 2.7 and PyTorch 1.4, in that folder."""

import argparse

import numpy as np
import torch


class Old:
    """In Python 2 this is an old-style class."""


torch.manual_seed(1)
model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
optimizer = torch.optim.Adam(model.parameters())
model(torch.rand(4, 2)).sum().backward()
optimizer.step()
old = Old()
old.count = 2**40
torch.save(model.state_dict(), "state_dict.pth")
checkpoint = {
    "state_dict": model.state_dict(),
    "optimizer": optimizer.state_dict(),
    "args": argparse.Namespace(rate=0.1, name="run"),
    "old": old,
    "bytes": "\xff\x00",
    "array": np.arange(3.0),
    "best": np.float64(0.5),
}
torch.save(checkpoint, "checkpoint.pth")
