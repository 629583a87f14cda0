"""The processes that share a Checkpointer's saves and restores."""

import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .._errors import (
    ConflictError,
    CorruptionError,
    InvalidArgumentError,
    NotFoundError,
    UnsupportedError,
)

_Result = TypeVar("_Result")

_PASSED_ON = (CorruptionError, InvalidArgumentError, NotFoundError, UnsupportedError)
_PATIENCE_SECONDS = 60
_REMINDER = "the Checkpointer is waiting for the other ranks; to act alone, pass distributed=False"


class Ranks:
    def __init__(self, distributed: Any) -> None:
        """`distributed` is as for a Checkpointer."""
        if not isinstance(distributed, bool | getattr(dist, "ProcessGroup", bool)):
            raise UnsupportedError(
                f"distributed is True, False or a process group, not {distributed!r}"
            )
        self._given = distributed
        self._own_group: Any = None

    @property
    def count(self) -> int:
        return 1 if (group := self._group) is None else dist.get_world_size(group)

    @property
    def rank(self) -> int:
        return 0 if (group := self._group) is None else dist.get_rank(group)

    @property
    def is_in_a_job(self) -> bool:
        return self._group is not None

    def own_group(self) -> Any:
        """One of its own, since a save's collectives run beside those of training."""
        if self._own_group is None:
            group = self._group
            reminder = threading.Timer(_PATIENCE_SECONDS, warnings.warn, [_REMINDER])
            reminder.start()
            try:
                self._own_group = dist.new_group(
                    dist.get_process_group_ranks(group),
                    timeout=group._get_backend(
                        torch.device(group._device_types[0])
                    ).options._timeout,
                    backend="gloo",
                    use_local_synchronization=group is not dist.group.WORLD,
                )
            finally:
                reminder.cancel()
        return self._own_group

    def on_all(self, work: Callable[[], _Result]) -> list[_Result]:
        """What `work` returns on each rank. If it raises on any rank, this raises on all."""
        if self.count == 1:
            return [work()]
        outcomes: list[Any] = [None] * self.count
        try:
            result = work()
        except Exception as error:
            kind = type(error) if type(error) in _PASSED_ON else ConflictError
            dist.all_gather_object(outcomes, (None, (kind, str(error))), self.own_group())
            raise
        dist.all_gather_object(outcomes, (result, None), self.own_group())
        for rank, (_, failure) in enumerate(outcomes):
            if failure is not None:
                raise failure[0](f"on rank {rank}: {failure[1]}")
        return [result for result, _ in outcomes]

    def close(self) -> None:
        if self._own_group is not None and dist.is_initialized():
            dist.destroy_process_group(self._own_group)
        self._own_group = None

    @property
    def _group(self) -> Any:
        if self._given is False or not (dist.is_available() and dist.is_initialized()):
            if self._own_group is not None:
                raise InvalidArgumentError("the process group has been destroyed")
            return None
        return dist.group.WORLD if self._given is True else self._given
