"""What a training run leaves. fixtures/version-1 holds it, so its values never change."""

import random

import numpy as np
import torch
from sample_store import noise

import ckptdb

LIGHTNING = {"global_step": 7, "state_dict": {"weight": torch.ones(2)}}


def fresh_objects():
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    extras = {"epoch": 0, "head": model[1], "order": random.Random(0), "scale": torch.zeros(1)}
    return {"model": model, "optimizer": optimizer, "schedule": schedule, "extras": extras}


def trained_objects():
    """Also seeds the global generators. The arithmetic is exact, so no version can change it."""
    objects = fresh_objects()
    for name, parameter in objects["model"].named_parameters():
        parameter.data = torch.zeros_like(parameter)
        parameter.grad = torch.from_numpy(noise(name, *parameter.shape))
    objects["optimizer"].step()
    objects["schedule"].step()
    objects["extras"] |= {"epoch": 3, "order": random.Random(5), "scale": torch.ones(1)}
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(11)
    return objects


def write(folder):
    with ckptdb.torch.Checkpointer(folder / "checkpointer", trained_objects(), grads=True) as ck:
        ck.save(7)
    ckptdb.lightning.CheckpointIO().save_checkpoint(LIGHTNING, folder / "lightning/last.ckpt")
