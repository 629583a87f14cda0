"""`from_pretrained`, which gives a class a snapshot's files in a folder, and its weights mapped."""

import contextlib
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import transformers

from .. import _serving
from .._arguments import PathArgument
from .._errors import Error, InvalidArgumentError, NotFoundError, UnsupportedError
from .._records import Ref
from .._store import Store
from ..torch._model_folder import ADAPTER_CONFIG, CONFIG, ModelFolder, has_vocabulary
from . import _adapters, _bases, _models

_OTHER_SOURCES = ("gguf_file", "revision", "state_dict", "variant")


def from_pretrained(
    cls: Any,
    path: PathArgument | Store,
    ref: Ref | None = None,
    *,
    strict: bool = True,
    **options: Any,
) -> Any:
    """Return what `cls.from_pretrained` would give for an export of a snapshot, with no export.

    `cls` is a class of Transformers or PEFT, for a model, an adapter, a tokenizer, a processor or a
    config. `path` is a store's folder or URL, an open store, or a Trainer's checkpoint. `options`
    go to the class. Weights are checked, and stay mapped unless they are cast, fused or moved.

    A weight that the snapshot lacks raises NotFoundError. Unless `strict`, it only gives a warning,
    as suits a new head. Attached code runs only with `trust_remote_code=True`.
    """
    if not isinstance(cls, type) or not hasattr(cls, "from_pretrained"):
        raise UnsupportedError(
            f"from_pretrained takes a class such as AutoModel first, not {cls!r}"
        )
    for name in filter(options.get, _OTHER_SOURCES):
        raise UnsupportedError(f"{name} has no meaning for a store; choose a snapshot with ref")
    # With None, Transformers would ask at the terminal.
    options["trust_remote_code"] = options.get("trust_remote_code") is True
    store, snap = _serving.locate(path, ref)
    subfolder = options.pop("subfolder", None) or ""
    files = ModelFolder(snap, subfolder)

    with contextlib.ExitStack() as stack:
        # Transformers keeps a copy of attached code under the name of its folder.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ckptdb-")))
        folder = scratch / f"ckptdb_{files.digest(suffix='.py')}"
        # A tokenizer's files take a few milliseconds, and only a model's own code could want them.
        is_plain_model = _models.is_model_class(cls) and not options["trust_remote_code"]
        files.unpack(folder, "config.json" if is_plain_model else "")
        source = _models.Source(files, folder / subfolder, str(store.path), bool(strict))
        with _naming_the_snapshot(cls, source):
            if _bases.is_peft_class(cls) or (
                _models.is_model_class(cls) and files.has(ADAPTER_CONFIG)
            ):
                return _adapters.load(cls, source, options)
            if _models.is_model_class(cls):
                return _models.load(cls, source, files.weights, options)
            if cls is transformers.AutoConfig or issubclass(cls, transformers.PreTrainedConfig):
                files.config(CONFIG)  # A concrete class would give its defaults.
            if cls is transformers.AutoTokenizer and not files.has("tokenizer_config.json"):
                _require_vocabulary(source, [])
            loaded = cls.from_pretrained(source.folder, **options)
        if names := getattr(getattr(loaded, "tokenizer", loaded), "vocab_files_names", None):
            _require_vocabulary(source, names.values())
        if not isinstance(loaded, tuple):
            # A tokenizer may copy its own files when it is saved.
            weakref.finalize(loaded, stack.pop_all().close)
        return loaded


@contextlib.contextmanager
def _naming_the_snapshot(cls: type, source: _models.Source) -> Iterator[None]:
    """The libraries' messages speak of a folder that the caller has never seen."""
    try:
        yield
    except Error:
        raise
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        reason = str(error).replace(str(source.folder), source.store)
        kind = NotFoundError if isinstance(error, OSError) else InvalidArgumentError
        raise kind(f"{cls.__name__} cannot load {source.title}: {reason}") from error


def _require_vocabulary(source: _models.Source, names: Iterable[str]) -> None:
    if not has_vocabulary(source.folder, names):
        raise NotFoundError(
            f"{source.title} has no tokenizer; pass one to save_pretrained as its processor"
        )
