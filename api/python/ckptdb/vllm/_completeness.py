"""Finds the parameters that a load has left unfilled.

vLLM's own check passes over every linear layer, and takes a fused parameter for loaded once any of
its parts is. So the items that are written to each parameter are counted instead.
"""

from collections import Counter
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

_HAVE_DEFAULTS = ("k_scale", "v_scale", "q_scale", "prob_scale")


def _address_of(tensor: torch.Tensor) -> int:
    is_plain = not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    return tensor.untyped_storage().data_ptr() if is_plain and not tensor.is_meta else 0


class WriteCounter(TorchDispatchMode):
    """Counts while it is entered."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._model = model
        # Keeping each storage keeps its address from being used again.
        self._storages = {
            address: parameter.untyped_storage()
            for parameter in model.parameters()
            if (address := _address_of(parameter))
        }
        self._bytes: Counter[int] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable:
            target = (kwargs or {}).get("out", args[0])
            if isinstance(target, torch.Tensor):
                self._bytes[_address_of(target)] += target.nbytes
        return func(*args, **(kwargs or {}))

    def unfilled(self, loaded: set[str] | None, *, only_matrices: bool = False) -> list[str]:
        """`loaded` is what `load_weights` returned, and is believed if no write was seen."""
        names = []
        for name, parameter in self._model.named_parameters():
            owner, _, own_name = name.rpartition(".")
            address = _address_of(parameter)
            is_optional = own_name in _HAVE_DEFAULTS or (only_matrices and parameter.dim() < 2)
            if address not in self._storages or is_optional:
                continue
            if written := self._bytes[address]:
                is_filled = written >= parameter.nbytes or _is_padded(self._model, owner)
            else:
                is_filled = loaded is not None and name in loaded
            if not is_filled:
                names.append(name)
        return names


def _is_padded(model: nn.Module, owner: str) -> bool:
    """Some kernels for experts round their sizes up, and nothing is loaded into the excess."""
    config = getattr(model.get_submodule(owner), "moe_config", None)
    return config is not None and any(
        getattr(config, f"{size}_unpadded", None) not in (None, getattr(config, size))
        for size in ("hidden_dim", "intermediate_size_per_partition")
    )
