"""Tells the extension how to store each object of a state that is not a plain Python value."""

import weakref
from collections.abc import Container, Sequence
from typing import Any

from . import _core, _instances, _tags, arrays
from ._errors import UnsupportedError
from .arrays import Adapted, Describer, Library

placeholders: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""By id, the empty arrays that were loaded for the parameters of a nominal ONNX Runtime checkpoint.
In a new snapshot nothing would tell one from a parameter with no items, so a save refuses them."""


class Adapter:
    """Serves one call, and keeps alive every piece of memory that it has pointed the engine at.

    Its arguments, and its methods from `finish_filling` on, are those of `Describer`, for all
    libraries at once.
    """

    def __init__(self, *, to_fill: bool = False, read_later: Container[int] | None = None) -> None:
        self._to_fill = to_fill
        self._read_later = read_later
        self._describers: dict[Library, Describer] = {}
        self._by_type: dict[type, Describer | None] = {}

    def __call__(self, value: Any, name: str) -> Adapted:
        try:
            return self._adapt(value, name)
        except UnsupportedError as error:
            verb = "fill" if self._to_fill else "save"
            where = repr(name) if name else "the state"
            raise UnsupportedError(f"cannot {verb} {where}: {error}") from None

    def describe(self, tensor: Any, name: str) -> _core.Tensor:
        if not isinstance(adapted := self(tensor, name), _core.Tensor):
            raise UnsupportedError(f"{name!r} is not a plain tensor")
        return adapted

    def describe_boxes(self, array: Any, name: str) -> list[tuple[Sequence[int], _core.Tensor]]:
        """Each box that this process holds of a plain or sharded array, after its offset."""
        library, describer = arrays.owner_of(array), self._describer_for(array)
        assert library is not None
        assert describer is not None
        origin, described = [0] * len(array.shape), []
        for at, box in library.boxes_of(array, name):
            describer.treat_like(array, box, name)
            described.append((at or origin, self.describe(box, name)))
        return described

    def _adapt(self, value: Any, name: str) -> Adapted:
        if not self._to_fill and placeholders and id(value) in placeholders:
            raise UnsupportedError(
                "it only stands in for a parameter that a nominal checkpoint has no values for; "
                "replace it with those"
            )
        if (tagged := _tags.encode(value)) is not None:
            return tagged
        describer = self._by_type.get(type(value)) or self._describer_for(value)
        if describer is not None and (adapted := describer.adapt(value, name)) is not None:
            return adapted
        if (record := _instances.record_of(value)) is not None:
            return _instances.encode(record)
        advice = "pass its state_dict()" if hasattr(type(value), "state_dict") else "convert it"
        raise UnsupportedError(
            f"its type, {_instances.full_name(type(value))}, is not supported; "
            f"{advice} or use ckptdb.register_type"
        )

    def _describer_for(self, value: Any) -> Describer | None:
        if (library := arrays.owner_of(value)) is None:
            return None
        if library not in self._describers:
            self._describers[library] = library.describer(self._to_fill, self._read_later)
        return self._by_type.setdefault(type(value), self._describers[library])

    def finish_filling(self) -> None:
        for describer in self._describers.values():
            describer.finish_filling()

    def order_after_caller(self) -> None:
        for describer in self._describers.values():
            describer.order_after_caller()

    def holds_up_the_caller(self) -> bool:
        return any(describer.holds_up_the_caller() for describer in self._describers.values())

    def check_unchanged(self) -> None:
        for describer in self._describers.values():
            describer.check_unchanged()

    def stop_watching(self) -> None:
        for describer in self._describers.values():
            describer.stop_watching()

    def release_originals(self) -> None:
        for describer in self._describers.values():
            describer.release_originals()

    def close(self) -> int:
        # Another thread may be going through the old dict.
        describers, self._describers, self._by_type = self._describers, {}, {}
        return sum(describer.close() for describer in describers.values())
