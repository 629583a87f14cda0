"""The names that a run's snapshot has beside its objects', and the record of what was saved."""

import itertools
from collections.abc import Iterator
from typing import Any

from ._errors import InvalidArgumentError, NotFoundError, list_some
from ._snapshot import Snapshot

GRADIENTS = "grad"
RANDOM_STATE = "rng"
RECORD = "checkpointer"

MASTERS = "masters"
"""In an optimizer's state: by name, the weights that it keeps in more precision than the module."""

# In the record.
GROUPS = "groups"
"""In a rank's record: by the name of an optimizer, the first parameter of each of its groups."""
KINDS = "kinds"
"""By name, what each object was."""
NON_PERSISTENT = "non_persistent"
"""The names of the buffers that no state_dict has."""
NOT_EXPORTED = "not_exported"
"""The attachments that are the run's, and not the model's."""
RANKS = "ranks"
"""By rank, its whole state, with None for each module and optimizer that is as at the root."""
OWN = "own"
"""In a rank's record: the modules and optimizers that are not as at the root."""
SHARDED_LIKE = "sharded_like"
"""By the name of a sharded tensor in some object's state, a parameter that was spread as it was."""
UNEQUAL = "unequal"
"""The names of the parameters and moments that differed between ranks. The root has None there.
It also names any object of which the root has only some ranks' parts."""


def own_name(rank: int, name: str) -> str:
    return f"{RECORD}/{RANKS}/{rank}/{name}"


def usual_name(name: str) -> str:
    """Undoes `own_name`."""
    return name.split("/", 3)[3] if name.startswith(f"{RECORD}/{RANKS}/") else name


def recorded(snap: Snapshot, key: str) -> Any:
    """None if the record lacks it, or there is no record."""
    try:
        return snap.load(root=f"{RECORD}/{key}")
    except NotFoundError:
        return None


def refuse_unequal(snap: Snapshot, roots: set[str], advice: str) -> None:
    """Raises if anything at or below one of `roots` differed between the ranks."""
    names = [
        name
        for name in recorded(snap, UNEQUAL) or ()
        if "" in roots or not roots.isdisjoint(paths_to(name))
    ]
    if names:
        raise InvalidArgumentError(
            f"{list_some(names)} differed between the ranks that saved snapshot {snap.info.id}, "
            f"so no one value is right; {advice}"
        )


def paths_to(name: str) -> Iterator[str]:
    """The names of the nodes from the root down to this one."""
    return itertools.accumulate(name.split("/"), "{}/{}".format)
