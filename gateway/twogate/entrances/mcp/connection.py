"""One client and its requests, and how a server's notifications and questions reach it."""

import asyncio
import json
import secrets
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from twogate.entrances.mcp import shapes
from twogate.mcp import protocol
from twogate.mcp.messages import Id, Message, RpcError, Send, cancellation, is_id, notice, object_at
from twogate.mcp.methods import (
    CALLS,
    CANCELLED,
    CLIENT_REQUESTS,
    LOG_LEVELS,
    LOG_MESSAGE,
    PROGRESS,
    is_logged,
)
from twogate.mcp.peers import Peer
from twogate.mcp.protocol import LOG_LEVEL_META_KEY
from twogate.model import Caller, JsonObject
from twogate.pipeline.gateway import Gateway
from twogate.threads import at_once_or_in_thread

T = TypeVar("T")
Work = Callable[[Peer], Coroutine[Any, Any, JsonObject]]

_LEAST_PROGRESS = 1e-6
SUSPENDED_FOR = 300.0
"""Seconds. Less than a profile's usual time limit, which would end the whole server."""
_MOST_SUSPENDED = 100


@dataclass(frozen=True)
class Terms:
    """A client's version, name and capabilities, from its handshake or from each request."""

    version: str
    stateless: bool
    agent: str
    capabilities: JsonObject


def closed_error() -> RpcError:
    return RpcError(protocol.CONNECTION_CLOSED, "Connection closed")


def _settle(questions: Iterable[asyncio.Future[Any]], answer: JsonObject | RpcError) -> None:
    for waiting in questions:
        if not waiting.done():
            waiting.set_result(answer)


def _mended(requests: Mapping[str, JsonObject]) -> dict[str, JsonObject]:
    return {
        key: {**it, "params": shapes.params(object_at(it, "params"), it["method"])}
        for key, it in requests.items()
    }


class Connection:
    """One client: a stdio process, an HTTP session, or a Twogate session's stateless requests."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.handshake: Terms | None = None
        self.log_level: str | None = None
        self.push: Send | None = None
        """Sends notifications to a client of the handshake era."""
        self.listeners: list[Send] = []
        self.subscribed = Counter[str]()
        """How many listeners follow each resource."""
        self.requests: dict[Id, asyncio.Task[Any]] = {}
        """The requests that the client can cancel by id."""
        self.questions: dict[Id, asyncio.Future[JsonObject | RpcError]] = {}
        self.suspended: dict[str, ResumableCall] = {}
        """The calls that wait for a stateless client's answers, by their `requestState`."""
        self.ending = asyncio.Event()
        self.tasks: set[asyncio.Task[Any]] = set()
        gateway.tools.attach(self)

    def resumes(self, message: Message) -> bool:
        """Tell whether a stateless request brings answers to a suspended call."""
        state = message.params.get("requestState")
        is_known = isinstance(state, str) and state in self.suspended
        return message.method in CALLS and is_known and not message.fault

    async def notify(self, method: str, params: JsonObject) -> None:
        if self.handshake and self.push:
            await self.push(notice(method, params))
        for listener in list(self.listeners):
            await listener(notice(method, params))

    def receive(self, message: Message) -> None:
        """Take a cancellation, or the answer to a question."""
        if message.answer is not None and message.id in self.questions:
            _settle([self.questions[message.id]], message.answer)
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
        _settle(self.questions.values(), closed_error())

    async def aclose(self) -> None:
        """Cancel the client's requests, and close its sessions with servers."""
        while self.suspended:
            self.suspended.popitem()[1].give_up()
        self.end_input()
        for task in self.tasks:
            if not task.cancelling():
                task.cancel()
        try:
            await asyncio.gather(*self.tasks, return_exceptions=True)
        finally:
            await self.gateway.tools.detach(self)


@dataclass(eq=False)
class Exchange:
    """A request with its client and the way back to it. It implements `Peer`."""

    client: Connection
    message: Message
    terms: Terms
    caller: Caller
    authenticated: str
    send: Send

    def __post_init__(self) -> None:
        self.caller = replace(self.caller, agent=self.terms.agent)
        self.stateless, self.capabilities = self.terms.stateless, self.terms.capabilities
        self._progress: JsonObject = {"progress": 0}
        self._kept_alive = self._is_cut_off = False
        self._asked: set[asyncio.Future[JsonObject | RpcError]] = set()

    @property
    def meta(self) -> JsonObject:
        if self.stateless:
            return self.message.meta
        return {**self.message.meta, LOG_LEVEL_META_KEY: self.client.log_level or LOG_LEVELS[0]}

    async def notify(self, method: str, params: JsonObject) -> None:
        params = shapes.params(params, method)
        if method == PROGRESS:
            await self._report(params)
        elif method != LOG_MESSAGE or is_logged(params, self.meta.get(LOG_LEVEL_META_KEY)):
            await self.send(notice(method, params))

    async def keep_alive(self) -> None:
        """Repeat the last progress, since some clients give up on a call that shows none."""
        self._kept_alive = True
        await self._report(self._progress)

    async def _report(self, params: JsonObject) -> None:
        token, progress = self.message.meta.get("progressToken"), params.get("progress")
        if not is_id(token) or not isinstance(progress, int | float):
            return
        if self._kept_alive:  # progress must grow with each notice
            progress = max(progress, self._progress["progress"] + _LEAST_PROGRESS)
        self._progress = {**params, "progress": progress, "progressToken": token}
        await self.send(notice(PROGRESS, self._progress))

    def cut_off(self) -> None:
        """Fail this request's questions, now that its response has closed."""
        self._is_cut_off = True
        _settle(self._asked, closed_error())

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject:
        self.check_capabilities(requests)
        requests = await at_once_or_in_thread(_mended, requests)
        return {key: await self._ask(request) for key, request in requests.items()}

    def check_capabilities(self, requests: Mapping[str, JsonObject]) -> None:
        """Raise RpcError unless the client declared what these requests need."""
        for request in requests.values():
            if not (needed := CLIENT_REQUESTS.get(str(request.get("method")))):
                raise RpcError(
                    protocol.METHOD_NOT_FOUND, "Twogate does not pass this request to a client"
                )
            able, modes = self.capabilities.get(needed) is not None, {}
            if able and needed == "elicitation":
                mode = str(object_at(request, "params").get("mode") or "form")
                able = mode in (object_at(self.capabilities, needed) or ("form",))
                modes = {mode: JsonObject()}
            if not able:
                raise RpcError(
                    protocol.MISSING_REQUIRED_CLIENT_CAPABILITY,
                    f"The client did not declare the capability {' '.join((needed, *modes))}",
                    {"requiredCapabilities": {needed: modes}},
                )

    async def _ask(self, request: JsonObject) -> JsonObject:
        if self._is_cut_off or self.client.ending.is_set():
            raise closed_error()
        question_id = secrets.token_hex(8)
        waiting = self.client.questions[question_id] = asyncio.get_running_loop().create_future()
        self._asked.add(waiting)
        try:
            question = notice(request["method"], params := object_at(request, "params"))
            if params.get("mode") == "url":  # a stateless server gives it no id
                params.setdefault("elicitationId", question_id)
            await self.send({**question, "id": question_id})
            answer: JsonObject | RpcError = await waiting
        except asyncio.CancelledError:
            await self.send(cancellation(question_id))
            raise
        finally:
            self._asked.discard(waiting)
            del self.client.questions[question_id]
        if isinstance(answer, RpcError):
            raise answer
        return answer


class ResumableCall:
    """The peer of a call by a stateless client, which cannot be sent a request.

    The call is suspended while the client gets answers. The `requestState` that the client is given
    is a random name for the waiting call, so it holds nothing to forge.
    """

    stateless = True
    _expiry: asyncio.TimerHandle

    def __init__(self, exchange: Exchange, answers: JsonObject, work: Work) -> None:
        self.client, self.authenticated = exchange.client, exchange.authenticated
        self._carry_on(exchange, answers)
        self._unanswered: JsonObject = {}
        self._shown: JsonObject = {}
        """What was unanswered when the call was last suspended."""
        self._changed, self._resumed, self._turn = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._task = self.client.start(work(self))
        self._task.add_done_callback(lambda _: self._changed.set())

    def _carry_on(self, exchange: Exchange, answers: JsonObject) -> None:
        self.exchange, self._answers, self._is_suspended = exchange, answers, False
        self.capabilities, self.meta = exchange.capabilities, exchange.meta

    async def notify(self, method: str, params: JsonObject) -> None:
        if not self._is_suspended:
            await self.exchange.notify(method, params)

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject:
        self.exchange.check_capabilities(requests)
        requests = await at_once_or_in_thread(_mended, requests)
        async with self._turn:
            found: JsonObject = {}
            try:
                while True:
                    found |= {k: v for k, v in self._answers.items() if k in requests}
                    self._answers = {}
                    self._unanswered = {k: v for k, v in requests.items() if k not in found}
                    if not self._unanswered:
                        return found
                    self._resumed.clear()
                    self._changed.set()
                    await self._resumed.wait()
            finally:
                self._unanswered = {}

    async def proceed(self) -> JsonObject:
        """Wait until the call has a result or a question."""
        try:
            while not (self._task.done() or (self._unanswered and not self._resumed.is_set())):
                self._changed.clear()
                await self._changed.wait()
            return self._task.result() if self._task.done() else self._suspend()
        finally:
            if not self._is_suspended:
                self._task.cancel()

    def _suspend(self) -> JsonObject:
        suspended, state = self.client.suspended, secrets.token_urlsafe(32)
        if len(suspended) >= _MOST_SUSPENDED:
            cause = (
                f"{_MOST_SUSPENDED} calls of this client wait for input, so this one was cancelled"
            )
            raise RpcError(protocol.INTERNAL_ERROR, cause)
        suspended[state], self._is_suspended, self._shown = self, True, self._unanswered
        later = asyncio.get_running_loop().call_later
        self._expiry = later(SUSPENDED_FOR, lambda: suspended.pop(state).give_up())
        return {"resultType": "input_required", "inputRequests": self._shown, "requestState": state}

    def resume(self, exchange: Exchange, answers: JsonObject) -> None:
        self._expiry.cancel()
        # A server may have withdrawn its question meanwhile, and put another under the same key.
        still_open = self._shown if self._shown is self._unanswered else {}
        self._carry_on(exchange, {key: answers[key] for key in still_open if key in answers})
        self._resumed.set()

    def give_up(self) -> None:
        self._expiry.cancel()
        if not self._task.cancel() and not self._task.cancelled():
            self._task.exception()  # or asyncio would report that nobody looked


def start_or_resume(exchange: Exchange, work: Work) -> ResumableCall:
    params, suspended = exchange.message.params, exchange.client.suspended
    answers = params.get("inputResponses", {})
    if not (isinstance(answers, dict) and all(isinstance(a, dict) for a in answers.values())):
        raise RpcError(protocol.INVALID_PARAMS, "'inputResponses' must be an object of objects")
    if (state := params.get("requestState")) is None:
        return ResumableCall(exchange, answers, work)
    call = suspended.get(state) if isinstance(state, str) else None
    if call is None or _subject(call.exchange) != _subject(exchange):
        cause = "'requestState' is unknown, used or expired, or belongs to another call"
        raise RpcError(protocol.INVALID_PARAMS, cause)
    suspended.pop(state).resume(exchange, answers)
    return call


def _subject(exchange: Exchange) -> str:
    caller, method, params = exchange.caller, exchange.message.method, exchange.message.params
    named = [params.get("name"), params.get("uri"), params.get("arguments") or {}]
    return json.dumps([caller.principal.id, caller.session_id, method, named], sort_keys=True)
