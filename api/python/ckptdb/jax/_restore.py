"""Reads a snapshot as a pytree like a template. Each process reads only what its devices hold."""

import contextlib
import functools
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from .. import _core
from .._adapter import Adapter
from .._errors import InvalidArgumentError, NotFoundError, UnsupportedError, list_some
from .._layout import TensorInfo, dense_strides
from .._load_plan import LoadPlan
from .._loader import load_tree
from .._run_record import refuse_unequal
from .._snapshot import Snapshot
from ..arrays import LibraryName, _jax
from ..distributed._group import Group
from ..distributed._outline import outline_of_tree, tree_of
from . import _tree
from ._processes import children_of, for_this_process, leaves_of

_BYTES_AT_ONCE = 128 << 20
"""How much is read to the host before it goes to the devices, unless one array is more."""


class _Array(NamedTuple):
    info: TensorInfo
    sharding: Any
    """None leaves it uncommitted, on the default device."""


def _sharding_of(template: Any) -> Any:
    if isinstance(template, jax.Array) and not template.committed:
        return None
    sharding = template.sharding
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        # jax.eval_shape gives those, under the mesh that is set.
        mesh = jax.sharding.get_mesh()
        return None if mesh.empty else jax.sharding.NamedSharding(mesh, sharding.spec)
    return sharding


class TreeRestore:
    """Making one matches every name, shape and dtype, and reads no array."""

    def __init__(self, snap: Snapshot, group: Group, template: Any) -> None:
        self.snap = snap
        self._arrays: list[_Array] = []
        self._loaded: list[Any] = []
        self._missing: list[str] = []
        self._unexpected: list[str] = []
        self._variables: dict[int, tuple[str, Any]] = {}
        """By the id of each of the template's variables, its first name and what was built."""
        outline, has_own = for_this_process(outline_of_tree(snap._open().tree("", [])), group)
        if not has_own:
            # A template leaves out whatever it does not name at its top.
            parts = _tree.split(template) if isinstance(template, dict) else None
            roots = {_core.child_name("", str(key)) for key in parts[0]} if parts else {""}
            refuse_unequal(snap, roots, "restore it on as many processes, or leave it out")
        self._build = self._match(template, outline, "")
        problems = [f"lacks {list_some(self._missing)}"] if self._missing else []
        if self._unexpected:
            problems.append(f"has {list_some(self._unexpected)}, which the template does not")
        if problems:
            raise NotFoundError(f"snapshot {snap.info.id} {', and '.join(problems)}")

    def read(self) -> Any:
        for batch in self._batches():
            plan = LoadPlan(self.snap._open)
            shards = [_plan_shards(plan, array) for array in batch]
            plan.fill()
            self._loaded += jax.block_until_ready(list(map(_assembled, batch, shards)))
        return self._build()

    def _batches(self) -> Iterator[list[_Array]]:
        batch, size = [], 0
        for array in self._arrays:
            batch.append(array)
            size += int(np.prod(array.info.shape, dtype=np.int64)) * array.info.item_size
            if size >= _BYTES_AT_ONCE:
                yield batch
                batch, size = [], 0
        yield batch

    def _match(self, template: Any, stored: Any, name: str) -> Callable[[], Any]:
        """Returns what builds the value, once the arrays have been read."""
        if template is None or (parts := _tree.split(template)) is None:
            return self._match_leaf(template, stored, name)
        children, structure = parts
        held = children_of(stored)
        # ckptdb stores a variable as its value, and Orbax as a dict of that.
        if _tree.is_variable(template) and not _is_orbax_variable(held, children):
            held = {"value": stored}
        if held is None:
            # Orbax saves a node with nothing in it as None.
            is_empty = stored is None and not jax.tree_util.tree_leaves(template)
            self._missing += [] if is_empty else [name or "a tree"]
            return lambda: template
        builders, spare = [], dict(held)
        for key, child in children.items():
            below = name if _tree.is_variable(template) else _core.child_name(name, str(key))
            if (found := key if key in spare else _other_form(key, spare)) in spare:
                builders.append(self._match(child, spare.pop(found), below))
            else:
                self._missing += [below] if jax.tree_util.tree_leaves(child) else []
                builders.append(lambda child=child: child)  # type: ignore[misc]
        if name or not isinstance(template, dict) or not children:
            left = (key for key, each in spare.items() if leaves_of(each))
            self._unexpected += [_core.child_name(name, str(key)) for key in left]

        def build() -> Any:
            node = structure.unflatten([each() for each in builders])
            return self._shared(template, node, name) if _tree.is_variable(template) else node

        return build

    def _shared(self, template: Any, built: Any, name: str) -> Any:
        """A variable that the template has in two places is one in the result too."""
        first_name, first = self._variables.setdefault(id(template), (name, built))
        pairs = zip(jax.tree.leaves(first), jax.tree.leaves(built), strict=True)
        if first is not built and not all(_are_equal(*pair) for pair in pairs):
            raise InvalidArgumentError(
                f"{first_name!r} and {name!r} are one variable in the template, and were saved "
                "with different values"
            )
        return first

    def _match_leaf(self, template: Any, stored: Any, name: str) -> Callable[[], Any]:
        _tree.refuse_hidden_arrays(template, name)
        if _tree.is_code(template):
            self._unexpected += [] if stored is None else [name]
            return lambda: template
        if isinstance(template, bool | int | float | str) and not _is_one_value(stored):
            raise _mismatch(name, _described(stored), repr(template))
        if not isinstance(template, jax.Array | jax.ShapeDtypeStruct | np.ndarray):
            return functools.partial(self._load, stored, None)
        if not isinstance(stored, TensorInfo):
            value = _number_as(template, self._load(stored, "numpy"), name)
            return lambda: value
        info = _checked(stored, template, name)
        if isinstance(template, np.ndarray):
            return functools.partial(self._load, info, "numpy")
        if not _jax.can_hold(np.dtype(info.dtype)):
            raise UnsupportedError(f"{name!r} is {info.dtype}, which needs jax_enable_x64")
        self._arrays.append(_Array(info, _sharding_of(template)))
        return functools.partial(self._loaded.__getitem__, len(self._arrays) - 1)

    def _load(self, outline: Any, framework: LibraryName) -> Any:
        tree = tree_of(outline)
        infos = map(TensorInfo._make, tree.tensors())
        # What was NumPy's stays so, and PyTorch's becomes JAX's.
        kinds = [i if i.kind == "numpy.ndarray" else i._replace(kind=_jax.KIND) for i in infos]
        return load_tree(self.snap._open(), tree, framework, infos=kinds)


def _is_orbax_variable(held: dict[Any, Any] | None, children: dict[Any, Any]) -> bool:
    """The variable's own value may be such a dict too."""
    return list(held or ()) == ["value"] and _tree.split(children.get("value")) is None


def _other_form(key: Any, stored: Container[Any]) -> Any:
    """A key as an outline has it, or else as text."""
    with contextlib.suppress(UnsupportedError):
        (encoded,) = outline_of_tree(_core.Tree.of({key: None}, Adapter()))
        if encoded in stored:
            return encoded
    return str(key)


def _are_equal(first: Any, other: Any) -> bool:
    if isinstance(first, jax.Array) and _jax.is_key(first):
        return bool((first == other).all())
    return bool(jax.numpy.array_equal(first, other, equal_nan=True))


def _is_one_value(stored: Any) -> bool:
    if isinstance(stored, TensorInfo):
        return not stored.shape
    return stored is not None and children_of(stored) is None


def _described(value: Any) -> str:
    """A template's leaf, a stored one, or what has been loaded from that."""
    if value is None or isinstance(value, bool | int | float | np.number):
        return repr(value)
    if hasattr(value, "shape"):
        return f"{value.dtype} {list(value.shape)}"
    return f"a {type(value).__name__}"


def _mismatch(name: str, saved: str, wanted: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{name!r} was saved as {saved}, and the template has {wanted}; nothing was restored"
    )


def _checked(info: TensorInfo, template: Any, name: str) -> TensorInfo:
    """With the attributes that the template asks for."""
    like, key_type = template, None
    if _jax.is_key(template):
        like = jax.eval_shape(jax.random.key_data, template)
        key_type = _jax.key_type_of(template.dtype)
    saved_type = info.attributes.get(_jax.KEY_TYPE)
    # A tensor that has passed through another library has lost its type of key.
    types_differ = saved_type != key_type and (saved_type or info.kind == _jax.KIND)
    if types_differ or (info.dtype, info.shape) != (np.dtype(like.dtype).name, tuple(like.shape)):
        held = f"a {saved_type} key of " if saved_type else ""
        raise _mismatch(name, held + _described(info), _described(template))
    return info._replace(attributes={_jax.KEY_TYPE: key_type}) if key_type else info


def _number_as(template: Any, value: Any, name: str) -> Any:
    """A count may be a number of Python at first, and an array after a step."""
    is_number = isinstance(value, bool | int | float | np.number) and not template.shape
    if not is_number or _jax.is_key(template) or not _fits(value, np.dtype(template.dtype)):
        raise _mismatch(name, _described(value), _described(template))
    array = np.asarray(value, template.dtype)
    if isinstance(template, np.ndarray):
        return array
    if (sharding := _sharding_of(template)) is None:
        return jax.device_put(value if template.weak_type else array)
    return jax.make_array_from_callback((), sharding, lambda _: array)


def _fits(value: Any, dtype: np.dtype[Any]) -> bool:
    if not np.issubdtype(dtype, np.integer):
        return dtype.kind != "b" or isinstance(value, bool)
    limits = np.iinfo(dtype)
    return isinstance(value, int | np.integer) and limits.min <= int(value) <= limits.max


def _plan_shards(plan: LoadPlan, array: _Array) -> dict[Any, Any]:
    """By device, the memory that its shard is read into. Replicas share theirs."""
    info, sharding = array
    whole = {None: (slice(None),) * len(info.shape)}
    try:
        indices = sharding.addressable_devices_indices_map(info.shape) if sharding else whole
    except ValueError as error:
        raise InvalidArgumentError(f"{info.name!r} cannot be sharded so: {error}") from None
    by_box: dict[tuple[range, ...], Any] = {}
    shards = {}
    for device, index in indices.items():
        box = tuple(range(length)[part] for length, part in zip(info.shape, index, strict=True))
        if box not in by_box:
            lengths = list(map(len, box))
            by_box[box], _ = _jax.LIBRARY.allocate(info, lengths, dense_strides(lengths))
            if 0 not in lengths:
                plan.add_box(info, [each.start for each in box], lengths, by_box[box])
        shards[device] = by_box[box]
    return shards


def _assembled(array: _Array, shards: dict[Any, Any]) -> Any:
    info, sharding = array
    if sharding is None:
        return _jax.with_stored_type(jax.device_put(shards[None]), info)
    placed = [
        jax.device_put(
            shard, jax.sharding.SingleDeviceSharding(device, memory_kind=sharding.memory_kind)
        )
        for device, shard in shards.items()
    ]
    dtype = _jax.LIBRARY.dtype_of(info)
    whole = jax.make_array_from_single_device_arrays(info.shape, sharding, placed, dtype=dtype)
    return _jax.with_stored_type(whole, info)
