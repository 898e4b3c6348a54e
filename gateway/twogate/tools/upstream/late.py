"""Tries again to list a server that did not start, in case it comes up late."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from twogate.errors import GatewayError
from twogate.tools.upstream.link import refusal_behind

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
_LONGEST_FOR_A_PROCESS = 300.0
_PATIENCE = 2.0
"""Seconds for which a try holds up a list of tools. One that takes longer goes on by itself."""


class LateServer:
    """The tries to list one server. `attempt` raises GatewayError until one works."""

    def __init__(
        self, attempt: Callable[[], Awaitable[None]], failure: GatewayError, *, is_process: bool
    ) -> None:
        self._attempt, self._is_process = attempt, is_process
        self._wanted, self._ended = asyncio.Event(), asyncio.Event()
        self._began: float | None = None
        self._failed(failure)

    async def keep_trying(self) -> None:
        """Try after ever longer pauses, or when hurried, until a try works."""
        pause = _FIRST_PAUSE
        while True:
            await asyncio.sleep(self._not_before - time.monotonic())
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), pause)
            self._began = time.monotonic()
            try:
                return await self._attempt()
            except GatewayError as error:
                self._failed(error)
            finally:
                self._ended.set()
            self._began, self._wanted, self._ended = None, asyncio.Event(), asyncio.Event()
            pause = min(pause * 2, _LONGEST_FOR_A_PROCESS if self._is_process else _LONGEST_PAUSE)

    async def hurry(self) -> None:
        """Have the next try made now if it may be, and wait a little for it."""
        now = time.monotonic()
        self._wanted.set()
        if now >= self._not_before:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), (self._began or now) + _PATIENCE - now)

    def _failed(self, failure: GatewayError) -> None:
        asked = refusal.retry_after if (refusal := refusal_behind(failure)) else None
        self._not_before = time.monotonic() + (asked or (_FIRST_PAUSE if self._is_process else 0))
