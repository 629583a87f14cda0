"""Any snapshot, as a distributed checkpoint to load from."""

import dataclasses
import io
import logging
from typing import Any

import torch
from torch.distributed.checkpoint import (
    DefaultLoadPlanner,
    LoadPlan,
    LoadPlanner,
    Metadata,
    ReadItem,
    StorageReader,
)
from torch.distributed.checkpoint.planner import LoadItemType
from torch.futures import Future

from .. import _store
from .._adapter import Adapter
from .._arguments import PathArgument, is_url, ref_text
from .._errors import Error
from .._host_copies import view_of
from .._records import Ref
from ._flat_snapshot import FlatSnapshot
from ._joint import finished, store_path


def _gives_own_tensors(planner: LoadPlanner) -> bool:
    """Any other planner may hand out one buffer again and again."""
    return all(
        getattr(type(planner), method, None) is getattr(DefaultLoadPlanner, method)
        for method in ("resolve_tensor", "transform_tensor", "commit_tensor")
    )


class Reader(StorageReader):
    """Loads the snapshot `ref` of the store at `path`, by default the head of main, however it was
    saved. Each rank reads and checks only the pages that its shards need.

    `threads` is for each rank. `flatten_state_dict` must be as the planner's is.
    """

    def __init__(
        self,
        path: PathArgument,
        ref: Ref | None = None,
        *,
        threads: int | None = None,
        flatten_state_dict: bool = True,
    ) -> None:
        self._path = store_path(path)
        self._ref = ref_text(ref)
        self._threads = threads
        self._flattens = flatten_state_dict
        self._opened: FlatSnapshot | None = None

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathArgument) -> bool:
        return not is_url(checkpoint_id)

    def reset(self, checkpoint_id: PathArgument | None = None) -> None:
        self._path = self._path if checkpoint_id is None else store_path(checkpoint_id)

    def read_metadata(self) -> Metadata:
        try:
            self._opened = self._open(self._ref)
        except Error as error:
            # DCP swallows it, and some versions then say only that there is no metadata.
            logging.getLogger("ckptdb").error("%s", error)
            raise
        return self._opened.metadata()

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        assert self._opened is not None
        return dataclasses.replace(plan, storage_data=self._opened.snap.info.id)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        # The branch may have moved between one rank's look and another's.
        newest = max(plan.storage_data for plan in plans)
        return [dataclasses.replace(plan, storage_data=newest) for plan in plans]

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        assert self._opened is not None
        flat, self._opened = self._opened, None
        if flat.snap.info.id != plan.storage_data:
            flat = self._open(plan.storage_data)
        with flat.snap:
            flat.refuse_unequal(item.storage_index.fqn for item in plan.items)
            tensors = [item for item in plan.items if item.type is LoadItemType.TENSOR]
            for batch in [tensors] if _gives_own_tensors(planner) else ([item] for item in tensors):
                _fill(flat, batch, planner)
            for item in plan.items:
                if item.type is LoadItemType.BYTE_IO:
                    # A planner takes only a pickle, so one is made here from the stored data.
                    torch.save(flat.value(item.storage_index.fqn), pickled := io.BytesIO())
                    pickled.seek(0)
                    planner.load_bytes(item, pickled)
        return finished(None)

    def _open(self, ref: Ref) -> FlatSnapshot:
        with _store.open(self._path, threads=self._threads) as store:
            return FlatSnapshot(store.snapshot(ref), self._flattens)


def _fill(flat: FlatSnapshot, items: list[ReadItem], planner: LoadPlanner) -> None:
    adapter = Adapter(to_fill=True)
    requests, filled = {}, []
    for item in items:
        name, dtype = flat.tensor(item.storage_index.fqn)
        target = planner.resolve_tensor(item).detach()
        into = (
            target
            if target.dtype == dtype
            else torch.empty(target.shape, dtype=dtype, device="cpu")
        )
        box = zip(item.storage_offsets, item.lengths, strict=True)
        # Tied tensors are filled once, from the last of their names.
        ranges = [(at, at + n, 1) for at, n in box]
        requests[view_of(into)] = name, adapter.describe(into, name), ranges
        filled.append((item, target, into))
    flat.snap._open().read(list(requests.values()))
    adapter.finish_filling()
    for item, target, into in filled:
        planner.commit_tensor(item, target if into is target else target.copy_(into))
