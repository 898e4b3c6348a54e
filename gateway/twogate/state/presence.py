"""Whether any approver is watching the approvals now, in any process. If not, no call waits."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from twogate.errors import GatewayError
from twogate.state import key_values
from twogate.state.state import State
from twogate_audit.log.log import Appender
from twogate_audit.stores.store import Transaction

LASTS = 10.0
"""Seconds that a watcher counts as present. It renews its note well before then."""
_KIND = "watcher"


def anyone(transaction: Transaction) -> bool:
    return max(key_values.every(transaction, _KIND).values(), default=0.0) > time.time()


async def note_watcher(state: State, watcher: str) -> None:
    """Note that someone is watching, so that for some seconds calls wait for an answer."""

    def write(log: Appender) -> None:
        now = time.time()
        for name, until in key_values.every(log.transaction, _KIND).items():
            if until < now:
                key_values.remove(log.transaction, _KIND, name)
        key_values.put(log.transaction, _KIND, watcher, now + LASTS)

    await state.write(write)


@asynccontextmanager
async def watching(state: State, watcher: str) -> AsyncIterator[None]:
    """Count as watching until the end of the block."""

    async def keep_noting() -> None:
        while True:
            await asyncio.sleep(LASTS / 3)
            with suppress(GatewayError):
                await note_watcher(state, watcher)

    await note_watcher(state, watcher)
    task = asyncio.create_task(keep_noting())
    try:
        yield
    finally:
        task.cancel()
        with suppress(GatewayError):
            await state.write(lambda log: key_values.remove(log.transaction, _KIND, watcher))
