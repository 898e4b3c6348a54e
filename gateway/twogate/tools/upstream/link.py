"""What the stdio and HTTP links to an MCP server have in common.

The SDK's session is not used: it drops unknown fields, rejects a whole tool list for one bad entry,
and passes each message through several tasks.
"""

from typing import Protocol

from twogate.errors import TwogateError
from twogate.formats import text
from twogate.masking import masked_text
from twogate.model import JsonObject
from twogate_audit import large_json

GONE = "the server exited or closed its connection"
UNREADABLE = "the server's answer was not valid JSON-RPC"


class UpstreamError(TwogateError):
    """The server did not start, or did not give a list."""


class UpstreamLost(UpstreamError):  # noqa: N818 - named for what became of the call
    """A request got no usable answer, so its effects are unknown."""


class SessionExpired(UpstreamLost):
    """The server turned the request away unread, as it no longer knows the session."""


class Receiver(Protocol):
    """Takes the messages that a link reads."""

    def receive(self, message: JsonObject, via: int | None = None) -> None:
        """Take a message. `via` is the request whose response carried it, if that is known."""

    def lose(self, request_id: object, error: Exception, after: float = 0) -> None:
        """Fail a request with `error` after `after` seconds. With no id, fail all of them."""


class Link(Protocol):
    """Carries JSON-RPC messages to and from one server."""

    alive: bool

    def open(self, receiver: Receiver) -> None:
        """Start passing the server's messages to `receiver`."""

    def set_version(self, version: str, *, stateless: bool) -> None:
        """Take note of the protocol version that the handshake agreed on."""

    def begin(self, request: JsonObject, body: bytes, schema: JsonObject | None) -> None:
        """Send a request, whose JSON is `body`. `schema` is that of the tool, if one is called."""

    def abandon(self, request_id: int) -> None:
        """Tell the server that a request's answer is no longer wanted."""

    async def send(self, message: JsonObject) -> None:
        """Send a notification or a response. A failure is ignored."""

    async def aclose(self) -> None: ...


def encode(message: JsonObject) -> bytes:
    return large_json.dumps(message).encode()


def decode(data: bytes) -> JsonObject | None:
    """Parse a request, a notification or a response. Return None for anything else."""
    try:
        message = large_json.loads(text.decode(data, "replace"))
    except (ValueError, RecursionError):
        return None
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return None
    if type(message.get("id")) not in (int, str, type(None)):
        return None
    match message:
        case {"method": method}:
            is_valid = isinstance(method, str) and isinstance(message.get("params") or {}, dict)
            return message if is_valid else None
        case {"error": {"code": int(), "message": str()}}:
            return message
        case {"result": dict(), "id": int() | str()} if message.pop("error", None) is None:
            return message
    return None


def too_large(most: int) -> str:
    limit = f"the limit of {most:,} bytes (limits.upstream_result)"
    return f"the server's answer was larger than {limit}"


def quoted(said: str) -> str:
    """Make a server's text safe for a message: masked, shortened and without control characters."""
    return text.visible(text.shorten(masked_text(said), 200))
