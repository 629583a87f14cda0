"""A Trainer's `output_dir` in a bucket. The base class needs a folder, so it gets a temporary one,
and what it writes there is uploaded.
"""

import shutil
import tempfile
import weakref
from pathlib import Path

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
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        connect(self.url)  # Refuses a URL that is no bucket's.
        scratch = tempfile.mkdtemp(prefix="ckptdb-")
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        # The Trainer names a model and its repository after the folder.
        self.folder = Path(scratch) / self.url.rpartition("/")[2]
        self._uploaded: dict[str, tuple[int, int]] = {}

    def url_of(self, path: Path) -> str:
        return "/".join([self.url, *path.relative_to(self.folder).parts])

    def upload_changes(self) -> None:
        """As in a push to the hub, a name that starts with an underscore stays here."""
        files = _checkpoints.files_in(self.folder)
        now = {
            name: ((status := path.stat()).st_size, status.st_mtime_ns)
            for name, path in files.items()
            if not any(part.startswith("_") for part in Path(name).parts[:-1])
        }
        upload(self.folder, self.url, [n for n in now if now[n] != self._uploaded.get(n)])
        self._uploaded = now
