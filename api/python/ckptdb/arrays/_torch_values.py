"""PyTorch's tagged values: sizes, dtypes, devices, and tensors that are made of other tensors."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _instances
from .._errors import UnsupportedError
from .._instances import Record

_COMPRESSED_LAYOUTS = {
    "csr": torch.sparse_csr,
    "csc": torch.sparse_csc,
    "bsr": torch.sparse_bsr,
    "bsc": torch.sparse_bsc,
}


@functools.cache
def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _find_dtype(name: str) -> torch.dtype | None:
    # Not getattr, which would import a submodule that a file names.
    dtype = vars(torch).get(name)
    return dtype if isinstance(dtype, torch.dtype) else None


@functools.lru_cache(maxsize=256)
def plain_dtype(name: str) -> torch.dtype | None:
    """None also for a quantized one, which no tensor can have without its scale."""
    return None if name.startswith("q") else _find_dtype(name)


def _encode_sparse(tensor: torch.Tensor) -> dict[str, Any]:
    layout = str(tensor.layout).removeprefix("torch.sparse_")
    plain = tensor.detach()
    content: dict[str, Any] = {"layout": layout, "size": tuple(tensor.shape)}
    if layout == "coo":
        content |= {"indices": plain._indices(), "values": plain._values()}
        content["coalesced"] = plain.is_coalesced()
    elif layout in _COMPRESSED_LAYOUTS:
        by_row = layout.endswith("r")
        content["compressed_indices"] = plain.crow_indices() if by_row else plain.ccol_indices()
        content["indices"] = plain.col_indices() if by_row else plain.row_indices()
        content["values"] = plain.values()
    else:
        raise UnsupportedError(f"a nested tensor, or one of layout {layout}, cannot be stored")
    content["requires_grad"] = tensor.requires_grad
    content["parameter"] = isinstance(tensor, torch.nn.Parameter)
    return content


def _decode_sparse(content: dict[str, Any]) -> torch.Tensor:
    parts = content["indices"], content["values"], content["size"]
    # The indices come from a file, and PyTorch would follow them out of bounds.
    if content["layout"] == "coo":
        tensor = torch.sparse_coo_tensor(
            *parts, device="cpu", check_invariants=True, is_coalesced=content["coalesced"]
        )
    else:
        tensor = torch.sparse_compressed_tensor(
            content["compressed_indices"],
            *parts,
            layout=_COMPRESSED_LAYOUTS[content["layout"]],
            device="cpu",
            check_invariants=True,
        )
    if content["parameter"]:
        return torch.nn.Parameter(tensor, content["requires_grad"])
    return tensor.requires_grad_(content["requires_grad"])


def _encode_quantized(tensor: torch.Tensor) -> dict[str, Any]:
    if tensor.dtype not in (torch.qint8, torch.quint8, torch.qint32):
        raise UnsupportedError(f"a quantized tensor of {tensor.dtype} cannot be stored")
    values = tensor.int_repr()
    if tensor.qscheme() == torch.per_tensor_affine:
        return {"values": values, "scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    return {
        "values": values,
        "scale": tensor.q_per_channel_scales(),
        "zero_point": tensor.q_per_channel_zero_points(),
        "axis": tensor.q_per_channel_axis(),
    }


def _decode_quantized(content: dict[str, Any]) -> torch.Tensor:
    parts = content["values"], content["scale"], content["zero_point"]
    if "axis" in content:
        return torch._make_per_channel_quantized_tensor(*parts, content["axis"])
    return torch._make_per_tensor_quantized_tensor(*parts)


def _decode_dtype(name: str) -> torch.dtype:
    dtype = _find_dtype(name)
    if dtype is None:
        raise UnsupportedError(f"this PyTorch has no dtype {name!r}")
    return dtype


def is_wrapper(value: object) -> bool:
    """Whether it is a tensor subclass with all of its data in inner tensors, as torchao's are."""
    return (
        isinstance(value, torch.Tensor)
        and _instances.has_inner_tensors(value)
        and not value.is_nested
        and not hasattr(type(value), "device_mesh")  # The rest of a DTensor is on other ranks.
    )


def _encode_subclass(tensor: torch.Tensor) -> tuple[str, Any, Any]:
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    # Detaching drops whatever a program has attached to a parameter.
    fields = _instances.attributes_of(tensor.detach() if is_parameter else tensor)
    form = tuple(tensor.shape), tensor.stride(), name_of(tensor.dtype), tensor.requires_grad
    name = _instances.full_name(type(tensor))
    return _instances.encode(
        _instances.record(_instances.SUBCLASS, name, fields, (*form, is_parameter))
    )


def _decode_subclass(held: Record, find_live: _instances.FindClass | None) -> Any:
    """As torch.load does it, which runs none of the class's code. It stays a Record if the class is
    not imported, or if any part of it is a Record.
    """
    cls = (find_live and find_live(held.type_name)) or _instances.imported_class(held.type_name)
    if (
        cls is None
        or not issubclass(cls, torch.Tensor)
        or not hasattr(cls, "__tensor_flatten__")
        or any(isinstance(part, Record) for part in _instances.walk(held.fields))
    ):
        return held
    shape, strides, dtype, requires_grad, is_parameter = held.args
    tensor = torch.Tensor._make_wrapper_subclass(
        cls,
        shape,
        strides,
        dtype=_decode_dtype(dtype),
        device=torch.device("cpu"),
        requires_grad=requires_grad,
    )
    _instances.set_attributes(tensor, held.fields | ({"_is_param": True} if is_parameter else {}))
    return tensor


def encode_tensor(tensor: torch.Tensor) -> tuple[str, Any, None]:
    """For a tensor that is not dense."""
    if tensor.is_quantized:
        return "torch.quantized", _encode_quantized(tensor), None
    return "torch.sparse", _encode_sparse(tensor), None


def encode(value: Any) -> tuple[str, Any, Any] | None:
    """None unless `value` is a size, a dtype, a device or a subclass with inner tensors."""
    if is_wrapper(value):
        return _encode_subclass(value)
    if type(value) is torch.Size:
        return "torch.Size", tuple(value), None
    if type(value) is torch.dtype:
        return "torch.dtype", name_of(value), None
    if type(value) is torch.device:
        return "torch.device", str(value), None
    return None


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "torch.Size": torch.Size,
    "torch.dtype": _decode_dtype,
    "torch.device": torch.device,
    "torch.sparse": _decode_sparse,
    "torch.quantized": _decode_quantized,
}


def decode(tag: str, content: Any, find_live: _instances.FindClass | None) -> Any:
    if tag == _instances.SUBCLASS:
        return _decode_subclass(content, find_live)
    return _DECODERS[tag](content)
