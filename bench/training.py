"""What snapshots cost a training loop."""

import os
import shutil
from pathlib import Path
from typing import Any

import states
import torch
from contenders import CORES, Ckptdb, Contender, TorchSave
from timing import race
from yardsticks import WarmMemcpy

import ckptdb


class _Run:
    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.objects: dict[str, Any] = {"model": model, "optimizer": optimizer}

    def state_dicts(self) -> dict[str, Any]:
        return {name: each.state_dict() for name, each in self.objects.items()}


class _Saver(Contender):
    """Keeps only its last snapshot."""

    def __init__(self, parent: Path, run: _Run) -> None:
        super().__init__(parent)
        self.run = run

    def start(self) -> None:
        pass

    def finish(self) -> None:
        """Until the snapshot is durable."""


class _NoSnapshots(_Saver):
    name = "no snapshots"
    is_peer = False
    is_limit = True


class _Memcpy(_Saver):
    name = WarmMemcpy.name
    is_peer = False
    is_limit = True

    def __init__(self, parent: Path, run: _Run, state: states.State) -> None:
        super().__init__(parent, run)
        self._memcpy = WarmMemcpy(self.folder, state)

    def start(self) -> None:
        self._memcpy.write({})


class _Checkpointer(_Saver):
    name = Ckptdb.name
    is_peer = False
    overlap = False

    def __init__(self, parent: Path, run: _Run) -> None:
        super().__init__(parent, run)
        self._ck = ckptdb.torch.Checkpointer(
            self.folder, run.objects, keep_last=1, overlap=self.overlap
        )

    def start(self) -> None:
        self._ck.save()

    def finish(self) -> None:
        self._ck.wait()


class _Overlapped(_Checkpointer):
    name = "ckptdb with overlap"
    overlap = True


class _DcpAsync(_Saver):
    name = "DCP async_save"
    _pending: Any = None
    _count = 0

    def start(self) -> None:
        from torch.distributed.checkpoint.filesystem import FileSystemWriter
        from torch.distributed.checkpoint.state_dict_saver import async_save

        self.finish()
        self._count += 1
        writer = FileSystemWriter(self.folder / str(self._count), thread_count=CORES)
        self._pending = async_save(self.run.state_dicts(), storage_writer=writer, no_dist=True)

    def finish(self) -> None:
        if self._pending is not None:
            self._pending.result()
            shutil.rmtree(self.folder / str(self._count - 1), ignore_errors=True)
        self._pending = None


class _TorchSave(_Saver, TorchSave):
    name = TorchSave.name

    def start(self) -> None:
        self.save(self.run.state_dicts())


def blocked(folder: Path, rounds: int) -> None:
    state = states.training_state()
    run = _Run(*states.as_model_and_optimizer(state))
    savers = [_Memcpy(folder, run, state), *(k(folder, run) for k in (_Checkpointer, _Overlapped))]
    savers.append(_DcpAsync(folder, run))

    def before(_: _Saver) -> None:
        for saver in savers:
            saver.finish()
        os.sync()
        states.change_every_value(state)

    title = "Training blocked by an asynchronous save"
    race(title, savers, lambda saver: saver.start(), rounds=2 * rounds, before=before)
    before(savers[0])


def training(folder: Path, rounds: int) -> None:
    steps = 5
    task = states.FineTuning(torch.float32, 1e-5, tokens=256)
    run = _Run(task.model, task.optimizer)

    def train(saver: _Saver) -> None:
        for _ in range(steps):
            task.step()
            saver.start()
        saver.finish()

    kinds = [_NoSnapshots, _Checkpointer, _Overlapped, _DcpAsync, _TorchSave]
    title = f"Train {steps} steps, with a snapshot after each"
    race(title, [kind(folder, run) for kind in kinds], train, rounds=max(2, rounds // 2))
