"""The model loader, which gives vLLM a snapshot's weights in place of those of its model folder."""

import dataclasses
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from vllm.config import get_current_vllm_config
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

from .. import _serving
from .._arguments import MAIN
from .._errors import Error, InvalidArgumentError, NotFoundError, UnsupportedError, list_some
from .._snapshot import Snapshot
from .._store import Store
from ..torch._model_folder import CONFIG, ModelFolder, has_vocabulary
from . import _ranks
from ._arguments import NAME
from ._completeness import WriteCounter
from ._config import check_same_model, served_config
from ._reload import prepare_for_vllms_reload
from ._weights import RankWeights, stream_whole

FOLLOWED = "_ckptdb_followed"
"""The attribute in which a model keeps its `Followed`."""


class Followed(NamedTuple):
    """What the weight-transfer engine takes over from the loader."""

    store: Store
    branch: str
    config: dict[str, Any]
    weights: RankWeights
    is_strict: bool


@dataclasses.dataclass
class _Options:
    """`model_loader_extra_config`."""

    path: str | None = None
    """By default the model's folder, which is then a Trainer's checkpoint."""
    ref: int | str | None = None
    branch: str | None = None
    """The branch whose head `ref` was. Its head is loaded if `ref` has been pruned since."""
    strict: bool = True


def _refuse_empty_tokenizer(model_config: Any, snap: Snapshot) -> None:
    is_needed = (
        model_config.tokenizer == model_config.model and not model_config.skip_tokenizer_init
    )
    if is_needed and not has_vocabulary(Path(model_config.model), ["tokenizer_config.json"]):
        raise NotFoundError(
            f"snapshot {snap.info.id} has no tokenizer; save it with one, or give vLLM a tokenizer "
            "or skip_tokenizer_init=True"
        )


def _load_naming_failures(
    model: Any, weights: Iterator[tuple[str, torch.Tensor]], snap: Snapshot
) -> set[str] | None:
    """For a weight of the wrong shape, vLLM has only an assertion with no message."""
    latest = "the weights"

    def noting() -> Iterator[tuple[str, torch.Tensor]]:
        nonlocal latest
        for key, tensor in weights:
            latest = f"{key!r}, of shape {list(tensor.shape)},"
            yield key, tensor

    try:
        loaded: set[str] | None = model.load_weights(noting())
    except (Error, torch.OutOfMemoryError):
        raise
    except (AssertionError, LookupError, RuntimeError, ValueError) as error:
        raise InvalidArgumentError(
            f"{latest} in snapshot {snap.info.id} does not fit vLLM's {type(model).__name__}: "
            f"{error!r}"
        ) from error
    return loaded


class Loader(DefaultModelLoader):
    def __init__(self, load_config: Any) -> None:
        given = load_config.model_loader_extra_config
        if unknown := sorted(given.keys() - _Options.__dataclass_fields__.keys()):
            raise UnsupportedError(f"the load format {NAME!r} has no option {list_some(unknown)}")
        self._options = _Options(**given)
        super().__init__(dataclasses.replace(load_config, model_loader_extra_config={}))

    def download_model(self, model_config: Any) -> None:
        """Each rank fetches its own part, as it loads."""

    def get_all_weights(self, model_config: Any, model: Any) -> Iterator[tuple[str, torch.Tensor]]:
        """For vLLM's `reload_weights`, which must not take a follower back to its start."""
        prepare_for_vllms_reload(model, model_config)
        followed: Followed | None = getattr(model, FOLLOWED, None)
        if followed is not None:
            return followed.weights.stream()
        return stream_whole(self._open(model_config, model)[1])

    def load_weights(self, model: Any, model_config: Any) -> None:
        store, files = self._open(model_config, model)
        config = get_current_vllm_config()
        follows = getattr(config.weight_transfer_config, "backend", None) == NAME
        has_all = config.parallel_config.world_size_across_dp == 1
        weights = RankWeights(files, keeps=follows)
        with WriteCounter(model) as counter:
            stream = stream_whole(files) if has_all and not follows else weights.stream()
            loaded = _load_naming_failures(model, stream, files.snap)
        is_quantized = model_config.quantization is not None
        # Which scales a checkpoint has depends on its method of quantization, which vLLM knows.
        self._refuse_unfilled(counter.unfilled(loaded, only_matrices=is_quantized), files.snap)
        if is_quantized and self._options.strict:
            self.track_weights_loading(model, loaded, quantized=True)
        if follows:
            branch = self._options.branch or files.snap.info.branch
            followed = Followed(store, branch, served_config(files), weights, self._options.strict)
            setattr(model, FOLLOWED, followed)

    def _open(self, model_config: Any, model: Any) -> tuple[Store, ModelFolder]:
        if getattr(model, "secondary_weights", None):
            raise UnsupportedError(f"{type(model).__name__} takes weights from a second folder")
        store = _ranks.together(
            lambda: _serving.open_store(self._options.path or model_config.model)
        )
        files = ModelFolder(_ranks.open_together(lambda: self._snapshot_in(store)))
        if ((folder := Path(model_config.model)) / CONFIG).is_file():
            check_same_model(json.loads((folder / CONFIG).read_bytes()), files)
            _refuse_empty_tokenizer(model_config, files.snap)
        return store, files

    def _snapshot_in(self, store: Store) -> Snapshot:
        ref, branch = self._options.ref, self._options.branch
        try:
            return store.snapshot((branch or MAIN) if ref is None else ref)
        except NotFoundError:
            if branch is None:
                raise
            return store.snapshot(branch)

    def _refuse_unfilled(self, names: list[str], snap: Snapshot) -> None:
        message = f"snapshot {snap.info.id} lacks all or part of {list_some(names)}"
        if names and self._options.strict:
            raise NotFoundError(f"{message}, which vLLM's model needs")
        if names:
            warnings.warn(message, stacklevel=1)
