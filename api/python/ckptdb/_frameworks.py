"""Chooses the kind of tensor to give back. PyTorch is imported only when it is asked for."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

from . import _numpy
from ._errors import UnsupportedError
from ._layout import TensorInfo

FrameworkName: TypeAlias = Literal["torch", "numpy"] | None


class Framework(Protocol):
    """A module that makes one framework's tensors. Strides count items."""

    def dtype_of(self, info: TensorInfo) -> Any:
        """Raises UnsupportedError if the framework has no such dtype."""

    def allocate(
        self, info: TensorInfo, shape: Sequence[int], strides: Sequence[int]
    ) -> tuple[Any, int]:
        """A new tensor, not yet filled, and its address."""

    def wrap(self, buffer: Any, info: TensorInfo, strides: Sequence[int]) -> Any:
        """A tensor over `buffer`, which it keeps alive."""

    def dress(self, tensor: Any, info: TensorInfo) -> Any:
        """The same memory, with the kind and attributes that it was saved with."""


@functools.cache
def torch_if_installed() -> Framework | None:
    try:
        from . import _torch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        return None
    return _torch


@functools.cache
def choose(framework: FrameworkName, kind: str) -> Framework:
    if framework == "numpy" or (framework is None and not kind.startswith("torch.")):
        return _numpy
    torch = torch_if_installed()
    if torch is None and framework == "torch":
        raise UnsupportedError('framework="torch" needs PyTorch: pip install torch')
    return torch or _numpy


def describe_dtype(dtype: Any) -> tuple[str, str]:
    """The name of a dtype, and the kind of tensor that it implies, if any."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch."), "torch.Tensor"
    return _numpy.describe_dtype(dtype)
