"""Makes every optimizer's step wait for the saves that overlap training. An optimizer that is not
being saved may share parameters with one that is.
"""

import functools
import os

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._pacing import Meter
from .._pending import SaveFuture

_overlapping: dict[SaveFuture, Meter] = {}


def block_steps_until_captured(future: SaveFuture, meter: Meter) -> None:
    _hook_optimizers()
    _overlapping[future] = meter
    future.add_done_callback(lambda _: _overlapping.pop(future, None))


@functools.cache
def _hook_optimizers() -> None:
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def wait_for_captures() -> None:
        for future, meter in _overlapping.copy().items():
            with meter.blocking():
                future.capture.wait_to_write()

    def wait(*step: object) -> None:
        if _overlapping:  # Only then does a compiled step need a break in its graph.
            wait_for_captures()

    register_optimizer_step_pre_hook(wait)
    os.register_at_fork(after_in_child=_overlapping.clear)
