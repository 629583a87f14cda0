"""Checkpoints for the Hugging Face Trainer, and models that load and save without an export."""

import typing as _typing

from .. import _public
from ._load import from_pretrained
from ._save import save_pretrained

if _typing.TYPE_CHECKING:
    from ._trainer import Trainer, snapshot_of

__all__ = ["Trainer", "from_pretrained", "save_pretrained", "snapshot_of"]

_public.set_public_module(globals())


def __getattr__(name: str) -> _typing.Any:
    # On first use, since serving needs neither Accelerate nor the seconds that the Trainer takes.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._trainer import Trainer, snapshot_of

    globals().update(Trainer=Trainer, snapshot_of=snapshot_of)
    _public.set_public_module(globals())
    return globals()[name]
