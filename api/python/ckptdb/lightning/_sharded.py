"""Checkpoints under FSDP, DeepSpeed and ModelParallelStrategy, which ask no plug-in.

All ranks save and restore together, and no tensor is gathered.
"""

from typing import Any

from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
from lightning.pytorch.trainer.states import TrainerFn

from .._errors import InvalidArgumentError, NotFoundError, list_some
from .._run_record import RECORD
from .._snapshot import Snapshot
from ..distributed._group import Group
from ..torch._graph import ObjectGraph
from ..torch._restore import Restore
from ..torch._stored_run import StoredRun
from ..torch._training_state import TrainingState
from . import _hyperparameters
from ._layout import ENGINE, OPTIMIZERS, refuse_unless_whole

STRATEGIES = (FSDPStrategy, DeepSpeedStrategy, ModelParallelStrategy)


class ShardedCheckpoint:
    """What a strategy would gather for a checkpoint, as this rank's shards under whole names."""

    def __init__(self, strategy: Any, group: Group, *, weights_only: bool) -> None:
        self._optimizers = [] if weights_only else list(strategy.optimizers)
        # An engine would bring its optimizer along.
        is_bare = not self._optimizers and isinstance(strategy, DeepSpeedStrategy)
        objects = {"model": strategy.lightning_module if is_bare else strategy.model}
        graph = ObjectGraph(objects | ({OPTIMIZERS: self._optimizers} if self._optimizers else {}))
        self._state = TrainingState(
            graph, saves=0, rng=False, grads=False, world_size=group.count, all_buffers=False
        )

    def module_state(self) -> Any:
        return self._state.state_of("model")

    def optimizer_state(self, optimizer: Any) -> Any:
        return self._state.state_of(f"{OPTIMIZERS}/{self._optimizers.index(optimizer)}")

    def state_with(self, state: dict[str, Any], has_module: bool) -> TrainingState:
        """`state` is the checkpoint's, as its hooks have left it."""
        if taken := [key for key in (RECORD, ENGINE) if key in state] + ["model"] * (
            not has_module
        ):
            raise InvalidArgumentError(
                f"a sharded checkpoint needs its 'state_dict', and cannot have the key {taken[0]!r}"
            )
        rest = dict(state)
        self._state.replace("model", rest.pop("model"))
        if self._optimizers:
            states = rest.pop(OPTIMIZERS, [])
            if len(states) != len(self._optimizers):
                raise InvalidArgumentError(
                    f"a hook has removed some of the {OPTIMIZERS!r}; use save_weights_only instead"
                )
            for at, each in enumerate(states):
                self._state.replace(f"{OPTIMIZERS}/{at}", each)
        self._state.add_values(rest)
        return self._state


def restore(strategy: Any, group: Group, snap: Snapshot, path: Any) -> dict[str, Any]:
    """Fills the module, and the optimizers if it is to be fitted. Returns the rest."""
    if getattr(strategy, "load_full_weights", False):
        raise InvalidArgumentError(
            "this checkpoint loads at any stage; leave out load_full_weights"
        )
    module, stored = strategy.lightning_module, StoredRun(snap, group)
    refuse_unless_whole(stored.children(""), path)
    is_fitting = module.trainer.state.fn == TrainerFn.FITTING and stored.has(OPTIMIZERS)
    optimizers = list(strategy.optimizers) if is_fitting else []
    only = {"model", *(f"{OPTIMIZERS}/{at}" for at in range(len(optimizers)))}
    only |= {OPTIMIZERS, ENGINE} if optimizers and stored.has(ENGINE) else {OPTIMIZERS}
    graph = ObjectGraph(
        {"model": strategy.model} | ({OPTIMIZERS: optimizers} if optimizers else {})
    )
    done = Restore(stored, by_position=True)
    done.apply(graph, strict=module.strict_loading, only=only)
    spare = [name for name in done.unexpected if name.startswith(("model/", f"{OPTIMIZERS}/"))]
    if spare and module.strict_loading:
        raise NotFoundError(f"the module and its optimizers have no place for {list_some(spare)}")
    rest = {
        key: outline
        for key, outline in stored.outline("").items()
        if key not in ("model", OPTIMIZERS, ENGINE, RECORD)
    }
    return _hyperparameters.loaded(stored.load_outline(rest))
