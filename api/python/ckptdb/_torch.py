"""PyTorch's dense tensors."""

import ctypes
from collections.abc import Container, Sequence
from typing import Any

import torch

from . import _core, _torch_values
from ._errors import ConflictError, InvalidArgumentError, UnsupportedError
from ._host_copies import HostCopies, span_of
from ._layout import TensorInfo, dense_strides, dim_order_attribute

# Any other subclass, such as DTensor, means more than the items in its memory do.
KINDS: dict[type, str] = {torch.Tensor: "torch.Tensor", torch.nn.Parameter: "torch.nn.Parameter"}


def _checked_storage(tensor: torch.Tensor, span: int) -> torch.UntypedStorage:
    if tensor.is_meta:
        raise UnsupportedError("it is on the meta device, and so has no data")
    if (whole := getattr(tensor, "ds_numel", 0)) and whole > tensor.numel():
        raise UnsupportedError("it is partitioned across ranks, and empty on this one")
    # FSDP, for one, frees a parameter's storage and leaves its shape.
    storage = tensor.untyped_storage()
    if span > 0 and storage.nbytes() < (tensor.storage_offset() + span) * tensor.itemsize:
        raise UnsupportedError("its storage has been freed, or is held by another rank")
    return storage


def _attributes_of(tensor: torch.Tensor) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    shape, strides = tensor.shape, tensor.stride()
    # A channels-last weight of 1x1 kernels is contiguous both ways, and its strides tell which.
    if not tensor.is_contiguous() or (len(shape) >= 4 and list(strides) != dense_strides(shape)):
        attributes = dim_order_attribute(shape, strides)
    if tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
        attributes["requires_grad"] = tensor.requires_grad
    return attributes


def info_of(tensor: torch.Tensor, name: str) -> TensorInfo:
    """As it would be saved. It does not touch the data, which may lie on other ranks."""
    kind = KINDS[torch.nn.Parameter if isinstance(tensor, torch.nn.Parameter) else torch.Tensor]
    dtype, shape = _torch_values.name_of(tensor.dtype), tuple(tensor.shape)
    return TensorInfo(name, name, dtype, tensor.element_size(), shape, kind, _attributes_of(tensor))


class _Watch:
    """Notices a change by the tensor's version, and by a glance at both ends of its memory, since
    a write through `.data` or NumPy leaves the version as it was.
    """

    __slots__ = ("_first", "_last", "_seen", "_tensor", "name")

    def __init__(self, name: str, tensor: torch.Tensor, span: int) -> None:
        self.name = name
        self._tensor = tensor
        size = span * tensor.itemsize if tensor.is_cpu else 0
        glance, start = min(size, 64), tensor.data_ptr()
        self._first = start, glance
        self._last = start + size - glance, glance
        self._seen = self._look()

    def has_changed(self) -> bool:
        return self._look() != self._seen

    def _look(self) -> tuple[int, bytes, bytes]:
        version = 0 if self._tensor.is_inference() else self._tensor._version
        return version, ctypes.string_at(*self._first), ctypes.string_at(*self._last)


class Describer:
    """Points the engine at tensors, and keeps their memory alive for as long as it lives.

    A tensor that is on a device, or lazily negated or conjugated, gets a stand-in on the host.
    """

    def __init__(self, *, to_fill: bool, late: Container[int] | None) -> None:
        self.copies = HostCopies()
        self._to_fill = to_fill
        self._late = late
        self._storages: list[torch.UntypedStorage] = []
        self._described: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._watched: list[_Watch] = []
        self._forms: dict[tuple[Any, ...], tuple[_core.Tensor, int]] = {}

    def adapt(self, value: Any, name: str) -> _core.Tensor | tuple[str, Any, Any] | None:
        """None if `value` is of no type that is known here."""
        if type(value) not in KINDS:
            return _torch_values.encode(value)
        if value.layout == torch.strided and not value.is_quantized and not value.is_nested:
            return self._describe(value, name)
        if self._to_fill:
            raise UnsupportedError("a sparse or quantized tensor has to be loaded, not filled")
        return _torch_values.encode_tensor(value)

    def _describe(self, tensor: torch.Tensor, name: str) -> _core.Tensor:
        is_plain = tensor.is_cpu and not tensor.is_conj() and not tensor.is_neg()
        is_late = self._late is not None and id(tensor) in self._late
        in_place = is_plain and (is_late or self._late is None)
        # A model repeats a few forms many times, and a copy's form follows from its original's.
        form = type(tensor), tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad
        key = form, in_place or (is_plain, tensor.device)
        like, span = self._forms.get(key) or (None, span_of(tensor))
        self._storages.append(_checked_storage(tensor, span))
        # A copy even to fill: a name that the snapshot lacks must keep its values.
        host = tensor if in_place else self.copies.of(tensor, may_wait=is_late)
        if is_late:
            self._watched.append(_Watch(name, tensor, span))
        if self._to_fill:
            self._described.append((tensor, host))
        if like is None:
            like = self._describe_form(tensor, host)
            self._forms[key] = like, span
        return like.at(host.data_ptr())

    def _describe_form(self, tensor: torch.Tensor, host: torch.Tensor) -> _core.Tensor:
        return _core.Tensor(
            _torch_values.name_of(host.dtype),
            host.shape,
            0,
            [stride * host.itemsize for stride in host.stride()],
            writable=self._to_fill,
            stable=host is not tensor,
            kind=KINDS[type(tensor)],
            attributes=_attributes_of(tensor),
        )

    def finish_filling(self) -> None:
        # As after any change in place, a pending backward pass must notice.
        torch.autograd.graph.increment_version([each for each, _ in self._described])
        with torch.no_grad():
            for tensor, host in self._described:
                if host is not tensor:
                    tensor.copy_(host)

    def check_unchanged(self) -> None:
        for watch in self._watched:
            if watch.has_changed():
                raise ConflictError(
                    f"{watch.name!r} changed before it was captured, so nothing was saved; with "
                    "overlap=True only an optimizer's step may change parameters and moments"
                )

    def release_originals(self) -> None:
        self._storages, self._watched = [], []


def dtype_of(info: TensorInfo) -> torch.dtype:
    if (dtype := _torch_values.plain_dtype(info.dtype)) is None:
        raise UnsupportedError(
            f"{info.name!r} is {info.dtype}, and this PyTorch has no plain tensor of that dtype"
        )
    return dtype


def allocate(info: TensorInfo, shape: Sequence[int], strides: Sequence[int]) -> tuple[Any, int]:
    # On the host even under `with torch.device(...)`, since the engine writes to the address.
    tensor = torch.empty_strided(shape, strides, dtype=dtype_of(info), device="cpu")
    if type(tensor) is not torch.Tensor:
        raise InvalidArgumentError(f"cannot load {info.name!r} while tensors are being faked")
    return tensor, tensor.data_ptr()


def wrap(buffer: Any, info: TensorInfo, strides: Sequence[int]) -> Any:
    flat = torch.frombuffer(buffer, dtype=dtype_of(info))
    return flat if len(info.shape) == 1 else flat.as_strided_(info.shape, strides)


def dress(tensor: Any, info: TensorInfo) -> Any:
    requires_grad = info.attributes.get("requires_grad") is True and (
        tensor.is_floating_point() or tensor.is_complex()
    )
    if info.kind == KINDS[torch.nn.Parameter]:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.detach().requires_grad_() if requires_grad else tensor
