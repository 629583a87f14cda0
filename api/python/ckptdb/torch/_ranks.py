"""The processes that share a Checkpointer's saves."""

import threading
import warnings
from typing import Any

import torch
import torch.distributed as dist

from .._errors import InvalidArgumentError, UnsupportedError

_PATIENCE_SECONDS = 60
_REMINDER = "save is waiting for the other ranks; to save on one alone, pass distributed=False"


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
    def first(self) -> int:
        """The global rank of rank 0."""
        return 0 if (group := self._group) is None else dist.get_global_rank(group, 0)

    @property
    def is_in_a_job(self) -> bool:
        return self._group is not None

    def group_for_saves(self) -> Any:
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
