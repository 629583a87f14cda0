"""FlatShard, which stands for a whole tensor that FSDP1 or DeepSpeed has flattened and cut up."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._errors import UnsupportedError

_aten = torch.ops.aten


def boxes_in(shape: Sequence[int], start: int, stop: int) -> Iterator[tuple[list[int], list[int]]]:
    """The offsets and lengths of the boxes that make up a run of row-major items, in order."""
    if start == stop:
        return
    if not shape:
        yield [], []
        return
    row = math.prod(shape[1:])
    first, last = -(-start // row), stop // row

    def in_row(at: int, begin: int, end: int) -> Iterator[tuple[list[int], list[int]]]:
        for offset, lengths in boxes_in(shape[1:], begin - at * row, end - at * row):
            yield [at, *offset], [1, *lengths]

    if first > last:
        yield from in_row(last, start, stop)
        return
    yield from in_row(first - 1, start, first * row)
    if first < last:
        yield [first] + [0] * (len(shape) - 1), [last - first, *shape[1:]]
    yield from in_row(last, last * row, stop)


@functools.lru_cache(maxsize=4096)
def _known_boxes(shape: torch.Size, start: int, stop: int) -> list[tuple[list[int], list[int]]]:
    """A run saves the same parts again and again."""
    return list(boxes_in(shape, start, stop))


class FlatShard(torch.Tensor):
    """It has the whole tensor's shape, and this rank's run of its row-major items. It can be
    saved, filled and copied, and takes part in no other operation.
    """

    items: torch.Tensor
    start: int
    holders: tuple[int, ...]
    """The ranks whose runs make up one copy."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(
        cls: Any,
        shape: Sequence[int],
        start: int,
        items: torch.Tensor,
        holders: tuple[int, ...],
        requires_grad: bool = False,
    ) -> "FlatShard":
        shard: FlatShard = torch.Tensor._make_wrapper_subclass(
            cls, shape, dtype=items.dtype, device=items.device, requires_grad=requires_grad
        )
        shard.items, shard.start, shard.holders = items, start, holders
        return shard

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<items {self.start} to {self.start + len(self.items)} of {list(self.shape)}>"

    def as_parameter(self) -> "FlatShard":
        self._is_param = True
        return self

    def with_items(self, items: torch.Tensor) -> "FlatShard":
        return FlatShard(self.shape, self.start, items, self.holders)

    def boxes(self) -> Iterator[tuple[Sequence[int], torch.Tensor]]:
        """Each box's offset, and a view of its items."""
        items, done = self.items, 0
        for offset, lengths in _known_boxes(self.shape, self.start, self.start + items.numel()):
            size = math.prod(lengths)
            run = items if size == items.numel() else items[done : done + size]
            yield offset, run.view(lengths)
            done += size

    def _take(self, source: torch.Tensor) -> None:
        if not isinstance(source, FlatShard):
            self.items.copy_(source.reshape(-1)[self.start : self.start + len(self.items)])
        elif (source.start, len(source.items)) == (self.start, len(self.items)):
            self.items.copy_(source.items)
        else:
            raise UnsupportedError("two tensors that are partitioned differently cannot be copied")

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        shard = args[0]
        if isinstance(shard, FlatShard):
            if func in (_aten.detach.default, _aten.alias.default):
                return shard.with_items(shard.items)
            if func is _aten.clone.default:
                return shard.with_items(shard.items.clone())
            if func is _aten.copy_.default:
                shard._take(args[1])
                return shard
        raise UnsupportedError(
            f"a hook applies {func} to a tensor of which this rank has only a flat part"
        )
