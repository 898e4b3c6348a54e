"""What the gateway keeps of one client between its requests."""

import asyncio
from collections import Counter
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from twogate.mcp.messages import Id, Message, RpcError, Send, is_id, notice
from twogate.mcp.methods import CANCELLED, LOG_LEVELS, LOG_MESSAGE, is_logged
from twogate.mcp.protocol import CONNECTION_CLOSED
from twogate.model import JsonObject

T = TypeVar("T")


@dataclass(frozen=True)
class Terms:
    """A client's version, name and capabilities, from its handshake or from each request."""

    version: str
    stateless: bool
    agent: str
    capabilities: JsonObject


def closed_error() -> RpcError:
    return RpcError(CONNECTION_CLOSED, "Connection closed")


class Connection:
    """One client: a stdio process, an HTTP session, or a Twogate session's stateless requests."""

    def __init__(self) -> None:
        self.handshake: Terms | None = None
        self.log_level = LOG_LEVELS[0]
        self.push: Send | None = None
        """Sends notifications to a client of the handshake era."""
        self.listeners: list[Send] = []
        self.subscribed = Counter[str]()
        """How many listeners follow each resource."""
        self.requests: dict[Id, asyncio.Task[Any]] = {}
        """The requests that the client can cancel by id."""
        self.questions: dict[Id, asyncio.Future[JsonObject | RpcError]] = {}
        self.ending = asyncio.Event()
        self.tasks: set[asyncio.Task[Any]] = set()

    async def notify(self, method: str, params: JsonObject) -> None:
        if method == LOG_MESSAGE and not is_logged(params, self.log_level):
            return
        if self.handshake and self.push:
            await self.push(notice(method, params))
        for listener in list(self.listeners):
            await listener(notice(method, params))

    def receive(self, message: Message) -> None:
        """Take a cancellation, or the answer to a question."""
        if message.answer is not None and message.id in self.questions:
            if not (waiting := self.questions[message.id]).done():
                waiting.set_result(message.answer)
        elif message.method == CANCELLED:
            named: Any = message.params.get("requestId")
            if is_id(named) and (task := self.requests.pop(named, None)):
                task.cancel()

    def start(self, work: Coroutine[Any, Any, T], request_id: Id | None = None) -> asyncio.Task[T]:
        """Start a task that is cancelled with the connection, or by its `request_id`."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        if request_id is not None and self.requests.setdefault(request_id, task) is task:
            task.add_done_callback(lambda _: self._forget(request_id, task))
        return task

    def _forget(self, request_id: Id, task: asyncio.Task[Any]) -> None:
        if self.requests.get(request_id) is task:
            del self.requests[request_id]

    def end_input(self) -> None:
        """Note that the client will send no more, and fail the questions that wait for it."""
        self.ending.set()
        for waiting in self.questions.values():
            if not waiting.done():
                waiting.set_result(closed_error())

    async def aclose(self) -> None:
        self.end_input()
        for task in self.tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
