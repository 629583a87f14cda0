"""Ways to take a snapshot from a training loop, behind one interface."""

import shutil
from pathlib import Path
from typing import Any

import states
import torch
from contenders import CORES, Ckptdb, Contender, TorchSave
from yardsticks import WarmMemcpy

import ckptdb


class Run:
    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.objects: dict[str, Any] = {"model": model, "optimizer": optimizer}

    def state_dicts(self) -> dict[str, Any]:
        return {name: each.state_dict() for name, each in self.objects.items()}


class Saver(Contender):
    """Keeps only its last snapshot."""

    def __init__(self, parent: Path, run: Run) -> None:
        super().__init__(parent)
        self.run = run

    def start(self) -> None:
        pass

    def finish(self) -> None:
        """Until the snapshot is durable."""


class NoSnapshots(Saver):
    name = "no snapshots"
    is_peer = False
    is_limit = True


class Memcpy(Saver):
    name = WarmMemcpy.name
    is_peer = False
    is_limit = True

    def __init__(self, parent: Path, run: Run, state: states.State) -> None:
        super().__init__(parent, run)
        self._memcpy = WarmMemcpy(self.folder, state)

    def start(self) -> None:
        self._memcpy.write({})


class Checkpointer(Saver):
    name = Ckptdb.name
    is_peer = False
    overlap = False

    def __init__(self, parent: Path, run: Run, store: Path | ckptdb.Store | None = None) -> None:
        """`store` is for savers that share one, as ranks do."""
        super().__init__(parent, run)
        self.ck = ckptdb.torch.Checkpointer(
            store or self.folder, run.objects, keep_last=1, overlap=self.overlap
        )

    def start(self) -> None:
        self.ck.save()

    def finish(self) -> None:
        self.ck.wait()


class Overlapped(Checkpointer):
    name = "ckptdb with overlap"
    overlap = True


class DcpAsync(Saver):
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


class TorchSaver(Saver, TorchSave):
    name = TorchSave.name

    def start(self) -> None:
        self.save(self.run.state_dicts())


class SavePretrained(Saver):
    """Of a PEFT model it writes only the adapters. The optimizer's state goes beside them."""

    name = "save_pretrained"

    def write(self, state: states.State) -> None:
        self.run.objects["model"].save_pretrained(self.folder)
        torch.save(self.run.objects["optimizer"].state_dict(), self.file)

    def start(self) -> None:
        self.save({})
