"""serve.py: completes a prompt with each snapshot that the arguments name."""

import json
import sys

import torch
import transformers

import ckptdb

tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
prompt = tokenizer("The best place for", return_tensors="pt")
store = ckptdb.open("run")

for ref in sys.argv[1:]:
    snapshot = store.snapshot(ref)
    config = transformers.GPT2Config(**json.loads(snapshot.attachments["config.json"]))
    with torch.device("meta"):  # a model whose weights take no memory yet
        model = transformers.GPT2LMHeadModel(config).eval()
    ckptdb.torch.load_module(model, snapshot, mmap=True)
    answer = model.generate(**prompt, max_new_tokens=12, pad_token_id=tokenizer.eos_token_id)
    print(f"step {snapshot.info.step}: {tokenizer.decode(answer[0])!r}")
