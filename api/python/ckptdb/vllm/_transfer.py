"""The weight-transfer engine, which brings a running model to another snapshot of its store.

vLLM fuses and repacks weights, so a difference cannot be applied to the model itself. Each rank
applies it to its own copy of the checkpoint's boxes, and vLLM then reloads from that copy.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from vllm.config import set_current_vllm_config
from vllm.distributed.weight_transfer.base import (
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)
from vllm.v1.worker.worker_base import WorkerBase

from .. import _errors
from .._errors import Error, InvalidArgumentError, UnsupportedError, list_some
from .._snapshot import Snapshot
from ..torch._model_folder import ModelFolder
from . import _ranks
from ._arguments import NAME
from ._config import check_same_model
from ._loader import FOLLOWED, Followed
from ._reload import check_reloadable, reload, sample_parameters


@dataclasses.dataclass
class InitInfo(WeightTransferInitInfo):
    branch: str | None = None
    """By default, the branch that the model was loaded from."""


@dataclasses.dataclass
class UpdateInfo(WeightTransferUpdateInfo):
    ref: int | str | None = None
    """By default, the head of the branch."""
    raises: bool = True
    """If false, a failure is left for `ckptdb_status` to report. Once several of its workers have
    raised, vLLM gives their replies to the wrong calls.
    """


class TransferEngine(WeightTransferEngine):
    """`receive_weights` reads and checks on every rank. Only `finish_weight_update` writes."""

    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if not hasattr(self.model, FOLLOWED):
            raise InvalidArgumentError(
                f"the backend {NAME!r} follows a model that was loaded with ckptdb.vllm.arguments"
            )
        check_reloadable(self.model_config)
        self._followed: Followed = getattr(self.model, FOLLOWED)
        self._branch = self._followed.branch
        self._is_received = False
        self._failure: tuple[int, str, int, str] | None = None
        if self._followed.is_strict:
            self._check_reload()

    def _check_reload(self) -> None:
        """vLLM's reload spoils some layers without an error, so it is tried before any serving."""
        before = sample_parameters(self.model)
        with set_current_vllm_config(self.vllm_config):
            reload(self.model, self._followed.weights.stream(), self.model_config, self.device)
        after = sample_parameters(self.model)
        if spoiled := [name for name in before if before[name] != after.get(name)]:
            raise UnsupportedError(
                "this vLLM cannot update this model, since reloading the same weights changes "
                + list_some(spoiled)
            )

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        self._branch = init_info.branch or self._followed.branch

    def start_weight_update(self) -> None:
        self._is_received = False

    def receive_weights(self, update_info: UpdateInfo) -> None:
        self._is_received, self._failure = False, None
        ref = self._branch if update_info.ref is None else update_info.ref
        try:
            snap = _ranks.open_together(lambda: self._followed.store.snapshot(ref))
            _ranks.change_together(lambda agree: self._move_to(snap, agree))
            self._is_received = True
        except Error as error:
            if update_info.raises:
                raise
            self._failure = _errors.to_native(error) if type(error) is not Error else None

    def status(self) -> dict[str, Any]:
        """As plain data. Only the ranks that met a failure themselves give it."""
        stats = dataclasses.asdict(self._followed.store.stats)
        return {"is_received": self._is_received, "failure": self._failure, "stats": stats}

    def _move_to(self, snap: Snapshot, once_checked: Callable[[], None]) -> None:
        files = ModelFolder(snap)
        if files.names:
            check_same_model(self._followed.config, files)
        self._followed.weights.move_to(files, once_checked)

    def finish_weight_update(self) -> None:
        # Even for the same snapshot, since vLLM drops its weights in a deep sleep.
        if self._is_received:
            reload(self.model, self._followed.weights.stream(), self.model_config, self.device)

    def shutdown(self) -> None:
        """vLLM may start the engine again, so the copy of the weights stays with the model."""


# An update returns nothing, and `collective_rpc` reaches only a worker's own methods.
WorkerBase.ckptdb_status = lambda worker: worker.weight_transfer_engine.status()
