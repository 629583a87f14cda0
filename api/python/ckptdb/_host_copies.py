"""Stand-ins on the host, for tensors that the engine cannot read where they lie."""

import functools
from typing import Any

import torch


def span_of(tensor: torch.Tensor) -> int:
    """The items of its storage from its first to its last."""
    if tensor.is_contiguous():
        return tensor.numel()
    return 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def view_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Equal for two tensors only if they are tied. A tensor with no address, as on XLA, is tied
    only to itself, so whoever keeps the result must keep the tensor alive.
    """
    place = tensor.data_ptr() or (id(tensor),)
    form = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.device, place, *form


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class HostCopies:
    """Tensors that are tied get one stand-in, and so stay tied."""

    def __init__(self) -> None:
        self._copies: dict[tuple[Any, ...], torch.Tensor] = {}
        self._without_address: list[torch.Tensor] = []
        self._events: list[torch.cuda.Event] = []

    def of(self, tensor: torch.Tensor, *, may_wait: bool) -> torch.Tensor:
        """If `may_wait`, it is not filled until `wait` returns."""
        key = view_of(tensor)
        if (copy := self._copies.get(key)) is None:
            if not tensor.data_ptr():
                self._without_address.append(tensor)
            plain = tensor.detach() if tensor.requires_grad else tensor
            if tensor.is_conj() or tensor.is_neg():
                plain = plain.resolve_conj().resolve_neg()
            if plain.is_cuda:
                copy = self._pinned(plain, may_wait)
            else:
                copy = plain.clone() if plain.is_cpu else plain.cpu()
            self._copies[key] = copy
        return copy

    def wait(self) -> None:
        for event in self._events:
            event.synchronize()

    def _pinned(self, tensor: torch.Tensor, may_wait: bool) -> torch.Tensor:
        # As one flat run, or PyTorch would first gather it on the device. PyTorch keeps pinned
        # memory that has been released, so each save gets the buffers of an earlier one.
        flat = tensor.as_strided((span_of(tensor),), (1,))
        host = torch.empty_like(flat, device="cpu", pin_memory=True)
        if may_wait:
            stream = _side_stream(tensor.device)
            stream.wait_stream(torch.cuda.current_stream(tensor.device))
            with torch.cuda.stream(stream):
                host.copy_(flat, non_blocking=True)
            flat.record_stream(stream)
            self._events.append(stream.record_event())
        else:
            host.copy_(flat)
        return host.as_strided(tensor.shape, tensor.stride())
