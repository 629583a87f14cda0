"""What the extension asks about each object of a state that is not a plain Python value."""

import sys
from collections.abc import Container
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core, _instances, _nominal, _numpy, _tags
from ._errors import UnsupportedError

if TYPE_CHECKING:
    from . import _torch

Adapted = _core.Tensor | tuple[str, Any, Any]


class Adapter:
    """Serves one call, and keeps alive every piece of memory that it has pointed the engine at."""

    def __init__(self, *, to_fill: bool, late: Container[int] | None = None) -> None:
        """With `late`, the ids of tensors that will be read after the call, any other is copied."""
        self._to_fill = to_fill
        self._late = late
        self._arrays: list[Any] = []
        self._array_copies: dict[tuple[Any, ...], Any] = {}
        self._torch: _torch.Describer | None = None

    def __call__(self, value: Any, name: str) -> Adapted:
        try:
            return self._adapt(value, name)
        except UnsupportedError as error:
            verb = "fill" if self._to_fill else "save"
            where = repr(name) if name else "the state"
            raise UnsupportedError(f"cannot {verb} {where}: {error}") from None

    def describe(self, tensor: Any, name: str) -> _core.Tensor:
        if not isinstance(adapted := self(tensor, name), _core.Tensor):
            raise UnsupportedError(f"{name!r} is not a plain tensor")
        return adapted

    def finish_filling(self) -> None:
        if self._torch is not None:
            self._torch.finish_filling()

    def wait_for_copies(self) -> None:
        if self._torch is not None:
            self._torch.copies.wait()

    def check_unchanged(self) -> None:
        """Raise ConflictError if a late tensor is found to have changed since it was described."""
        if self._torch is not None:
            self._torch.check_unchanged()

    def release_originals(self) -> None:
        """Once they have been captured. The copies stay."""
        self._arrays.clear()
        if self._torch is not None:
            self._torch.release_originals()

    def _adapt(self, value: Any, name: str) -> Adapted:
        if not self._to_fill:
            _nominal.refuse(value)
        if (tagged := _tags.encode(value)) is not None:
            return tagged
        if type(value) in _numpy.ARRAY_TYPES:
            self._arrays.append(value)
            return _numpy.describe(value if self._late is None else self._copy_of(value))
        if isinstance(value, np.generic):
            return _numpy.encode_scalar(value)
        # No value can be PyTorch's unless the program has imported it.
        if sys.modules.get("torch") and (adapted := self._adapt_torch(value, name)) is not None:
            return adapted
        if (held := _instances.record_of(value)) is not None:
            return _instances.encode(held)
        cure = "pass its state_dict()" if hasattr(type(value), "state_dict") else "convert it"
        raise UnsupportedError(
            f"its type, {_instances.full_name(type(value))}, is not supported; "
            f"{cure} or use ckptdb.register_type"
        )

    def _copy_of(self, array: Any) -> Any:
        """Arrays that are tied get one copy, and so stay tied."""
        view = (array.ctypes.data, array.dtype, array.shape, array.strides)
        if view not in self._array_copies:
            self._array_copies[view] = array.copy("K")
        return self._array_copies[view]

    def _adapt_torch(self, value: Any, name: str) -> Adapted | None:
        if self._torch is None:
            from . import _torch

            self._torch = _torch.Describer(to_fill=self._to_fill, late=self._late)
        return self._torch.adapt(value, name)
