"""Parameters that a framework keeps in flat buffers, and a view of their module with each whole.

Nothing here gathers a tensor, or makes any other collective.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from ..arrays._torch_flat import FlatShard
from ._group import rank_in_the_job


class Piece(NamedTuple):
    """What a partition has of one parameter, which may be nothing."""

    parameter: torch.Tensor
    """As its module's contents have it."""
    start: int
    """In the parameter's row-major items."""
    offset: int
    """In the partition."""
    length: int

    def cut_from(self, flat: torch.Tensor) -> torch.Tensor:
        return flat.detach().view(-1)[self.offset : self.offset + self.length]


class Partition(NamedTuple):
    """A tensor that an optimizer steps in place of some parameters."""

    key: torch.Tensor
    """The tensor, by which the optimizer keeps its state."""
    shape: tuple[int, ...]
    """That of its moments."""
    pieces: list[Piece]
    holders: tuple[int, ...]

    def shard_of(self, piece: Piece, flat: torch.Tensor) -> FlatShard:
        """`flat` is laid out as the partition is."""
        return FlatShard(piece.parameter.shape, piece.start, piece.cut_from(flat), self.holders)


def piece_of(parameter: torch.Tensor, at: int, window: range) -> Piece:
    """For a parameter that lies `at` some item of a buffer, of which a partition has `window`."""
    begin, end = max(at, window.start), min(at + parameter.numel(), window.stop)
    if begin >= end:
        return Piece(parameter, 0, 0, 0)
    return Piece(parameter, begin - at, begin - window.start, end - begin)


def only_this_rank() -> tuple[int, ...]:
    return (rank_in_the_job(),)


def unpartitioned(key: torch.Tensor, parameter: torch.Tensor) -> Partition:
    whole = Piece(parameter, 0, 0, parameter.numel())
    return Partition(key, tuple(key.shape), [whole], only_this_rank())


class WholeView:
    """While it is `applied`, a module has no wrappers of FSDP1 or DeepSpeed, whose hooks would
    gather its parameters, and it has a FlatShard for each parameter that is partitioned.
    """

    def __init__(self) -> None:
        self.stand_ins: dict[int, torch.Tensor] = {}
        """By the id of a partitioned parameter, its FlatShard."""
        self.partitions: dict[int, Partition] = {}
        """By their keys' ids, those that a plain optimizer may step."""
        self.engines: list[Any] = []
        self.before_filling: list[Callable[[], object]] = []
        """Each drops gathered copies, which would outlast the values that they were made from."""
        self._members: dict[tuple[nn.Module, str], dict[str, Any]] = {}
        self.ranks_of = functools.cache(lambda group: tuple(dist.get_process_group_ranks(group)))

    def members(self, owner: nn.Module, kind: str) -> dict[str, Any]:
        """What the view has for the owner's `_modules` or `_parameters`, to be changed."""
        if (owner, kind) not in self._members:
            self._members[owner, kind] = dict(vars(owner)[kind].items())
        return self._members[owner, kind]

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        usual = {(owner, kind): vars(owner)[kind] for owner, kind in self._members}
        try:
            for (owner, kind), members in self._members.items():
                vars(owner)[kind] = members
            yield
        finally:
            for (owner, kind), members in usual.items():
                vars(owner)[kind] = members

    def get_ready_to_fill(self) -> None:
        for step in self.before_filling:
            step()
