"""A save in each training stack, beside the stack's own checkpointer.

The model is GPT-2 124M with AdamW, and takes a real step before each round. With a frozen base it
trains adapters of rank 8, and the larger base has the shapes of Llama 3.2 1B, in bf16. A save
counts until it is durable on every rank.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from contenders import Ckptdb, Contender, Incremental, Orbax
from distributed import RANKS, on_rank_0, on_ranks, until_all_are_done
from states import State, training_state
from timing import prepare_to_save, race

import ckptdb

_ALL, _FROZEN, _LARGE = _CASES = "all changed", "a frozen base", "a frozen base of 1.2B"
_LLAMA_1B = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}


class _Ours(Incremental):
    name = Ckptdb.name

    def __init__(
        self, parent: Path, open_it: Callable[[Path], Any], *state: Callable[[], Any]
    ) -> None:
        """Each of `state` gives an argument of a save, after its step."""
        self.folder, self._state = parent / self.name, state
        self.ck = open_it(self.folder)

    def save(self, state: State) -> None:
        self.ck.save(0, *(each() for each in self._state)).result()

    def prepare_to_save(self) -> None:
        if self.ck.store.snapshots():
            self.ck.store.prune(keep_last=1)


class _Theirs(Contender):
    def __init__(self, parent: Path, name: str, write: Callable[[Path], object]) -> None:
        self.name, self.folder, self._write = name, parent / name.replace(" ", "-"), write
        self.folder.mkdir(exist_ok=True)

    def write(self, state: State) -> None:
        self._write(self.folder)
        if dist.is_initialized():
            dist.barrier()


def _model_for(case: str) -> tuple[Any, torch.optim.Optimizer]:
    import peft
    import transformers

    torch.manual_seed(0)
    if case == _LARGE:
        config, dtype = transformers.LlamaConfig(**_LLAMA_1B), torch.bfloat16
    else:
        config, dtype = transformers.GPT2Config(), torch.float32
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    if case != _ALL:
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, fan_in_fan_out=case == _FROZEN))
    return model, torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])


def _loss_of(model: Any) -> torch.Tensor:
    tokens = torch.randint(50257, (1, 8))
    loss: torch.Tensor = model(input_ids=tokens, labels=tokens).loss
    return loss


def _race_on_ranks(
    title: str, contenders: list[Contender], step: Callable[[], None], rounds: int
) -> None:
    race(
        title,
        contenders,
        lambda contender: until_all_are_done(lambda: contender.save({})),
        rounds=2 * rounds,
        before_round=step,
        before=lambda contender: on_rank_0(lambda: prepare_to_save(contender)),
    )


def _as_launched() -> None:
    os.environ["LOCAL_RANK"] = os.environ["RANK"] = str(dist.get_rank())
    os.environ["LOCAL_WORLD_SIZE"] = os.environ["WORLD_SIZE"] = str(RANKS)


def _engine_for(stage: int, case: str) -> Any:
    _as_launched()
    os.environ.update(DS_ACCELERATOR="cpu", TORCHDYNAMO_DISABLE="1")
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    model, optimizer = _model_for(case)
    zero = {"stage": stage, "reduce_bucket_size": 5 * 10**7}
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": zero,
        "bf16": {"enabled": True},
    }
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def _step(engine: Any) -> None:
    engine.backward(_loss_of(engine))
    engine.step()


def save_with_deepspeed(folder: Path, steps: int) -> None:
    engine = _engine_for(3, _ALL)
    for _ in range(steps):
        _step(engine)
    engine.save_checkpoint(folder)


def _deepspeed_on_one_rank(stage: int, case: str, folder: Path, rounds: int) -> None:
    engine = _engine_for(stage, case)
    ours = _Ours(folder, lambda path: ckptdb.torch.Checkpointer(path, {"model": engine}))
    contenders: list[Contender] = [ours, _Theirs(folder, "DeepSpeed", engine.save_checkpoint)]
    if case != _ALL:
        without = functools.partial(engine.save_checkpoint, exclude_frozen_parameters=True)
        contenders.append(partial := _Theirs(folder, "DeepSpeed without the base", without))
        partial.is_peer = False
    _race_on_ranks(f"DeepSpeed, ZeRO {stage}, {case}", contenders, lambda: _step(engine), rounds)
    ours.ck.close()


def deepspeed(folder: Path, rounds: int) -> None:
    for stage in (2, 3):
        for case in _CASES:
            (own := folder / f"{stage} {case}").mkdir()
            on_ranks(functools.partial(_deepspeed_on_one_rank, stage, case), own, rounds)


def _accelerate_on_one_rank(case: str, folder: Path, rounds: int) -> None:
    _as_launched()
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model, optimizer = accelerator.prepare(*_model_for(case))

    def step() -> None:
        accelerator.backward(_loss_of(model))
        optimizer.step()
        optimizer.zero_grad()

    ours = _Ours(folder, lambda path: ckptdb.accelerate.Checkpointer(path, accelerator))
    theirs = _Theirs(folder, "save_state", accelerator.save_state)
    _race_on_ranks(f"Accelerate, DDP, {case}", [ours, theirs], step, rounds)
    ours.ck.close()


def accelerate(folder: Path, rounds: int) -> None:
    for case in _CASES:
        (own := folder / case).mkdir()
        on_ranks(functools.partial(_accelerate_on_one_rank, case), own, rounds)


def jax(folder: Path, rounds: int) -> None:
    """One process with two devices. The arrays have GPT-2's shapes, and noise for gradients."""
    import jax
    import optax
    import orbax.checkpoint as ocp

    jax.config.update("jax_num_cpu_devices", RANKS)
    mesh = jax.sharding.Mesh(jax.devices(), ("shards",))

    def placed(tensor: torch.Tensor) -> Any:
        spec = jax.sharding.PartitionSpec("shards" if len(tensor) % RANKS == 0 else None)
        return jax.device_put(tensor.numpy(), jax.sharding.NamedSharding(mesh, spec))

    optimizer = optax.adamw(1e-3)

    def update(trained: Any, moments: Any) -> Any:
        updates, moments = optimizer.update(jax.tree.map(jax.numpy.sin, trained), moments, trained)
        return optax.apply_updates(trained, updates), moments

    def run(case: str) -> None:
        weights = {
            n: placed(each) for n, each in training_state().items() if n.startswith("model.")
        }
        shapes = [(768, 8), (8, 3 * 768)] * 12
        base, trained = (
            (weights, [placed(torch.randn(s)) for s in shapes]) if case != _ALL else ({}, weights)
        )
        tree = {"base": base, "trained": trained, "moments": optimizer.init(trained)}
        compiled = jax.jit(update, donate_argnums=(0, 1))

        def step() -> None:
            tree["trained"], tree["moments"] = jax.block_until_ready(
                compiled(tree["trained"], tree["moments"])
            )

        orbax = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False))
        (own := folder / case).mkdir()
        ours = _Ours(own, ckptdb.jax.Checkpointer, lambda: tree)
        theirs = _Theirs(own, Orbax.name, lambda path: orbax.save(path / "state", tree))
        race(
            f"JAX, {case}",
            [ours, theirs],
            lambda contender: contender.save({}),
            rounds=2 * rounds,
            before_round=step,
            before=prepare_to_save,
        )
        ours.ck.close()

    for case in (_ALL, _FROZEN):
        run(case)
