"""What a planner wants written, as parts and an outline."""

import functools
import io
from typing import Any

import torch
from torch.distributed.checkpoint import (
    DefaultSavePlanner,
    Metadata,
    SavePlan,
    SavePlanner,
    TensorStorageMetadata,
    WriteItem,
)
from torch.distributed.checkpoint._nested_dict import unflatten_state_dict

from .. import _core, _torch, _torch_values
from .._adapter import Adapter
from .._arguments import PathArgument, SaveOptions, properties_of, ref_text
from .._layout import TensorInfo
from .._outline import Part, outline_of
from ._joint import JointWriter

_Paths = dict[str, tuple[str | int, ...]]


def _path_of(key: str, paths: _Paths | None) -> tuple[str | int, ...]:
    """Only a planner that flattens knows a path."""
    return paths.get(key, (key,)) if isinstance(paths, dict) else (key,)


def _name_of(key: str, paths: _Paths | None) -> str:
    return functools.reduce(_core.child_name, map(str, _path_of(key, paths)), "")


def _value_of(item: WriteItem, planner: SavePlanner) -> Any:
    kind = type(planner)
    if isinstance(planner, DefaultSavePlanner) and (kind.resolve_data, kind.transform_object) == (  # type: ignore[attr-defined]
        DefaultSavePlanner.resolve_data,
        DefaultSavePlanner.transform_object,
    ):
        return planner.lookup_object(item.index)
    pickled = planner.resolve_data(item)
    assert isinstance(pickled, io.BytesIO)
    # This process has only just pickled it.
    return torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)


class Writer(JointWriter):
    """Makes each `dcp.save` or `dcp.async_save` one snapshot of the store at `path`, which every
    rank must see. Each rank writes its own shards, and only what the parent lacks.

    `save_options` are those of `Store.save`, and the coordinator's count. `threads` is for each
    rank. The metadata that a save returns has the SnapshotInfo as its `storage_data`.
    """

    def __init__(
        self, path: PathArgument, *, threads: int | None = None, **save_options: Any
    ) -> None:
        super().__init__(path, threads)
        SaveOptions.of("Writer", save_options)
        # As they are now, and in a form that can be pickled.
        self._options: dict[str, Any] = save_options | {
            "properties": properties_of(save_options.get("properties") or {})
        }
        if save_options.get("parent") is not None:
            self._options["parent"] = ref_text(save_options["parent"])

    def _save_options(self) -> SaveOptions:
        return SaveOptions(**self._options)

    def _share(self, plan: SavePlan, planner: SavePlanner) -> tuple[list[Part], Any, object]:
        adapter = Adapter(to_fill=False)
        parts: list[Part] = []

        def add_whole(root: str, value: Any, below: str) -> TensorInfo | tuple[str, Any, Any]:
            name = f"{root}/{below}" if below else root
            if not isinstance(adapted := adapter(value, name), _core.Tensor):
                return adapted
            info = TensorInfo._make(adapted.info(name))
            parts.append((name, [0] * len(info.shape), adapted))
            return info

        values = {}
        for item in plan.items:
            name = _name_of(item.index.fqn, plan.planner_data)
            if item.tensor_data is None:
                values[item.index.fqn] = outline_of(
                    _value_of(item, planner), functools.partial(add_whole, name)
                )
            else:
                tensor = planner.resolve_data(item)
                assert isinstance(tensor, torch.Tensor)
                parts.append(
                    (name, item.tensor_data.chunk.offsets, adapter.describe(tensor.detach(), name))
                )
        return parts, values, adapter

    def _outline(self, metadata: Metadata, shares: list[Any]) -> Any:
        paths = metadata.planner_data if isinstance(metadata.planner_data, dict) else {}
        values = {key: value for share in shares for key, value in share.items()}
        for key, stored in metadata.state_dict_metadata.items():
            if isinstance(stored, TensorStorageMetadata):
                name, dtype = _name_of(key, paths), stored.properties.dtype
                values[key] = TensorInfo(
                    name,
                    name,
                    _torch_values.name_of(dtype),
                    dtype.itemsize,
                    tuple(stored.size),
                    _torch.KINDS[torch.Tensor],
                    {},
                )
        in_order = {key: values[key] for key in (*paths, *values) if key in values}
        return unflatten_state_dict(in_order, {key: _path_of(key, paths) for key in in_order})
