"""The interface to a gateway, local or remote, and the thread that keeps it open."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

from twogate.entrances.requests import OwnDefinitions, Report
from twogate.errors import GatewayError, UsageError
from twogate.model import JsonObject

T = TypeVar("T")

AGENT = "twogate-python"
"""What policies see as `input.agent`."""


class NoAnswerError(GatewayError):
    """A request may have arrived, but no answer came. After other errors it had no effect."""


class Link(Protocol):
    """A gateway, as the agent's routes of the HTTP service. Tools and replies are in MCP's form."""

    async def tools(self, session_id: str) -> list[JsonObject]: ...
    async def denied(self, own: OwnDefinitions) -> dict[str, str]: ...
    async def call(self, body: bytes, session_id: str, wait: float | None) -> JsonObject: ...
    async def admit(self, body: bytes, session_id: str, wait: float | None) -> JsonObject: ...
    async def finish(self, report: Report) -> JsonObject: ...
    async def session(self, session_id: str) -> JsonObject: ...
    async def check_completion(self, session_id: str) -> JsonObject: ...


Opener = Callable[[], AbstractAsyncContextManager[Link]]


def wait_for(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


class LinkThread:
    """Runs a link on an event loop of its own, so that any thread and any loop can use it."""

    def __init__(self, opener: Opener) -> None:
        self._opener, self._lock = opener, threading.Lock()
        self._running: _Running | None = None
        self._closed = False

    def submit(
        self, work: Callable[[Link], Awaitable[T]], *, must_finish: bool = False
    ) -> Future[T]:
        """Run work on the link, opening it if needed. Closing cancels it unless `must_finish`."""
        if self._running and self._running.pid != os.getpid():
            raise UsageError("this Gateway was opened before a fork; make one in each process")
        with self._lock:
            if self._closed:
                raise UsageError("this Gateway is closed")
            if self._running and self._running.failed:
                self._running.stop()
                self._running = None
            self._running = running = self._running or _Running(self._opener)
            return asyncio.run_coroutine_threadsafe(running.do(work, must_finish), running.loop)

    def opened(self) -> Future[None]:
        return self.submit(lambda _: asyncio.sleep(0))

    def close(self) -> None:
        if self._running and self._running.pid != os.getpid():
            return
        with self._lock:
            if self._running and not self._closed:
                self._running.stop()
            self._closed = True
        if self._running and self._running.thread is not threading.current_thread():
            self._running.thread.join()


class _Running:
    def __init__(self, opener: Opener) -> None:
        self.pid, self.loop, self.failed = os.getpid(), asyncio.new_event_loop(), False
        self._link: asyncio.Future[Link] = self.loop.create_future()
        self._stopping = asyncio.Event()
        self._tasks: dict[asyncio.Task[Any], bool] = {}
        self.thread = threading.Thread(
            target=self._main, args=[opener], name="twogate", daemon=True
        )
        self.thread.start()

    def stop(self) -> None:
        # One turn later, so that work which was submitted before this has begun.
        self.loop.call_soon_threadsafe(self.loop.call_soon, self._stopping.set)

    async def do(self, work: Callable[[Link], Awaitable[T]], must_finish: bool) -> T:
        task = asyncio.current_task()
        assert task is not None
        self._tasks[task] = must_finish
        try:
            return await work(await asyncio.shield(self._link))
        except asyncio.CancelledError:
            if self._stopping.is_set():  # the caller's own task was not cancelled
                raise NoAnswerError("the Gateway was closed meanwhile") from None
            raise
        finally:
            del self._tasks[task]

    def _main(self, opener: Opener) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._hold_open(opener))

    async def _hold_open(self, opener: Opener) -> None:
        try:
            async with opener() as link:
                self._link.set_result(link)
                await self._stopping.wait()
                for task, must_finish in self._tasks.items():
                    if not must_finish:
                        task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)
        except Exception as error:
            if self._link.done():
                raise
            self.failed = True
            self._link.set_exception(error)
            await self._stopping.wait()
            await asyncio.gather(*self._tasks, return_exceptions=True)
