"""Long work runs in threads of its caller's own, so that it holds up no other principal."""

import asyncio
import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from twogate.telemetry.slots import SLOT
from twogate_audit.event_loop import SlowStep, hurried

T = TypeVar("T")
Args = TypeVarTuple("Args")

_THREADS_EACH = 6


async def at_once_or_in_thread(work: Callable[[*Args], T], *args: *Args) -> T:
    """`work` has no effects, since it is begun again if it calls `before_slow_step`."""
    try:
        return hurried(work, *args)
    except SlowStep:
        pass
    return await in_thread(work, *args)


async def without_cancelling(work: Callable[[*Args], T], *args: *Args) -> T:
    """As `at_once_or_in_thread`. A cancellation takes effect at the next `await` after this."""
    try:
        return hurried(work, *args)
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


def in_thread(work: Callable[[*Args], T], *args: *Args) -> asyncio.Future[T]:
    context = contextvars.copy_context()
    pool, loop = _pool_of(current_principal()), asyncio.get_running_loop()
    return loop.run_in_executor(pool, lambda: context.run(work, *args))


def current_principal() -> str:
    """Whose request this task serves. Outside `twogate serve`, all callers count as one."""
    return slot.principal if (slot := SLOT.get()) else ""


@functools.lru_cache(maxsize=64)
def _pool_of(principal: str) -> ThreadPoolExecutor:
    """One that drops out of the cache finishes its work, and its threads then end."""
    return ThreadPoolExecutor(_THREADS_EACH, "twogate-work")
