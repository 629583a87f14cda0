"""Running a module's own loader before it is known whether the snapshot fits."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ._shards import is_sharded


class Backup:
    """A module's parameters, buffers and extra state, to be put back if a load is refused."""

    def __init__(self, module: nn.Module) -> None:
        owners = list(module.modules())
        self._members = [
            (members, dict(members))
            for owner in owners
            for members in (owner._parameters, owner._buffers)
        ]
        self._extra_states = [
            (owner, copy.deepcopy(owner.get_extra_state()))
            for owner in owners
            if type(owner).get_extra_state is not nn.Module.get_extra_state
            and type(owner).set_extra_state is not nn.Module.set_extra_state
        ]
        self._copies = [
            (
                each,
                each.detach().clone() if is_sharded(each) else each.detach().to("cpu", copy=True),
            )
            for each in (*module.parameters(), *module.buffers())
            if not nn.parameter.is_lazy(each) and not each.is_meta
        ]

    def put_back(self) -> None:
        for members, held in self._members:
            members.clear()
            members.update(held)  # type: ignore[arg-type]
        for tensor, values in self._copies:
            if (tensor.dtype, tensor.shape) == (values.dtype, values.shape):
                tensor.detach().copy_(values)
            else:
                tensor.data = values.to(tensor.device)
        for owner, state in self._extra_states:
            owner.set_extra_state(state)


class Renames(TorchFunctionMode):
    """Sees which of `values` a loader copies into which parameter, and so what its hooks rename."""

    def __init__(self, values: Mapping[str, Any], parameters: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self._stored = {id(value): name for name, value in values.items() if name not in parameters}
        self._live = {id(tensor): name for name, tensor in parameters.items() if name not in values}
        self.stored_names: dict[str, str] = {}
        """By the parameter's name."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_a_copy = func is torch.Tensor.copy_ and len(args) >= 2
        if is_a_copy and id(args[0]) in self._live and id(args[1]) in self._stored:
            self.stored_names[self._live[id(args[0])]] = self._stored[id(args[1])]
        return func(*args, **(kwargs or {}))
