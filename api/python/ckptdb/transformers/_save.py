"""`save_pretrained`, which commits a model with the files that say how to load it."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

from .. import _checkpoints, _store
from .._arguments import PathArgument
from .._errors import InvalidArgumentError, UnsupportedError
from .._records import SnapshotInfo
from .._save_options import SaveOptions
from ..torch._graph import ObjectGraph
from ..torch._model_folder import ADAPTER_CONFIG, CONFIG
from ..torch._modules import unwrapped
from ..torch._training_state import TrainingState
from . import _pretrained

# A parent's file that is not written again would be taken to belong with the new ones.
_OF_THE_MODEL = (CONFIG, "generation_config.json", ADAPTER_CONFIG, f"*/{ADAPTER_CONFIG}")
_OF_THE_TOKENIZER = (
    "added_tokens.json",
    "additional_chat_templates/*",
    "chat_template.*",
    "merges.txt",
    "sentencepiece*.model",
    "special_tokens_map.json",
    "spiece.model",
    "tokenizer.*",
    "vocab.*",
)


def save_pretrained(
    model: Any,
    store: _store.Store | PathArgument,
    *,
    processor: Any = None,
    **save_options: Any,
) -> SnapshotInfo:
    """Commit a model of Transformers or PEFT for `from_pretrained`, writing only what has changed.

    `store` is an open store, or the path or URL of one to open or create. `processor` is a
    tokenizer or a processor to save too; without one, the parent's stays. `save_options` are those
    of `Store.save`. The state_dict goes under `model`, and an adapter is saved with its base.
    """
    options = SaveOptions.of("save_pretrained", save_options)
    plain = unwrapped(model)
    if not _pretrained.can_record(plain):
        raise UnsupportedError(
            f"save_pretrained takes a model of Transformers or PEFT, not a {type(plain).__name__}"
        )
    if processor is not None and not hasattr(processor, "save_pretrained"):
        raise UnsupportedError(f"processor is a {type(processor).__name__}, which cannot be saved")
    if any(getattr(module, "merged_adapters", None) for module in plain.modules()):
        raise InvalidArgumentError(
            "an adapter is merged into the base, and would count twice when it is loaded; call "
            "unmerge_adapter() or merge_and_unload() first"
        )
    state = TrainingState(
        ObjectGraph({"model": plain}), saves=0, rng=False, grads=False, world_size=1
    )
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ckptdb-")))
        state.record |= _pretrained.save_without_weights(plain, folder)
        if processor is not None:
            processor.save_pretrained(str(folder))
        files = _checkpoints.files_in(folder)
        stale = _OF_THE_MODEL + (_OF_THE_TOKENIZER if "tokenizer_config.json" in files else ())
        given = options.attachments
        dropped = dict.fromkeys(("*",) if given == {} else stale)
        save_options["attachments"] = {**dropped, **files, **(given or {})}
        if not isinstance(store, _store.Store):
            store = stack.enter_context(_store.open(store, "a"))
        return store.save(state.tree, **save_options)
