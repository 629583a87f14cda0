"""What the extension asks about each object of a state that is not a plain Python value."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core, _numpy, _tags
from ._errors import UnsupportedError

if TYPE_CHECKING:
    from . import _torch

_Adapted = _core.Tensor | tuple[str, Any, Any]


class Adapter:
    """Serves one call, and keeps alive every piece of memory that it has pointed the engine at."""

    def __init__(self, *, to_fill: bool) -> None:
        self._to_fill = to_fill
        self._arrays: list[Any] = []
        self._torch: _torch.Describer | None = None

    def __call__(self, value: Any, name: str) -> _Adapted:
        try:
            return self._adapt(value)
        except UnsupportedError as error:
            verb = "fill" if self._to_fill else "save"
            where = repr(name) if name else "the state"
            raise UnsupportedError(f"cannot {verb} {where}: {error}") from None

    def finish_filling(self) -> None:
        if self._torch is not None:
            self._torch.finish_filling()

    def _adapt(self, value: Any) -> _Adapted:
        if (tagged := _tags.encode(value)) is not None:
            return tagged
        if type(value) in _numpy.ARRAY_TYPES:
            self._arrays.append(value)
            return _numpy.describe(value)
        if isinstance(value, np.generic):
            return _numpy.encode_scalar(value)
        # No value can be PyTorch's unless the program has imported it.
        if sys.modules.get("torch") and (adapted := self._adapt_torch(value)) is not None:
            return adapted
        cure = "pass its state_dict()" if hasattr(value, "state_dict") else "convert it"
        raise UnsupportedError(
            f"its type, {_tags.full_name(type(value))}, is not supported; "
            f"{cure} or use ckptdb.register_type"
        )

    def _adapt_torch(self, value: Any) -> _Adapted | None:
        if self._torch is None:
            from . import _torch

            self._torch = _torch.Describer(to_fill=self._to_fill)
        return self._torch.adapt(value)
