"""A file that is read out of the log as it is sent, and only while someone waits for it."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import cast

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from twogate_audit.stores.store import Store, Transaction

_BYTES_AT_ONCE = 1 << 16


class _AbandonedError(Exception):
    pass


class _AbandonableStore:
    """Ends an export at its next read once the client has left.

    With a narrow filter, an export can read for minutes and have nothing to send.
    """

    def __init__(self, store: Store, is_abandoned: Callable[[], bool]) -> None:
        self._store, self._is_abandoned = store, is_abandoned

    def reading(self) -> contextlib.AbstractContextManager[Transaction]:
        if self._is_abandoned():
            raise _AbandonedError
        return self._store.reading()


class Download(Response):
    """A response that streams the chunks of an export as an attachment."""

    def __init__(
        self, store: Store, chunks: Callable[[Store], Iterator[bytes]], name: str, media_type: str
    ) -> None:
        disposition = {"Content-Disposition": f'attachment; filename="{name}"'}
        super().__init__(headers=disposition, media_type=media_type)
        del self.headers["content-length"]
        self._store, self._chunks = store, chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        left = asyncio.create_task(_until_disconnected(receive))
        try:
            with contextlib.suppress(_AbandonedError):
                await self._stream(cast(Store, _AbandonableStore(self._store, left.done)), send)
        finally:
            left.cancel()

    async def _stream(self, store: Store, send: Send) -> None:
        chunks = await run_in_threadpool(self._chunks, store)
        # A fault in the first batch is told on a page. A later one breaks the download off.
        batch = await run_in_threadpool(_batch, chunks)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while batch:
            await send({"type": "http.response.body", "body": batch, "more_body": True})
            batch = await run_in_threadpool(_batch, chunks)
        await send({"type": "http.response.body"})


async def _until_disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _batch(chunks: Iterator[bytes]) -> bytes:
    """Join lines into a batch, since a trip to a thread for each line would cost too much."""
    batch = bytearray()
    for chunk in chunks:
        batch += chunk
        if len(batch) >= _BYTES_AT_ONCE:
            break
    return bytes(batch)
