"""Gives waiting values to objects that appear after a restore, before they are first used."""

import weakref
from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.nn.modules import module as module_hooks
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from ._graph import Graph
from ._restore import Restoration


def _remove(handles: list[RemovableHandle]) -> None:
    for handle in handles:
        handle.remove()


class Deferred:
    """PyTorch's global hooks are in place only while something waits, and this lives."""

    def __init__(self, restoration: Restoration, objects: Mapping[Any, Any]) -> None:
        self._restoration = restoration
        self._objects = objects
        self._seen: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._is_busy = False
        # What was filled as it was registered, which its module may go on to initialise.
        self._early: list[tuple[nn.Parameter, int, set[str]]] = []

        own = weakref.proxy(self)
        handles = [
            module_hooks.register_module_forward_pre_hook(lambda module, _: own._on_call(module)),
            module_hooks.register_module_parameter_registration_hook(
                lambda module, name, parameter: own._on_parameter(module, name, parameter)
            ),
            register_optimizer_step_pre_hook(lambda *_: own.catch_up()),
        ]
        self.stop = weakref.finalize(self, _remove, handles)

    def catch_up(self) -> None:
        for parameter, version, names in self._early:
            if parameter._version != version:
                self._restoration.used -= names
        self._early = []
        self._apply()
        if not self._restoration.unexpected:
            self.stop()

    def _apply(self) -> None:
        if self._is_busy or not self.stop.alive:
            return
        self._is_busy = True
        try:
            self._restoration.apply(Graph(self._objects), strict=False)
        finally:
            self._is_busy = False

    def _on_call(self, module: nn.Module) -> None:
        if self._early or module not in self._seen:
            self._seen.update(module.modules())
            self.catch_up()

    def _on_parameter(self, module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        """One that a forward pass makes is used before any other hook could run."""
        if module in self._seen and not nn.parameter.is_lazy(parameter):
            module._parameters[name] = parameter
            before = set(self._restoration.used)
            self._apply()
            self._early.append((parameter, parameter._version, self._restoration.used - before))
