"""The interfaces through which an MCP server reaches the client behind a call."""

from collections.abc import Awaitable, Mapping
from typing import Protocol

from twogate.masking import masked
from twogate.mcp.messages import RpcError
from twogate.model import JsonObject

ERROR_KEY = "twogate/error"
"""Where a result's `upstream_extras` keep the JSON-RPC error that it stands for."""


async def masked_answer(answering: Awaitable[JsonObject]) -> JsonObject:
    """Await a server's answer, and mask secrets in it or in its error.

    The cursor is left as it is, since the client must send it back and no model reads it.
    """
    try:
        answer = await answering
    except RpcError as error:
        raise RpcError(error.code, masked(error.message), masked(error.data)) from None
    return masked(answer) | {key: answer[key] for key in ("nextCursor",) if key in answer}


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
