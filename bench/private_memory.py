"""The private memory of this process, which leaves out the files that it has mapped."""

import threading
from pathlib import Path


def status(field: str) -> int:
    """A size from the kernel's account of this process, in bytes."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


class PeakWatch:
    """Samples private memory every millisecond, since the kernel keeps no peak for it alone."""

    def __init__(self) -> None:
        self.growth = 0
        self._start = status("RssAnon")
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        is_done = False
        while not is_done:
            is_done = self._done.wait(0.001)
            self.growth = max(self.growth, status("RssAnon") - self._start)
