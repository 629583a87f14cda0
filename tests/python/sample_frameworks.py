"""Runs that were saved with pointers, wrappers' names and rank 0's buffers.

fixtures/version-1-runs holds what `write` made with format 1, so its values never change.
"""

import os
import pathlib

import torch
import transformers
from ranks import run_on_ranks
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import ckptdb


class Line(nn.Module):
    """With a rate of one half, its training is exact, and so the same in any version."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2))

    def forward(self, labels):
        return {"loss": (self.weight * labels).sum()}


def trainer(folder, steps, **options):
    model = Line()
    settings = {"save_steps": 1, "max_grad_norm": 0, "use_cpu": True, "disable_tqdm": True}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    return ckptdb.transformers.Trainer(
        model,
        transformers.TrainingArguments(folder, max_steps=steps, **settings | options),
        train_dataset=[{"labels": torch.tensor([1.0, 2.0])}] * 8,
        optimizers=(optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 99)),
    )


def wrapped(value):
    layer = Line()
    layer.weight.data += value
    layer.register_buffer("table", torch.full([2], value), persistent=False)
    model = nn.Sequential(checkpoint_wrapper(layer))
    return {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)}


def on_a_rank(path, is_saving):
    rank = torch.distributed.get_rank()
    objects = {"model": Line(), "rank": rank if is_saving else None}
    objects["model"].weight.data += is_saving
    with ckptdb.torch.Checkpointer(path, objects, rng=False) as ck:
        ck.save() if is_saving else ck.restore()
    return objects["model"].weight.tolist(), objects["rank"]


def write(folder):
    os.chdir(folder)
    trainer("trainer", 2).train()
    objects = wrapped(1.0)
    objects["model"](torch.ones(2))["loss"].backward()
    objects["optimizer"].step()
    with ckptdb.torch.Checkpointer("wrapped", objects, rng=False, grads=True) as ck:
        ck.save()
    run_on_ranks(2, on_a_rank, folder / "ranks", True)
    saved = {"state_dict": {}, "hyper_parameters": {"data": pathlib.Path("data"), "rate": 0.5}}
    saved["pytorch-lightning_version"] = "2.6.0"
    ckptdb.lightning.CheckpointIO().save_checkpoint(saved, "lightning/last.ckpt")
