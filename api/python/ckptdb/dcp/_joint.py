"""A commit in parts, over the steps of a distributed save."""

import abc
import dataclasses
import os
import threading
from typing import Any, TypeVar

from torch.distributed.checkpoint import Metadata, SavePlan, SavePlanner, StorageWriter
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from .. import _core, _store
from .._arguments import PathArgument, SaveOptions, is_url, path_text
from .._errors import UnsupportedError
from .._outline import Part, tree_of
from .._records import SnapshotInfo

_Result = TypeVar("_Result")
_delivered = threading.local()


def _deliver(ticket: bytes) -> None:
    _delivered.ticket = ticket


@dataclasses.dataclass(frozen=True)
class _Delivery:
    """Hands over the ticket as its plan is unpickled. A planner that caches then drops that plan
    for an earlier save's, before any writer has seen it.
    """

    ticket: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _deliver, (self.ticket,)


def finished(result: _Result) -> Future[_Result]:
    future: Future[_Result] = Future()
    future.set_result(result)
    return future


def store_path(path: PathArgument) -> str:
    """Absolute, since another process may use it."""
    if is_url(text := path_text(path)):
        raise UnsupportedError(f"a store is a folder; ckptdb.remote moves one to and from {text!r}")
    return os.path.normpath(_core.local_path(text))


class JointWriter(StorageWriter):
    """DCP tells a writer of no failure, so the coordinator keeps a failed save's files and its
    parent until this is dropped or used again.
    """

    def __init__(self, path: PathArgument, threads: int | None) -> None:
        self._path = store_path(path)
        self._threads = threads
        self._begun: tuple[_core.JointCommit, SaveOptions] | None = None

    @abc.abstractmethod
    def _save_options(self) -> SaveOptions:
        """On the coordinator."""

    @abc.abstractmethod
    def _share(self, plan: SavePlan, planner: SavePlanner) -> tuple[list[Part], Any, object]:
        """This rank's parts, what it has for `_outline`, and what keeps the parts' memory alive."""

    @abc.abstractmethod
    def _outline(self, metadata: Metadata, shares: list[Any]) -> Any:
        """Of the whole state, on the coordinator."""

    def abandon(self) -> None:
        """After a failed save, let go of its files at once. The next save reclaims them."""
        self._begun = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_begun": None}

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathArgument) -> bool:
        return not is_url(checkpoint_id)

    def reset(self, checkpoint_id: PathArgument | None = None) -> None:
        self._path = self._path if checkpoint_id is None else store_path(checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self.abandon()
        _deliver(b"")
        if not kwargs.get("use_collectives", True):
            raise UnsupportedError(
                "use_collectives=False leaves no rank to commit the whole snapshot"
            )

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        options = self._save_options()
        with _store.open(self._path, "a", threads=self._threads) as store:
            commit = _core.begin_commit(store._open(), options.native)
        self._begun = commit, options
        delivery = _Delivery(commit.ticket())
        _deliver(delivery.ticket)
        return [dataclasses.replace(plan, storage_data=delivery) for plan in plans]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        parts, share, _memory = self._share(plan, planner)
        with _store.open(self._path, threads=self._threads) as store:
            receipt = _core.write_part(store._open(), _delivered.ticket, parts)
        return finished([WriteResult(MetadataIndex("receipt"), len(receipt), (receipt, share))])

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        assert self._begun is not None
        (commit, _options), self._begun = self._begun, None
        receipts, shares = zip(*(result.storage_data for (result,) in results), strict=True)
        tree = tree_of(self._outline(metadata, list(shares)))
        metadata.storage_data = SnapshotInfo(*commit.publish(tree, list(receipts)))
