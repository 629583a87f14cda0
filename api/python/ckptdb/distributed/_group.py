"""A group of ranks that exchange objects.

A rank whose work fails still takes its turn, so the others never wait for it or mistake its next
message for this one. Every rank then raises that failure.
"""

import contextlib
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from .._errors import ConflictError, Error, StorageError

_Result = TypeVar("_Result")
_Answer = TypeVar("_Answer")


class Group:
    """A group of one. A subclass has more ranks, and overrides the first five methods.

    All ranks make the same collectives, in the same order, and one at a time.
    """

    def __init__(self, rank: int = 0, count: int = 1, *, is_in_a_job: bool = False) -> None:
        self.rank = rank
        self.count = count
        self.is_in_a_job = is_in_a_job
        """Whether tensors may be sharded, as they can be even in a job of one rank."""

    def gather(self, message: bytes) -> list[bytes]:
        """Returns every rank's message on rank 0, and none elsewhere."""
        return [message]

    def scatter(self, messages: list[bytes]) -> bytes:
        """Returns this rank's message, of those that rank 0 gives."""
        return messages[0]

    def all_gather(self, message: bytes) -> list[bytes]:
        return [message]

    def settle(self, key: str, proposal: bytes) -> bytes:
        """Returns the first proposal that any rank has made for the key. It is no collective, and
        waits for no other rank. Raises ConnectionError if the process that keeps the keys has gone.
        """
        return proposal

    def forget(self, key: str) -> None:
        """For one rank to call, once no rank will settle the key again."""

    def on_all(self, work: Callable[[], _Result]) -> list[_Result]:
        """Returns what `work` returns on each rank, in one collective."""
        if self.count == 1:
            return [work()]
        try:
            message = pickle.dumps((work(), None))
        except Exception as error:
            self.all_gather(self._report(error))
            raise
        return [self._receive(each) for each in self.all_gather(message)]

    def coordinate(
        self, work: Callable[[], _Result], decide: Callable[[list[_Result]], list[_Answer]]
    ) -> _Answer:
        """Runs `work` on each rank, and `decide` on rank 0, which turns the results into an answer
        for each rank. Returns this rank's, after one gather and one scatter.
        """
        if self.count == 1:
            return decide([work()])[0]
        try:
            message = pickle.dumps((work(), None))
        except Exception as error:
            try:
                self._exchange(self._report(error), decide)
            finally:
                raise error  # It says more than any failure of the exchange.
        answer: _Answer = self._receive(self._exchange(message, decide))
        return answer

    def _exchange(self, message: bytes, decide: Callable[[list[Any]], list[Any]]) -> bytes:
        messages = self.gather(message)
        if self.rank > 0:
            return self.scatter([])
        try:
            results, failures = zip(*map(pickle.loads, messages), strict=True)
            if failure := next(filter(None, failures), None):
                answers = [pickle.dumps((None, failure))] * self.count
            else:
                answers = [pickle.dumps((answer, None)) for answer in decide(list(results))]
        except Exception as error:
            self.scatter([self._report(error)] * self.count)
            raise
        return self.scatter(answers)

    def _report(self, error: Exception) -> bytes:
        """The message of a rank that has failed. An error that cannot travel becomes a conflict."""
        with contextlib.suppress(Exception):
            # An error that formats its own message comes back from pickle formatted twice.
            if str(pickle.loads(pickle.dumps(error))) == str(error):
                return pickle.dumps((None, (self.rank, error)))
        return pickle.dumps((None, (self.rank, ConflictError(f"{type(error).__name__}: {error}"))))

    @staticmethod
    def _receive(message: bytes) -> Any:
        result, failure = pickle.loads(message)
        if failure is None:
            return result
        rank, error = failure
        if isinstance(error, StorageError) and error.errno:
            error.strerror = f"on rank {rank}: {error.strerror}"
        elif isinstance(error, Error):
            error.args = (f"on rank {rank}: {error}",)
        else:
            error.__notes__ = [*getattr(error, "__notes__", ()), f"on rank {rank}"]
        raise error
