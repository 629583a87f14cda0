"""What `vllm.LLM` needs to load a snapshot: a folder of its small files, and its store."""

import errno
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from .. import _serving
from .._arguments import PathArgument, ref_text
from .._records import Ref
from ..torch._model_folder import ModelFolder
from ._config import served_config

NAME = "ckptdb"
"""Of the load format, and of the backend for weight transfer."""


def arguments(path: PathArgument, ref: Ref | None = None) -> dict[str, Any]:
    """Return the keywords with which `vllm.LLM` loads a snapshot, by default the head of main.

    `path` is a store's folder or URL, or a Trainer's checkpoint. The snapshot's config and
    tokenizer are unpacked into a folder in the user's cache. Its weights stay in the store, and are
    checked as vLLM reads them. The result is plain data, so it serves in other processes too.
    """
    store, snap = _serving.locate(path, ref)
    options: dict[str, Any] = {"path": str(store.path), "ref": snap.info.id}
    if ref_text(ref) in store.branches() and not _serving.is_pointer(path):
        options["branch"] = ref_text(ref)
    return {
        "model": str(_unpacked(ModelFolder(snap))),
        "load_format": NAME,
        "model_loader_extra_config": options,
    }


def _unpacked(files: ModelFolder) -> Path:
    """The same files always get the same path, by which vLLM finds what it has compiled."""
    config = served_config(files)
    if config != files.config():
        files.replace_config(json.dumps(config, indent=2).encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ckptdb" / "models"
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = cache / files.digest()
    if files.is_unpacked_in(folder):
        return folder
    with tempfile.TemporaryDirectory(dir=cache, prefix=".draft-") as scratch:
        files.unpack(draft := Path(scratch, "files"))
        if not files.is_unpacked_in(folder):
            shutil.rmtree(folder, ignore_errors=True)
        try:
            draft.rename(folder)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:  # Another process has unpacked them meanwhile.
                raise
    return folder
