"""Finds the wrappers of FSDP1 and DeepSpeed in a module, and makes the view that has none."""

from torch import nn

from . import _deepspeed, _fsdp1
from ._partitions import WholeView


def whole_view_of(module: nn.Module) -> tuple[nn.Module, WholeView]:
    """The module inside any such wrapper, and its view. That of a plain module changes nothing."""
    view, fsdp, engine = WholeView(), _fsdp1.wrapper_class(), _deepspeed.engine_class()
    inner: dict[nn.Module, nn.Module] = {}

    def visit(owner: nn.Module, is_in_fsdp: bool = False) -> nn.Module:
        if owner in inner:
            return inner[owner]
        inner[owner] = owner
        if isinstance(owner, (fsdp, engine)):
            unwrap = _fsdp1.unwrap if isinstance(owner, fsdp) else _deepspeed.unwrap
            inner[owner] = visit(unwrap(owner, view), is_in_fsdp or isinstance(owner, fsdp))
            return inner[owner]
        if engine:
            _deepspeed.add_parameters(owner, view)
            _deepspeed.number_experts(owner, view)
        if fsdp and not is_in_fsdp:
            _fsdp1.refuse_if_flattened(owner)
        for name, child in owner._modules.items():
            if child is not None and (unwrapped := visit(child, is_in_fsdp)) is not child:
                view.members(owner, "_modules")[name] = unwrapped
        return owner

    return visit(module) if fsdp or engine else module, view
