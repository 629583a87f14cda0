"""A snapshot under the keys that DCP gives to the same state."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed.checkpoint import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint._nested_dict import flatten_state_dict
from torch.distributed.checkpoint.metadata import TensorProperties

from .. import _core, _tags, _torch_values
from .._errors import NotFoundError, UnsupportedError
from .._layout import TensorInfo
from .._loader import load_tensors
from .._outline import Tagged
from .._run_record import refuse_unequal
from .._snapshot import Snapshot

_MAPPINGS = ("python.OrderedDict", "python.Counter", "python.defaultdict")


def _decode_mapping(tag: str, content: Any, detail: Any) -> Any:
    """Any other tag waits until its value is asked for."""
    return (
        _tags.decode(None, tag, content, detail)
        if tag in _MAPPINGS
        else Tagged(tag, content, detail)
    )


class FlatSnapshot:
    def __init__(self, snap: Snapshot, flattens: bool) -> None:
        self.snap = snap
        tree = snap._open().tree("", [])
        self._infos: dict[int, TensorInfo] = {}
        self._stand_ins = {
            info.name: self._stand_in(info) for info in map(TensorInfo._make, tree.tensors())
        }
        state = tree.build(self._stand_ins, _decode_mapping)
        if not isinstance(state, dict):
            raise UnsupportedError(f"snapshot {snap.info.id} is not a dict, which DCP needs")
        self._items: dict[str, Any] = state
        self._paths = None
        if flattens:
            self._items, self._paths = flatten_state_dict(state)

    def metadata(self) -> Metadata:
        """Each tensor is one chunk, since the engine reads a slice across any number of shards."""
        described: dict[str, TensorStorageMetadata | BytesStorageMetadata] = {}
        for key, item in self._items.items():
            if isinstance(item, torch.Tensor):
                whole = ChunkStorageMetadata(torch.Size([0] * item.dim()), item.shape)
                described[key] = TensorStorageMetadata(
                    TensorProperties(item.dtype), item.shape, [whole]
                )
            else:
                described[key] = BytesStorageMetadata()
        return Metadata(described, planner_data=self._paths, storage_data=self.snap.info)

    def tensor(self, key: str) -> tuple[str, torch.dtype]:
        """Its name in the snapshot, and its dtype."""
        if not isinstance(item := self._items.get(key), torch.Tensor):
            raise NotFoundError(f"snapshot {self.snap.info.id} has no tensor {key!r}")
        return self._infos[id(item)].name, item.dtype

    def refuse_unequal(self, keys: Iterable[str]) -> None:
        """DCP would take the None that stands for a parameter which differed between ranks."""
        paths = ((self._paths or {}).get(key, (key,)) for key in keys)
        names = {functools.reduce(_core.child_name, map(str, path), "") for path in paths}
        refuse_unequal(self.snap, names, "restore it with a Checkpointer on as many ranks")

    def value(self, key: str) -> Any:
        return self._loaded(self._items[key])

    def _stand_in(self, info: TensorInfo) -> Any:
        """To DCP an array is a value like any other."""
        dtype = _torch_values.plain_dtype(info.dtype)
        if dtype is None or info.kind == "numpy.ndarray":
            return info
        tensor = torch.empty(info.shape, dtype=dtype, device="meta")
        self._infos[id(tensor)] = info
        return tensor

    def _loaded(self, item: Any) -> Any:
        item = self._infos.get(id(item), item)
        if isinstance(item, TensorInfo):
            return load_tensors(self.snap._open(), [item], None, False, False)[item.name]
        if isinstance(item, Tagged):
            return _tags.decode(
                None, item.tag, self._loaded(item.content), self._loaded(item.detail)
            )
        if isinstance(item, dict):
            return type(item)({self._loaded(key): self._loaded(each) for key, each in item.items()})
        return type(item)(map(self._loaded, item)) if isinstance(item, list | tuple) else item
