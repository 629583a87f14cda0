"""Writes two small checkpoints with DeepSpeed. It runs in the tests' own environment."""

import torch
import torch.distributed as dist
from test_deepspeed import BF16, deepspeed, run_on_ranks, stacks, zero


def _save(folder, stage):
    stacks.as_launched()
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Linear(5, 5), torch.nn.Linear(5, 5))
    model[0].requires_grad_(False)
    model[2].weight = model[1].weight
    config = {"train_micro_batch_size_per_gpu": 1, **zero(stage), **BF16}
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config
    )
    engine.backward(engine(torch.rand(1, 3).bfloat16() + dist.get_rank()).sum())
    engine.step()
    engine.save_checkpoint(folder)


def write(folder):
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    for stage in (2, 3):
        run_on_ranks(2, _save, each := folder / f"stage{stage}", stage)
        for script in each.glob("*.py"):
            script.unlink()  # It is DeepSpeed's own code.
        weights = get_fp32_state_dict_from_zero_checkpoint(each)
        torch.save(
            {name: w.detach().clone() for name, w in weights.items()}, folder / f"stage{stage}.pt"
        )
