"""ONNX Runtime's CheckpointState, over a store. As there, its arrays are always NumPy's."""

import tempfile
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _convert, _core, _store
from ._adapter import Adapter
from ._arguments import PathArgument, path_text, properties_of
from ._errors import InvalidArgumentError, NotFoundError, UnsupportedError
from ._layout import TensorInfo
from ._save_options import SaveOptions
from ._snapshot import Snapshot
from .arrays import Adapted, _numpy

_Item = TypeVar("_Item")


_OPTIMIZER_KEYS = ("optimizer", "optimizer_states")


def _is_file(path: str) -> bool:
    return not _core.is_url(path) and _core.local_path(path).is_file()


class _Place(NamedTuple):
    holder: dict[str, Any]
    key: str
    info: TensorInfo


class Parameter:
    """One parameter of a `CheckpointState`, with the attributes that ONNX Runtime gives it."""

    def __init__(self, name: str, place: _Place, grad: Any, requires_grad: bool) -> None:
        self._name = name
        self._holder, self._key, self._info = place
        self._grad: NDArray[Any] | None = grad
        self._requires_grad = requires_grad

    @property
    def name(self) -> str:
        """This is the parameter's name, with nested keys joined by dots."""
        return self._name

    @property
    def data(self) -> NDArray[Any]:
        """This is the state's own array. What is assigned is copied, and needs the same dtype and
        shape.
        """
        array: NDArray[Any] = self._holder[self._key]
        return array

    @data.setter
    def data(self, value: NDArray[Any]) -> None:
        if not isinstance(value, np.ndarray):
            raise UnsupportedError(f"{self._name!r} takes an array, not a {type(value).__name__}")
        is_nominal = "nominal" in self._info.attributes
        if value.dtype != self.data.dtype or (value.shape != self.data.shape and not is_nominal):
            raise InvalidArgumentError(
                f"{self._name!r} is {self.data.dtype} {list(self.data.shape)}, "
                f"not {value.dtype} {list(value.shape)}"
            )
        if is_nominal:
            self._holder[self._key] = value.copy()
            del self._info.attributes["nominal"]
        else:
            self.data[...] = value

    @property
    def grad(self) -> NDArray[Any] | None:
        """This is the gradient, or None unless the snapshot was saved with gradients."""
        return self._grad

    @property
    def requires_grad(self) -> bool:
        """This is true if the parameter is trained."""
        return self._requires_grad

    def __repr__(self) -> str:
        return f"Parameter(name={self._name}, requires_grad={self._requires_grad})"


class _Named(Generic[_Item]):
    """The reading side of `Parameters` and `Properties`."""

    _noun: str

    def __init__(self, items: dict[str, _Item]) -> None:
        self._items = items

    def __getitem__(self, name: str) -> _Item:
        """Return the value of this name, or raise NotFoundError."""
        if name not in self._items:
            raise NotFoundError(f"there is no {self._noun} {name!r}")
        return self._items[name]

    def __contains__(self, name: object) -> bool:
        """Return whether there is a value of this name."""
        return name in self._items

    def __iter__(self) -> Iterator[tuple[str, _Item]]:
        """Iterate over (name, value) pairs, as ONNX Runtime's collections do."""
        return iter(list(self._items.items()))

    def __len__(self) -> int:
        """Return the number of names."""
        return len(self._items)

    def __repr__(self) -> str:
        return repr(list(self._items))


class Parameters(_Named[Parameter]):
    """The parameters of a `CheckpointState`, each a `Parameter`, by name."""

    _noun = "parameter"

    def __setitem__(self, name: str, value: NDArray[Any]) -> None:
        """Copy an array into the parameter of this name."""
        self[name].data = value


class Properties(_Named[Any]):
    """The properties of a `CheckpointState`, by name."""

    _noun = "property"

    def __setitem__(self, name: str, value: int | float | str) -> None:
        """Add or replace a property, which is an int, a float or a string."""
        checked = properties_of({name: value})[name]
        if isinstance(checked, list):
            raise UnsupportedError(f"the property {name!r} must be an int, a float or a string")
        self._items[name] = checked


class _StoredKindAdapter(Adapter):
    """Saves each array with the kind and attributes that it was loaded from."""

    def __init__(self, infos: dict[str, TensorInfo]) -> None:
        super().__init__()
        self._infos = infos

    def __call__(self, value: Any, name: str) -> Adapted:
        if isinstance(value, np.ndarray) and name in self._infos:
            return _numpy.describe(value, like=self._infos[name])
        return super().__call__(value, name)


class CheckpointState:
    """A checkpoint in memory, with the calls of `onnxruntime.training.api.CheckpointState`.

    Its parameters are the tensors in the snapshot's `model`, else in its `state_dict`, else all but
    the optimizer's, with nested keys joined by dots.
    """

    def __init__(self, snap: Snapshot) -> None:
        """Use `load_checkpoint`."""
        self._state = snap.load()
        if not isinstance(self._state, dict):
            raise UnsupportedError(f"snapshot {snap.info.id} is not a dict, so has no parameters")
        self._infos = {name: TensorInfo._make(snap._open().tensor(name)) for name in snap.names()}
        self._step = snap.info.step
        self._attachments = dict(snap.attachments)
        self._parameters = Parameters(self._find_parameters())
        self._properties = Properties(dict(snap.info.properties))

    @classmethod
    def load_checkpoint(cls, checkpoint_uri: PathArgument) -> "CheckpointState":
        """Read the head of a store's main branch, or an ONNX Runtime checkpoint file."""
        if not _is_file(path_text(checkpoint_uri)):
            return cls._of_store(checkpoint_uri)
        with tempfile.TemporaryDirectory(prefix="ckptdb-") as folder:
            _convert.import_file(checkpoint_uri, folder, format="ort")
            return cls._of_store(folder)

    @classmethod
    def save_checkpoint(
        cls,
        state: "CheckpointState",
        checkpoint_uri: PathArgument,
        include_optimizer_state: bool = False,
    ) -> None:
        """Commit to a store, which is created if need be. Only what its head lacks is written."""
        if not isinstance(state, CheckpointState):
            raise UnsupportedError(f"save_checkpoint takes a ckptdb.CheckpointState, not {state!r}")
        if _is_file(path := path_text(checkpoint_uri)):
            raise InvalidArgumentError(
                f"{path!r} is a file, and a store is a folder; save under another name, "
                'and use export_file(..., format="ort") where a file is needed'
            )
        kept = {
            key: value
            for key, value in state._state.items()
            if include_optimizer_state or key not in _OPTIMIZER_KEYS
        }
        options = SaveOptions(
            step=state._step,
            properties=dict(state.properties),
            attachments={"*": None, **state._attachments},
        )
        with _store.open(path, "a") as store:
            store._open().save(kept, _StoredKindAdapter(state._infos), options.to_native())

    @property
    def parameters(self) -> Parameters:
        """These are the state's parameters, which can be read and assigned by name."""
        return self._parameters

    @property
    def properties(self) -> Properties:
        """These are the state's properties, which can be read and assigned by name."""
        return self._properties

    @classmethod
    def _of_store(cls, path: PathArgument) -> "CheckpointState":
        with _store.open(path, framework="numpy") as store, store.snapshot() as snap:
            return cls(snap)

    def _find_parameters(self) -> dict[str, Parameter]:
        root = next(
            (k for k in ("model", "state_dict") if isinstance(self._state.get(k), dict)), ""
        )
        places = dict(self._places_in(self._state[root] if root else self._state, root, "", set()))
        grads = self._state.get("grad") if root else None
        # Among tensors that say, one that does not is a buffer. A plain state_dict never says.
        any_says = any("requires_grad" in place.info.attributes for place in places.values())
        return {
            name: Parameter(
                name,
                place,
                grads.get(name) if isinstance(grads, dict) else None,
                place.info.attributes.get(
                    "requires_grad", not any_says and "float" in place.info.dtype
                ),
            )
            for name, place in places.items()
        }

    def _places_in(
        self, holder: dict[Any, Any], parent: str, prefix: str, seen: set[int]
    ) -> Iterator[tuple[str, _Place]]:
        seen.add(id(holder))
        for key, value in holder.items():
            if not isinstance(key, str) or (not parent and key in _OPTIMIZER_KEYS):
                continue
            if (name := _core.child_name(parent, key)) in self._infos:
                yield prefix + key, _Place(holder, key, self._infos[name])
            elif isinstance(value, dict) and id(value) not in seen:
                yield from self._places_in(value, name, f"{prefix}{key}.", seen)
