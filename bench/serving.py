"""Loading a model to its first token, and following a trainer."""

import copy
import gc
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import states
import torch
from contenders import Ckptdb, Contender, Safetensors
from speed import require_equal
from timing import race

import ckptdb

MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPT = list(range(100, 116))


def _hub_folder(name: str) -> str:
    from huggingface_hub import snapshot_download

    return str(snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def _race_to_first_token(
    title: str, folder: Path, name: str, rounds: int, answer: Callable[[Contender], int]
) -> None:
    """Both contenders have the hub's model on the disk that is measured."""
    ours, theirs = Ckptdb(folder), Safetensors(folder)
    ckptdb.import_file(_hub_folder(name), ours.folder)
    ckptdb.export_file(ckptdb.open(ours.folder).snapshot(), theirs.folder)
    expected = answer(theirs)

    def check(token: int) -> None:
        if token != expected:
            raise AssertionError("the first token differs")

    def drop_cached_pages(contender: Contender) -> None:
        gc.collect()
        contender.drop_cached_pages()

    title = f"{title}, {name.partition('/')[2].removesuffix('-Instruct')}"
    both = [ours, theirs]
    race(f"{title}, cold", both, answer, rounds=rounds, before=drop_cached_pages, check=check)
    race(f"{title}, warm", both, answer, rounds=rounds, before=lambda _: gc.collect(), check=check)


def first_token(folder: Path, rounds: int) -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    auto = transformers.AutoModelForCausalLM

    def answer(contender: Contender) -> int:
        if isinstance(contender, Ckptdb):
            model = ckptdb.transformers.from_pretrained(auto, contender.folder)
        else:
            model = auto.from_pretrained(contender.folder)
        return int(model.generate(torch.tensor([PROMPT]), max_new_tokens=1)[0, -1])

    for number, name in enumerate(MODELS):
        _race_to_first_token("from_pretrained", folder / str(number), name, 8 * rounds, answer)


def first_token_in_vllm(folder: Path, rounds: int) -> None:
    """vLLM has an environment of its own, in which this file runs as a script."""
    command = [os.environ["CKPTDB_VLLM_PYTHON"], __file__, str(folder), str(rounds)]
    subprocess.run(command, env=os.environ | {"VLLM_LOGGING_LEVEL": "ERROR"}, check=True)


def _race_in_vllm(folder: Path, rounds: int) -> None:
    import vllm

    def answer(contender: Contender) -> int:
        is_ours = isinstance(contender, Ckptdb)
        llm = vllm.LLM(
            **(ckptdb.vllm.arguments(contender.folder) if is_ours else {}),
            **({} if is_ours else {"model": str(contender.folder)}),
            enforce_eager=True,
            max_model_len=128,
            kv_cache_memory_bytes=64 << 20,
            gpu_memory_utilization=0.1,
            distributed_executor_backend="uni",
            use_tqdm_on_load=False,
        )
        sampling = vllm.SamplingParams(temperature=0, max_tokens=1)
        (output,) = llm.generate({"prompt_token_ids": PROMPT}, sampling, use_tqdm=False)
        return int(output.outputs[0].token_ids[0])

    _race_to_first_token("vLLM", folder, MODELS[1], 2 * rounds, answer)


class _Run:
    """A trainer, a follower, and a worker that loads each step from safetensors instead."""

    def __init__(self, folder: Path, model: torch.nn.Module, step: Callable[[], None]) -> None:
        self.ours, self.theirs = Ckptdb(folder), Safetensors(folder)
        self.store = ckptdb.open(self.ours.folder, "a")
        self._model, self._step = model, step
        self._weights = {name: each.detach() for name, each in model.named_parameters()}
        self.store.save({"model": model.state_dict()})
        self._modules = {each.name: copy.deepcopy(model) for each in (self.ours, self.theirs)}
        self._follower = ckptdb.torch.Follower(self.ours.folder, self._modules[Ckptdb.name])
        self._changed = 0
        self._read = self._follower.store.stats.bytes_read

    def train(self, steps: int = 1) -> None:
        for _ in range(steps):
            before = {name: tensor.clone() for name, tensor in self._weights.items()}
            self._step()
            self._changed += states.count_changed(before, self._weights)
            self.store.save({"model": self._model.state_dict()})

    def race(self, title: str, steps: int) -> None:
        def train() -> None:
            self.train()
            self.store.prune(keep_last=3)
            self.theirs.save(self._weights)

        race(title, [self.ours, self.theirs], self._update, rounds=steps - 1, before_round=train)
        share = self._changed / steps / sum(each.numel() for each in self._weights.values())
        self.report(f"Over {steps} steps that each changed {share:.2%} of the values")

    def _update(self, contender: Contender) -> None:
        if contender is self.ours:
            self._follower.update()
        else:
            self._modules[contender.name].load_state_dict(contender.map_all(), strict=False)

    def report(self, when: str) -> None:
        self._follower.update()
        held: Any = dict(self._modules[Ckptdb.name].named_parameters())
        require_equal(held, self._weights)
        read = self._follower.store.stats.bytes_read - self._read
        print(
            f"\n{when}, the follower read {read / 1e6:.1f} MB, or {read / self._changed:.2f} bytes "
            "for each changed value."
        )
        self._read, self._changed = self._read + read, 0


def following(folder: Path, rounds: int) -> None:
    tuning = states.FineTuning(torch.bfloat16, 1e-5)
    run = _Run(folder / "tuning", tuning.model, tuning.step)
    run.race("Follow a step of bf16 tuning", 200)
    run.train()
    run.store.compact()
    run.report("After a step and then a compaction")
    run.store.compact()
    run.train()
    run.report("After a compaction and then a step")
    run.train(20)
    run.report("After 20 missed steps")

    torch.manual_seed(0)
    layers = (torch.nn.Linear(4096, 4096, dtype=torch.bfloat16) for _ in range(48))
    large = torch.nn.Sequential(*layers)

    def step() -> None:
        for parameter in large.parameters():
            words = parameter.detach().view(torch.int16).view(-1)
            chosen = torch.randint(len(words), (len(words) // 100,))
            words[chosen] += 2 * torch.randint(2, chosen.shape, dtype=torch.int16) - 1

    _Run(folder / "large", large, step).race("Follow 1% of 1.6 GB of bf16", 4 * rounds)


if __name__ == "__main__":
    _race_in_vllm(Path(sys.argv[1]), int(sys.argv[2]))
