"""Push and pull. The engine decides what moves, and in what order."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from .. import _checkpoints, _core, _store
from .._arguments import PathArgument, Progress, integer, path_text, ref_text
from .._errors import InvalidArgumentError, NotFoundError
from .._records import Ref, SnapshotInfo
from ._places import open_as_store

if TYPE_CHECKING:
    from ._bucket import Bucket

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
) -> Iterator["Bucket"]:
    from ._bucket import Bucket  # It needs fsspec, which a bucket with put-if-absent does not.

    with tempfile.TemporaryDirectory(prefix="ckptdb-") as scratch:
        yield Bucket(
            path_text(url),
            Path(scratch),
            integer("threads", threads, 1, 4096),
            progress,
            options or {},
        )


def _far_side(
    url: _store.Store | PathArgument, options: Mapping[str, Any] | None, *, append: bool
) -> _store.Store | str:
    """The store there, or else the URL of a place that only takes whole files."""
    if isinstance(url, _store.Store):
        return url
    text = path_text(url)
    return open_as_store(text, options or {}, append=append) or text


def _between(
    source: _store.Store,
    target: _store.Store,
    refs: list[str],
    threads: int,
    progress: Progress | None,
) -> Transfer:
    count = integer("threads", threads, 1, 4096)
    return Transfer(*_core.push_to(source._open(), target._open(), refs, count, progress=progress))


def push(
    store: _store.Store | PathArgument,
    url: _store.Store | PathArgument,
    refs: Refs = None,
    *,
    threads: int = 8,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Transfer:
    """Give `url` the snapshots that it lacks, of those that `refs` name or else of all.

    They appear only once all of their files are there, and a push that was interrupted carries on
    when it is run again. Raises ConflictError if the histories have diverged. `threads` files move
    at once, `progress(done, total)` is told of their bytes, and `storage_options` go to the client
    of `url`. Either side may be a folder, a URL or an open store.
    """
    texts = _ref_texts(refs)
    source = store if isinstance(store, _store.Store) else _store.open(store)
    target = _far_side(url, storage_options, append=True)
    if isinstance(target, _store.Store):
        return _between(source, target, texts, threads, progress)
    with _bucket_at(target, threads, progress, storage_options) as bucket:
        return Transfer(_core.push(source._open(), bucket, texts), bucket.files, bucket.bytes)


def pull(
    url: _store.Store | PathArgument,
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
    source = _far_side(url, storage_options, append=False)

    def open_target() -> _store.Store:
        return path if isinstance(path, _store.Store) else _store.open(path, "a")

    if isinstance(source, _store.Store):
        moved = _between(source, target := open_target(), texts, threads, progress)
    else:
        with _bucket_at(source, threads, progress, storage_options) as bucket:
            if not bucket.sizes_in(""):
                raise NotFoundError(f"there is nothing at {bucket.name!r}")
            ids = _core.pull((target := open_target())._open(), bucket, texts)
            moved = Transfer(ids, bucket.files, bucket.bytes)
    if not target._is_bucket and target.path.name == _checkpoints.STORE_NAME:
        _checkpoints.link_checkpoints(target, target.path.parent)
    return moved
