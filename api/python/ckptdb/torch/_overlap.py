"""Keeps optimizers from changing what a save has yet to capture."""

import functools
import os

from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._pending import SaveFuture

_unfinished: list[SaveFuture] = []


def hold_steps_for(future: SaveFuture) -> None:
    """The next step of any optimizer will wait, since one that is not being saved may share
    parameters with one that is.
    """
    _hook_optimizers()
    _unfinished.append(future)
    future.add_done_callback(lambda _: _unfinished.remove(future))


def _wait(*step: object) -> None:
    for future in list(_unfinished):
        future.captured.wait()


@functools.cache
def _hook_optimizers() -> None:
    register_optimizer_step_pre_hook(_wait)
    os.register_at_fork(after_in_child=_unfinished.clear)
