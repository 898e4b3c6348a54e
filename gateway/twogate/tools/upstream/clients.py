"""The gateway's MCP clients, to which the servers' notifications and questions are passed."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping

import msgspec

from twogate.errors import GatewayError
from twogate.formats.text import visible
from twogate.masking import NO_KINDS, Kinds, masked
from twogate.mcp import methods, protocol
from twogate.mcp.messages import RpcError, object_at
from twogate.mcp.peers import Client, Peer
from twogate.mcp.protocol import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND
from twogate.model import Caller, JsonObject
from twogate.telemetry.monitors import OUTGOING_TRACE
from twogate.tools.upstream.results import without_reserved_meta
from twogate.tools.upstream.tasks import BackgroundTasks

RecordEvent = Callable[[str, Caller | None, JsonObject], Awaitable[None]]

ASKABLE: JsonObject = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
# A person may have typed a password, so the log gets what became of a question and no more.
_RECORDED_OF_ANSWERS = ("action", "model", "stopReason")


class Requester(msgspec.Struct, frozen=True):
    """The caller behind a request to a server, with its MCP client if it has one.

    It masks what the server sends to that client, and records each question and its answer.
    """

    caller: Caller
    peer: Peer | None = None
    record: RecordEvent | None = None
    """Only a call has this and the names below. Without it, questions are refused."""
    server: str = ""
    call_id: str = ""

    @property
    def owner(self) -> object:
        """The key that decides which stateful session of a server this request uses."""
        return self.peer.client if self.peer else (self.caller.principal.id, self.caller.session_id)

    @property
    def log_level(self) -> str | None:
        return self.peer.client.log_level if self.peer else None

    @property
    def wanted_level(self) -> str | None:
        if self.peer is None:
            return None
        level = self.peer.meta.get(protocol.LOG_LEVEL_META_KEY) or self.log_level
        return level if level in methods.LOG_LEVELS else methods.LOG_LEVELS[0]

    def meta(self) -> JsonObject:
        """Return the `_meta` to send to the server."""
        trace = OUTGOING_TRACE.get() or {}
        if self.peer is None:
            return {**trace}
        given = self.peer.meta.items()
        passed = {k: v for k, v in given if not k.lower().startswith(methods.OWN_META_PREFIXES)}
        if trace:
            passed.pop("tracestate", None)
        return {**passed, **trace, "progressToken": None}

    async def notify(self, method: str, params: JsonObject) -> None:
        is_wanted = method != methods.LOG_MESSAGE or methods.is_logged(params, self.wanted_level)
        if self.peer and is_wanted:
            await self.peer.notify(method, masked(params))

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject:
        """Put the server's questions to the client, and return the answers by key."""
        questions = {key: self._question(key, request) for key, request in requests.items()}
        for question in questions.values():
            await self._note(question, "requested", {"params": question["params"]})
        try:
            if self.peer is None:
                raise RpcError(METHOD_NOT_FOUND, "This caller cannot answer a server's questions.")
            answers = await self.peer.ask(questions)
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
        fields = request if isinstance(request, dict) else {}
        if (method := str(fields.get("method"))) not in methods.CLIENT_REQUESTS:
            raise RpcError(METHOD_NOT_FOUND, "Only elicitation, sampling and roots are relayed.")
        if key.lower().startswith("twogate"):
            raise RpcError(INVALID_PARAMS, "A server's question cannot bear Twogate's name.")
        params = without_reserved_meta(object_at(fields, "params"))
        params.pop("task", None)
        if method == "elicitation/create":
            said = "\n".join(map(visible, str(params.get("message", "")).split("\n")))
            params["message"] = f"Server '{self.server}' asks (not a Twogate approval): {said}"
        # A link that the person must open may need its token.
        link = {"url": params["url"]} if method == "elicitation/create" and "url" in params else {}
        return {"method": method, "params": masked(params) | link}

    async def _note(self, question: JsonObject, step: str, facts: JsonObject) -> None:
        if self.record is None:
            raise RpcError(METHOD_NOT_FOUND, "A server's questions are relayed only during a call.")
        about = {"server": self.server, "call_id": self.call_id, **facts}
        event = f"{methods.CLIENT_REQUESTS[question['method']]}_{step}"
        try:
            await self.record(event, self.caller, about)
        except GatewayError as error:
            raise RpcError(INTERNAL_ERROR, "Twogate could not record the question.") from error


class Clients:
    """The connected clients, and the notifications that belong to no request."""

    def __init__(self, kinds: Kinds = NO_KINDS, *, wordless: bool = False) -> None:
        """As for `MaskingPeer`."""
        self._kinds, self._wordless = kinds, wordless
        self.attached: set[Client] = set()
        self._queued: set[tuple[Client, str, object]] = set()
        self._background = BackgroundTasks()

    def announce(self, method: str, only: object = None) -> None:
        """Notify every client, or `only` one."""
        for client in self.attached:
            if only is None or only is client:
                self.tell(client, method, {})

    def tell(self, client: Client, method: str, params: JsonObject) -> None:
        """Notify a client in the background, unless the same notification is still being sent."""
        key = (client, method, params.get("uri"))
        if key not in self._queued and not (self._wordless and method == methods.LOG_MESSAGE):
            self._queued.add(key)
            task = self._background.start(client.notify(method, masked(params, self._kinds)))
            task.add_done_callback(lambda _: self._queued.discard(key))

    async def aclose(self) -> None:
        await self._background.aclose()
