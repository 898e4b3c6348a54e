"""One request of a client, as the servers behind the gateway see it."""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from twogate.entrances.mcp.connection import Connection, Terms, closed_error
from twogate.mcp.messages import Message, RpcError, Send, cancellation, is_id, notice, object_at
from twogate.mcp.methods import CLIENT_REQUESTS, LOG_MESSAGE, OWN_META_PREFIXES, PROGRESS, is_logged
from twogate.mcp.protocol import (
    LOG_LEVEL_META_KEY,
    METHOD_NOT_FOUND,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
)
from twogate.model import Caller, JsonObject

_NOT_PASSED = (*OWN_META_PREFIXES, "progressToken")
_LEAST_PROGRESS = 1e-6


class Exchange:
    """A request with its client and the way back to it. It implements `Peer`."""

    def __init__(
        self, client: Connection, message: Message, caller: Caller, authenticated: str, send: Send
    ) -> None:
        self.client, self.message, self.send = client, message, send
        self.caller, self.authenticated = caller, authenticated
        self.terms = Terms("", False, "", {})
        self._progress: JsonObject = {"progress": 0}
        self._kept_alive = self._is_cut_off = False
        self._asked: set[asyncio.Future[JsonObject | RpcError]] = set()

    def set_terms(self, terms: Terms) -> None:
        self.terms, self.caller = terms, replace(self.caller, agent=terms.agent)

    @property
    def stateless(self) -> bool:
        return self.terms.stateless

    @property
    def capabilities(self) -> JsonObject:
        return self.terms.capabilities

    @property
    def meta(self) -> JsonObject:
        passed = {k: v for k, v in self.message.meta.items() if not k.startswith(_NOT_PASSED)}
        return {**passed, LOG_LEVEL_META_KEY: self._log_level} if self._log_level else passed

    @property
    def _log_level(self) -> Any:
        own = self.message.meta.get(LOG_LEVEL_META_KEY)
        return own if self.terms.stateless else self.client.log_level

    async def notify(self, method: str, params: JsonObject) -> None:
        if method == PROGRESS:
            await self._report(params)
        elif method != LOG_MESSAGE or is_logged(params, self._log_level):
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
        for waiting in self._asked:
            if not waiting.done():
                waiting.set_result(closed_error())

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject:
        self.check_capabilities(requests)
        return {key: await self._ask(request) for key, request in requests.items()}

    def check_capabilities(self, requests: Mapping[str, JsonObject]) -> None:
        """Raise RpcError unless the client declared what these requests need."""
        for request in requests.values():
            if not (needed := CLIENT_REQUESTS.get(str(request.get("method")))):
                raise RpcError(METHOD_NOT_FOUND, "Twogate does not pass this request to a client")
            able, modes = self.capabilities.get(needed) is not None, {}
            if able and needed == "elicitation":
                mode = str(object_at(request, "params").get("mode") or "form")
                able = mode in (object_at(self.capabilities, needed) or ("form",))
                modes = {mode: JsonObject()}
            if not able:
                raise RpcError(
                    MISSING_REQUIRED_CLIENT_CAPABILITY,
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
            question = notice(request["method"], object_at(request, "params"))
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
