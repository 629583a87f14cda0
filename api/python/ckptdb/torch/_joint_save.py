"""A Checkpointer's save, written by all ranks."""

import time
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from .._arguments import PathArgument, SaveOptions
from .._errors import ConflictError, UnsupportedError
from .._outline import Part
from .._pending import BackgroundSave, Latch
from .._records import SnapshotInfo
from .._run_record import OWN, RECORD
from ..dcp._joint import JointWriter
from ._ranks import Ranks
from ._share import Assignment, Share, assign, whole_outline

_PATIENCE_SECONDS = 1.0


class _Writer(JointWriter):
    def __init__(self, path: PathArgument, threads: int | None, count: int) -> None:
        super().__init__(path, threads)
        self._count = count
        self.options = SaveOptions()
        self.parts: list[Part] = []
        self.own_outline: Any = None
        self.root_outline: Any = None
        self.unequal: list[str] = []

    def _save_options(self) -> SaveOptions:
        return self.options

    def _share(
        self, plan: dcp.SavePlan, planner: dcp.SavePlanner
    ) -> tuple[list[Part], Any, object]:
        return self.parts, self.own_outline, None

    def _outline(self, metadata: dcp.Metadata, shares: list[Any]) -> Any:
        if len(shares) != self._count:
            raise ConflictError("some ranks took no part in the save")
        own = {rank: outline for rank, outline in enumerate(shares) if outline is not None}
        return whole_outline(self.root_outline, own, self.unequal)


class _FailingPlanner(dcp.DefaultSavePlanner):
    def __init__(self, error: Exception) -> None:
        super().__init__()
        self._error = error

    def create_local_plan(self) -> dcp.SavePlan:
        raise self._error


class JointSave(BackgroundSave):
    """A rank that cannot save still takes its turn. Otherwise the others would wait, and then take
    its next save for this one.
    """

    def __init__(
        self,
        path: PathArgument,
        threads: int | None,
        ranks: Ranks,
        prepare: Callable[[], tuple[Share, SaveOptions]],
        then: Callable[[], None],
    ) -> None:
        """`then` runs on rank 0, once the snapshot is durable. `capture` follows the launch."""
        super().__init__()
        self._group, self._rank, self._count = ranks.own_group(), ranks.rank, ranks.count
        self._writer = _Writer(path, threads, self._count)
        self._then = then if self._rank == 0 else None
        self._assignments: dict[str, Assignment] | None = None
        self._divided = Latch()
        self._error: Exception | None = None
        self._share: Share | None = None
        start = time.monotonic()
        try:
            self._share, self._writer.options = prepare()
        except Exception as error:
            self._error = error
        self.refusal = self._error if isinstance(self._error, UnsupportedError) else None
        """Of a value that this rank has, and that a store cannot hold."""
        # The other ranks have as much to hash.
        self._patience = _PATIENCE_SECONDS + time.monotonic() - start

    def capture(self) -> None:
        """Copies this rank's part. If the other ranks are late, it copies all and does not wait.

        A signal's handler that needs the save to end calls it again, in the middle of the first.
        """
        captured, share = self.future.captured, self._share
        try:
            if share is None or captured.is_set:
                return
            if not self._divided.wait(self._patience):
                share.capture(None)
            elif self._assignments is not None:
                share.capture(self._assignments)
        except Exception as error:
            self._error = self._error if captured.is_set else error
        except BaseException:
            if not captured.is_set:
                self._error = ConflictError("the save was interrupted")
            raise
        finally:
            captured.set()

    def _is_raised_by_the_call(self) -> bool:
        return self.refusal is not None

    def _commit(self, is_in_the_call: bool) -> SnapshotInfo:
        if is_in_the_call:
            self._patience = 0
            self.capture()
        try:
            info = self._write()
        except (Exception, dcp.CheckpointException) as failure:
            if self._error is not None:
                raise self._error from None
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

    def _write(self) -> SnapshotInfo:
        assignments = None
        try:
            assignments = self._divide()
        finally:
            self._assignments = assignments
            self._divided.set()
            self.future.captured.wait()
        if self._share is not None and assignments is not None and self._error is None:
            self._writer.parts = self._share.parts(assignments)
        planner = None if self._error is None else _FailingPlanner(self._error)
        saved = dcp.save(
            {}, storage_writer=self._writer, planner=planner, process_group=self._group
        )
        info: SnapshotInfo = saved.storage_data
        return info

    def _divide(self) -> dict[str, Assignment] | None:
        """None if any rank has failed already."""
        first = dist.get_global_rank(self._group, 0)
        inventories: list[Any] | None = [None] * self._count if self._rank == 0 else None
        dist.gather_object(self._share and self._share.inventory, inventories, first, self._group)
        answers: list[Any] | None = None
        if inventories is not None:
            answers = [None] * self._count if None in inventories else self._answers(inventories)
        answer: list[Any] = [None]
        dist.scatter_object_list(answer, answers, first, self._group)
        if answer[0] is None or self._share is None:
            return None
        assignments, has_unequal, at_root = answer[0]
        if self._rank > 0 or has_unequal:
            outline, own = self._share.outline(assignments, without=(), as_at_root=at_root)
            outline[RECORD][OWN] = list(own)
            self._writer.own_outline = outline
        return assignments  # type: ignore[no-any-return]

    def _answers(self, inventories: list[Any]) -> list[Any]:
        assert self._share is not None
        by_rank, unequal = assign(inventories)
        outline, at_root = self._share.outline(by_rank[0], without=set(unequal), as_at_root={})
        self._writer.root_outline, self._writer.unequal = outline, unequal
        return [(assignments, bool(unequal), at_root) for assignments in by_rank]

    def _release(self) -> None:
        self._writer.abandon()
        self._writer.parts = []
        self._share = None
