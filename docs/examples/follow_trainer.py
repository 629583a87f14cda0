"""A worker keeps its model up to date with a trainer in another process, reading what changed."""

import multiprocessing
import tempfile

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


def follow(store: ckptdb.Store) -> None:
    store.wait(None, timeout=120)  # For the first snapshot.
    model = build()
    follower, read = ckptdb.torch.Follower(store, model), 0
    while True:
        if answer(model) != follower.info.properties["answer"]:
            raise SystemExit("The worker answers differently from the trainer.")
        print(f"step {follower.info.step}: read {(store.stats.bytes_read - read) / 1e6:.2f} MB")
        read = store.stats.bytes_read
        if follower.info.step == STEPS:
            return
        if follower.update(timeout=120) is None:
            raise SystemExit("The trainer has stopped.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ckptdb.open(scratch, "a") as opened:
        trainer = multiprocessing.get_context("spawn").Process(target=train, args=(scratch,))
        trainer.start()
        follow(opened)
        trainer.join()
