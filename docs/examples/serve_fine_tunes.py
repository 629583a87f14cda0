"""Serves five fine-tunes of one base from one store, where they share disk and page cache."""

import copy
import tempfile
from pathlib import Path

import torch
from torch import nn

import ckptdb

WIDTH = 512
TASKS = ["legal", "medical", "code", "chat", "poetry"]


def build() -> nn.Sequential:
    layers = [nn.TransformerEncoderLayer(WIDTH, 8, dropout=0, batch_first=True) for _ in range(8)]
    return nn.Sequential(*layers, nn.Linear(WIDTH, WIDTH))


def fine_tune(base: nn.Sequential, inputs: torch.Tensor) -> nn.Sequential:
    model = copy.deepcopy(base).requires_grad_(False)
    optimizer = torch.optim.AdamW(model[-1].requires_grad_().parameters())
    (model(inputs) - torch.randn_like(inputs)).square().mean().backward()
    optimizer.step()
    return model


def mapped_bytes(folder: Path, field: str) -> int:
    """Rss counts a page for each mapping that shows it, and Pss counts it once."""
    total, is_ours = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        first, *rest = line.split()
        if not first.endswith(":"):
            is_ours = str(folder) in line
        elif is_ours and first == f"{field}:":
            total += 1024 * int(rest[0])
    return total


def run(store: ckptdb.Store) -> None:
    torch.manual_seed(0)
    base, inputs = build(), torch.randn(1, 8, WIDTH)
    store.save({"model": base.state_dict()})
    expected = {}
    for task in TASKS:
        model = fine_tune(base, inputs)
        store.save({"model": model.state_dict()}, branch=task)
        expected[task] = model(inputs)

    served = {}
    for task in TASKS:
        with torch.device("meta"):
            served[task] = build()
        ckptdb.torch.load_module(served[task], store.snapshot(task), mmap=True)
        if not torch.equal(served[task](inputs), expected[task]):
            raise SystemExit(f"The {task} model answers differently.")

    separate = len(TASKS) * sum(tensor.nbytes for tensor in base.state_dict().values())
    disk = sum(path.stat().st_size for path in store.path.rglob("*") if path.is_file())
    print(f"{len(TASKS)} models, {separate / 1e6:.0f} MB as separate files, give the same answers.")
    print(f"disk, with the base: {disk / 1e6:.0f} MB")
    print(f"page cache: {mapped_bytes(store.path, 'Pss') / 1e6:.0f} MB")
    print(f"private memory in the mappings: {mapped_bytes(store.path, 'Anonymous') / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(ckptdb.open(folder, "a"))
