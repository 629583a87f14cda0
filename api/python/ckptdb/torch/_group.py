"""The ranks of torch.distributed, as the group that shares a Checkpointer's saves and restores."""

import contextlib
import threading
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from .._errors import ConflictError, InvalidArgumentError, UnsupportedError
from ..distributed._group import Group

_REMINDER_SECONDS = 60
_REMINDER = "the Checkpointer is waiting for the other ranks; to act alone, pass distributed=False"


class _GlooGroup(Group):
    """It has its own process group, since a save's collectives run beside those of training."""

    process_group: Any

    def __init__(self, job: Any) -> None:
        super().__init__(dist.get_rank(job), dist.get_world_size(job), is_in_a_job=True)
        reminder = threading.Timer(_REMINDER_SECONDS, warnings.warn, [_REMINDER])
        reminder.start()
        try:
            self.process_group = dist.new_group(
                dist.get_process_group_ranks(job),
                timeout=job._get_backend(torch.device(job._device_types[0])).options._timeout,
                backend="gloo",
                use_local_synchronization=job is not dist.group.WORLD,
            )
        finally:
            reminder.cancel()
        self._first = dist.get_global_rank(self.process_group, 0)
        # A job that torchrun restarts may find the keys of its earlier life.
        self._prefix = self.all_gather(f"ckptdb/{uuid.uuid4()}/".encode())[0].decode()
        self._keys = dist.distributed_c10d._get_process_group_store(self.process_group)

    def gather(self, message: bytes) -> list[bytes]:
        messages = [b""] * self.count if self.rank == 0 else None
        with _while_the_job_lasts():
            dist.gather_object(message, messages, self._first, self.process_group)
        return messages or []

    def scatter(self, messages: list[bytes]) -> bytes:
        received = [b""]
        with _while_the_job_lasts():
            dist.scatter_object_list(received, messages or None, self._first, self.process_group)
        return received[0]

    def all_gather(self, message: bytes) -> list[bytes]:
        messages = [b""] * self.count
        dist.all_gather_object(messages, message, self.process_group)
        return messages

    def settle(self, key: str, proposal: bytes) -> bytes:
        with _while_the_keys_last():
            return self._keys.compare_set(self._prefix + key, "", proposal.decode())

    def forget(self, key: str) -> None:
        with _while_the_keys_last():
            self._keys.delete_key(self._prefix + key)


@contextlib.contextmanager
def _while_the_keys_last() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(str(error).partition("\n")[0]) from error


@contextlib.contextmanager
def _while_the_job_lasts() -> Iterator[None]:
    """A save runs in the background, so the program may end the job under it."""
    try:
        yield
    except Exception as error:
        if dist.is_initialized():
            raise
        raise ConflictError(
            "the process group was destroyed during a save; close the Checkpointer first"
        ) from error


def from_all_ranks(value: Any) -> list[Any]:
    """Through the job's own group, for the thread that trains."""
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def rank_in_the_job() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


class GroupSource:
    """Finds the group at each call, since a job may begin after its Checkpointer has been made."""

    def __init__(self, distributed: Any) -> None:
        if not isinstance(distributed, bool | getattr(dist, "ProcessGroup", bool)):
            raise UnsupportedError(
                f"distributed is True, False or a process group, not {distributed!r}"
            )
        self._distributed = distributed
        self._group: _GlooGroup | None = None

    def current(self) -> Group:
        """The first call in a job of several ranks waits for them all."""
        if self._distributed is False or not (dist.is_available() and dist.is_initialized()):
            if self._group is not None:
                raise InvalidArgumentError("the process group has been destroyed")
            return Group()
        job = dist.group.WORLD if self._distributed is True else self._distributed
        if self._group is None and dist.get_world_size(job) != 1:
            self._group = _GlooGroup(job)
        return self._group or Group(is_in_a_job=True)

    def close(self) -> None:
        if self._group is not None and dist.is_initialized():
            dist.destroy_process_group(self._group.process_group)
        self._group = None
