"""Puts loaded values into the live objects that stand in their place, which a program may hold."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from .. import _instances, _tags
from ..arrays._torch import KINDS, is_wrapper
from ..arrays._torch_memory import view_of


def on_device_of(live: Any, tensor: torch.Tensor) -> torch.Tensor:
    """Tensors are loaded on the CPU."""
    if not isinstance(live, torch.Tensor) or live.is_meta or live.device == tensor.device:
        return tensor
    return tensor.to(live.device)


def _is_alike(live: Any, value: Any) -> bool:
    return (
        isinstance(live, torch.Tensor)
        and isinstance(value, torch.Tensor)
        and (live.dtype, live.shape) == (value.dtype, value.shape)
    )


def inner_tensors_fit(live: torch.Tensor, value: Any) -> bool:
    """Whether a subclass with inner tensors can take `value` in place."""
    if type(value) is not type(live) or not _is_alike(live, value):
        return False
    stored = _instances.attributes_of(value)
    return all(
        inner_tensors_fit(part, stored.get(name))
        if is_wrapper(part)
        else _is_alike(part, stored.get(name))
        for name, part in _instances.attributes_of(live).items()
        if isinstance(part, torch.Tensor)
    )


def fill_inner_tensors(live: torch.Tensor, value: torch.Tensor) -> None:
    parts = _instances.attributes_of(live)
    for name, stored in _instances.attributes_of(value).items():
        if is_wrapper(parts.get(name)):
            fill_inner_tensors(parts[name], stored)
        elif isinstance(parts.get(name), torch.Tensor):
            parts[name].detach().copy_(stored)
        elif name != "_is_param":
            _instances.set_attributes(live, {name: stored})


class Refill:
    """Each live object takes one value, and each value goes into one live object."""

    def __init__(self, get_restored: Callable[[], Iterable[torch.Tensor]]) -> None:
        """`get_restored` gives the tensors that already have their values, and must keep them."""
        self._results: dict[int, Any] = {}
        self._filled: set[Any] = set()
        self._restored = functools.cache(lambda: set(map(_memory_of, get_restored())))

    def __call__(self, live: Any, value: Any) -> Any:
        """`live` with what `value` holds where that can be, and otherwise `value`."""
        if id(value) in self._results:
            return self._results[id(value)]
        if isinstance(value, torch.Tensor):
            is_filled = _is_alike(live, value) and self._fill(live, value.detach())
            return live if is_filled else on_device_of(live, value)
        if type(live) is tuple and type(value) is tuple:
            return tuple(self._items(live, value))
        if id(live) in self._filled or not _can_take(live, value):
            return value
        self._results[id(value)] = live
        self._filled.add(id(live))
        if isinstance(live, list | deque):
            items = self._items(live, value)
            live.clear()
            live.extend(items)
        elif isinstance(live, set):
            live.clear()
            live.update(value)
        elif isinstance(live, dict):
            self._refill_dict(live, value)
        elif type(live) in _instances.NAMESPACES:
            self._refill_dict(vars(live), vars(value))
        else:
            # A field that the class has gained since keeps its value.
            old, new = _instances.attributes_of(live), _instances.attributes_of(value)
            # A default is shared with every other instance.
            old = {n: each for n, each in old.items() if each is not getattr(type(live), n, None)}
            _instances.set_attributes(live, {name: self(old.get(name), new[name]) for name in new})
        return live

    def _fill(self, live: torch.Tensor, value: torch.Tensor) -> bool:
        """A program may hold another view of `live`, such as a parameter whose `data` it is."""
        if not isinstance(live, nn.Parameter):
            if not _memory_of(live) or not _memory_of(value) or 0 in live.stride() or live.grad_fn:
                return False
            if _memory_of(live) in self._restored() or view_of(live) in self._filled:
                return torch.equal(live.cpu(), value)
            self._filled.add(view_of(live))
        with torch.inference_mode(live.is_inference()):
            live.detach().copy_(value)
        return True

    def _items(self, live: Any, value: Any) -> list[Any]:
        padded = itertools.chain(live, itertools.repeat(None))
        return [self(old, new) for new, old in zip(value, padded, strict=False)]

    def _refill_dict(self, live: dict[Any, Any], value: dict[Any, Any]) -> None:
        items = {key: self(live.get(key), new) for key, new in value.items()}
        live.clear()
        for key, item in items.items():
            live[key] = item


def _memory_of(tensor: torch.Tensor) -> int:
    """The address of its storage, or 0 unless it is a plain, dense tensor that has one."""
    is_dense = type(tensor) in KINDS and tensor.layout == torch.strided and not tensor.is_quantized
    return tensor.untyped_storage().data_ptr() if is_dense and tensor.data_ptr() else 0


def _can_take(live: Any, value: Any) -> bool:
    if any(isinstance(live, kind) and isinstance(value, kind) for kind in (list, dict, set)):
        return True
    if type(live) is not type(value) or _tags.has_own_encoder(type(live)):
        return False
    if isinstance(live, deque):
        return bool(live.maxlen == value.maxlen)
    return type(live) in _instances.NAMESPACES or (
        _instances.is_plain(live)
        and not is_frozen(live)
        and not isinstance(live, _instances.Record)
    )


def is_frozen(value: object) -> bool:
    """Such a dataclass may be a key or a shared default, so it is replaced and never changed."""
    return bool(getattr(getattr(value, "__dataclass_params__", None), "frozen", False))
