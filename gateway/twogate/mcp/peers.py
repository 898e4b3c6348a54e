"""The interfaces through which an MCP server reaches the client behind a call."""

from collections.abc import Awaitable, Mapping
from typing import Protocol

from twogate.masking import NO_KINDS, Kinds, masked, without_personal_data
from twogate.mcp.messages import RpcError
from twogate.model import JsonObject

ERROR_KEY = "twogate/error"
"""Where a result's `upstream_extras` keep the JSON-RPC error that it stands for."""
_OF_PROGRESS = ("progressToken", "progress", "total")


async def masked_answer(answering: Awaitable[JsonObject], kinds: Kinds = NO_KINDS) -> JsonObject:
    """Await a server's answer, and put masks in it or in its error.

    The cursor is left as it is, since the client must send it back and no model reads it.
    """
    try:
        answer = await answering
    except RpcError as error:
        raise RpcError(
            error.code, masked(error.message, kinds), masked(error.data, kinds)
        ) from None
    return masked(answer, kinds) | {key: answer[key] for key in ("nextCursor",) if key in answer}


class Client(Protocol):
    """A connected MCP client. Two clients never share a server's stateful session."""

    log_level: str | None
    """The level that it last set."""

    async def notify(self, method: str, params: JsonObject) -> None:
        """Send a notification that belongs to no request, such as a changed resource."""


class Peer(Protocol):
    """A client, as one of its requests presents it."""

    @property
    def client(self) -> Client: ...

    @property
    def stateless(self) -> bool:
        """Whether it uses the stateless era. A remote server of both eras gets the same."""

    @property
    def capabilities(self) -> JsonObject: ...

    @property
    def meta(self) -> JsonObject:
        """The request's `_meta`, with the log level that holds for it."""

    async def notify(self, method: str, params: JsonObject) -> None:
        """Send progress or a log message. The peer puts in its own progress token."""

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject:
        """Send requests of `method` and `params`, and return their answers by key, or raise."""


class MaskingPeer:
    """A peer that is sent no personal data of some kinds."""

    def __init__(self, peer: Peer, kinds: Kinds, *, wordless: bool = False) -> None:
        """`wordless` keeps back the words of progress and logs, which no handler can replace."""
        self._peer, self._kinds, self._wordless = peer, kinds, wordless

    @property
    def client(self) -> Client:
        return self._peer.client

    @property
    def stateless(self) -> bool:
        return self._peer.stateless

    @property
    def capabilities(self) -> JsonObject:
        return self._peer.capabilities

    @property
    def meta(self) -> JsonObject:
        return self._peer.meta

    async def notify(self, method: str, params: JsonObject) -> None:
        if self._wordless:
            if "progress" not in params:
                return
            params = {key: params[key] for key in _OF_PROGRESS if key in params}
        await self._peer.notify(method, without_personal_data(params, self._kinds))

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject:
        shown = without_personal_data(list(requests.values()), self._kinds)
        for given, each in zip(requests.values(), shown, strict=True):
            if "url" in given["params"]:  # a person must be able to open it
                each["params"]["url"] = given["params"]["url"]
        return await self._peer.ask(dict(zip(requests, shown, strict=True)))
