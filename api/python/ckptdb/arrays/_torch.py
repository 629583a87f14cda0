"""PyTorch's values. A dense tensor is read from the host, a device or a rank's shards.
Sizes, dtypes, devices and tensors that are made of other tensors are stored under tags.
"""

import functools
import sys
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any

import torch

from .. import _core, _instances
from .._errors import InvalidArgumentError, UnsupportedError
from .._instances import FindClass, Record
from .._layout import TensorInfo, dense_strides, dim_order_attribute, is_broadcast
from . import _torch_gpu
from ._library import Adapted, Describer, Library
from ._torch_flat import FlatShard
from ._torch_memory import TensorMemory, view_of
from ._torch_shards import holders_of, shards_of

# Any other subclass, such as DTensor, means more than the items in its memory do.
KINDS: dict[type, str] = {torch.Tensor: "torch.Tensor", torch.nn.Parameter: "torch.nn.Parameter"}


_COMPRESSED_LAYOUTS = {
    "csr": torch.sparse_csr,
    "csc": torch.sparse_csc,
    "bsr": torch.sparse_bsr,
    "bsc": torch.sparse_bsc,
}


def is_sharded(value: object) -> bool:
    """Whether it is a FlatShard, or a DTensor, which exists only if the program has imported it."""
    module = sys.modules.get("torch.distributed.tensor")
    return isinstance(value, (FlatShard, getattr(module, "DTensor", ())))


def _is_dense(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not tensor.is_quantized and not tensor.is_nested


def is_on_gpu(value: Any) -> bool:
    """Whether it is a plain, dense tensor on one of NVIDIA's GPUs."""
    is_plain = type(value) in KINDS and _is_dense(value)
    return is_plain and _torch_gpu.runtime.ordinal_of(value) is not None


def _attributes_of(tensor: torch.Tensor) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    shape, strides = tensor.shape, tensor.stride()
    # A channels-last weight of 1x1 kernels is contiguous both ways, and its strides tell which.
    if not tensor.is_contiguous() or (len(shape) >= 4 and list(strides) != dense_strides(shape)):
        attributes = dim_order_attribute(shape, strides)
    if tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
        attributes["requires_grad"] = tensor.requires_grad
    return attributes


class _Describer(Describer):
    def __init__(self, to_fill: bool, read_later: Container[int] | None) -> None:
        super().__init__(to_fill, read_later)
        self._memory = TensorMemory(to_fill, overlaps=read_later is not None)
        self._late_boxes: dict[int, torch.Tensor] = {}
        self._forms: dict[tuple[Any, ...], _core.Tensor] = {}

    def adapt(self, value: Any, name: str) -> Adapted | None:
        if type(value) is FlatShard:
            if len(value.items) < value.numel():
                raise UnsupportedError(
                    "it is partitioned across ranks, which must save it together"
                )
            return self._describe(value.items.view(value.shape), name)
        if type(value) not in KINDS:
            return _encode_value(value)
        if _is_dense(value):
            return self._describe(value, name)
        if self._to_fill:
            raise UnsupportedError("a sparse or quantized tensor has to be loaded, not filled")
        return _encode_tensor(value)

    def treat_like(self, array: Any, box: Any, name: str) -> None:
        if box is not array and self._may_wait(array):
            self._late_boxes[id(box)] = box
            # A write to a DTensor is not counted on its shard.
            self._memory.watch.add_version(name, array)

    def _may_wait(self, tensor: torch.Tensor) -> bool:
        later = self._read_later
        return later is not None and (id(tensor) in later or id(tensor) in self._late_boxes)

    def _describe(self, tensor: torch.Tensor, name: str) -> _core.Tensor:
        held, address, is_late, gpu = self._memory.place_of(tensor, name, self._may_wait(tensor))
        # A model repeats a few forms many times.
        form = type(tensor), tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad
        key = form, held is tensor or held.stride(), is_late, gpu
        if (like := self._forms.get(key)) is None:
            like = self._forms[key] = _core.Tensor(
                _name_of(held.dtype),
                held.shape,
                0,
                [stride * held.itemsize for stride in held.stride()],
                writable=self._to_fill,
                stable=held is not tensor,
                late=is_late,
                device=gpu,
                kind=KINDS[type(tensor)],
                attributes=_attributes_of(tensor),
            )
        return like.at(address)

    def finish_filling(self) -> None:
        self._memory.finish_filling()

    def order_after_caller(self) -> None:
        self._memory.gpus.order_after_caller()

    def holds_up_the_caller(self) -> bool:
        return self._memory.holds_up_the_caller

    def check_unchanged(self) -> None:
        self._memory.watch.check()

    def stop_watching(self) -> None:
        self._memory.watch.stop()

    def release_originals(self) -> None:
        self._late_boxes.clear()
        self._memory.release_originals()

    def close(self) -> int:
        self.release_originals()
        return self._memory.close()


@functools.cache
def _name_of(dtype: torch.dtype) -> str:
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
        raise UnsupportedError(f"a tensor of layout {layout} cannot be stored")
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
    form = tuple(tensor.shape), tensor.stride(), _name_of(tensor.dtype), tensor.requires_grad
    name = _instances.full_name(type(tensor))
    return _instances.encode(
        _instances.record(_instances.SUBCLASS, name, fields, (*form, is_parameter))
    )


def _decode_subclass(held: Record, find_live: FindClass | None) -> Any:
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


def _encode_tensor(tensor: torch.Tensor) -> tuple[str, Any, None]:
    """For a tensor that is not dense."""
    if tensor.is_nested:
        raise UnsupportedError("a nested tensor cannot be stored")
    if tensor.is_quantized:
        return "torch.quantized", _encode_quantized(tensor), None
    return "torch.sparse", _encode_sparse(tensor), None


def _encode_value(value: Any) -> tuple[str, Any, Any] | None:
    """None unless `value` is a size, a dtype, a device or a subclass with inner tensors."""
    if is_wrapper(value):
        return _encode_subclass(value)
    if type(value) is torch.Size:
        return "torch.Size", tuple(value), None
    if type(value) is torch.dtype:
        return "torch.dtype", _name_of(value), None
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


class _PyTorch(Library):
    describer = _Describer

    def owns(self, value: object) -> bool:
        return issubclass(type(value), (torch.Tensor, torch.Size, torch.dtype, torch.device))

    def describe_dtype(self, dtype: Any) -> tuple[str, str]:
        return _name_of(dtype), KINDS[torch.Tensor]

    def dtype_of(self, info: TensorInfo) -> torch.dtype:
        if (dtype := plain_dtype(info.dtype)) is None:
            raise UnsupportedError(
                f"{info.name!r} is {info.dtype}, and this PyTorch has no plain tensor of that dtype"
            )
        return dtype

    def allocate(
        self, info: TensorInfo, shape: Sequence[int], strides: Sequence[int]
    ) -> tuple[Any, int]:
        # On the host even under `with torch.device(...)`, since the engine writes to the address.
        tensor = torch.empty_strided(shape, strides, dtype=self.dtype_of(info), device="cpu")
        if type(tensor) is not torch.Tensor:
            raise InvalidArgumentError(f"cannot load {info.name!r} while tensors are being faked")
        return tensor, tensor.data_ptr()

    def wrap(self, buffer: Any, info: TensorInfo, strides: Sequence[int]) -> Any:
        flat = torch.frombuffer(buffer, dtype=self.dtype_of(info))
        return flat if len(info.shape) == 1 else flat.as_strided_(info.shape, strides)

    def assign(self, array: Any, values: Any) -> None:
        array.detach().copy_(values)

    def with_attributes(self, array: Any, info: TensorInfo) -> Any:
        requires_grad = info.attributes.get("requires_grad") is True and (
            array.is_floating_point() or array.is_complex()
        )
        if info.kind == KINDS[torch.nn.Parameter]:
            return torch.nn.Parameter(array, requires_grad)
        return array.detach().requires_grad_() if requires_grad else array

    def decode(self, tag: str, content: Any, find_live: FindClass | None) -> Any:
        if tag == _instances.SUBCLASS:
            return _decode_subclass(content, find_live)
        return _DECODERS[tag](content)

    def view_of(self, array: Any) -> Hashable:
        return view_of(array) if type(array) in KINDS else id(array)

    def can_fill(self, array: Any) -> bool:
        return not (_is_dense(array) and is_broadcast(array.shape, array.stride()))

    def info_of(self, value: Any, name: str) -> TensorInfo | None:
        if not (_is_dense(value) if type(value) in KINDS else is_sharded(value)):
            return None
        kind = KINDS[torch.nn.Parameter if isinstance(value, torch.nn.Parameter) else torch.Tensor]
        dtype, shape = _name_of(value.dtype), tuple(value.shape)
        return TensorInfo(name, name, dtype, value.itemsize, shape, kind, _attributes_of(value))

    def holders_of(self, array: Any) -> tuple[int, ...] | None:
        if type(array) is FlatShard:
            return array.holders
        return holders_of(array) if is_sharded(array) else None

    def boxes_of(self, array: Any, name: str) -> Iterable[tuple[Sequence[int], Any]]:
        if type(array) in KINDS:
            return [((), array)]
        if type(array) is FlatShard:
            return array.boxes()
        if is_sharded(array):
            return shards_of(array, name)
        return [((), array.detach().as_subclass(torch.Tensor))]

    def is_lazy(self, array: Any) -> bool:
        return torch.nn.parameter.is_lazy(array)

    def materialize(self, array: Any, info: TensorInfo) -> None:
        array.materialize(info.shape, dtype=self.dtype_of(info))


LIBRARY = _PyTorch()
