"""Work is first tried on the event loop, since most takes less time than a thread needs to wake.

Code that is about to take long says so here. Whoever made the attempt then begins it again in a
thread.
"""

import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")


class _Thread(threading.local):
    is_hurried = False


_thread = _Thread()


class SlowStep(BaseException):
    """It is no failure, so code that handles any `Exception` must let it pass."""


def before_slow_step() -> None:
    """Gives up an attempt that is holding up the event loop."""
    if _thread.is_hurried:
        raise SlowStep


def hurried(work: Callable[[*Args], T], *args: *Args) -> T:
    """Raises `SlowStep` if the work comes to one."""
    usual, _thread.is_hurried = _thread.is_hurried, True
    try:
        return work(*args)
    finally:
        _thread.is_hurried = usual
