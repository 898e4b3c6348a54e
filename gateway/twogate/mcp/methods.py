"""MCP's methods, notifications and headers, as Twogate's client and its server both name them."""

from twogate import __version__
from twogate.model import JsonObject

CALL_TOOL, LISTEN = "tools/call", "subscriptions/listen"
READ_RESOURCE, GET_PROMPT = "resources/read", "prompts/get"
"""These two are decided and recorded as calls of tools with the same names."""
CALLS = (CALL_TOOL, READ_RESOURCE, GET_PROMPT)
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
"""For each method that lists something, the key of its result that holds the list."""
CLIENT_REQUESTS = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}
"""What a server may ask of a client, with the capability that the client needs for it."""

PROGRESS, LOG_MESSAGE = "notifications/progress", "notifications/message"
CANCELLED = "notifications/cancelled"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

SESSION_HEADER, VERSION_HEADER = "mcp-session-id", "mcp-protocol-version"
OWN_META_PREFIXES = ("io.modelcontextprotocol/", "twogate/")
"""A key of a client's `_meta` that begins so is meant for Twogate, and goes no further."""
IMPLEMENTATION = {"name": "twogate", "version": __version__}
"""Twogate's `clientInfo` and `serverInfo`."""


def is_logged(params: JsonObject, least: object) -> bool:
    """Tell whether a log message is of level `least` or above."""
    return least in LOG_LEVELS and params.get("level") in LOG_LEVELS[LOG_LEVELS.index(least) :]
