"""Work is first tried on the event loop, since most takes less time than a thread needs to wake.

Code that is about to take long says so here. Whoever made the attempt then begins it again in a
thread.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_is_hurried = ContextVar("is_hurried", default=False)


class SlowStep(BaseException):
    """It is no failure, so code that handles any `Exception` must let it pass."""


def before_slow_step() -> None:
    """Gives up an attempt that is holding up the event loop."""
    if _is_hurried.get():
        raise SlowStep


def hurried(work: Callable[[], T]) -> T:
    """Raises `SlowStep` if the work comes to one."""
    usual = _is_hurried.set(True)
    try:
        return work()
    finally:
        _is_hurried.reset(usual)
