"""A result whose output a handler has replaced, or that is withheld because the handler failed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from twogate.mcp.peers import ERROR_KEY
from twogate.model import JsonObject, Result, Retry, Status, text_block

REPLACED_NOTE = "A handler replaced the output. Do not copy its stand-ins into a file or a call."
_STRUCTURED = "structuredContent"


def for_handler(result: Result) -> JsonObject:
    """Return the result as JSON, with all of its output in `content` and `structured_content`."""
    return result.to_json() | {"content": _blocks(result)}


def _blocks(result: Result) -> list[JsonObject]:
    """For an MCP client, a resource or a prompt is kept in its own form alone."""
    extras = result.upstream_extras or {}
    if result.content:
        return list(result.content)
    if "messages" in extras:
        return [message["content"] for message in _objects(extras["messages"], "content")]
    return [
        text_block(str(part["text"])) if "text" in part else {"type": "resource", "resource": part}
        for part in _objects(extras.get("contents"), "uri")
    ]


def _objects(value: object, key: str) -> list[JsonObject]:
    items = value if isinstance(value, list) else []
    return [item for item in items if isinstance(item, dict) and key in item]


def text_of(blocks: Sequence[JsonObject]) -> str:
    return "\n".join(block["text"] for block in blocks if block.get("type") == "text")


def replaced(result: Result, content: list[JsonObject], structured: Any) -> Result:
    """Put a handler's output in the tool's place. What the handler was not shown is dropped."""
    old = result.upstream_extras or {}
    if content == _blocks(result) and structured == old.get(_STRUCTURED):
        return as_checked(result)
    result = _with_output(result, content, structured)
    return replace(
        result, message=f"{result.message} {REPLACED_NOTE}", noteworthy=True, replaced=True
    )


def as_checked(result: Result) -> Result:
    """Keep only the output that a handler has seen, and not a server's `_meta` or error data."""
    return _with_output(result, _blocks(result), (result.upstream_extras or {}).get(_STRUCTURED))


def _with_output(result: Result, content: list[JsonObject], structured: Any) -> Result:
    old = result.upstream_extras or {}
    extras = {} if structured is None else {_STRUCTURED: structured}
    extras |= {"isError": old["isError"]} if "isError" in old else {}
    if ERROR_KEY in old:
        extras[ERROR_KEY] = {"code": old[ERROR_KEY]["code"], "message": text_of(content)}
    if "contents" in old:
        extras["contents"] = _as_contents(_objects(old["contents"], "uri"), content)
    if "messages" in old:
        roles = [each.get("role") for each in _objects(old["messages"], "content")]
        roles = roles if len(roles) == len(content) else ["user"] * len(content)
        extras["messages"] = [
            {"role": r, "content": c} for r, c in zip(roles, content, strict=True)
        ]
    is_document = not result.content and ("contents" in old or "messages" in old)
    return replace(
        result,
        content=() if is_document else tuple(content),
        upstream_extras=extras if extras or result.upstream_extras is not None else None,
    )


def _as_contents(old: list[JsonObject], content: list[JsonObject]) -> list[JsonObject]:
    places = old if len(old) == len(content) else old[:1] * len(content)
    return [
        block.get("resource")
        or {key: place[key] for key in ("uri", "mimeType") if key in place}
        | {"text": text_of([block])}
        for place, block in zip(places, content, strict=False)
    ]


def withheld_words(cause: str) -> str:
    return (
        f"Gateway error: the tool was started, but {cause}, so its output is withheld. Its effects "
        "stand: do not repeat a call that changes something. Tell the user."
    )


def withheld(result: Result, name: str, cause: str) -> Result:
    """Withhold the output of a tool whose replacing handler has failed."""
    return replace(
        result,
        status=Status.GATEWAY_ERROR,
        retry=Retry.NEVER,
        message=withheld_words(f"handler '{name}', which must check its result, failed ({cause})"),
        content=(),
        isolation=replace(result.isolation, blocked=()),
        upstream_extras=None,
        noteworthy=True,
        replaced=True,
    )
