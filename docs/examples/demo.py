"""Fine-tunes a model with a snapshot at each step, resumes from one, and reads a slice lazily."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import torch

import ckptdb

STEPS = 6
RESUME_AT = 3
TEXT = "A checkpoint is a promise: what went in comes back, bit for bit, whatever happens. "


class Task:
    """A model whose last layers are being tuned, and the batch that it learns."""

    def __init__(self, hub_name: str | None) -> None:
        torch.manual_seed(0)
        self.model: Any
        if hub_name is None:
            layers = [torch.nn.TransformerEncoderLayer(256, 4, batch_first=True) for _ in range(6)]
            self.model = torch.nn.Sequential(
                torch.nn.Embedding(256, 256), *layers, torch.nn.Linear(256, 256)
            )
            self.tokens = torch.tensor([list(TEXT.encode())])
        else:
            import transformers

            transformers.logging.disable_progress_bar()
            self.model = transformers.AutoModelForCausalLM.from_pretrained(hub_name)
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(hub_name)
            self.tokens = tokenizer(TEXT, return_tensors="pt").input_ids
        tuned = list(self.model.train().requires_grad_(False).parameters())[-14:]
        self.optimizer = torch.optim.AdamW([p.requires_grad_() for p in tuned], lr=3e-4)

    def train(self) -> float:
        self.optimizer.zero_grad()
        output = self.model(self.tokens[:, :-1])
        logits = getattr(output, "logits", output)
        loss = torch.nn.functional.cross_entropy(logits[0], self.tokens[0, 1:])
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "rng": torch.get_rng_state(),
        }

    def resume(self, snap: ckptdb.Snapshot) -> None:
        snap.load_into(self.model.state_dict(), root="model")
        self.optimizer.load_state_dict(snap.load(root="optimizer"))
        torch.set_rng_state(snap.load(root="rng"))

    def size(self) -> int:
        """What a format that rewrites everything would write, counting tied tensors once."""
        moments = [t for slots in self.optimizer.state.values() for t in slots.values()]
        tensors = [*self.model.state_dict().values(), *moments]
        return sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors}.values())


def run(store: ckptdb.Store, hub_name: str | None) -> None:
    task = Task(hub_name)
    print(f"Tuning the last layers of {hub_name or 'a small transformer'}, saving at every step.\n")
    print("step    loss     written   full rewrite")
    infos = []
    for step in range(1, STEPS + 1):
        loss = task.train()
        infos.append(store.save(task.state(), step=step, properties={"loss": loss}))
        written = infos[-1].bytes_written
        print(f"{step:4}  {loss:6.3f}  {written / 1e6:7.1f} MB  {task.size() / 1e6:10.1f} MB")
    written = sum(info.bytes_written for info in infos)
    print(f"total         {written / 1e6:7.1f} MB  {STEPS * task.size() / 1e6:10.1f} MB\n")

    resumed = Task(hub_name)
    resumed.resume(store.snapshot(infos[RESUME_AT - 1]))
    for _ in range(RESUME_AT, STEPS):
        resumed.train()
    if not all(map(torch.equal, resumed.model.parameters(), task.model.parameters())):
        raise SystemExit("The resumed run has diverged.")
    print(f"A new model, resumed from step {RESUME_AT}, reached step {STEPS} with the same bits.\n")

    table = store.snapshot().tensor(f"model/{next(iter(task.model.state_dict()))}")
    print(f"A slice of {table.name} {list(table.shape)}, reading only the page that holds it:")
    print(table[100:102, :4])


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument("--model", help="a language model on the hub: openai-community/gpt2")
    parser.add_argument("--store", type=Path, help="a folder to keep the store in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(ckptdb.open(arguments.store or scratch, "a"), arguments.model)


if __name__ == "__main__":
    main()
