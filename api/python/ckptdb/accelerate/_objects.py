"""An Accelerator's objects, by the names that they have in a snapshot."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from torch import nn

from .._errors import InvalidArgumentError, UnsupportedError, list_some

_KINDS = {
    "model": "_models",
    "optimizer": "_optimizers",
    "scheduler": "_schedulers",
    "dataloader": "_dataloaders",
    "custom": "_custom_objects",
}
"""The first of a kind has the plain name, and the others are numbered, as in `save_state`."""


def check_supported(accelerator: Any) -> None:
    if (kind := accelerator.distributed_type.value) in ("MEGATRON_LM", "XLA"):
        raise UnsupportedError(f"an Accelerator of the type {kind} cannot be saved")
    if accelerator._save_model_state_pre_hook or accelerator._load_model_state_pre_hook:
        raise UnsupportedError(
            "the Accelerator has hooks for save_state or load_state, which need a folder of files; "
            "remove them, and give what they saved to the Checkpointer among its objects"
        )


class _Progress:
    """How far the Accelerator is through the batches of one optimizer step."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    def state_dict(self) -> dict[str, int]:
        return {"step": self._accelerator.step}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._accelerator.step = state["step"]


class AcceleratorObjects(MutableMapping[Any, Any]):
    """The program's own `objects`, and whatever else the Accelerator has at each look."""

    def __init__(self, accelerator: Any, objects: MutableMapping[Any, Any]) -> None:
        self._accelerator = accelerator
        self._own = objects
        self._progress = _Progress(accelerator)
        self._once_saved: set[str] = set()

    def _prepared(self) -> dict[str, Any]:
        check_supported(accelerator := self._accelerator)
        found = {
            f"{kind}_{number}" if number else kind: each
            for kind, attribute in _KINDS.items()
            for number, each in enumerate(getattr(accelerator, attribute))
        }
        if accelerator.scaler is not None:
            found["scaler"] = accelerator.scaler
        found["accelerator"] = self._progress
        # An object that the program has named keeps that name.
        named = set(map(id, self._own.values()))
        found = {name: each for name, each in found.items() if id(each) not in named}
        if taken := sorted(found.keys() & self._own.keys()):
            raise InvalidArgumentError(
                f"{taken[0]!r} names one of the Accelerator's objects; give what prepare returned "
                "under that name, or choose another"
            )
        return found

    def check_complete(self) -> None:
        """A snapshot without them would become the head, and retention would remove the others."""
        objects = self._all()
        if gone := sorted(self._once_saved - objects.keys()):
            raise InvalidArgumentError(
                f"the Accelerator no longer has {list_some(gone)}; save before free_memory"
            )
        if not any(isinstance(each, nn.Module) for each in objects.values()):
            raise InvalidArgumentError("the Accelerator has no model to save; call prepare first")
        self._once_saved = set(self._prepared())

    def _all(self) -> dict[Any, Any]:
        return self._prepared() | dict(self._own)

    def __getitem__(self, name: Any) -> Any:
        return self._own[name] if name in self._own else self._prepared()[name]

    def __setitem__(self, name: Any, value: Any) -> None:
        if name not in self._own and name in self._prepared():
            raise InvalidArgumentError(f"{name!r} names one of the Accelerator's objects")
        self._own[name] = value

    def __delitem__(self, name: Any) -> None:
        del self._own[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())
