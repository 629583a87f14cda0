"""A worker keeps its model up to date with a trainer in another process, reading what changed."""

import multiprocessing
import re
import tempfile
from pathlib import Path

import torch
from torch import nn

import ckptdb

STEPS = 20


def build() -> nn.Module:
    return nn.Sequential(nn.Embedding(100_000, 64, sparse=True), nn.Linear(64, 1))


def answer(model: nn.Module) -> float:
    with torch.no_grad():
        return float(model(torch.arange(100_000)).sum())


def train(folder: str) -> None:
    model = build()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    store = ckptdb.open(folder, "a")
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        model(torch.randint(100_000, (200,))).square().mean().backward()
        optimizer.step()
        store.save({"model": model.state_dict()}, step=step, properties={"answer": answer(model)})
        store.prune(keep_last=3)


def bytes_read() -> int:
    return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])


def follow(store: ckptdb.Store) -> None:
    model = build()
    held: ckptdb.Snapshot | None = None
    while held is None or held.info.step != STEPS:
        if store.wait(held.info if held else None, timeout=120) is None:
            raise SystemExit("The trainer has stopped.")
        # The head, which cannot have been pruned. Once open, it serves as `since` even if it is.
        snap = store.snapshot()
        start = bytes_read()
        snap.load_into(model.state_dict(), root="model", since=held)
        read = bytes_read() - start
        if answer(model) != snap.info.properties["answer"]:
            raise SystemExit("The worker answers differently from the trainer.")
        changed = snap.names() if held is None else snap.diff(held).changed
        print(f"step {snap.info.step}: read {read / 1e6:.2f} MB for {len(changed)} tensors")
        held = snap


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ckptdb.open(scratch, "a") as opened:
        trainer = multiprocessing.get_context("spawn").Process(target=train, args=(scratch,))
        trainer.start()
        follow(opened)
        trainer.join()
