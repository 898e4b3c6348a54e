"""Most commands are read in less time than a thread takes to wake, so that is tried first."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_is_hurried = ContextVar("is_hurried", default=False)


class _SlowError(Exception):
    pass


def before_slow_step() -> None:
    """Gives up an attempt that is holding up the event loop."""
    if _is_hurried.get():
        raise _SlowError


async def at_once_or_in_thread(work: Callable[[], T]) -> T:
    """`work` has no effects, since it may be begun twice."""
    usual = _is_hurried.set(True)
    try:
        return work()
    except _SlowError:
        pass
    finally:
        _is_hurried.reset(usual)
    return await asyncio.to_thread(work)
