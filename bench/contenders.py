"""ckptdb and its peers behind one interface, each with its fastest documented settings.

A peer's import is inside the method that needs it, so one that is missing only drops out.
"""

import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from states import State
from torch.utils.dlpack import from_dlpack

import ckptdb

CORES = len(os.sched_getaffinity(0))
ROWS = slice(4, 12)


class Contender:
    """A method that a contender does not define is a workload that it sits out."""

    name: str
    is_peer = True
    """Whether a user could choose it in place of ckptdb. Any other is only a reference."""
    is_limit = False
    """Whether it shows the least time that the machine allows."""
    has_values = True
    """Whether it gives back the values that it was given, so that they can be checked."""

    def __init__(self, parent: Path) -> None:
        self.folder = parent / self.name.replace(" ", "-")
        self.folder.mkdir(parents=True)
        self.file = self.folder / "state"

    def write(self, state: State) -> None:
        raise NotImplementedError

    def restore(self, target: State) -> None:
        raise NotImplementedError

    def read_rows(self, name: str) -> torch.Tensor:
        """Opens the checkpoint and copies out ROWS of one tensor."""
        raise NotImplementedError

    def map_all(self) -> Any:
        raise NotImplementedError

    def save(self, state: State) -> None:
        """A save counts until it is durable."""
        self.write(state)
        for path in (*self.folder.rglob("*"), self.folder):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    def prepare_to_save(self) -> None:
        """Not timed: no one pays for deleting the last checkpoint."""
        self.start_afresh()

    def start_afresh(self) -> None:
        self.remove()
        self.folder.mkdir()

    def remove(self) -> None:
        shutil.rmtree(self.folder)

    def bytes_on_disk(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def drop_cached_pages(self) -> None:
        for path in self.folder.rglob("*"):
            descriptor = os.open(path, os.O_RDONLY)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            os.close(descriptor)


class Incremental(Contender):
    """Keeps its earlier checkpoints, and syncs for itself."""

    def save(self, state: State) -> None:
        self.write(state)

    def prepare_to_save(self) -> None:
        pass


class Ckptdb(Incremental):
    name = "ckptdb"
    is_peer = False

    def write(self, state: State) -> None:
        self.last_save = ckptdb.open(self.folder, "a").save(state)

    def restore(self, target: State) -> None:
        ckptdb.open(self.folder).snapshot().load_into(target)

    def read_rows(self, name: str) -> torch.Tensor:
        rows: torch.Tensor = ckptdb.open(self.folder).snapshot().tensor(name)[ROWS]
        return rows

    def map_all(self) -> Any:
        return ckptdb.open(self.folder).load(mmap=True)


class Safetensors(Contender):
    name = "safetensors"

    def write(self, state: State) -> None:
        from safetensors.torch import save_file

        save_file(state, self.file)

    def restore(self, target: State) -> None:
        for name, tensor in self.map_all().items():
            target[name].copy_(tensor)

    def read_rows(self, name: str) -> torch.Tensor:
        from safetensors import safe_open

        with safe_open(self.file, "pt") as file:
            rows: torch.Tensor = file.get_slice(name)[ROWS].clone()
        return rows

    def map_all(self) -> Any:
        from safetensors.torch import load_file

        return load_file(self.file)


class TorchSave(Contender):
    name = "torch.save"

    def write(self, state: State) -> None:
        torch.serialization.set_crc32_options(False)
        torch.save(state, self.file)

    def restore(self, target: State) -> None:
        for name, tensor in self.map_all().items():
            target[name].copy_(tensor)

    def read_rows(self, name: str) -> torch.Tensor:
        rows: torch.Tensor = self.map_all()[name][ROWS].clone()
        return rows

    def map_all(self) -> Any:
        return torch.load(self.file, mmap=True, weights_only=True)


class Dcp(Contender):
    name = "DCP"

    def write(self, state: State) -> None:
        from torch.distributed.checkpoint.filesystem import FileSystemWriter
        from torch.distributed.checkpoint.state_dict_saver import save

        save(state, storage_writer=FileSystemWriter(self.file, thread_count=CORES), no_dist=True)

    def restore(self, target: State) -> None:
        from torch.distributed.checkpoint.state_dict_loader import load

        load(target, checkpoint_id=self.file, no_dist=True)


class Orbax(Contender):
    name = "Orbax"

    def _checkpointer(self) -> Any:
        import orbax.checkpoint as ocp

        return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False))

    def write(self, state: State) -> None:
        self._checkpointer().save(self.file, {name: t.numpy() for name, t in state.items()})

    def restore(self, target: State) -> None:
        for name, array in self._checkpointer().restore(self.file).items():
            target[name].copy_(torch.from_numpy(array))


class Moonclip(Incremental):
    name = "Moonclip"
    compression_level = 0
    _manager: Any = None

    def write(self, state: State) -> None:
        import moonclip

        if self._manager is None:
            self._manager = moonclip.MoonclipManager(
                str(self.folder), compression_level=self.compression_level, async_save=False
            )
            self._saved: list[Any] = []
        self._saved.append(self._manager.save_tensors(len(self._saved) + 1, state))
        self._manager.flush()

    def restore(self, target: State, number: int = -1) -> None:
        for name, data in self._manager.load(self._saved[number]).items():
            target[name].view(-1).copy_(torch.frombuffer(data, dtype=target[name].dtype))

    def start_afresh(self) -> None:
        self._manager = None
        super().start_afresh()


class Ztensor(Contender):
    name = "ztensor"

    def write(self, state: State) -> None:
        from ztensor.numpy import save_file

        save_file({name: tensor.numpy() for name, tensor in state.items()}, str(self.file))

    def restore(self, target: State) -> None:
        for name, tensor in self.map_all().items():
            target[name].copy_(tensor)

    def read_rows(self, name: str) -> torch.Tensor:
        import ztensor

        with ztensor.open(str(self.file)) as file:
            return torch.from_numpy(np.from_dlpack(file[name])[ROWS].copy())

    def map_all(self) -> Any:
        import ztensor

        with ztensor.open(str(self.file)) as file:
            return {tensor.name: from_dlpack(tensor) for tensor in file.values()}


class Tensorizer(Contender):
    name = "tensorizer"

    def write(self, state: State) -> None:
        from tensorizer import TensorSerializer

        serializer = TensorSerializer(self.file)
        serializer.write_state_dict(state)
        serializer.close()

    def restore(self, target: State) -> None:
        from tensorizer import TensorDeserializer

        with TensorDeserializer(self.file, device="cpu", num_readers=CORES) as tensors:
            for name, tensor in tensors.items():
                target[name].copy_(tensor)


ALL = [Ckptdb, Safetensors, TorchSave, Dcp, Orbax, Moonclip, Ztensor, Tensorizer]
