"""Keeping a call waiting for its approval, for as long as someone could be answering."""

import asyncio
import contextlib
import math
import time
from collections.abc import Coroutine
from typing import Any

import structlog

from twogate.approvals.elicitation import Attended, elicit
from twogate.approvals.webhook import Announcer
from twogate.config.settings import ApprovalSettings
from twogate.model import Principal, Result, Status
from twogate.state import State, Withheld
from twogate.telemetry.slots import standing_aside

log = structlog.get_logger()

APPROVAL_WAIT = 45.0
"""Seconds. Many clients give up on a call after a minute."""


class Holder:
    def __init__(self, settings: ApprovalSettings, public_url: str) -> None:
        self._announcer = Announcer(settings.webhook, public_url) if settings.webhook else None
        self._elicits = settings.elicit
        self._released: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    async def announce(self, state: State, withheld: Withheld) -> None:
        if not (self._announcer and withheld.requested):
            return
        if described := await state.read(state.approval, withheld.requested):
            self._announcer.announce(described)

    async def hold(
        self,
        state: State,
        result: Result,
        wait: float,
        principal: Principal,
        peer: object,
    ) -> bool:
        """Whether the approval that this result waits for was answered in time."""
        approval = result.permission.approval_id
        if result.status is not Status.APPROVAL_PENDING or not approval:
            return False
        # A call does not outlast its token. Sent again with a new one, it can use the approval.
        ends, answered = principal.valid_until or math.inf, False
        with standing_aside() as may_wait, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if ends == math.inf else ends - time.time()):
                answered = may_wait and await self._wait(state, approval, wait, principal, peer)
        return answered and time.time() < ends

    async def _wait(
        self, state: State, approval: str, wait: float, principal: Principal, peer: object
    ) -> bool:
        if self._elicits and isinstance(peer, Attended):
            prompt = elicit(state, approval, principal, peer)
            if await self._unless_released(prompt):
                return True
        if wait <= 0:
            return False
        log.info(f"a call needs approval: `twogate approvals approve {approval}`")
        unwatched = self._announcer is not None
        return await self._unless_released(
            state.wait_for_answer(approval, wait, unwatched=unwatched)
        )

    async def _unless_released(self, waiting: Coroutine[Any, Any, bool]) -> bool:
        answered = asyncio.create_task(waiting)
        try:
            either: list[asyncio.Future[bool]] = [answered, self._released]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return answered.done() and answered.result()
        finally:
            answered.cancel()

    @property
    def is_released(self) -> bool:
        return self._released.done()

    def release(self) -> None:
        if not self.is_released:
            self._released.set_result(True)

    async def aclose(self) -> None:
        if self._announcer:
            await self._announcer.aclose()
