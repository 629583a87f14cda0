"""A restore: applying a snapshot, and deferring values that have no object yet.

All ranks check everything before any rank changes anything.
"""

import contextlib
import warnings
import weakref
from collections.abc import Container, Mapping
from typing import Any

from torch import nn
from torch.nn.modules import module as module_hooks
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from .._errors import NotFoundError, list_some
from ..distributed._choice import read_on_all
from ._graph import ObjectGraph
from ._restore_pass import RestorePass
from ._stored_run import StoredRun


class Restore:
    """One restore from one snapshot. It makes another pass as the graph grows, and uses each value
    once.
    """

    def __init__(
        self,
        stored: StoredRun,
        *,
        rng: bool = False,
        grads: bool = False,
        deferred: bool = False,
        by_position: bool = False,
    ) -> None:
        """With `by_position`, an optimizer may have been saved as its plain state_dict."""
        self.by_position = by_position
        self.held_elsewhere: set[str] = set()
        """The stored names that only other ranks have a place for."""
        self.stored = stored
        self.rng = rng
        self.grads = grads
        self.deferred = deferred
        self.used: set[str] = set()
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self.stored_names: dict[str, str] = {}
        """By its live name, what a parameter was called before a load hook renamed it."""
        self.is_first = True
        self.is_half_done = False
        """Whether a pass has begun to change the objects, and has not finished."""

    def apply(
        self, graph: ObjectGraph, *, strict: bool, only: Container[str] | None = None
    ) -> None:
        """`only` names the nodes to restore, where the others just give parameters their names.

        The first call is made by all ranks, and if the snapshot does not fit on one, or is damaged
        where one would read it, none changes.
        """
        with contextlib.ExitStack() as undo:
            current = RestorePass(self, graph, only, undo)

            def check() -> None:
                current.unexpected = [n for n in current.unexpected if n not in self.held_elsewhere]
                self._check(current, strict=strict, is_whole=only is None)
                if self.is_first:
                    current.check_pages()

            if self.is_first:
                read_on_all(group := self.stored.group, current.prepare)
                self.held_elsewhere = group.coordinate(current.claims, _held_elsewhere)
                read_on_all(group, check)
            else:
                current.prepare()
                check()
            undo.pop_all()
        is_first, self.is_first = self.is_first, False
        self.used |= current.used
        self.missing, self.unexpected = current.missing, current.unexpected
        self.is_half_done = True
        current.run()
        self.is_half_done = False
        if strict and current.refused:
            raise NotFoundError(
                f"the module's own loader did not take {list_some(current.refused)} from snapshot "
                f"{self.stored.snap.info.id}; the rest was restored"
            )
        if self.stored.has_other_world_size and is_first:
            names = current.not_restored
            left = f", so {list_some(names)} were not restored" if names else ""
            warnings.warn(
                f"snapshot {self.stored.snap.info.id} was saved with a world size of "
                f"{self.stored.world_size}, which is now {self.stored.group.count}{left}; "
                "any other value is that of rank 0",
                stacklevel=4,
            )

    def _check(self, current: RestorePass, *, strict: bool, is_whole: bool) -> None:
        problems = [f"lacks {list_some(current.missing)}"] if current.missing else []
        if current.unexpected and not self.deferred and is_whole:
            problems.append(f"has {list_some(current.unexpected)}, for which there is no place")
        found = f"snapshot {self.stored.snap.info.id} {', and '.join(problems)}"
        if self.is_first and not self.deferred and current.matches_nothing:
            raise NotFoundError(f"{found}; the names do not match at all, so nothing was restored")
        if strict and problems:
            advice = ", but strict=False restores the rest" if is_whole else ""
            raise NotFoundError(f"{found}; nothing was restored{advice}")


def _held_elsewhere(claims: list[tuple[set[str], set[str]]]) -> list[set[str]]:
    taken = set().union(*(each for each, _ in claims))
    return [spare & taken for _, spare in claims]


def _remove(handles: list[RemovableHandle]) -> None:
    for handle in handles:
        handle.remove()


class DeferredRestore:
    """Gives waiting values to objects that appear after a restore, before they are first used.

    PyTorch's global hooks are in place only while some value waits, and this object lives.
    """

    def __init__(self, restore: Restore, objects: Mapping[Any, Any]) -> None:
        self._restore = restore
        self._objects = objects
        self._seen: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._is_busy = False
        # What was filled as it was registered, which its module may go on to initialise.
        self._early: list[tuple[nn.Parameter, int, set[str]]] = []

        own = weakref.proxy(self)
        handles = [
            module_hooks.register_module_forward_pre_hook(lambda module, _: own._on_call(module)),
            module_hooks.register_module_parameter_registration_hook(
                lambda module, name, parameter: own._on_parameter(module, name, parameter)
            ),
            register_optimizer_step_pre_hook(lambda *_: own.apply_deferred()),
        ]
        self.stop = weakref.finalize(self, _remove, handles)

    def apply_deferred(self) -> None:
        for parameter, version, names in self._early:
            if parameter._version != version:
                self._restore.used -= names
        self._early = []
        self._apply()
        if not self._restore.unexpected:
            self.stop()

    def _apply(self) -> None:
        if self._is_busy or not self.stop.alive:
            return
        self._is_busy = True
        try:
            self._restore.apply(ObjectGraph(self._objects), strict=False)
        finally:
            self._is_busy = False

    def _on_call(self, module: nn.Module) -> None:
        if self._early or module not in self._seen:
            self._seen.update(module.modules())
            self.apply_deferred()

    def _on_parameter(self, module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        """One that a forward pass makes is used before any other hook could run."""
        if module in self._seen and not nn.parameter.is_lazy(parameter):
            module._parameters[name] = parameter
            before = set(self._restore.used)
            self._apply()
            self._early.append((parameter, parameter._version, self._restore.used - before))
