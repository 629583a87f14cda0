"""The Checkpointer for Accelerate, which is PyTorch's over an Accelerator's objects."""

from collections.abc import MutableMapping
from typing import Any

from accelerate import Accelerator

from .. import _store
from .._arguments import PathArgument
from .._errors import UnsupportedError
from ..torch import _checkpointer
from ._objects import AcceleratorObjects


class Checkpointer(_checkpointer.Checkpointer):
    """A `ckptdb.torch.Checkpointer` of all that `accelerator` has prepared or registered.

    Those are named `model`, `optimizer`, `scheduler`, `dataloader` and `custom`, and any later one
    of a kind `model_1` and so on. They are looked up at each call. `objects` adds others, or gives
    one of them another name, and `options` are those of `ckptdb.torch.Checkpointer`.
    """

    def __init__(
        self,
        path: PathArgument | _store.Store,
        accelerator: Accelerator,
        objects: MutableMapping[Any, Any] | None = None,
        **options: Any,
    ) -> None:
        """Check the objects, and open the store or create it. Nothing is restored yet."""
        if not isinstance(accelerator, Accelerator):
            raise UnsupportedError(f"the second argument is an Accelerator, not {accelerator!r}")
        if not isinstance(objects, MutableMapping | None):
            raise UnsupportedError(f"the objects are a dict, not a {type(objects).__name__}")
        found = AcceleratorObjects(accelerator, {} if objects is None else objects)
        super().__init__(path, found, **options)
        self.register_pre_save_hook(found.check_complete)
