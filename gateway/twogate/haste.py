"""Long work runs in threads of its caller's own, so that it holds up no other principal."""

import asyncio
import contextvars
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from twogate.telemetry.slots import SLOT
from twogate_audit.haste import SlowStep, hurried

T = TypeVar("T")
Args = TypeVarTuple("Args")

_THREADS_EACH = 4
_pools = weakref.WeakValueDictionary[str, ThreadPoolExecutor]()


async def at_once_or_in_thread(work: Callable[[*Args], T], *args: *Args) -> T:
    """`work` has no effects, since it is begun again if it calls `before_slow_step`."""
    try:
        return hurried(lambda: work(*args))
    except SlowStep:
        pass
    return await in_thread(work, *args)


async def without_cancelling(work: Callable[[*Args], T], *args: *Args) -> T:
    """As `at_once_or_in_thread`. A cancellation takes effect at the next `await` after this."""
    try:
        return hurried(lambda: work(*args))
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
    principal = slot.principal if (slot := SLOT.get()) else ""
    if (pool := _pools.get(principal)) is None:
        pool = _pools[principal] = ThreadPoolExecutor(_THREADS_EACH, "twogate-work")
    context = contextvars.copy_context()

    def run(_: ThreadPoolExecutor) -> T:
        return context.run(work, *args)

    # Its work keeps the pool alive, and its threads end with it.
    return asyncio.get_running_loop().run_in_executor(pool, run, pool)
