"""A Trainer's `output_dir` in a bucket. The base class needs a folder, so it gets a temporary one,
and what it writes there is uploaded.
"""

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import ClassVar

from .. import _checkpoints
from .._buckets import connect

_CHUNK_BYTES = 16 << 20


def upload(folder: Path, url: str, names: list[str]) -> None:
    objects = connect(url)
    for name in names:
        with (folder / name).open("rb") as file:
            writer = objects.upload(name)
            while chunk := file.read(_CHUNK_BYTES):
                writer.append(chunk)
            writer.finish()


class BucketOutput:
    """Its folder lasts until the process exits, and is then uploaded once more, since a program may
    write to a Trainer's `args.output_dir` at any time.
    """

    _all: ClassVar[list["BucketOutput"]] = []

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        connect(self._url)  # Refuses a URL that is no bucket's.
        # The Trainer names a model and its repository after the folder.
        self.folder = Path(tempfile.mkdtemp(prefix="ckptdb-")) / self._url.rpartition("/")[2]
        self._uploaded: dict[str, tuple[int, int]] = {}
        self._all.append(self)
        atexit.register(self._finish)

    @classmethod
    def holding(cls, path: Path) -> "BucketOutput | None":
        return next((each for each in cls._all if path.is_relative_to(each.folder)), None)

    def _finish(self) -> None:
        """If the upload fails, the files stay."""
        self.upload_changes()
        shutil.rmtree(self.folder.parent, ignore_errors=True)

    def url_of(self, path: Path) -> str:
        return "/".join([self._url, *path.relative_to(self.folder).parts])

    def upload_changes(self) -> None:
        """As in a push to the hub, a name that starts with an underscore stays here."""
        files = _checkpoints.files_in(self.folder)
        now = {
            name: ((status := path.stat()).st_size, status.st_mtime_ns)
            for name, path in files.items()
            if not any(part.startswith("_") for part in Path(name).parts[:-1])
        }
        if changed := [name for name in now if now[name] != self._uploaded.get(name)]:
            upload(self.folder, self._url, changed)
        self._uploaded = now
