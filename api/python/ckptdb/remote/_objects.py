"""The engine's ObjectStore over fsspec. A push or a pull keeps to fsspec's credentials and options,
and so needs it for a bucket that has a log.
"""

import contextlib
import posixpath
from typing import Any

from .._buckets._address import Address
from .._buckets._failures import answer_in, is_missing_object, requesting

_PART_BYTES = 16 << 20


class _Upload:
    def __init__(self, system: Any, path: str, url: str) -> None:
        self._url = url
        self._file = None
        with requesting("write", url):
            self._file = system.open(path, "wb", block_size=_PART_BYTES)

    def append(self, data: bytes) -> None:
        assert self._file is not None
        with requesting("write", self._url):
            self._file.write(data)

    def finish(self) -> None:
        assert self._file is not None
        with requesting("write", self._url):
            self._file.close()

    def __del__(self) -> None:
        """An fsspec file that is dropped would be closed, which would publish half an object."""
        if self._file is not None and not self._file.closed:
            with contextlib.suppress(Exception):
                self._file.discard()
            self._file.closed = True


class FsspecObjects:
    def __init__(self, address: Address, system: Any, root: str) -> None:
        self._address = address
        self._system = system
        self._root = root.rstrip("/")

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def read(self, name: str, offset: int, out: memoryview) -> tuple[int, str] | None:
        with requesting("read", self._address.url_of(name)):
            try:
                data = self._system.cat_file(self._path(name), start=offset, end=offset + len(out))
            except Exception as error:
                if is_missing_object(error):
                    return None
                if answer_in(error).startswith("HTTP 416"):  # The object ends before the range.
                    return 0, ""
                raise
            out[: len(data)] = data
            return len(data), ""  # fsspec keeps the ETag of a read to itself.

    def size_of(self, name: str) -> int | None:
        self._system.invalidate_cache()
        with requesting("examine", self._address.url_of(name)):
            try:
                info = self._system.info(self._path(name))
            except FileNotFoundError:
                return None
        return int(info["size"]) if info["type"] == "file" else None

    def entries_in(self, folder: str) -> dict[str, tuple[int, str]]:
        self._system.invalidate_cache()
        path = self._path(folder)
        with requesting("list", self._address.url_of(folder)):
            try:
                entries = self._system.ls(path, detail=True)
            except FileNotFoundError as error:
                if not is_missing_object(error):
                    raise
                return {}
        return {
            posixpath.basename(name) + "/" * (entry["type"] != "file"): (entry["size"] or 0, "")
            for entry in entries
            if (name := entry["name"].strip("/")) != path.strip("/")
        }

    def upload(self, name: str) -> _Upload:
        return _Upload(self._system, self._path(name), self._address.url_of(name))

    def create(self, name: str, data: bytes) -> bool:
        with requesting("write", self._address.url_of(name)):
            try:
                self._system.pipe_file(self._path(name), data, mode="create")
            except Exception as error:
                if isinstance(error, FileExistsError) or answer_in(error)[5:8] in ("409", "412"):
                    return False
                raise
            return True

    def remove(self, names: list[str]) -> None:
        for name in names:  # `rm` would expand globs in the prefix.
            with (
                requesting("delete", self._address.url_of(name)),
                contextlib.suppress(FileNotFoundError),
            ):
                self._system.rm_file(self._path(name))
