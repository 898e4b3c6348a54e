"""Suspends a call while its stateless client, which cannot be sent a request, gets answers.

The `requestState` that the client is given is a random name for the waiting call, so it holds
nothing to forge.
"""

import asyncio
import json
import secrets
from collections.abc import Callable, Collection, Coroutine, Mapping
from typing import Any

from twogate.entrances.mcp.connection import Connection
from twogate.entrances.mcp.exchange import Exchange
from twogate.mcp.messages import RpcError
from twogate.mcp.peers import Peer
from twogate.mcp.protocol import INTERNAL_ERROR, INVALID_PARAMS
from twogate.model import JsonObject

SUSPENDED_FOR = 300.0
"""Seconds. Less than a profile's usual time limit, which would end the whole server."""
_MOST_SUSPENDED = 100


class _Call:
    """The peer of a call that may span several requests."""

    stateless = True
    task: asyncio.Task[JsonObject]
    expiry: asyncio.TimerHandle

    def __init__(self, exchange: Exchange, answers: JsonObject) -> None:
        self.exchange, self.answers = exchange, answers
        self.client, self.authenticated = exchange.client, exchange.authenticated
        self.unanswered: JsonObject = {}
        self.shown: JsonObject = {}
        """What was unanswered when the call was last suspended."""
        self.is_suspended = False
        self.changed, self.resumed = asyncio.Event(), asyncio.Event()
        self._turn = asyncio.Lock()

    @property
    def capabilities(self) -> JsonObject:
        return self.exchange.capabilities

    @property
    def meta(self) -> JsonObject:
        return self.exchange.meta

    async def notify(self, method: str, params: JsonObject) -> None:
        if not self.is_suspended:
            await self.exchange.notify(method, params)

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject:
        self.exchange.check_capabilities(requests)
        async with self._turn:
            found: JsonObject = {}
            try:
                while True:
                    found |= {k: v for k, v in self.answers.items() if k in requests}
                    self.answers = {}
                    self.unanswered = {k: v for k, v in requests.items() if k not in found}
                    if not self.unanswered:
                        return found
                    self.resumed.clear()
                    self.changed.set()
                    await self.resumed.wait()
            finally:
                self.unanswered = {}


class SuspendedCalls:
    """The calls that wait for their clients' answers."""

    def __init__(self) -> None:
        self._calls: dict[Connection, dict[str, _Call]] = {}

    async def run(
        self, exchange: Exchange, work: Callable[[Peer], Coroutine[Any, Any, JsonObject]]
    ) -> JsonObject:
        """Start the call, or resume it, until it has a result or a question."""
        params = exchange.message.params
        answers = params.get("inputResponses", {})
        if not (isinstance(answers, dict) and all(isinstance(a, dict) for a in answers.values())):
            raise RpcError(INVALID_PARAMS, "'inputResponses' must be an object of objects")
        if params.get("requestState") is None:
            call = _Call(exchange, answers)
            call.task = exchange.client.start(work(call))
            call.task.add_done_callback(lambda _: call.changed.set())
        else:
            call = self._resume(exchange, answers)
        try:
            while not (call.task.done() or (call.unanswered and not call.resumed.is_set())):
                call.changed.clear()
                await call.changed.wait()
            return call.task.result() if call.task.done() else self._suspend(call)
        finally:
            if not call.is_suspended:
                call.task.cancel()

    def states(self, client: Connection) -> Collection[str]:
        """Return the `requestState` of each suspended call of this client."""
        return self._calls.get(client, {}).keys()

    def forget(self, client: Connection) -> None:
        """Cancel the suspended calls of a client that has left."""
        for call in self._calls.pop(client, {}).values():
            _give_up(call)

    def _suspend(self, call: _Call) -> JsonObject:
        suspended, state = self._calls.setdefault(call.client, {}), secrets.token_urlsafe(32)
        if len(suspended) >= _MOST_SUSPENDED:
            cause = (
                f"{_MOST_SUSPENDED} calls of this client wait for input, so this one was cancelled"
            )
            raise RpcError(INTERNAL_ERROR, cause)
        suspended[state], call.is_suspended, call.shown = call, True, call.unanswered
        later = asyncio.get_running_loop().call_later
        call.expiry = later(SUSPENDED_FOR, lambda: _give_up(suspended.pop(state)))
        return {"resultType": "input_required", "inputRequests": call.shown, "requestState": state}

    def _resume(self, exchange: Exchange, answers: JsonObject) -> _Call:
        suspended = self._calls.get(exchange.client, {})
        state = exchange.message.params["requestState"]
        call = suspended.get(state) if isinstance(state, str) else None
        if call is None or _subject(call.exchange) != _subject(exchange):
            cause = "'requestState' is unknown, used or expired, or belongs to another call"
            raise RpcError(INVALID_PARAMS, cause)
        del suspended[state]
        call.expiry.cancel()
        call.exchange, call.is_suspended = exchange, False
        # A server may have withdrawn its question meanwhile, and put another under the same key.
        still_open = call.shown if call.shown is call.unanswered else {}
        call.answers = {key: answers[key] for key in still_open if key in answers}
        call.resumed.set()
        return call


def _give_up(call: _Call) -> None:
    call.expiry.cancel()
    if not call.task.cancel() and not call.task.cancelled():
        call.task.exception()  # or asyncio would report that nobody looked


def _subject(exchange: Exchange) -> str:
    caller, method, params = exchange.caller, exchange.message.method, exchange.message.params
    named = [params.get("name"), params.get("uri"), params.get("arguments") or {}]
    return json.dumps([caller.principal.id, caller.session_id, method, named], sort_keys=True)
