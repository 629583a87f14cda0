"""serve.py: completes a prompt with each snapshot that the arguments name."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

import ckptdb

tokenizer = ckptdb.transformers.from_pretrained(AutoTokenizer, "run")
prompt = tokenizer("The best place for", return_tensors="pt")

for ref in sys.argv[1:]:
    model = ckptdb.transformers.from_pretrained(AutoModelForCausalLM, "run", ref)
    answer = model.generate(**prompt, max_new_tokens=12, pad_token_id=tokenizer.eos_token_id)
    print(f"{ref}: {tokenizer.decode(answer[0])!r}")
