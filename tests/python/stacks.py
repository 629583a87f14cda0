"""What every training stack has to pass: a small transformer is trained on two ranks, killed, and
resumed bit for bit. Its snapshot then has the stack's own gathered values, goes to another world
size unchanged, and exports to a folder that `from_pretrained` reads.
"""

import os
import signal
import warnings

import torch
import torch.distributed as dist
import transformers
from helpers import assert_same
from ranks import KILLED, run_on_ranks

import ckptdb

KILLED_AT, STEPS = 3, 6


def gpt2(seed, **config):
    """It has dropout and a tied head, and no world size divides its sizes."""
    torch.manual_seed(seed)
    sizes = {"vocab_size": 101, "n_positions": 11, "n_embd": 14, "n_head": 2, "n_layer": 3}
    ids = {"bos_token_id": 0, "eos_token_id": 0, "use_cache": False}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes | ids | config)).train()


def batch():
    """From the global generator, so that a resume is exact only with each rank's own state."""
    tokens = torch.randint(101, (2, 8))
    return {"input_ids": tokens, "labels": tokens}


def two_groups(model):
    named = list(model.named_parameters())
    return [
        {"params": [each for name, each in named if name.endswith("weight")]},
        {"params": [each for name, each in named if name.endswith("bias")], "weight_decay": 0.0},
    ]


def as_launched():
    """The variables that torchrun sets."""
    os.environ["LOCAL_RANK"] = os.environ["RANK"] = str(dist.get_rank())
    os.environ["WORLD_SIZE"] = os.environ["LOCAL_WORLD_SIZE"] = str(dist.get_world_size())


def die():
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


class Stack:
    """A subclass builds one setup from a seed."""

    def step(self):
        raise NotImplementedError

    def weights(self):
        """The whole state_dict, as the stack itself gathers it."""
        raise NotImplementedError

    def checkpointer(self, path):
        return ckptdb.torch.Checkpointer(path, self.objects)


def _start(build, seed):
    stack = build(seed)
    torch.manual_seed(100 * seed + dist.get_rank())
    return stack


def _train_and_die(folder, setups):
    for name, build in setups.items():
        unbroken = _start(build, 0)
        for _ in range(STEPS):
            unbroken.step()
        torch.save(unbroken.weights(), folder / f"{name}.{dist.get_rank()}.pt")
        stack = _start(build, 0)
        ck = stack.checkpointer(folder / name)
        for step in range(1, KILLED_AT + 1):
            stack.step()
            ck.save(step)
        stack.step()
        ck.wait()
    die()


def _resume(folder, setups):
    for name, build in setups.items():
        stack = _start(build, 1)
        with stack.checkpointer(folder / name) as ck:
            assert ck.restore().step == KILLED_AT
            for _ in range(STEPS - KILLED_AT):
                stack.step()
            ck.save(STEPS, attachments={"config.json": stack.config.to_json_string()})
        expected = torch.load(folder / f"{name}.{dist.get_rank()}.pt")
        assert_same(stack.weights(), expected)


def _carry_over(folder, moves):
    for name, (source, build) in moves.items():
        stack = _start(build, 2)
        stack.step()
        with stack.checkpointer(folder / source) as ck, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*world size")
            ck.restore()
        with stack.checkpointer(folder / name) as ck:
            ck.save()
        torch.save(stack.weights(), folder / f"{name}.{dist.get_rank()}.pt")
        stack.step()


def kill_and_resume(folder, setups):
    """Each setup's store is then `folder / name`."""
    assert run_on_ranks(2, _train_and_die, folder, setups) == [KILLED] * 2
    assert run_on_ranks(2, _resume, folder, setups) == [None] * 2
    return folder


def carry_over(folder, count, moves):
    """By the name of a new store, the store to restore from, and the setup to restore into."""
    assert run_on_ranks(count, _carry_over, folder, moves) == [None] * count
    for name, (source, _) in moves.items():
        assert_same(learned_in(folder / name), learned_in(folder / source))
        assert_same(weights_in(folder / name), gathered_weights(folder, name))


def _sorted(state):
    return {key: _sorted(state[key]) for key in sorted(state)} if isinstance(state, dict) else state


def _plain(weights):
    return _sorted({name: each.detach() for name, each in weights.items()})


def weights_in(store):
    return _plain(ckptdb.open(store).load(root="model"))


def gathered_weights(folder, name):
    """A stage of a pipeline has only its own."""
    files = sorted(folder.glob(f"{name}.*.pt"))
    return _plain({key: each for file in files for key, each in torch.load(file).items()})


def learned_in(store):
    optimizer = ckptdb.open(store).load(root="optimizer")
    options = {
        name: (group["lr"], group["weight_decay"])
        for group in optimizer["param_groups"]
        for name in group["params"]
    }
    state = {"state": optimizer["state"], "masters": optimizer.get("masters"), "options": options}
    return weights_in(store), _sorted(state)


def assert_exports(snap, folder, expected):
    ckptdb.export_file(snap, folder)
    dtype = next(iter(expected.values())).dtype
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True
    )
    assert not report["missing_keys"]
    assert_same(_plain(model.state_dict()), _plain(expected))


def assert_is_an_ordinary_snapshot(folder, name):
    expected = gathered_weights(folder, name)
    assert_same(weights_in(folder / name), expected)
    _, optimizer = learned_in(folder / name)
    assert optimizer["state"].keys() == optimizer["options"].keys() <= expected.keys()
    for parameter, slots in optimizer["state"].items():
        assert slots["exp_avg"].shape == expected[parameter].shape
    with ckptdb.open(folder / name).snapshot() as snap:
        assert_exports(snap, folder / f"{name}-export", expected)
