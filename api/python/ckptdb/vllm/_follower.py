"""Follower, which drives the weight-transfer engine of a `vllm.LLM`."""

import os
from typing import Any

from .. import _errors, _serving
from .._errors import ConflictError, Error, InvalidArgumentError
from .._records import SnapshotInfo, StoreStats
from ._arguments import NAME


class Follower:
    """Keeps a `vllm.LLM` at the head of a branch, while a trainer saves there.

    Each rank keeps its part of the weights in the host's memory, and reads only what changes in it.
    Call `update` between calls to the LLM, from the same thread.
    """

    def __init__(self, llm: Any, *, branch: str | None = None) -> None:
        """Bring `llm` to the head of `branch`, by default the branch that it was loaded from.

        `llm` must have been made with `arguments`, and with
        `weight_transfer_config={"backend": "ckptdb"}`.
        """
        config = llm.llm_engine.vllm_config
        backend = getattr(config.weight_transfer_config, "backend", None)
        if (config.load_config.load_format, backend) != (NAME, NAME):
            raise InvalidArgumentError(
                "to follow a branch, make the LLM with ckptdb.vllm.arguments(...) and "
                f"weight_transfer_config={{'backend': {NAME!r}}}"
            )
        options = config.load_config.model_loader_extra_config
        self._llm = llm
        self._store = _serving.open_store(options.get("path") or config.model_config.model)
        self._branch = (
            branch or options.get("branch") or self._store.snapshot(options.get("ref")).info.branch
        )
        self._info: SnapshotInfo
        self._is_whole = False
        """False while the model or its caches may not be those of `info`."""
        self.update()

    @property
    def info(self) -> SnapshotInfo:
        """This is the `SnapshotInfo` of the snapshot that the LLM serves."""
        return self._info

    @property
    def stats(self) -> list[StoreStats]:
        """These are the bytes and requests that each rank has read so far, its load included."""
        return [StoreStats(**rank["stats"]) for rank in self._llm.collective_rpc("ckptdb_status")]

    def update(self, timeout: float | None = None) -> SnapshotInfo | None:
        """Bring the LLM to the head, and return that snapshot's info.

        If the head has not moved, wait up to `timeout` seconds for that, and then return None. With
        no `timeout` it does not wait. Every rank reads and checks its part before any weight
        changes. What vLLM has cached of the old weights' work is dropped, and its weight version
        becomes the snapshot's id.
        """
        while True:
            held = self._info if self._is_whole else None
            if (head := _serving.moved_head(self._store, self._branch, held, timeout)) is None:
                return None
            if (failure := self._receive(head.info)) is None:
                break
            # The trainer may have pruned the snapshot before the ranks could open it.
            if any(each.id == head.info.id for each in self._store.snapshots()):
                raise failure
        self._is_whole = False
        self._llm.finish_weight_update(str(head.info.id))
        self._llm.llm_engine.reset_encoder_cache()
        if not self._llm.reset_prefix_cache(reset_running_requests=True):
            raise ConflictError("vLLM could not drop its prefix cache, which is of the old weights")
        self._info, self._is_whole = head.info, True
        return head.info

    def _receive(self, head: SnapshotInfo) -> Error | None:
        """Begins an update, and ends it again if any rank cannot read its part."""
        self._llm.start_weight_update()
        self._llm.update_weights({"update_info": {"ref": head.id, "raises": False}})
        ranks = self._llm.collective_rpc("ckptdb_status")
        if all(rank["is_received"] for rank in ranks):
            return None
        self._llm.finish_weight_update()
        code, message, number, path = next(filter(None, (rank["failure"] for rank in ranks)))
        return _errors.from_native(code, message, number, os.fsencode(path))
