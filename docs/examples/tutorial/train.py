"""train.py: teaches distilgpt2 one sentence, and saves a snapshot after every third step."""

import argparse
import os
import signal
from pathlib import Path

import torch
import transformers

import ckptdb

NAME = "distilbert/distilgpt2"
TEXT = "The best place for a checkpoint is a store that writes only what has changed."

parser = argparse.ArgumentParser()
parser.add_argument("--kill-at", type=int, help="die by SIGKILL after this step")
kill_at = parser.parse_args().kill_at

torch.manual_seed(0)
transformers.logging.disable_progress_bar()
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
tokens = tokenizer(TEXT, return_tensors="pt").input_ids
model = transformers.AutoModelForCausalLM.from_pretrained(NAME).train().requires_grad_(False)
tuned = model.transformer.h[-1].attn.requires_grad_(True)  # the last attention block
optimizer = torch.optim.AdamW(tuned.parameters(), lr=3e-3)
model.config.save_pretrained("files")
tokenizer.save_pretrained("files")
files = {path.name: path for path in Path("files").iterdir()}

with ckptdb.torch.Checkpointer("run", {"model": model, "optimizer": optimizer}) as ck:
    done = ck.restore().step or 0
    print(f"starting after step {done}", flush=True)
    for step in range(done + 1, 13):
        loss = torch.nn.functional.cross_entropy(model(tokens).logits[0, :-1], tokens[0, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}", flush=True)
        if step % 3 == 0:
            info = ck.save(step, properties={"loss": loss.item()}, attachments=files).result()
            print(f"saved snapshot {info.id}: wrote {info.bytes_written / 1e6:.1f} MB", flush=True)
        if step == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
