"""A Checkpointer's save, written by all ranks."""

import contextlib
import functools
import warnings
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from .. import _core, _torch
from .._adapter import Adapter
from .._arguments import PathArgument, SaveOptions
from .._errors import ConflictError, InvalidArgumentError, list_some
from .._layout import TensorInfo
from .._outline import Part, Tagged, outline_of
from .._pending import BackgroundSave, SaveFuture
from .._records import SnapshotInfo
from ..dcp import Writer
from ..dcp._joint import JointWriter
from ._graph import RANKS, RECORD, SHARED_KINDS
from ._layout import TrainingState
from ._ranks import Ranks
from ._shards import is_first_replica, is_sharded, shards_of


class _Glance(NamedTuple):
    place: tuple[int, ...] | None
    """This rank's, in the tensor's mesh."""
    first_values: int


def _glance_at(tensor: Any) -> _Glance:
    place, tensor = None, tensor.detach()
    if is_sharded(tensor):
        place, tensor = tuple(tensor.device_mesh.get_coordinate() or ()), tensor.to_local()
    first = tensor[(0,) * (tensor.dim() - 1)].reshape(-1)[:16].tolist() if tensor.numel() else []
    return _Glance(place, zlib.crc32(repr(first).encode()))


def _shared_objects(outline: Any) -> set[str]:
    return {name for name, kind in outline[RECORD]["kinds"].items() if kind in SHARED_KINDS}


class Share:
    """Copies of what one rank writes. Rank 0 has the outline of the state, and any other that of
    its own values.
    """

    def __init__(self, state: TrainingState, ranks: Ranks) -> None:
        self.parts: list[Part] = []
        self.glances: dict[str, _Glance] = {}
        """At the tensors of which other ranks should have an equal copy."""
        self._adapter = Adapter(to_fill=False, late=())
        self._steady = state.steady
        self._rank, self.count, self._first = ranks.rank, ranks.count, ranks.first
        self._seen: dict[Any, tuple[TensorInfo, Any]] = {}
        # These first, so that what is tied to them has one name and writer on every rank.
        shared = {
            node: outline_of(value, functools.partial(self._adapt, f"{node.name}/", 0))
            for node, value in state.shared.items()
        }
        tree = state.tree_with(shared if self._rank == 0 else dict.fromkeys(shared))
        self.outline = outline_of(tree, functools.partial(self._adapt, "", self._rank))

    def _adapt(
        self, prefix: str, writer: int, value: Any, below: str
    ) -> TensorInfo | tuple[str, Any, Any]:
        """`writer` is the rank whose copy counts, unless `value` is one that they all write."""
        name = prefix + below
        if isinstance(value, TensorInfo | Tagged):
            return value
        if is_sharded(value):
            return self._once(id(value), value, lambda: self._add_shards(value, name))
        if id(value) in self._steady:
            writer = zlib.crc32(name.encode(errors="surrogatepass")) % self.count
        elif writer > 0:
            name = f"{RECORD}/{RANKS}/{writer}/{name}"
        if type(value) in _torch.KINDS and value.layout == torch.strided and not value.is_quantized:
            view = (
                value.device,
                value.data_ptr() or id(value),
                value.dtype,
                value.shape,
                value.stride(),
            )
            return self._once(view, value, lambda: self._add_whole(value, name, writer))
        if not isinstance(adapted := self._adapter(value, name), _core.Tensor):
            return adapted
        info = TensorInfo._make(adapted.info(name))
        if writer == self._rank:
            self.parts.append((name, [0] * len(info.shape), adapted))
        return info

    def _once(self, key: Any, tensor: Any, add: Callable[[], TensorInfo]) -> TensorInfo:
        """Tied tensors get one name. Each is held, so that no other gets its key."""
        if key not in self._seen:
            self._seen[key] = add(), tensor
        return self._seen[key][0]

    def _add_shards(self, tensor: Any, name: str) -> TensorInfo:
        if tensor.device_mesh.size() < self.count:
            self.glances[name] = _glance_at(tensor)
        if is_first_replica(tensor, self._first):
            self.parts += [
                (name, at, self._adapter.describe(data, name))
                for at, data in shards_of(tensor, name)
            ]
        return _torch.info_of(tensor, name)

    def _add_whole(self, tensor: torch.Tensor, name: str, writer: int) -> TensorInfo:
        if id(tensor) in self._steady:
            self.glances[name] = _glance_at(tensor)
        if writer == self._rank:
            self.parts.append((name, [0] * tensor.dim(), self._adapter.describe(tensor, name)))
        return _torch.info_of(tensor, name)


class _Writer(JointWriter):
    def __init__(
        self, path: PathArgument, threads: int | None, share: Share, options: SaveOptions
    ) -> None:
        super().__init__(path, threads)
        self._own = share
        self._options = options

    def _save_options(self) -> SaveOptions:
        return self._options

    def _share(
        self, plan: dcp.SavePlan, planner: dcp.SavePlanner
    ) -> tuple[list[Part], Any, object]:
        glances = [glance for _, glance in sorted(self._own.glances.items())]
        return self._own.parts, (self._own.outline, glances), self._own

    def _outline(self, metadata: dcp.Metadata, shares: list[Any]) -> Any:
        (whole, *others), glances = zip(*shares, strict=True)
        if len(shares) != self._own.count:
            raise ConflictError("some ranks took no part in the save")
        shared = _shared_objects(whole)
        for rank, other in enumerate(others, 1):
            if odd := sorted(shared ^ _shared_objects(other)):
                raise InvalidArgumentError(
                    f"only one of ranks 0 and {rank} has {list_some(odd)}; "
                    "every rank needs the same modules and optimizers"
                )
        by_name = zip(sorted(self._own.glances), *glances, strict=False)
        if unequal := [name for name, *seen in by_name if len(set(seen)) > len(dict(seen))]:
            warnings.warn(
                f"the ranks differ in {list_some(unequal)}, and only one copy is saved; "
                "to keep them all, make them DTensors over all ranks",
                stacklevel=1,
            )
        whole[RECORD][RANKS] = dict(enumerate(others, 1))
        return whole


class _FailingPlanner(dcp.DefaultSavePlanner):
    def __init__(self, error: Exception) -> None:
        super().__init__()
        self._error = error

    def create_local_plan(self) -> dcp.SavePlan:
        raise self._error


class FailedShare(BackgroundSave):
    """Takes this rank's turn in a save that it cannot make. Otherwise the others would wait, and
    then take its next save for this one.
    """

    def __init__(self, path: PathArgument, ranks: Ranks, error: Exception) -> None:
        super().__init__()
        self._writer = Writer(path)
        self._group = ranks.group_for_saves()
        self._error = error

    def _commit(self, earlier: SaveFuture | None) -> SnapshotInfo:
        planner = _FailingPlanner(self._error)
        with contextlib.suppress(Exception, dcp.CheckpointException):
            dcp.save({}, storage_writer=self._writer, planner=planner, process_group=self._group)
        raise self._error

    def _release(self) -> None:
        self._writer.abandon()


class JointSave(BackgroundSave):
    def __init__(
        self,
        path: PathArgument,
        threads: int | None,
        share: Share,
        options: SaveOptions,
        ranks: Ranks,
        then: Callable[[], None],
    ) -> None:
        """`then` runs on rank 0, once the snapshot is durable."""
        super().__init__()
        self._writer = _Writer(path, threads, share, options)
        self._group = ranks.group_for_saves()
        self._then = then if ranks.rank == 0 else None

    def _commit(self, earlier: SaveFuture | None) -> SnapshotInfo:
        self.future._captured.set_result(None)
        try:
            info: SnapshotInfo = dcp.save(
                {}, storage_writer=self._writer, process_group=self._group
            ).storage_data
        except (Exception, dcp.CheckpointException) as failure:
            if not dist.is_initialized():
                raise ConflictError(
                    "the process group was destroyed during a save; close the Checkpointer first"
                ) from failure
            if isinstance(failure, Exception):
                raise
            # That is no Exception, and so would pass the caller's handlers by.
            raise next(iter(failure.failures.values()))[0] from failure
        if self._then is not None:
            self._then()
        return info

    def _release(self) -> None:
        self._writer.abandon()
        del self._writer._own
