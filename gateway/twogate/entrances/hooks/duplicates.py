"""Answers once where several of Twogate's hooks report one event."""

import asyncio
import hashlib
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

Answer = tuple[bytes, bytes]
_MOST = 128
_FRESH_FOR = 10.0
"""Seconds for which an answer serves the other hooks, if the agent runs them in turn."""


@dataclass
class _Report:
    digest: bytes
    hooks: set[str]
    answer: asyncio.Future[Answer | None]
    fresh_until: float = float("inf")


class Duplicates:
    def __init__(self) -> None:
        self._reports = deque[_Report](maxlen=_MOST)

    async def once(
        self, payload: bytes, hook: str, decide: Callable[[], Awaitable[Answer]]
    ) -> Answer:
        """Return another hook's answer, or else decide. A repeat from one hook is a new event."""
        digest, now = hashlib.sha256(payload).digest(), time.monotonic()
        same = (each for each in self._reports if each.digest == digest and now < each.fresh_until)
        if other := next((each for each in same if hook not in each.hooks), None):
            other.hooks.add(hook)
            if shared := await asyncio.shield(other.answer):
                return shared
        own = _Report(digest, {hook}, asyncio.get_running_loop().create_future())
        self._reports.append(own)
        answer = None
        try:
            answer = await decide()
        finally:
            own.answer.set_result(answer)
            own.fresh_until = time.monotonic() + _FRESH_FOR
        return answer
