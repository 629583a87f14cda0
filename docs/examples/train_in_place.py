"""Trains an embedding table inside a store, with a commit at every step.

The weights and both moments are mappings that SparseAdam changes directly. The same training in
plain memory runs beside it, to show that the two end with the same bits.
"""

import tempfile
from typing import Any

import torch

import ckptdb

SHAPE = (200_000, 64)
STEPS = 200
MOMENTS = ("exp_avg", "exp_avg_sq")


class Trainer:
    def __init__(self, weight: torch.Tensor, moments: dict[str, torch.Tensor]) -> None:
        self.tensors = {"model/weight": weight}
        self.tensors |= {f"optimizer/state/weight/{slot}": moments[slot] for slot in MOMENTS}
        self.table = torch.nn.Embedding.from_pretrained(weight, freeze=False, sparse=True)
        self.optimizer = torch.optim.SparseAdam(self.table.parameters(), lr=0.01)
        state: dict[str, Any] = {"step": 0, **moments}
        self.optimizer.state[self.table.weight] = state

    def step(self, rows: torch.Tensor) -> float:
        self.optimizer.zero_grad()
        loss = self.table(rows).square().mean()
        loss.backward()
        self.optimizer.step()
        return float(loss.detach())


def run(store: ckptdb.Store) -> None:
    torch.manual_seed(0)
    plain = Trainer(torch.randn(SHAPE), {slot: torch.zeros(SHAPE) for slot in MOMENTS})
    store.save({"model": {"weight": plain.tensors["model/weight"]}})
    written = 0
    with store.edit() as tx:
        moments = {
            slot: tx.create(f"optimizer/state/weight/{slot}", SHAPE, torch.float32)
            for slot in MOMENTS
        }
        mapped = Trainer(tx.tensor("model/weight"), moments)
        for step in range(1, STEPS + 1):
            rows = torch.randint(SHAPE[0], (32,))
            plain.step(rows)
            tx.properties["loss"] = mapped.step(rows)
            tx["optimizer/state/weight/step"] = step
            written += tx.commit(step=step).bytes_written

    snap = store.snapshot()
    for name, expected in plain.tensors.items():
        if not torch.equal(snap.load(root=name).view(torch.int32), expected.view(torch.int32)):
            raise SystemExit(f"{name} differs from the training in plain memory.")
    size = sum(tensor.nbytes for tensor in plain.tensors.values())
    print(f"After {snap.info.step} commits the store has the same bits as plain memory.")
    print(f"Each wrote {written / STEPS / 1e6:.2f} MB, of a state of {size / 1e6:.0f} MB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(ckptdb.open(folder, "a"))
