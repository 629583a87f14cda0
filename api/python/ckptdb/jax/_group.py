"""The processes of a JAX job, as the group that shares a Checkpointer's saves and restores.

Messages go through the key-value store of JAX's coordination service. A collective on the devices
would run beside those of training, in another order on each process.
"""

import itertools
from typing import Any

import jax
from jax._src import distributed

from .._errors import ConflictError
from ..distributed._group import Group

_TIMEOUT_SECONDS = 1800
"""JAX itself ends the job when a process has died, so this is for one that never makes the call."""

_numbers = itertools.count()
"""Every process makes its groups in the same order."""


class _JaxGroup(Group):
    def __init__(self, client: Any) -> None:
        super().__init__(jax.process_index(), jax.process_count(), is_in_a_job=True)
        self._client = client
        self._prefix = f"ckptdb/{next(_numbers)}"
        self._rounds = itertools.count()

    def gather(self, message: bytes) -> list[bytes]:
        turn = next(self._rounds)
        if self.rank > 0:
            self._send(turn, self.rank, message)
            return []
        return [message, *(self._take(turn, rank, rank) for rank in range(1, self.count))]

    def scatter(self, messages: list[bytes]) -> bytes:
        turn = next(self._rounds)
        if self.rank > 0:
            return self._take(turn, self.rank, 0)
        for rank in range(1, self.count):
            self._send(turn, rank, messages[rank])
        return messages[0]

    def all_gather(self, message: bytes) -> list[bytes]:
        messages: list[bytes] = self.coordinate(lambda: message, lambda all: [all] * self.count)
        return messages

    def _send(self, turn: int, rank: int, message: bytes) -> None:
        try:
            self._client.key_value_set_bytes(f"{self._prefix}/{turn}/{rank}", message)
        except RuntimeError as error:
            raise ConflictError(f"the job's coordination service has gone: {error}") from None

    def _take(self, turn: int, rank: int, sender: int) -> bytes:
        key = f"{self._prefix}/{turn}/{rank}"
        try:
            message: bytes = self._client.blocking_key_value_get_bytes(key, _TIMEOUT_SECONDS * 1000)
            self._client.key_value_delete(key)
        except RuntimeError as error:
            raise ConflictError(
                f"process {sender} has not answered, and every process must make the same calls on "
                f"its Checkpointer: {error}"
            ) from None
        return message


def new_group() -> Group:
    if jax.process_count() == 1:
        return Group(is_in_a_job=True)
    if (client := distributed.global_state.client) is None:
        raise ConflictError("on several processes, call jax.distributed.initialize() first")
    return _JaxGroup(client)
