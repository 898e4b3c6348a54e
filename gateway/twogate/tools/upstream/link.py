"""Tracks the requests in flight to one server, and routes each of its messages to one.

The SDK's session is not used: it drops unknown fields, rejects a whole tool list for one bad entry,
and passes each message through several tasks.
"""

import abc
import asyncio
import functools
import itertools
import time
from collections.abc import Callable

import msgspec

from twogate.config.settings import Limits
from twogate.errors import TwogateError
from twogate.formats.strict_json import quick_ascii
from twogate.mcp.messages import Id, RpcError, object_at, response
from twogate.mcp.methods import ACKNOWLEDGED, CALLS, CANCELLED, LOG_MESSAGE, PROGRESS
from twogate.mcp.protocol import INTERNAL_ERROR, METHOD_NOT_FOUND, SUBSCRIPTION_ID_META_KEY
from twogate.mcp.spellings import as_number, whole
from twogate.model import JsonObject, Retry
from twogate.threads import at_once_or_in_thread
from twogate.tools.upstream.clients import Requester
from twogate.tools.upstream.results import sanitized, sanitized_entries, without_reserved_meta
from twogate.tools.upstream.tasks import BackgroundTasks
from twogate_audit import large_json

GONE = "the server exited or closed its connection"
UNREADABLE = "the server's answer was not valid JSON-RPC"
NOT_ADMITTED = (401, 403, 407, 408, 429)
"""The HTTP statuses that are about the caller or the moment, whatever the request said."""
_MOST_QUEUED, _MOST_QUESTIONS = 1000, 100
_LATE_MESSAGES = 60.0
"""Seconds for which a cancelled request may still be the cause of what a server sends."""


class UpstreamError(TwogateError):
    """The server did not start, or did not give a list."""


class UpstreamLost(UpstreamError):  # noqa: N818 - named for what became of the call
    """A request got no usable answer, so its effects are unknown."""


class SessionExpired(UpstreamLost):
    """The server turned the request away unread, as it no longer knows the session."""


class TurnedAway(UpstreamError):  # noqa: N818 - as above
    """The server refused the request with an HTTP status, so nothing ran."""

    def __init__(self, cause: str, status: int, retry_after: int | None) -> None:
        super().__init__(cause)
        self.status, self.retry_after = status, retry_after

    @property
    def retry(self) -> Retry:
        if self.retry_after is not None or self.status in (408, 429):
            return Retry.LATER
        return Retry.NEVER if self.status in NOT_ADMITTED else Retry.AFTER_CHANGE


def refusal_behind(error: BaseException | None) -> TurnedAway | None:
    """Return the server's refusal that led to this error, if one did."""
    while error is not None and not isinstance(error, TurnedAway):
        error = error.__cause__
    return error


def encode(message: JsonObject) -> bytes:
    large_json.before_walking(message)
    return quick_ascii(message) or large_json.dumps(message).encode()


def too_large(most: int) -> str:
    limit = f"the limit of {most:,} bytes (limits.upstream_result)"
    return f"the server's answer was larger than {limit}"


class _Request(msgspec.Struct, eq=False):
    requester: Requester | None
    is_call: bool
    acknowledged: asyncio.Event | None
    inbox: asyncio.Queue[JsonObject | Exception] = msgspec.field(default_factory=asyncio.Queue)
    questions: dict[object, asyncio.Task[None]] = msgspec.field(default_factory=dict)
    other_causes: set["_Request"] = msgspec.field(default_factory=set)
    """The other calls that may have caused its questions."""
    over: bool = False

    def end(self, ending: JsonObject | Exception) -> None:
        if not self.over:
            self.over = True
            self.inbox.put_nowait(ending)


class Link(abc.ABC):
    """Sends requests and matches what comes back to them. A subclass carries the messages."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.alive = limits, True
        self.on_notice: Callable[[str, JsonObject], None] = lambda *_: None
        """Called with each notification that belongs to no request."""
        self._ids = itertools.count(1)
        self._in_flight: dict[str, _Request] = {}
        self._abandoned: dict[object, float] = {}
        self._changed = asyncio.Event()
        self._answering = BackgroundTasks()

    @abc.abstractmethod
    def _begin(self, request: JsonObject, body: bytes, schema: JsonObject | None) -> None:
        """Send a request, whose JSON is `body`. `schema` is that of the tool, if one is called."""

    @abc.abstractmethod
    def _abandon(self, request_id: int) -> None:
        """Tell the server that a request's answer is no longer wanted."""

    @abc.abstractmethod
    async def send(self, message: JsonObject) -> None:
        """Send a notification or a response. A failure is ignored."""

    def set_version(self, version: str, *, stateless: bool) -> None:  # noqa: B027
        """Take note of the protocol version that was agreed on. A pipe has no use for it."""

    async def request(
        self,
        method: str,
        params: JsonObject,
        requester: Requester | None = None,
        schema: JsonObject | None = None,
        entries_under: str | None = None,
        acknowledged: asyncio.Event | None = None,
    ) -> JsonObject:
        """Send a request and return its result, or raise RpcError or UpstreamError.

        Notifications are passed on from this task, so they keep their order and a slow client
        delays only itself. `entries_under` names a list in the result whose bad entries are
        dropped. `acknowledged` is set when the server acknowledges a subscription.
        """
        request_id, pending = next(self._ids), _Request(requester, method in CALLS, acknowledged)
        if "progressToken" in params.get("_meta", ()):
            params["_meta"]["progressToken"] = request_id
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        body = await at_once_or_in_thread(encode, request)
        self._in_flight[str(request_id)] = pending
        try:
            self._begin(request, body, schema)
            while isinstance(message := await pending.inbox.get(), dict) and "method" in message:
                if acknowledged:
                    acknowledged.set()
                elif requester:
                    await requester.notify(message["method"], message["params"])
            await self._wait_for_questions(pending)
        finally:
            del self._in_flight[str(request_id)]
            self._changed.set()
            for question in pending.questions.values():
                question.cancel()
            if not pending.over and method != "initialize":
                self._abandon(request_id)
                self._remember_abandoned(requester)
        if isinstance(message, Exception):
            self._remember_abandoned(requester)
            raise message
        if entries_under and isinstance(object_at(message, "result").get(entries_under), list):
            # One bad entry must not cost the whole list.
            entries = sanitized_entries(message["result"].pop(entries_under), self.limits.depth)
            return {**self._result(message), entries_under: entries}
        return await at_once_or_in_thread(self._result, message)

    def _receive(self, message: JsonObject, via: int | None = None) -> None:
        """Take a message. `via` is the request whose response carried it, if that is known."""
        if "method" not in message:
            if pending := self._in_flight.get(str(message["id"])):
                pending.end(message)
            return
        try:
            params = sanitized(message.get("params") or {}, self.limits.depth)
        except ValueError:
            params = None
        if message.get("id") is not None:
            self._take_question(message["id"], message["method"], params, via)
        elif params is not None:
            self._take_notice(message["method"], params, via)

    def lose(self, request_id: object, error: Exception, after: float = 0) -> None:
        """Fail a request with `error` after `after` seconds. With no id, fail all of them."""
        for key, pending in self._in_flight.items():
            if request_id is None or str(request_id) == key:
                if after:
                    asyncio.get_running_loop().call_later(after, pending.end, error)
                else:
                    pending.end(error)

    async def aclose(self) -> None:
        await self._answering.aclose()

    async def _wait_for_questions(self, pending: _Request) -> None:
        """Wait while this request carries a question that another call may have caused."""
        self._changed.set()
        while pending.questions and any(
            other in pending.other_causes and not other.over for other in self._in_flight.values()
        ):
            self._changed.clear()
            await self._changed.wait()

    def _result(self, answer: JsonObject) -> JsonObject:
        large_json.before_walking(answer)
        try:
            if "error" not in answer:
                result: JsonObject = sanitized(answer["result"], self.limits.depth)
                return result
            error = sanitized(answer["error"], self.limits.depth)
        except ValueError as fault:
            raise UpstreamLost(f"the server's answer {fault}") from None
        raise RpcError.from_json(error)

    def _remember_abandoned(self, requester: Requester | None) -> None:
        if requester:
            now = time.monotonic()
            self._abandoned = {who: end for who, end in self._abandoned.items() if end > now}
            self._abandoned[requester.owner] = now + _LATE_MESSAGES

    def _cause(self, via: int | None) -> _Request | None:
        """Return the request that caused a server's message.

        If the transport does not say, one is chosen only when a single client could be the cause.
        """
        if via is not None:
            return self._in_flight.get(str(via))
        now, candidates = time.monotonic(), []
        owners = {owner for owner, end in self._abandoned.items() if end > now}
        for pending in self._in_flight.values():
            if pending.requester and not pending.over:
                owners.add(pending.requester.owner)
                candidates.append(pending)
        if not candidates or len(owners) > 1:
            return None
        return min(
            reversed(candidates), key=lambda pending: (not pending.is_call, len(pending.questions))
        )

    def _take_notice(self, method: str, params: JsonObject, via: int | None) -> None:
        pending = None
        if method == PROGRESS:
            pending = self._in_flight.get(str(as_number(params.pop("progressToken", None))))
        elif method == ACKNOWLEDGED:
            subscription = via or object_at(params, "_meta").get(SUBSCRIPTION_ID_META_KEY)
            pending = self._in_flight.get(str(as_number(subscription)))
        elif method == LOG_MESSAGE:
            pending = self._cause(via)
        elif method == CANCELLED:
            for each in self._in_flight.values():
                if question := each.questions.get(repr(whole(params.get("requestId")))):
                    question.cancel()
        else:
            self.on_notice(method, without_reserved_meta(params))
        if pending and not pending.over and pending.inbox.qsize() < _MOST_QUEUED:
            pending.inbox.put_nowait({"method": method, "params": without_reserved_meta(params)})

    def _take_question(
        self, its_id: Id, method: str, params: JsonObject | None, via: int | None
    ) -> None:
        if len(self._answering) >= _MOST_QUESTIONS:
            return
        pending = self._cause(via) if method != "ping" and params is not None else None
        asked = {"method": method, "params": params}
        task = self._answering.start(self._answer(its_id, asked, pending))
        if pending:
            pending.questions[repr(its_id)] = task
            task.add_done_callback(functools.partial(pending.questions.pop, repr(its_id)))
            task.add_done_callback(lambda _: self._changed.set())
            if via is None:
                pending.other_causes = {it for it in self._in_flight.values() if it.is_call}

    async def _answer(self, its_id: Id, asked: JsonObject, cause: _Request | None) -> None:
        reply: JsonObject | RpcError = RpcError(INTERNAL_ERROR, "The client gave no answer.")
        try:
            if asked["method"] == "ping":
                reply = {}
            elif cause and cause.acknowledged:
                reply = RpcError(METHOD_NOT_FOUND, "A subscription has no client to ask.")
            elif cause is None or cause.requester is None:
                reply = RpcError(METHOD_NOT_FOUND, "Twogate cannot tell which client to ask.")
            else:
                answer = (await cause.requester.ask({"input": asked})).get("input")
                reply = answer if isinstance(answer, dict) else reply
        except RpcError as error:
            reply = error
        finally:
            # In a task of its own, so that the server is not left waiting when this is cancelled.
            self._answering.start(self.send(response(its_id, reply)))
