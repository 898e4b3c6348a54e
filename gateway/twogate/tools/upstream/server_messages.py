"""Passes a server's notifications and questions to the client whose request caused them."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping

from twogate.errors import GatewayError
from twogate.formats.text import visible
from twogate.masking import masked
from twogate.mcp.messages import RpcError, object_at
from twogate.mcp.methods import (
    CLIENT_REQUESTS,
    LOG_LEVELS,
    LOG_MESSAGE,
    OWN_META_PREFIXES,
    is_logged,
)
from twogate.mcp.protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    LOG_LEVEL_META_KEY,
    METHOD_NOT_FOUND,
)
from twogate.model import Caller, JsonObject
from twogate.telemetry.monitors import OUTGOING_TRACE
from twogate.tools.upstream.clients import Requester
from twogate.tools.upstream.results import without_reserved_meta

RecordEvent = Callable[[str, Caller | None, JsonObject], Awaitable[None]]

ASKABLE: JsonObject = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
# A person may have typed a password, so the log gets what became of a question and no more.
_RECORDED_OF_ANSWERS = ("action", "model", "stopReason")


class ClientProxy:
    """Stands for the client of one request.

    It masks what the server sends, and records each question and its answer. Without `record`,
    questions are refused.
    """

    def __init__(
        self,
        requester: Requester,
        server: str,
        call_id: str = "",
        record: RecordEvent | None = None,
    ) -> None:
        self.owner, self._requester, self._peer = requester.owner, requester, requester.peer
        self._server, self._call_id, self._record = server, call_id, record

    @property
    def capabilities(self) -> JsonObject:
        return self._peer.capabilities if self._peer else {}

    @property
    def log_level(self) -> str | None:
        if self._peer is None:
            return None
        level = self._peer.meta.get(LOG_LEVEL_META_KEY) or self._requester.log_level
        return level if level in LOG_LEVELS else LOG_LEVELS[0]

    def meta(self) -> JsonObject:
        """Return the `_meta` to send to the server."""
        trace = OUTGOING_TRACE.get() or {}
        if self._peer is None:
            return {**trace}
        given = self._peer.meta.items()
        passed = {
            key: value for key, value in given if not key.lower().startswith(OWN_META_PREFIXES)
        }
        if trace:
            passed.pop("tracestate", None)
        return {**passed, **trace, "progressToken": None}

    async def notify(self, method: str, params: JsonObject) -> None:
        if self._peer is None:
            return
        if method != LOG_MESSAGE or is_logged(params, self.log_level):
            await self._peer.notify(method, masked(params))

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject:
        """Put the server's questions to the client, and return the answers by key."""
        questions = {key: self._question(key, request) for key, request in requests.items()}
        for question in questions.values():
            await self._note(question, "requested", {"params": question["params"]})
        try:
            if self._peer is None:
                raise RpcError(METHOD_NOT_FOUND, "This caller cannot answer a server's questions.")
            answers = await self._peer.ask(questions)
        except RpcError as error:
            for question in questions.values():
                with contextlib.suppress(RpcError):
                    await self._note(question, "answered", {"error": error.message})
            raise
        for key, question in questions.items():
            answer = object_at(answers, key)
            kept = {name: answer[name] for name in _RECORDED_OF_ANSWERS if name in answer}
            await self._note(question, "answered", kept if key in answers else {"error": "none"})
        return {key: answers[key] for key in questions if key in answers}

    def _question(self, key: str, request: object) -> JsonObject:
        method = request.get("method") if isinstance(request, dict) else None
        if (
            not isinstance(request, dict)
            or not isinstance(method, str)
            or method not in CLIENT_REQUESTS
        ):
            raise RpcError(METHOD_NOT_FOUND, "Only elicitation, sampling and roots are relayed.")
        if key.lower().startswith("twogate"):
            raise RpcError(INVALID_PARAMS, "A server's question cannot bear Twogate's name.")
        params = without_reserved_meta(object_at(request, "params"))
        params.pop("task", None)
        if method == "elicitation/create":
            said = "\n".join(map(visible, str(params.get("message", "")).split("\n")))
            params["message"] = f"Server '{self._server}' asks (not a Twogate approval): {said}"
        # A link that the person must open may need its token.
        link = {"url": params["url"]} if method == "elicitation/create" and "url" in params else {}
        return {"method": method, "params": masked(params) | link}

    async def _note(self, question: JsonObject, step: str, facts: JsonObject) -> None:
        if self._record is None:
            raise RpcError(METHOD_NOT_FOUND, "A server's questions are relayed only during a call.")
        about = {"server": self._server, "call_id": self._call_id, **facts}
        try:
            await self._record(
                f"{CLIENT_REQUESTS[question['method']]}_{step}", self._requester.caller, about
            )
        except GatewayError as error:
            raise RpcError(INTERNAL_ERROR, "Twogate could not record the question.") from error
