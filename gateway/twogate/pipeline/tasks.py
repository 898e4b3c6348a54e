"""Each call runs in a task of its own, so that a cancelled one can still be ended and recorded."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from twogate.model import Result
from twogate.telemetry.monitors import note_result

T = TypeVar("T")


class Tasks:
    """The calls that are under way."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._is_stopping = False

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """A caller that is cancelled goes at once. The work is cancelled too, and ends itself."""
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.cancel()
            raise

    def cut_short(self) -> int:
        """Cancel the calls under way, and say how many. Each still leaves its record."""
        self._is_stopping = True
        return self._cancel()

    @property
    def canceller(self) -> str:
        """Who cancelled a call, in words for its result."""
        return "the gateway, which is stopping," if self._is_stopping else "the caller"

    def after_cancelling(self, result: Result) -> Result:
        """The result of a cancelled call, if its caller still waits for one. If not, it raises."""
        note_result(result)
        if not self._is_stopping:
            raise asyncio.CancelledError
        return result

    async def aclose(self) -> None:
        self._cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _cancel(self) -> int:
        return sum(task.cancel() for task in self._running if not task.cancelling())
