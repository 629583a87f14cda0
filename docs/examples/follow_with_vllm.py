"""One process fine-tunes a model, while vLLM follows it in another.

After each step, the follower's answer is compared with that of a vLLM in a third process, which
loads the same snapshot afresh. The trainer compacts the store at one step, and rolls the branch
back at another.
"""

import gc
import multiprocessing
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import torch
import transformers

import ckptdb

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "The best place for a checkpoint is a store that writes only what has changed."
STEPS, COMPACT_AT, ROLL_BACK_AT = 20, 8, 14
SMALL = {  # These settings suit a small machine with no GPU.
    "enforce_eager": True,
    "max_model_len": 128,
    "kv_cache_memory_bytes": 64 << 20,
    "gpu_memory_utilization": 0.1,
    "distributed_executor_backend": "uni",
}


def train(folder: str, worker: Connection) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-6)
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids
    store = ckptdb.open(folder, "a")
    history = [ckptdb.transformers.save_pretrained(model, store, processor=tokenizer, step=0)]
    worker.send("saved")
    for step in range(1, STEPS + 1):
        worker.recv()  # A real trainer would not wait. Here every step is to be compared.
        if step == ROLL_BACK_AT:
            store.branch("main", history[-4], force=True)
            ckptdb.torch.load_module(model, store.snapshot())
            continue
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        history.append(ckptdb.transformers.save_pretrained(model, store, step=step))
        if step == COMPACT_AT:
            store.compact()


def answer(llm: Any) -> tuple[str, float]:
    import vllm

    sampling = vllm.SamplingParams(temperature=0, max_tokens=8, logprobs=0)
    (output,) = llm.generate("The best place for a", sampling, use_tqdm=False)[0].outputs
    return output.text, output.cumulative_logprob


def answer_afresh(folder: str, snapshot: int) -> tuple[str, float]:
    import vllm

    gc.collect()  # The last LLM has to go before the next one starts.
    return answer(vllm.LLM(**ckptdb.vllm.arguments(folder, snapshot), **SMALL))


def follow(folder: str, trainer: Connection, checker: Executor) -> None:
    import vllm

    trainer.recv()
    llm = vllm.LLM(
        **ckptdb.vllm.arguments(folder), weight_transfer_config={"backend": "ckptdb"}, **SMALL
    )
    follower = ckptdb.vllm.Follower(llm)
    for _ in range(STEPS):
        trainer.send("go on")
        if (info := follower.update(timeout=600)) is None:
            raise SystemExit("The trainer has stopped.")
        text, log_probability = answer(llm)
        if checker.submit(answer_afresh, folder, info.id).result() != (text, log_probability):
            raise SystemExit(f"At step {info.step} a fresh load answers differently.")
        print(f"step {info.step}: {text!r} ({log_probability:.4f}), as from a fresh load")


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, context) as pool:
        process = context.Process(target=train, args=(scratch, theirs), daemon=True)
        process.start()
        theirs.close()
        follow(scratch, ours, pool)
        process.join()
