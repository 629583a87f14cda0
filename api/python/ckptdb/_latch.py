"""An event that is safe beside signal handlers."""

import math
import threading
import time


class Latch:
    """An event that is set once. Unlike `threading.Event`, setting it never waits."""

    def __init__(self) -> None:
        self.is_set = False
        self._closed = threading.Lock()
        self._closed.acquire()
        self._first = threading.Lock()

    def set(self) -> None:
        self.is_set = True
        if self._first.acquire(blocking=False):
            self._closed.release()

    def wait(self, timeout: float = -1) -> bool:
        # A waiter that a signal interrupts with the lock in hand must not hold up the others.
        deadline = time.monotonic() + timeout if timeout >= 0 else math.inf
        while not self.is_set and (left := deadline - time.monotonic()) > 0:
            if self._closed.acquire(timeout=min(left, 1)):
                self._closed.release()
        return self.is_set
