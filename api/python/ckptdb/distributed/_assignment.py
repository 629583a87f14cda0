"""Which rank writes which tensor of a distributed save, and under which name.

Ranks compare all the bytes of the tensors that they may have in common. Equal copies are written
once. Any other is kept under the name of the first rank that has it.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .._errors import InvalidArgumentError
from .._layout import spread
from .._run_record import own_name


class TensorSummary(NamedTuple):
    """What one rank has of a tensor."""

    holders: tuple[int, ...]
    """Tells one whole copy from another: the ranks that hold it between them."""
    form: tuple[str, tuple[int, ...]]
    digests: tuple[tuple[tuple[int, ...], bytes], ...]
    """By the offset of each shard. There are none if there can be no second copy."""
    is_learned: bool
    """A parameter or a moment, for which another rank's values are no substitute."""
    is_shared: bool
    """Whether it is in a shared object, where its name is enough to say what it is."""


class Assignment(NamedTuple):
    place: str
    """The tensor's name in the snapshot."""
    writes: bool


def assign(
    summaries: Sequence[dict[str, TensorSummary]],
) -> tuple[list[dict[str, Assignment]], list[str]]:
    """What each rank does with each of its tensors, and which learned ones differ."""
    held: dict[str, dict[int, TensorSummary]] = defaultdict(dict)
    for rank, of_rank in enumerate(summaries):
        for name, summary in of_rank.items():
            held[name][rank] = summary

    assignments: list[dict[str, Assignment]] = [{} for _ in summaries]
    unequal = []
    for name, by_rank in held.items():
        copies = defaultdict(list)
        for rank, summary in by_rank.items():
            copies[summary.holders].append(rank)
        is_learned = any(each.is_learned for each in by_rank.values())
        is_shared = all(each.is_shared for each in by_rank.values())
        for ranks in [list(by_rank)] if is_learned and is_shared else copies.values():
            _check_forms(name, {rank: by_rank[rank] for rank in ranks})

        alike = defaultdict(list)
        for ranks in copies.values():
            digests = frozenset(each for rank in ranks for each in by_rank[rank].digests)
            alike[by_rank[ranks[0]].form, digests].append(ranks)
        is_partial = not is_shared and len(by_rank) < len(summaries)
        differs = is_learned and (len(alike) > 1 or is_partial)
        unequal += [name] if differs else []
        gives_the_name = None if differs else min(by_rank) if is_shared else 0
        for equal in alike.values():
            first = equal[0][0]
            place = name if first == gives_the_name else own_name(first, name)
            writers = equal[spread(name, len(equal))]
            for ranks in equal:
                for rank in ranks:
                    assignments[rank][name] = Assignment(place, ranks is writers)
    return assignments, unequal


def _check_forms(name: str, by_rank: dict[int, TensorSummary]) -> None:
    firsts: dict[tuple[str, tuple[int, ...]], int] = {}
    for rank, summary in by_rank.items():
        firsts.setdefault(summary.form, rank)
    if len(firsts) > 1:
        forms = [f"{dtype} {list(shape)} on rank {rank}" for (dtype, shape), rank in firsts.items()]
        raise InvalidArgumentError(
            f"the ranks disagree on {name!r}, which is {forms[0]} and {forms[1]}; nothing was "
            "saved. Give tensors that are not one and the same their own names"
        )
