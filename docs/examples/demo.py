"""Fine-tunes a model with a snapshot at each step, is killed, resumes, and reads a slice lazily."""

import argparse
import multiprocessing
import os
import signal
import tempfile
from pathlib import Path
from typing import Any

import torch

import ckptdb

STEPS = 8
KILLED_AT = 5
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

    def step(self) -> float:
        self.optimizer.zero_grad()
        output = self.model(self.tokens[:, :-1])
        logits = getattr(output, "logits", output)
        loss = torch.nn.functional.cross_entropy(logits[0], self.tokens[0, 1:])
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def size(self) -> int:
        """What a format that rewrites everything would write, counting tied tensors once."""
        moments = [t for slots in self.optimizer.state.values() for t in slots.values()]
        tensors = [*self.model.state_dict().values(), *moments]
        return sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors}.values())


def train(folder: Path, hub_name: str | None, killed_at: int | None = None) -> Task:
    task = Task(hub_name)
    objects = {"model": task.model, "optimizer": task.optimizer}
    with ckptdb.torch.Checkpointer(folder, objects, overlap=True) as ck:
        done = ck.restore().step or 0
        print(f"A process {'resumes' if done else 'starts'} after step {done}.", flush=True)
        for step in range(done + 1, STEPS + 1):
            ck.save(step, properties={"loss": task.step()})
            if step == killed_at:
                print(f"It gets SIGKILL while it is saving step {step}.", flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
    return task


def run(folder: Path, hub_name: str | None) -> None:
    print(f"Tuning the last layers of {hub_name or 'a small transformer'}, saving at every step.\n")
    context = multiprocessing.get_context("spawn")
    doomed = context.Process(target=train, args=(folder, hub_name, KILLED_AT))
    doomed.start()
    doomed.join()
    resumed = train(folder, hub_name)

    store = ckptdb.open(folder)
    print("\nstep    loss     written   full rewrite")
    for info in store.snapshots():
        sizes = f"{info.bytes_written / 1e6:7.1f} MB  {resumed.size() / 1e6:10.1f} MB"
        print(f"{info.step:4}  {info.properties['loss']:6.3f}  {sizes}")

    unbroken = Task(hub_name)
    for _ in range(STEPS):
        unbroken.step()
    if not all(map(torch.equal, resumed.model.parameters(), unbroken.model.parameters())):
        raise SystemExit("The resumed run has diverged.")
    print(f"\nIt reached step {STEPS} with the same bits as a run that was never stopped.\n")

    table = store.snapshot().tensor(f"model/{next(iter(resumed.model.state_dict()))}")
    print(f"A slice of {table.name} {list(table.shape)}, reading only the page that holds it:")
    print(table[100:102, :4])


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument("--model", help="a language model on the hub: openai-community/gpt2")
    parser.add_argument("--store", type=Path, help="a folder to keep the store in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(arguments.store or Path(scratch), arguments.model)


if __name__ == "__main__":
    main()
