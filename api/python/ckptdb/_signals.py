"""Signals that ask a run to save and stop. The handler only notes one, since it may run in the
middle of an optimizer's step.
"""

import os
import signal
import threading
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any

from ._arguments import integer
from ._errors import InvalidArgumentError

_listeners: dict[int, list["weakref.ref[StopRequest]"]] = {}
_earlier_handlers: dict[int, Any] = {}
_not_passed_on: set[int] = set()
"""The signals that have come, and that their earlier handlers have not been told of."""

handled_by_parent: set[int] = set()
"""In a forked child, the signals on which its parent will save and stop."""


def _handle(number: int, frame: FrameType | None) -> None:
    if number in _not_passed_on and _earlier_handlers[number] is signal.default_int_handler:
        raise KeyboardInterrupt  # A second Ctrl-C does not wait for the step to end.
    listening = [request for each in _listeners.get(number, ()) if (request := each())]
    for request in listening:
        request.is_pending = True
    if listening:
        _not_passed_on.add(number)
    else:  # Every listener has been dropped, or closed on another thread.
        _give_back(number)
        signal.raise_signal(number)


def _give_back(number: int) -> None:
    earlier = _earlier_handlers.get(number)
    if signal.getsignal(number) is _handle:
        signal.signal(number, signal.SIG_DFL if earlier is None else earlier)
    _listeners.pop(number, None)


def _give_all_back() -> None:
    """A forked worker takes no steps, and would only be deaf to its parent's `terminate`."""
    handled_by_parent.update(_listeners)
    for number in list(_listeners):
        _give_back(number)


os.register_at_fork(after_in_child=_give_all_back)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class StopRequest:
    """One Checkpointer's side. Several may listen for one signal."""

    def __init__(self) -> None:
        self.is_pending = False
        self._numbers: set[int] = set()

    def listen(self, signals: Iterable[Any]) -> None:
        numbers = {integer("a signal", each) for each in signals}
        if wrong := numbers - (signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}):
            raise InvalidArgumentError(f"{wrong.pop()} is not a signal that can be caught")
        if not _is_main_thread():
            raise InvalidArgumentError("only the main thread can ask for signals")
        for number in numbers:
            if number not in self._numbers:
                _listeners.setdefault(number, []).append(weakref.ref(self))
            if (earlier := signal.getsignal(number)) is not _handle:
                _earlier_handlers[number] = earlier
                signal.signal(number, _handle)
        self._numbers |= numbers

    def finish(self) -> None:
        """Once every listener has saved, calls the earlier handler, which may end the process."""
        self.is_pending = False
        for number in self._numbers & _not_passed_on:
            requests = (each() for each in _listeners.get(number, ()))
            if not any(request is not None and request.is_pending for request in requests):
                _not_passed_on.discard(number)
                earlier = _earlier_handlers[number]
                if callable(earlier) and earlier is not signal.default_int_handler:
                    earlier(number, None)

    def close(self) -> None:
        for number in self._numbers & _listeners.keys():
            _listeners[number] = [each for each in _listeners[number] if each() not in (self, None)]
            if not _listeners[number] and _is_main_thread():
                _give_back(number)
        try:
            self.finish()
        finally:
            self._numbers.clear()
