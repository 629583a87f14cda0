"""The time in which a background save reads the caller's arrays, and who waits for it."""

from collections.abc import Container

from ._adapter import Adapter
from ._errors import ConflictError
from ._latch import Latch


class Capture:
    """With `read_later`, as for an Adapter, the capture overlaps what the caller does next."""

    def __init__(self, read_later: Container[int] | None) -> None:
        self.adapter = Adapter(read_later=read_later)
        self.overlaps = read_later is not None
        self.ended = Latch()
        """Set once the arrays may change, whether or not they were captured."""
        self.is_abandoned = False
        self._caller_released = Latch()

    # For the caller.

    def wait(self) -> None:
        """Returns once only the arrays in `read_later` can still be needed."""
        if not self.overlaps or self.adapter.holds_up_the_caller():
            self._caller_released.wait()

    def wait_to_write(self) -> None:
        """Returns once those arrays may change too."""
        self.ended.wait()
        self.adapter.stop_watching()

    # For the save. The engine calls the first two.

    def release_caller(self) -> None:
        self._caller_released.set()

    def check_capture(self) -> None:
        """Called as the capture ends, and with overlap again before the commit: PyTorch counts a
        write only once it has finished, which may be after some of it has been captured.
        """
        if self.is_abandoned and not self.ended.is_set:
            raise ConflictError("the save was interrupted")
        self.adapter.check_unchanged()

    def end(self) -> None:
        self.adapter.release_originals()
        self.ended.set()
        self.release_caller()
