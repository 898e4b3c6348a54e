"""Keeping a call waiting for its approval, for as long as someone could be answering."""

import asyncio
import contextlib
import math
import time
from collections.abc import Coroutine
from typing import Any

import structlog

from twogate.approvals.answers import Approvals
from twogate.approvals.elicitation import Attended, elicit
from twogate.approvals.webhook import Announcer
from twogate.config.settings import ApprovalSettings
from twogate.model import Caller, Principal, Result
from twogate.state import State
from twogate.telemetry.slots import slot_released

log = structlog.get_logger()

APPROVAL_WAIT = 45.0
"""Seconds. Many clients give up on a call after a minute."""


class Waiting:
    """Holds calls until their approval is answered, and tells whoever could answer."""

    def __init__(self, settings: ApprovalSettings, public_url: str) -> None:
        self._announcer = Announcer(settings.webhook, public_url) if settings.webhook else None
        self._elicits = settings.elicit
        self._stopped: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    async def announce(self, state: State, approval_id: str) -> None:
        """Tell the webhook, if there is one, of a request that the log holds."""
        try:
            if self._announcer and (found := await state.read(Approvals(state).get, approval_id)):
                self._announcer.announce(found)
        except Exception as error:  # noqa: BLE001 - the request stands, and can be listed
            log.error("an approval was not announced", cause=str(error))

    async def hold(
        self, state: State, pending: Result, wait: float, caller: Caller, peer: object
    ) -> bool:
        """Wait up to `wait` seconds for the approval's answer, and say whether it came."""
        approval, principal = str(pending.permission.approval_id), caller.principal
        # A call does not outlast its token. Sent again with a new one, it can use the approval.
        ends, answered = principal.valid_until or math.inf, False
        with slot_released() as may_wait, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if ends == math.inf else ends - time.time()):
                answered = may_wait and await self._wait(state, approval, wait, principal, peer)
        return answered and time.time() < ends

    async def _wait(
        self, state: State, approval: str, wait: float, principal: Principal, peer: object
    ) -> bool:
        if self._elicits and isinstance(peer, Attended):
            prompt = elicit(state, approval, principal, peer)
            if await self._unless_stopped(prompt):
                return True
        if wait <= 0:
            return False
        log.info(f"a call needs approval: `twogate approvals approve {approval}`")
        without_approver = self._announcer is not None
        return await self._unless_stopped(
            Approvals(state).wait_for_answer(approval, wait, without_approver=without_approver)
        )

    async def _unless_stopped(self, waiting: Coroutine[Any, Any, bool]) -> bool:
        answered = asyncio.create_task(waiting)
        try:
            either: list[asyncio.Future[bool]] = [answered, self._stopped]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return answered.done() and answered.result()
        finally:
            answered.cancel()

    @property
    def has_stopped(self) -> bool:
        """Whether the gateway is stopping, so that nothing may wait any more."""
        return self._stopped.done()

    def stop(self) -> None:
        """End every wait. From now on a call that needs approval is `approval_pending` at once."""
        if not self.has_stopped:
            self._stopped.set_result(True)

    async def aclose(self) -> None:
        if self._announcer:
            await self._announcer.aclose()
