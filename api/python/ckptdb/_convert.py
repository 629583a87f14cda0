"""Other systems' files."""

import warnings
from typing import Any

from . import _core
from ._arguments import Globs, PathArgument, globs, path_text
from ._errors import UnsupportedError
from ._records import SnapshotInfo
from ._save_options import SaveOptions
from ._snapshot import Snapshot
from ._store import Store


def import_file(
    source: PathArgument,
    store: Store | PathArgument,
    *,
    format: str | None = None,
    **save_options: Any,
) -> SnapshotInfo:
    """Commit another system's checkpoint, which is a file, a folder or a prefix of files.

    `format` is safetensors, huggingface, torch, ort, torchsharp, tensorflow or paddle; by default
    the source decides. Whatever is left out gives a warning. `store` is an open store, or the path
    of one to open or create. `save_options` are those of `Store.save`.
    """
    options = SaveOptions.of("import_file", save_options).to_native()
    target = store._open() if isinstance(store, Store) else path_text(store)
    fields, left_out = _core.import_file(path_text(source), target, format, options)
    for file, reason in left_out:
        warnings.warn(f"left out {str(file)!r}: {reason}", stacklevel=2)
    return SnapshotInfo(*fields)


def export_file(
    snap: Snapshot,
    destination: PathArgument,
    *,
    format: str | None = None,
    root: str | None = None,
    include: Globs = None,
) -> None:
    """Write a snapshot in another system's format.

    Without `format` the name decides, and one with no known extension is a Hugging Face folder.
    `root` defaults to all that the format has a place for. Nothing appears until everything has
    been written.
    """
    if not isinstance(snap, Snapshot):
        raise UnsupportedError(f"export_file takes store.snapshot(...), not {snap!r}")
    _core.export_file(snap._open(), path_text(destination), format, root, globs(include))
