"""Runs a function in several real processes, joined by gloo over loopback."""

import datetime
import multiprocessing
import os
import pickle
import runpy
import tempfile
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

KILLED = "killed"

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    ["pytest", "torch._dynamo", "torch.distributed.fsdp", "ckptdb.dcp", "ckptdb.torch"]
)


def _rank(rank, count, folder, function, arguments):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/meeting", timeout, count, rank)
    dist.barrier()  # Or a rank with nothing to do could exit while another still connects to it.
    try:
        outcome = function(*arguments), None
        (folder / str(rank)).write_bytes(pickle.dumps(outcome))
    except BaseException:
        (folder / str(rank)).write_bytes(pickle.dumps((None, traceback.format_exc())))
    if dist.is_initialized():
        dist.destroy_process_group()


def run_on_ranks(count, function, *arguments):
    """What it returns on each rank, or KILLED."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ranks = [
            _processes.Process(target=_rank, args=(rank, count, folder, function, arguments))
            for rank in range(count)
        ]
        for rank in ranks:
            rank.start()
        try:
            for rank in ranks:
                rank.join(200)
                assert not rank.is_alive()
        finally:
            for rank in ranks:
                rank.kill()
        files = [folder / str(rank) for rank in range(count)]
        outcomes = [pickle.loads(f.read_bytes()) if f.exists() else (KILLED, None) for f in files]
    failures = [failure for _, failure in outcomes if failure]
    assert not failures, "\n".join(failures)
    return [result for result, _ in outcomes]


def _run_script(code, folder):
    os.chdir(folder)
    Path("script.py").write_text(code)
    runpy.run_path("script.py", run_name="__main__")


def status_of_script(code, folder):
    """Runs it in a new process that has PyTorch imported already, which saves seconds."""
    process = _processes.Process(target=_run_script, args=(code, folder))
    process.start()
    process.join(200)
    process.kill()
    return process.exitcode


def mesh_of_all():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def gathered(state):
    """A copy with whole tensors."""
    if isinstance(state, dict):
        return {key: gathered(value) for key, value in state.items()}
    if isinstance(state, torch.Tensor):
        return (state.full_tensor() if isinstance(state, DTensor) else state).detach().clone()
    return state


class Transformer(torch.nn.Module):
    """It has dropout and a tied head, and no world size divides its vocabulary."""

    VOCABULARY = 101

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding = torch.nn.Embedding(self.VOCABULARY, 16)
        self.layers = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(16, 2, 34, batch_first=True) for _ in range(2)
        )
        self.head = torch.nn.Linear(16, self.VOCABULARY)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        for layer in self.layers:
            hidden = layer(hidden)
        # Flat, since on a GPU only that form of the loss is deterministic.
        return torch.nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), tokens.flatten())

    def sharded(self, mesh=None):
        mesh = mesh or mesh_of_all()
        for module in (*self.layers, self):
            fully_shard(module, mesh=mesh)
        return self


def train_on(tokens, model, optimizer):
    model(tokens).backward()
    optimizer.step()
    optimizer.zero_grad()
