"""Permuted tensors in an edit, such as channels-last ones.

Pages are row-major, but a fused optimizer silently goes wrong unless a parameter and its moments
keep one order of dimensions. So such a tensor is edited as a copy, which each commit writes back.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _core, _frameworks
from ._adapter import Adapted, Adapter
from ._layout import TensorInfo, row_major_strides, saved_strides


class _Copy(NamedTuple):
    info: TensorInfo
    buffer: NDArray[np.uint8]
    items: NDArray[Any]
    """Over `buffer`."""
    mapped_items: NDArray[Any]


def _items(buffer: Any, info: TensorInfo, strides: Any) -> NDArray[Any]:
    """As bits, which compare equal even where they are NaN."""
    dtype = f"u{info.item_size}" if info.item_size in (1, 2, 4, 8) else f"V{info.item_size}"
    return np.ndarray(info.shape, dtype, buffer, strides=[n * info.item_size for n in strides])


class PermutedCopies:
    def __init__(self) -> None:
        self._copies: dict[int, _Copy] = {}
        """By the address of the mapping, which tied names share."""

    def has(self, mapping: Any) -> bool:
        return np.frombuffer(mapping, np.uint8).ctypes.data in self._copies

    def of(self, mapping: _core.Mapping, info: TensorInfo) -> tuple[NDArray[np.uint8], Any]:
        """The memory of the copy, and its strides."""
        mapped = _items(mapping, info, row_major_strides(info.shape))
        if (copy := self._copies.get(mapped.ctypes.data)) is None:
            buffer = np.empty(math.prod(info.shape) * info.item_size, np.uint8)
            copy = _Copy(info, buffer, _items(buffer, info, saved_strides(info)), mapped)
            copy.items[...] = mapped
            self._copies[mapped.ctypes.data] = copy
        return copy.buffer, saved_strides(copy.info)

    def write_back(self) -> None:
        """Only what has changed, so that the other pages stay shared."""
        for _, _, items, mapped in self._copies.values():
            np.copyto(mapped, items, where=items != mapped)

    def mapping_for(self, tensor: Any) -> _core.Tensor | None:
        """The mapping, if this is the very view that stands for it."""
        is_array = isinstance(tensor, np.ndarray)
        address = tensor.ctypes.data if is_array else tensor.data_ptr()
        strides = (
            tensor.strides if is_array else tuple(n * tensor.itemsize for n in tensor.stride())
        )
        dtype = _frameworks.describe_dtype(tensor.dtype)[0]
        for info, _, items, mapped in self._copies.values():
            own = items.ctypes.data, info.dtype, info.shape, items.strides
            if own == (address, dtype, tuple(tensor.shape), strides):
                self.write_back()
                return _core.Tensor(
                    info.dtype,
                    info.shape,
                    mapped.ctypes.data,
                    mapped.strides,
                    kind=info.kind,
                    attributes=info.attributes,
                )
        return None


class EditAdapter(Adapter):
    """Gives the engine the mapping in place of its copy, so that assigning the copy is a tie."""

    def __init__(self, copies: PermutedCopies) -> None:
        super().__init__(to_fill=False)
        self._permuted = copies

    def __call__(self, value: Any, name: str) -> Adapted:
        adapted = super().__call__(value, name)
        is_tensor = isinstance(adapted, _core.Tensor)
        return (self._permuted.mapping_for(value) if is_tensor else None) or adapted
