"""Import from other systems' checkpoints, and export to them."""

import warnings
from typing import Any

from . import _core, arrays
from ._arguments import Globs, PathArgument, globs, path_text
from ._buckets import connecting_with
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
    variant: str | None = None,
    **save_options: Any,
) -> SnapshotInfo:
    """Commit another system's checkpoint: a file, a folder, a prefix of files or `hf://OWNER/MODEL`.

    `format` is safetensors, huggingface, torch, dcp, deepspeed, orbax, gguf, npz, ort, torchsharp,
    tensorflow or paddle; by default the source decides. `variant` chooses among the weights of a
    Hugging Face folder, as "fp16" does. Whatever is left out gives a warning. `store` is an open
    store, or the path or URL of one to open or create. `save_options` are those of `Store.save`.
    """
    options = SaveOptions.of("import_file", save_options).to_native()
    target = store._open() if isinstance(store, Store) else path_text(store)
    fields, left_out = _core.import_file(
        path_text(source), target, format, variant, options, connecting_with(None)
    )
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
    dtype: Any = None,
) -> None:
    """Write a snapshot in another system's format.

    Without `format` the name decides, and one with no known extension is a Hugging Face folder.
    `root` defaults to all that the format has a place for. `dtype` casts the floating-point tensors
    to float16, bfloat16, float32 or float64. One warning lists the values that had to be written as
    plain data. Nothing appears until everything has been written.
    """
    if not isinstance(snap, Snapshot):
        raise UnsupportedError(f"export_file takes store.snapshot(...), not {snap!r}")
    name = dtype if dtype is None or isinstance(dtype, str) else arrays.describe_dtype(dtype)[0]
    changes = _core.export_file(
        snap._open(), path_text(destination), format, root, globs(include), name
    )
    if changes:
        lines = "".join(f"\n  {value!r}, {change}" for value, change in changes)
        warnings.warn(f"the export wrote these as something else:{lines}", stacklevel=2)
