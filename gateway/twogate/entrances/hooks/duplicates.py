"""Gives one answer to an event that both the project's hook and the user's own report."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable

_Answer = tuple[bytes, bytes]
_MOST_KEPT = 128


class Duplicates:
    """Pairs the two reports of an event by their bytes, which an agent gives alike to each hook."""

    def __init__(self) -> None:
        self._unpaired: dict[tuple[bytes, bool], asyncio.Future[_Answer | None]] = {}

    async def once(
        self, payload: bytes, from_home: bool, decide: Callable[[], Awaitable[_Answer]]
    ) -> _Answer:
        """Return the other hook's answer, or else decide. One hook twice means a new event."""
        digest = hashlib.sha256(payload).digest()
        other = self._unpaired.pop((digest, not from_home), None)
        if other and (answer := await asyncio.shield(other)):
            return answer
        own = self._unpaired[digest, from_home] = asyncio.get_running_loop().create_future()
        if len(self._unpaired) > _MOST_KEPT:
            del self._unpaired[next(iter(self._unpaired))]
        answer = None
        try:
            answer = await decide()
        finally:
            own.set_result(answer)
        return answer
