"""Runs blocking work without holding up the event loop, or another principal's calls.

Each principal has a few threads of its own. So work that can block without limit, such as a write
to a terminal, belongs in `asyncio.to_thread` instead. docs/measurements.md gives the gain of trying
work on the loop first.
"""

import asyncio
import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from twogate.telemetry.slots import SLOT
from twogate_audit.event_loop import SlowStep, run_on_loop

T = TypeVar("T")
Args = TypeVarTuple("Args")

_THREADS_EACH = 6


async def at_once_or_in_thread(work: Callable[[*Args], T], *args: *Args) -> T:
    """Run work on the event loop, and start it again in a thread if it calls `before_slow_step`.

    The work must be safe to repeat up to that point.
    """
    try:
        return run_on_loop(work, *args)
    except SlowStep:
        pass
    return await in_thread(work, *args)


async def without_cancelling(work: Callable[[*Args], T], *args: *Args) -> T:
    """Like `at_once_or_in_thread`, but a cancellation takes effect only at the next `await`."""
    try:
        return run_on_loop(work, *args)
    except SlowStep:
        pass
    future, task, is_cancelled = in_thread(work, *args), asyncio.current_task(), False
    assert task is not None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            task.uncancel()
            is_cancelled = True
    if is_cancelled:
        task.cancel()
    return future.result()


def cancel_later() -> None:
    """Put off a cancellation that has just been caught, until the task's next `await`."""
    task = asyncio.current_task()
    assert task is not None
    task.uncancel()
    task.cancel()


def in_thread(work: Callable[[*Args], T], *args: *Args) -> asyncio.Future[T]:
    """Run work in one of the current principal's threads, with the caller's context variables."""
    context = contextvars.copy_context()
    pool, loop = _pool_of(current_principal()), asyncio.get_running_loop()
    return loop.run_in_executor(pool, lambda: context.run(work, *args))


def current_principal() -> str:
    """Return whose request this task serves. Outside `twogate serve`, all callers count as one."""
    return slot.principal if (slot := SLOT.get()) else ""


@functools.lru_cache(maxsize=64)
def _pool_of(principal: str) -> ThreadPoolExecutor:
    """Return a principal's pool. One that leaves the cache finishes its work, and then ends."""
    return ThreadPoolExecutor(_THREADS_EACH, "twogate-work")


async def to_its_end(task: asyncio.Task[None]) -> None:
    """Wait for a task. If the waiting one is cancelled, it still waits, and then raises."""
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.shield(task)
        raise
