"""The memory that the weights take in eight processes, each of which serves its own fine-tune."""

import multiprocessing
import os
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import states
import torch

import ckptdb

WORKERS = 8
_PAGE = os.sysconf("SC_PAGE_SIZE")


def _private_bytes(tensor: torch.Tensor) -> int:
    """Those in system pages that are not the page cache's."""
    first, last = tensor.data_ptr() // _PAGE, (tensor.data_ptr() + tensor.nbytes - 1) // _PAGE
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        entries = np.frombuffer(
            os.pread(pagemap.fileno(), 8 * (last - first + 1), 8 * first), "<u8"
        )
    is_present, is_of_a_file = (entries >> np.uint64(bit) & np.uint64(1) for bit in (63, 61))
    return min(tensor.nbytes, _PAGE * int((is_present > is_of_a_file).sum()))


def _share_of_memory(tensors: list[torch.Tensor], folder: Path) -> int:
    """The kernel's proportional set size for mappings of `folder`, and all of any other tensor."""
    total, spans, is_ours = 0, [], False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        if span := re.match(r"([0-9a-f]+)-([0-9a-f]+) ", line):
            is_ours = str(folder) in line
            spans += [range(int(span[1], 16), int(span[2], 16))] if is_ours else []
        elif is_ours and line.startswith("Pss:"):
            total += 1024 * int(line.split()[1])
    for tensor in tensors:
        start, stop = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
        mapped = sum(max(0, min(stop, each.stop) - max(start, each.start)) for each in spans)
        total += tensor.nbytes - mapped
    return total


def _serve(folder: Path, name: str, from_store: bool, everyone: Any) -> tuple[int, dict[str, int]]:
    import peft
    import transformers

    transformers.logging.disable_progress_bar()
    is_adapter = name.startswith("adapter")
    cls = peft.AutoPeftModelForCausalLM if is_adapter else transformers.AutoModelForCausalLM
    if from_store:
        model = ckptdb.transformers.from_pretrained(cls, folder / "store", name)
    else:
        model = cls.from_pretrained(folder / name)
    weights = {key: each.detach() for key, each in model.named_parameters()}
    for each in weights.values():
        each.sum()  # Touches every page.
    everyone.wait()
    share = _share_of_memory(list(weights.values()), folder)
    everyone.wait()
    return share, {key: _private_bytes(each) for key, each in weights.items()}


def _measure(title: str, folder: Path, kind: str) -> None:
    context = multiprocessing.get_context("spawn")
    found = {}
    for from_store in (True, False):
        with context.Manager() as manager, ProcessPoolExecutor(WORKERS, context) as pool:
            everyone = manager.Barrier(WORKERS)
            names = (f"{kind}-{number}" for number in range(WORKERS))
            workers = [pool.submit(_serve, folder, name, from_store, everyone) for name in names]
            found[from_store] = [worker.result() for worker in workers]
    ours, theirs = (sum(share for share, _ in found[each]) / 1e6 for each in (True, False))
    private: Counter[str] = Counter()
    for key, size in found[True][0][1].items():
        private[re.sub(r"\.\d+\.", ".N.", key).removeprefix("base_model.model.")] += size
    listed = ", ".join(f"{key} {size / 1e6:.1f}" for key, size in private.items() if size > 50_000)
    print(f"| {title} | {ours:.0f} | {theirs:.0f} | {listed or 'none'} |", flush=True)


def _save_fine_tunes(folder: Path, kind: str) -> None:
    """Each takes five steps from the base, on text of its own."""
    import peft

    for number in range(WORKERS):
        run = states.FineTuning(torch.bfloat16, 1e-5, skipped_batches=5 * number)
        if kind == "adapter":
            run.model.name_or_path = str(folder / "base")
            config = peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)
            run.model = peft.get_peft_model(run.model, config)
            run.optimizer = torch.optim.AdamW(run.model.parameters())
        elif kind == "last-block":
            run.model.requires_grad_(False).transformer.h[-1].requires_grad_(True)
        for _ in range(5):
            run.step()
        ckptdb.transformers.save_pretrained(run.model, folder / "store", branch=f"{kind}-{number}")
        run.model.save_pretrained(folder / f"{kind}-{number}")


def shared_memory(folder: Path, rounds: int) -> None:
    base = states.FineTuning(torch.bfloat16, 1e-5)
    ckptdb.transformers.save_pretrained(base.model, folder / "store")
    base.model.save_pretrained(folder / "base")
    print(f"\n### {WORKERS} workers on a base of {states.size_of(base.weights()) / 1e6:.0f} MB\n")
    print(
        "| | ckptdb, MB | safetensors, MB | One worker's private tensors, MB |\n|---|--:|--:|---|"
    )
    for title, kind in (
        ("LoRA adapters", "adapter"),
        ("The last block tuned", "last-block"),
        ("Every layer tuned", "whole"),
    ):
        _save_fine_tunes(folder, kind)
        _measure(title, folder, kind)
