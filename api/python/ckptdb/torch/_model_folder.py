"""A snapshot as the Hugging Face folder that an export would write, with the weights left in it."""

import hashlib
import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .. import _core
from .._errors import CorruptionError, NotFoundError
from .._layout import TensorInfo
from .._loader import load_tensors
from .._snapshot import Snapshot
from ._modules import without_wrappers

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
_VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab*", "*.model*", "*.tiktoken")


class Weight(NamedTuple):
    """A tensor of a file of weights."""

    stored: TensorInfo
    view: tuple[list[int], list[int], int] | None = None
    """If it is only a part of the stored tensor: its shape, strides and offset there."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.view[0]) if self.view else self.stored.shape

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.stored.item_size

    def cut_from(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.as_strided(*self.view) if self.view else whole


def has_vocabulary(folder: Path, other_names: Iterable[str] = ()) -> bool:
    """Given only a config, Transformers makes a tokenizer that knows no word, with no error."""
    return any(any(folder.glob(glob)) for glob in (*_VOCABULARIES, *other_names))


def as_plain_tensor(info: TensorInfo) -> TensorInfo:
    """As a file of weights would give it: row-major, and no parameter."""
    return info._replace(kind="torch.Tensor", attributes={})


class MappedWeights:
    """`tensors` has each weight by its key. No page of them is checked before `check`."""

    def __init__(self, snap: Snapshot, weights: dict[str, Weight]) -> None:
        self._snap = snap
        stored = {weight.stored.name: weight.stored for weight in weights.values()}
        wholes = load_tensors(snap._open(), stored.values(), "torch", True, False)
        self._holders = {info.tied_to: wholes[name] for name, info in stored.items()}
        self.tensors = {key: w.cut_from(wholes[w.stored.name]) for key, w in weights.items()}

    def check(self) -> "MappedWeights":
        """Also pages them in, which spares their first use that time."""
        mappings = [(n, (), each.data_ptr(), each.nbytes) for n, each in self._holders.items()]
        self._snap._open().check(mappings)
        return self


class ModelFolder:
    """`subfolder` chooses one model of a folder that has several."""

    def __init__(self, snap: Snapshot, subfolder: str = "") -> None:
        self.snap = snap
        self._subfolder = Path(subfolder)
        attachments, self._config, weights = _core.model_folder(snap._open())
        self.names = [os.fsdecode(name) for name in attachments]
        """The paths of its files, other than the weights."""
        self.weights: dict[str, Weight] = {}
        for file, key, fields, place in weights:
            if Path(file).parent == self._subfolder:
                info = TensorInfo._make(fields)
                view = place and (list(info.shape), place[1], place[0])
                stored = TensorInfo._make(snap._open().tensor(info.name)) if view else info
                self.weights[without_wrappers(key)] = Weight(as_plain_tensor(stored), view)

    def has(self, name: str) -> bool:
        return str(self._subfolder / name) in self.names

    def read(self, path: str) -> bytes:
        if path == CONFIG and self._config is not None:
            return self._config
        return self.snap._open().attachment(os.fsencode(path))

    def config(self, name: str = CONFIG) -> dict[str, Any]:
        """Raises NotFoundError if there is none, and CorruptionError if it is no JSON object."""
        path, where = str(self._subfolder / name), f"snapshot {self.snap.info.id}"
        if not self.has(name):
            raise NotFoundError(
                f"{where} has no {path!r} to say which model it holds; save it with "
                "ckptdb.transformers.save_pretrained, or with that file among its attachments"
            )
        try:
            return dict(json.loads(self.read(path)))
        except (TypeError, ValueError) as error:
            raise CorruptionError(f"{path!r} of {where} is no JSON object: {error}") from None

    def replace_config(self, config: bytes) -> None:
        self._config = config

    def is_unpacked_in(self, folder: Path) -> bool:
        return all(
            (folder / name).is_file() and (folder / name).read_bytes() == self.read(name)
            for name in self.names
        )

    def digest(self, suffix: str = "") -> str:
        """Identifies the names and contents of the files whose names end in `suffix`."""
        digest = hashlib.sha256()
        for name in self.names:
            if name.endswith(suffix):
                digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(self.read(name)).digest())
        return digest.hexdigest()[:32]

    def unpack(self, folder: Path, suffixes: str | tuple[str, ...] = "") -> None:
        """Makes the folder, with the files whose names end so. The engine has refused any name that
        could lead outside it.
        """
        folder.mkdir()
        for name in (each for each in self.names if each.endswith(suffixes)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.read(name))
