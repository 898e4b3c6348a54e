"""Lets code that is about to take long leave the event loop.

Most work takes less time than a thread needs to wake, so it is first tried on the loop. Code calls
`before_slow_step` ahead of anything slow. On the loop that aborts the attempt, and the caller
starts the work again in a thread. See `twogate.threads`.
"""

import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")


class _Thread(threading.local):
    is_on_loop = False


_thread = _Thread()


class SlowStep(BaseException):
    """Aborts an attempt on the event loop. It is no failure, so `except Exception` lets it pass."""


def before_slow_step() -> None:
    """Raise `SlowStep` if called under `run_on_loop`, and otherwise do nothing."""
    if _thread.is_on_loop:
        raise SlowStep


def is_on_loop() -> bool:
    """Return whether `before_slow_step` would raise, so that finding out its need can be spared."""
    return _thread.is_on_loop


def run_on_loop(work: Callable[[*Args], T], *args: *Args) -> T:
    """Return the work's result, or raise `SlowStep` if it comes to a slow step."""
    usual, _thread.is_on_loop = _thread.is_on_loop, True
    try:
        return work(*args)
    finally:
        _thread.is_on_loop = usual
