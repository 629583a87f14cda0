"""One module's part in a pass of a restore."""

from collections.abc import Callable, Container, Mapping
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .._core import child_name
from .._errors import UnsupportedError
from ._modules import ModuleContents
from ._stored_module import StoredModule
from ._stored_run import StoredRun


def refuse_meta(name: str, tensor: Any) -> None:
    if getattr(tensor, "is_meta", False):
        raise UnsupportedError(f"{name!r} is on the meta device; load_module can fill that")


class ModuleRestore:
    """The names that it gives out are the snapshot's. An earlier pass loaded those in `used`."""

    def __init__(
        self, stored: StoredRun, contents: ModuleContents, place: str, used: Container[str]
    ) -> None:
        self._contents = contents
        self._place = place
        self._match = match = StoredModule(
            stored.snap, stored.for_this_rank(place), contents, place
        )
        self._loaded = {name for name, each in match.places.items() if each in used}
        self._values: dict[str, Any] = {}
        self._buffer_values: dict[str, torch.Tensor] = {}
        self.to_fill: dict[str, torch.Tensor] = {}
        """The caller fills these in place, before the rest is loaded."""
        self._buffers = [
            name
            for name in match.unexpected
            if name in contents.unset_buffers and match.is_tensor(name)
        ]
        match.unexpected = [name for name in match.unexpected if name not in self._buffers]
        for name, info in match.direct.items():
            tensor = contents.entries[name].value
            # A buffer may change its shape, as caches and observers do.
            is_fixed = isinstance(tensor, nn.Parameter) or nn.parameter.is_lazy(tensor)
            if not is_fixed and (tensor.is_meta or info.shape != tensor.shape):
                self._buffers.append(name)
            else:
                self.to_fill[match.places[name]] = tensor
        for name, source in match.indirect.items():
            if getattr(tensor := contents.entries[name].value, "is_meta", False):
                if not contents.is_buffer(name):
                    refuse_meta(match.places[source], tensor)
                self._buffers.append(name)
        self._buffers = [name for name in self._buffers if name not in self._loaded]
        self._sources = {n: each for n, each in match.indirect.items() if each not in self._loaded}
        self.needs_tentative_load = match.needs_tentative_load

    @property
    def has_values(self) -> bool:
        """Beside those that are filled in place."""
        return bool(self._buffers or self._sources)

    @property
    def taken(self) -> set[str]:
        match = self._match
        names = {*match.direct, *self._buffers, *self._sources.values()}
        return {match.places[name] for name in names.difference(match.unexpected)}

    @property
    def loaded_parameters(self) -> list[torch.Tensor]:
        missing = set(self._match.missing)
        return [each for name, each in self._contents.parameters.items() if name not in missing]

    @property
    def missing(self) -> list[str]:
        return [child_name(self._place, name) for name in self._match.missing]

    @property
    def unexpected(self) -> list[str]:
        names = (name for name in self._match.unexpected if name not in self._loaded)
        return [self._match.places.get(name) or child_name(self._place, name) for name in names]

    def read(self) -> None:
        """Reads what is not filled in place, which may fail, and changes nothing."""
        self._values = self._match.load(self._sources)
        sources = {name: self._match.indirect.get(name, name) for name in self._buffers}
        self._buffer_values = self._match.load(sources)

    def finish(self) -> list[str]:
        """Returns the names that the module's loader refuses, though they seemed to fit."""
        missing, unexpected = self._load()
        known = {*self._match.missing, *self._match.unexpected, *self._loaded, *self._match.direct}
        return [child_name(self._place, name) for name in missing + unexpected if name not in known]

    def load_tentatively(self) -> dict[str, str]:
        """Loads it now, and lets the module say what is missing and unexpected. Returns the stored
        name of each parameter that a hook has renamed.
        """
        self._sources |= {name: name for name in self._match.unexpected}
        self.read()
        renames = _RenameTracker(self._values, self._contents.parameters)
        with renames:
            self._match.missing, self._match.unexpected = self._load()
        return renames.stored_names

    def _load(self) -> tuple[list[str], list[str]]:
        self._contents.set_buffers(self._buffer_values)
        metadata = self._match.metadata(self._loaded)
        return self._contents.load(self._values, metadata, absent=set(self._match.missing))


class _RenameTracker(TorchFunctionMode):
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
