"""A weight that is read only when its values are used, and only as far as they are.

A model's `load_weights` narrows each weight to its rank's part, and then copies that part. A
LazyWeight follows such views on the meta device, and reads the smallest box around the last.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from .._layout import dense_strides

_HOST = torch.device("cpu")

Box: TypeAlias = tuple[tuple[int, int], ...]
"""The start and stop along each dimension."""


class Placement(NamedTuple):
    """A box that holds a view, and where the view lies in a row-major copy of that box."""

    box: Box
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int = 0

    def view_in(self, copy: torch.Tensor) -> torch.Tensor:
        dense = copy.contiguous()
        return dense.as_strided(self.shape, self.strides, dense.storage_offset() + self.offset)


def place(view: torch.Tensor, shape: Sequence[int]) -> Placement:
    """`view` is of a row-major tensor of that shape, and has some items."""
    offset, dense = int(view.storage_offset()), dense_strides(shape)
    whole = Placement(tuple((0, length) for length in shape), view.shape, view.stride(), offset)
    starts = [offset // stride % length for stride, length in zip(dense, shape, strict=True)]
    lengths = [1] * len(shape)
    moves: list[tuple[int, int] | None] = []
    for length, stride in zip(view.shape, view.stride(), strict=True):
        if length == 1 or stride == 0:
            moves.append(None)
            continue
        dim = next(dim for dim, each in enumerate(dense) if each <= stride)
        step, rest = divmod(stride, dense[dim])
        lengths[dim] += (length - 1) * step
        if rest or starts[dim] + lengths[dim] > shape[dim]:
            return whole
        moves.append((dim, step))
    inner = dense_strides(lengths)
    box = tuple((start, start + length) for start, length in zip(starts, lengths, strict=True))
    return Placement(box, view.shape, [inner[move[0]] * move[1] if move else 0 for move in moves])


class _Source:
    """What all the views of one weight share."""

    def __init__(self, form: torch.Tensor, read: Callable[[Box], torch.Tensor]) -> None:
        self.form = form
        self._read = read
        self._own: torch.Tensor | None = None
        """A copy of the whole weight, once any view has been written to."""

    def values_of(self, view: torch.Tensor, *, to_write: bool = False) -> torch.Tensor:
        if view.numel() == 0:
            return torch.empty_like(view, device="cpu")
        if to_write and self._own is None:
            self._own = self.values_of(self.form).clone(memory_format=torch.contiguous_format)
        if self._own is not None:
            return self._own.as_strided(view.shape, view.stride(), view.storage_offset())
        placement = place(view, self.form.shape)
        return placement.view_in(self._read(placement.box))


class LazyWeight(torch.Tensor):
    """It never writes to what `read` returns."""

    _source: _Source
    _view: torch.Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def of(
        cls, shape: Sequence[int], dtype: torch.dtype, read: Callable[[Box], torch.Tensor]
    ) -> torch.Tensor:
        form = torch.empty(shape, dtype=dtype, device="meta")
        return cls._over(_Source(form, read), form)

    @classmethod
    def _over(cls, source: _Source, view: torch.Tensor) -> torch.Tensor:
        lazy: Any = torch.Tensor._make_wrapper_subclass(
            cls, view.shape, view.stride(), view.storage_offset(), dtype=view.dtype, device=_HOST
        )
        lazy._source, lazy._view = source, view
        return lazy  # type: ignore[no-any-return]

    def _values(self, *, to_write: bool = False) -> torch.Tensor:
        return self._source.values_of(self._view, to_write=to_write)

    def numpy(self, *, force: bool = False) -> Any:
        return self._values(to_write=True).numpy()

    def tolist(self) -> Any:
        return self._values().tolist()

    def data_ptr(self) -> int:
        return self._values(to_write=True).data_ptr()

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # In inference mode, an operation that may or may not copy arrives whole.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        first: Any = args[0] if args else None
        if func.is_view and isinstance(first, cls) and func not in _REINTERPRETING:
            views = func(first._view, *args[1:], **kwargs)
            return tree_map_only(torch.Tensor, lambda view: cls._over(first._source, view), views)
        if func is torch.ops.aten.copy_.default and first.is_meta:
            return first  # vLLM first tries each weight on the meta device, to count its items.
        if torch.Tag.inplace_view in func.tags:
            raise NotImplementedError(f"{func} cannot change the shape of a stored weight")

        names = (argument.name for argument in func._schema.arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        aliased = [given.get(each.name) for each in func._schema.arguments if each.alias_info]
        shared = set(map(id, tree_leaves(aliased)))
        plain_args, plain_kwargs = tree_map_only(
            cls, lambda lazy: lazy._values(to_write=id(lazy) in shared), (args, kwargs)
        )
        return func(*plain_args, **plain_kwargs)


_REINTERPRETING = (
    torch.ops.aten.view.dtype,
    torch.ops.aten.view_as_real.default,
    torch.ops.aten.view_as_complex.default,
    torch.ops.aten._conj.default,
    torch.ops.aten._neg_view.default,
)
"""These views do not show the weight's own items, so they get a copy of it to lie in."""
