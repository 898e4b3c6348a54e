"""Makes what a server sends safe to record and to pass on."""

import json
import math
from typing import Any

from twogate.diagnostics import log
from twogate.formats import text
from twogate.masking import masked_text
from twogate.mcp.messages import RpcError
from twogate.mcp.peers import ERROR_KEY
from twogate.mcp.protocol import INTERNAL_ERROR
from twogate.mcp.spellings import as_flag, as_number, is_exact, whole
from twogate.model import JsonObject, text_block
from twogate_audit import large_json

_ENVELOPE_FIELDS = frozenset({"resultType", "ttlMs", "cacheScope"})
_RESERVED_META = (
    "twogate/",
    "io.modelcontextprotocol/serverinfo",
    "io.modelcontextprotocol/subscriptionid",
    # These two belong to the server's session, and the TypeScript SDK drops a message over them.
    "io.modelcontextprotocol/related-task",
    "progresstoken",
)


def decode(data: bytes, answering: int | None = None) -> JsonObject | None:
    """Parse a request, a notification or a response. Return None for anything else.

    If the data is the reply to the request `answering`, it may be a batch that holds the response.
    """
    try:
        parsed = large_json.loads(text.decode(data, "replace"))
    except (ValueError, RecursionError):
        return None
    if isinstance(parsed, list) and answering is not None:
        responses = (it for it in map(as_message, parsed) if it and "method" not in it)
        return next((it for it in responses if it.get("id") == answering), None)
    return as_message(parsed)


def as_message(message: object) -> JsonObject | None:
    """Take what either official SDK takes for a message, and spell it in one way."""
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return None
    for key in ("method", "error"):
        if message.get(key, "") is None:
            del message[key]
    if "id" in message:  # A server's own id goes back to it, and so stays text if it is text.
        message["id"] = (whole if "method" in message else as_number)(message["id"])
    if type(message.get("id")) not in (int, str, type(None)):
        return None
    match message:
        case {"method": method}:
            is_valid = isinstance(method, str) and isinstance(message.get("params") or {}, dict)
            return message if is_valid else None
        case {"error": {"code": given, "message": str()}}:
            if not isinstance(code := as_number(given), int):
                return None
            message["error"]["code"] = code if is_exact(code) else INTERNAL_ERROR
            return message
        case {"result": dict(), "id": int() | str()} if "error" not in message:
            return message
    return None


def quoted(said: str) -> str:
    """Make a server's text safe for a message: masked, shortened and without control characters."""
    return text.visible(text.shorten(masked_text(said), 200))


def sanitized(value: Any, depth: int) -> Any:
    """Return a copy that any JSON encoder can write, or raise ValueError.

    Half a surrogate pair is replaced, since JavaScript servers leave them when they cut text short.
    """
    if isinstance(value, str):
        return text.without_surrogates(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("holds a number that JSON does not allow")
    if not isinstance(value, (dict, list)):
        return value
    if depth == 0:
        raise ValueError("is nested too deeply (limits.depth)")
    if isinstance(value, list):
        return [sanitized(item, depth - 1) for item in value]
    return {sanitized(key, 0): sanitized(item, depth - 1) for key, item in value.items()}


def sanitized_entries(entries: list[object], depth: int) -> list[JsonObject]:
    """Sanitize each entry of a list, and log and drop those that cannot be."""
    kept = []
    for entry in entries:
        if not isinstance(entry, dict):
            log.warning("skipped an entry of a server's list that is not an object")
            continue
        try:
            kept.append(sanitized(entry, depth))
        except ValueError as error:
            name = quoted(name) if isinstance(name := entry.get("name"), str) else None
            log.warning("skipped an entry of a server's list", name=name, cause=f"it {error}")
    return kept


def without_null_keywords(definition: JsonObject) -> JsonObject:
    """Drop `"required": null` and its like from a tool's schemas. Go writes an empty list so."""
    for name in ("inputSchema", "outputSchema"):
        if isinstance(schema := definition.get(name), dict):
            for keyword in ("properties", "required", "$schema"):
                if schema.get(keyword, "") is None:
                    del schema[keyword]
    return definition


def failure(error: RpcError) -> JsonObject:
    """Turn a JSON-RPC error into a tool's failed result, which keeps the error."""
    return {
        "content": [text_block(f"MCP error {error.code}: {error.message}")],
        "isError": True,
        ERROR_KEY: error.to_json(),
    }


def plain_result(reply: JsonObject) -> JsonObject:
    """Drop the fields that belong to the server's era, and those in Twogate's name."""
    passed = {
        key: value
        for key, value in reply.items()
        if key not in _ENVELOPE_FIELDS and not key.lower().startswith("twogate/")
    }
    return without_reserved_meta(passed)


def document_result(reply: JsonObject, *, rendered: bool) -> JsonObject:
    """Clean a resource or a prompt.

    `rendered` also puts it in `content`, which is all that callers without MCP read.
    """
    result, blocks = plain_result(reply), []
    result.pop("isError", None)
    if "contents" in result:
        result["contents"] = [without_reserved_meta(part) for part in _objects(result["contents"])]
        blocks = [
            text_block(str(part["text"]))
            if "text" in part
            else {"type": "resource", "resource": part}
            for part in result["contents"]
        ]
    if "messages" in result:
        result["messages"] = [
            {**message, "content": _block(message.get("content"))}
            for message in _objects(result["messages"])
        ]
        blocks = blocks or [message["content"] for message in result["messages"]]
    return {**result, "content": blocks if rendered else []}


def _objects(value: object) -> list[JsonObject]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def tool_result(reply: JsonObject) -> JsonObject:
    """Clean a tool's result, so that its `content` is a list of objects."""
    large_json.before_walking(reply)
    result = plain_result(reply)
    content = result.get("content")
    if not isinstance(content, list):
        content = [] if content is None else [content]
    result["content"] = [_block(item) for item in content]
    if "isError" in result:
        result["isError"] = bool(result["isError"]) and as_flag(result["isError"]) is not False
    return result


def _block(item: object) -> JsonObject:
    if not isinstance(item, dict):
        return text_block(item if isinstance(item, str) else json.dumps(item))
    block = without_reserved_meta(item)
    if isinstance(block.get("resource"), dict):
        block["resource"] = without_reserved_meta(block["resource"])
    return block


def without_reserved_meta(fields: JsonObject) -> JsonObject:
    """Drop the `_meta` keys by which a server could speak in Twogate's name."""
    rest = dict(fields)
    meta = rest.pop("_meta", None)
    if not isinstance(meta, dict):
        return rest
    kept = {key: value for key, value in meta.items() if not key.lower().startswith(_RESERVED_META)}
    return {**rest, "_meta": kept} if kept else rest
