"""Keeps a DataLoader's workers alive through a signal that asks the run to stop.

torchrun and schedulers signal a whole group of processes. PyTorch raises an error in the training
loop as soon as a worker dies, which would come before the last save.
"""

import functools

from torch.utils.data._utils import signal_handling

from .. import _core, _signals


@functools.cache
def spare_loader_workers() -> None:
    """For the workers that are forked from now on. Their own parent can still end them."""
    usual = signal_handling._set_worker_signal_handlers  # type: ignore[attr-defined]

    def set_handlers() -> None:
        usual()
        for number in _signals.handled_by_parent:
            _core.heed_only_parent(number)

    signal_handling._set_worker_signal_handlers = set_handlers  # type: ignore[attr-defined]
