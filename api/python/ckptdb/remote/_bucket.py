"""The engine's Bucket, over any place that fsspec can reach. Its errors are all ckptdb's."""

import concurrent.futures
import contextlib
import errno
import posixpath
import random
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from .._arguments import Progress, is_url
from .._errors import ConflictError, Error, InvalidArgumentError, UnsupportedError, storage_error

try:
    import fsspec
    from fsspec.implementations.local import LocalFileSystem
    from fsspec.implementations.memory import MemoryFileSystem
except ImportError as error:
    raise UnsupportedError("this place needs fsspec: pip install 'ckptdb[remote]'") from error

_Move: TypeAlias = tuple[str, Path, int]
"""A name in the bucket, a local path, and the size if it is a segment's."""
_ERRNOS: dict[type, int] = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}


class _ProgressCallback(fsspec.Callback):  # type: ignore[misc]
    def __init__(self, size: int, stopped: threading.Event) -> None:
        super().__init__(size)
        self.expected = size
        self._stopped = stopped

    def call(self, hook_name: str | None = None, **kwargs: Any) -> None:
        if self._stopped.is_set():
            raise InterruptedError


class _InlineExecutor(concurrent.futures.Executor):
    def submit(
        self, function: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> concurrent.futures.Future[Any]:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        future.set_result(function(*arguments, **options))
        return future


class Bucket:
    def __init__(
        self,
        url: str,
        scratch: Path,
        threads: int,
        progress: Progress | None,
        options: Mapping[str, Any],
    ) -> None:
        self.name = re.sub(r"//[^/@]*@", "//", url)
        """Without any password."""
        self.scratch = scratch
        self.files = self.bytes = 0
        self._threads = threads
        self._progress = progress
        # fsspec would take a URL with one slash for a folder.
        if is_url(url) and "://" not in url:
            raise InvalidArgumentError(f"a URL needs two slashes, and {self.name!r} has one")
        try:
            self._system, self._root = fsspec.core.url_to_fs(url, **options)
        except (ImportError, ValueError) as error:
            raise UnsupportedError(f"cannot use {self.name!r}: {error}") from error
        # Any other may have one connection, as SFTP and FTP have, which threads cannot share.
        if not (
            self._system.async_impl or isinstance(self._system, LocalFileSystem | MemoryFileSystem)
        ):
            self._threads = 1

    def sizes_in(self, folder: str) -> dict[str, int]:
        self._system.invalidate_cache()
        path = self._path(folder)
        with self._translating_errors("list", folder), contextlib.suppress(FileNotFoundError):
            entries = self._system.ls(path, detail=True)
            # Some tools mark a folder with an empty object of its own name.
            return {
                posixpath.basename(entry["name"].rstrip("/")): entry["size"] or 0
                for entry in entries
                if entry["name"].strip("/") != path.strip("/") or entry["size"]
            }
        return {}

    def get(self, moves: list[_Move]) -> None:
        def get_one(name: str, local: Path, callback: _ProgressCallback) -> None:
            with self._translating_errors("fetch", name):
                self._system.get_file(self._path(name), str(local), callback=callback)

        self._move_all(moves, get_one)

    def put(self, moves: list[_Move]) -> None:
        def put_one(name: str, local: Path, callback: _ProgressCallback) -> None:
            with self._translating_errors("write", name):
                # Object stores have no folders, and would make a bucket of a mistyped name.
                if not self._system.async_impl:
                    self._make_folder(posixpath.dirname(self._path(name)))
                self._system.put_file(str(local), self._path(name), callback=callback)

        self._move_all(moves, put_one)

    def put_if(self, name: str, local: Path, check: Callable[[], None]) -> None:
        """Each push uploads a draft, removes all other drafts, checks, and renames its own. Of two
        that race, the later to list either sees the other's result or has removed its draft. Each
        may have removed the other's, so they try again after a random pause.
        """
        for attempt in range(6):
            began = time.monotonic()
            if self._try_put_if(name, local, check):
                return
            # Not the global generator, whose state belongs to the training run.
            time.sleep(random.SystemRandom().uniform(0, 2**attempt * (time.monotonic() - began)))
        raise ConflictError(f"other pushes to {self.name!r} keep overtaking this one; push again")

    def _try_put_if(self, name: str, local: Path, check: Callable[[], None]) -> bool:
        draft = f"{name}.{uuid.uuid4().hex}.new"
        self.put([(draft, local, 0)])
        try:
            for other in self.sizes_in(""):
                if other != draft and other.startswith(f"{name}.") and other.endswith(".new"):
                    self._remove(other)
            check()
            return self._try_rename(draft, name)
        finally:
            with contextlib.suppress(Error):
                self._remove(draft)

    def _make_folder(self, path: str) -> None:
        try:
            self._system.makedirs(path, exist_ok=True)
        except OSError:
            # SFTP looks and then makes, so another push can come between, at each level.
            if not self._system.isdir(path):
                if (parent := posixpath.dirname(path)) == path:
                    raise
                self._make_folder(parent)
                self._system.makedirs(path, exist_ok=True)

    def _try_rename(self, draft: str, name: str) -> bool:
        """False if another push has removed the draft."""
        try:
            with self._translating_errors("write", name):
                # A store of objects has no rename, and `mv` would expand globs in the path.
                copies = self._system.async_impl or isinstance(self._system, MemoryFileSystem)
                move = self._system.cp_file if copies else self._system.mv
                move(self._path(draft), self._path(name))
        except Error:
            if draft in self.sizes_in(""):
                raise
            return False
        return True

    def _remove(self, name: str) -> None:
        with self._translating_errors("remove", name), contextlib.suppress(FileNotFoundError):
            self._system.rm_file(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}".rstrip("/")

    @contextlib.contextmanager
    def _translating_errors(self, action: str, name: str) -> Iterator[None]:
        """Each of fsspec's backends has errors of its own."""
        try:
            yield
        except Error:
            raise
        except Exception as error:
            where = posixpath.join(self.name, name).rstrip("/")
            number = _ERRNOS.get(type(error)) or getattr(error, "errno", None) or errno.EIO
            raise storage_error(number, f"cannot {action} {where!r}: {error}", where) from error

    def _move_all(
        self, moves: list[_Move], move: Callable[[str, Path, _ProgressCallback], None]
    ) -> None:
        stopped = threading.Event()
        total = self.bytes + sum(size for _, _, size in moves)
        # A pool takes no work once exit handlers run.
        is_exiting = not threading.main_thread().is_alive()
        with (
            _InlineExecutor()
            if is_exiting
            else concurrent.futures.ThreadPoolExecutor(self._threads) as pool
        ):
            try:
                running = {}
                for name, local, size in sorted(moves, key=lambda each: -each[2]):
                    callback = _ProgressCallback(size, stopped)
                    running[pool.submit(move, name, local, callback)] = callback
                while running:
                    for ended in concurrent.futures.wait(running, 0.05, "FIRST_EXCEPTION").done:
                        ended.result()
                        if size := running.pop(ended).expected:
                            self.files, self.bytes = self.files + 1, self.bytes + size
                    if self._progress is not None and any(size for _, _, size in moves):
                        under_way = sum(min(each.value, each.expected) for each in running.values())
                        self._progress(self.bytes + under_way, total)
            finally:
                stopped.set()
                pool.shutdown(cancel_futures=True)
