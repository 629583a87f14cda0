"""Push and pull. The engine decides what moves, and in what order."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from .. import _checkpoints, _core, _store
from .._arguments import PathArgument, integer, path_text, ref_text
from .._errors import InvalidArgumentError, NotFoundError
from .._records import Ref, SnapshotInfo
from ._bucket import Bucket, Progress

Refs: TypeAlias = Ref | Iterable[Ref] | None


@dataclass(frozen=True)
class Transfer:
    """What a push or a pull moved.

    - `snapshots` lists the ids of the snapshots that the destination lacked.
    - `files` counts the segments that were moved. The other files are small.
    - `bytes` is the size of those segments.
    """

    snapshots: list[int]
    files: int
    bytes: int


def _ref_texts(refs: Refs) -> list[str]:
    if refs is None:
        return []
    listed = (
        refs if isinstance(refs, Iterable) and not isinstance(refs, str | SnapshotInfo) else [refs]
    )
    if not (texts := [ref_text(ref) for ref in listed]):
        raise InvalidArgumentError("refs is empty; pass None to take everything")
    return texts


@contextlib.contextmanager
def _bucket_at(
    url: PathArgument, threads: int, progress: Progress | None, options: Mapping[str, Any] | None
) -> Iterator[Bucket]:
    with tempfile.TemporaryDirectory(prefix="ckptdb-") as scratch:
        yield Bucket(
            path_text(url),
            Path(scratch),
            integer("threads", threads, 1, 4096),
            progress,
            options or {},
        )


def push(
    store: _store.Store | PathArgument,
    url: PathArgument,
    refs: Refs = None,
    *,
    threads: int = 8,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Transfer:
    """Give `url` the snapshots that it lacks, of those that `refs` name or else of all.

    They appear only once all of their files are there, and a push that was interrupted carries on
    when it is run again. Raises ConflictError if the histories have diverged. `threads` files move
    at once, `progress(done, total)` is told of their bytes, and `storage_options` go to fsspec.
    """
    texts = _ref_texts(refs)
    source = store if isinstance(store, _store.Store) else _store.open(store)
    with _bucket_at(url, threads, progress, storage_options) as bucket:
        return Transfer(_core.push(source._open(), bucket, texts), bucket.files, bucket.bytes)


def pull(
    url: PathArgument,
    path: _store.Store | PathArgument,
    refs: Refs = None,
    *,
    threads: int = 8,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Transfer:
    """Fetch from `url` the snapshots that the store at `path` lacks, and create it if need be.

    The other arguments are those of `push`. A store called `_ckptdb` is that of a framework's run,
    and gets its checkpoints beside it.
    """
    texts = _ref_texts(refs)
    with _bucket_at(url, threads, progress, storage_options) as bucket:
        if not bucket.sizes_in(""):
            raise NotFoundError(f"there is nothing at {bucket.name!r}")
        target = path if isinstance(path, _store.Store) else _store.open(path, "a")
        moved = Transfer(_core.pull(target._open(), bucket, texts), bucket.files, bucket.bytes)
    if target.path.name == _checkpoints.STORE_NAME:
        _checkpoints.link_checkpoints(target, target.path.parent)
    return moved
