"""What an MCP server may need of the client behind a call, whichever era either speaks."""

from collections.abc import Awaitable, Mapping
from typing import Any, Protocol

from twogate.errors import TwogateError
from twogate.masking import masked
from twogate.model import JsonObject

READ_RESOURCE, GET_PROMPT = "resources/read", "prompts/get"
"""The tool names under which these are decided and recorded."""
ERROR_KEY = "twogate/error"
"""Where a result's `upstream_extras` keep the JSON-RPC error that it stands for."""


class RpcError(TwogateError):
    """A JSON-RPC error, to be passed on as it is."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data

    def to_json(self) -> JsonObject:
        """Return the `error` member of a response."""
        fields: JsonObject = {"code": self.code, "message": self.message}
        return fields if self.data is None else {**fields, "data": self.data}


async def masked_answer(answering: Awaitable[JsonObject]) -> JsonObject:
    """A cursor is the client's to send back, and no model reads it."""
    try:
        answer = await answering
    except RpcError as error:
        raise RpcError(error.code, masked(error.message), masked(error.data)) from None
    return masked(answer) | {key: answer[key] for key in ("nextCursor",) if key in answer}


class Client(Protocol):
    """Clients that are not the same object never share a server's stateful session."""

    async def notify(self, method: str, params: JsonObject) -> None:
        """A notice that belongs to no request, such as a changed resource."""


class Peer(Protocol):
    """A client, for the length of one request."""

    @property
    def client(self) -> Client: ...

    @property
    def stateless(self) -> bool:
        """Its era. A remote server that speaks both is spoken to in this one."""

    @property
    def capabilities(self) -> JsonObject: ...

    @property
    def meta(self) -> JsonObject:
        """What of the request's `_meta` may go on to a server."""

    async def notify(self, method: str, params: JsonObject) -> None:
        """Progress or a log message. The peer puts in its own progress token."""

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject:
        """Answers, by key, to requests of `method` and `params`. May raise `RpcError`."""
