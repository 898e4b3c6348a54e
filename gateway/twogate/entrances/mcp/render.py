"""Tools and results as MCP clients expect them."""

import json
from collections.abc import Mapping

from twogate.config.settings import Server
from twogate.entrances.mcp import shapes
from twogate.mcp.messages import RpcError
from twogate.mcp.peers import ERROR_KEY
from twogate.mcp.protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    URL_ELICITATION_REQUIRED,
)
from twogate.model import JsonObject, Result, Status, Tool, text_block
from twogate_audit import large_json

RESULT_KEY = "twogate/result"

_UNICODE = json.JSONEncoder(ensure_ascii=False)
_OLD_NOT_FOUND = -32002
_FOR_THE_CLIENT = (MISSING_REQUIRED_CLIENT_CAPABILITY, URL_ELICITATION_REQUIRED)
"""The client lacks a capability or must open a URL. No model can mend either."""


def instructions(given: Mapping[str, str], servers: Mapping[str, Server]) -> str:
    """Join the servers' instructions, each under its server's name if there could be doubt."""
    sections = []
    for name, text in given.items():
        prefix = servers[name].prefix
        renamed = f", whose tools' names here begin with {prefix}" if prefix else ""
        sections.append(
            f"# Server '{name}'{renamed}\n\n{text}" if renamed or len(servers) > 1 else text
        )
    return "\n\n".join(sections)


def tool_definition(tool: Tool) -> JsonObject:
    """Return a tool's entry in `tools/list`."""
    # `execution` advertises tasks, which are not relayed.
    definition = {key: value for key, value in tool.definition.items() if key != "execution"}
    return {**definition, "name": tool.name}


def tool_result(result: Result) -> JsonObject:
    """Return the result of `tools/call`.

    A refusal has no `structuredContent`: some agents would show that instead of the reason.
    """
    message, failed = text_block(result.message), result.status is not Status.OK
    from_server = result.upstream_extras is not None and result.status is Status.TOOL_ERROR
    if failed and not from_server:
        extras: JsonObject = {}
        content = [message, *result.content]
    else:
        extras = _passed_on(result)
        content = list(result.content)
        if result.noteworthy:
            # With any text at all, a client no longer falls back on the structured result.
            if not content and "structuredContent" in extras:
                content = [as_text(extras["structuredContent"])]
            content.append(message)
    return {**extras, "content": content, "isError": failed, "_meta": _meta(result, extras)}


def mended_tool_result(result: Result, stateless: bool) -> JsonObject:
    """Return `tool_result` as a client of this era accepts it."""
    answer = tool_result(result)
    large_json.before_walking(answer["content"])
    content = list(map(shapes.block, answer["content"]))
    if not stateless and not isinstance(answer.get("structuredContent", {}), dict):
        structured = answer.pop("structuredContent")  # that era has only objects there
        content = content or ([] if structured is None else [as_text(structured)])
    return {**answer, "content": content}


def as_text(structured: object) -> JsonObject:
    return text_block(large_json.dumps(structured, _UNICODE))


def read_result(result: Result, uri: object) -> JsonObject:
    """Return the result of reading a resource or getting a prompt."""
    large_json.before_walking(extras := _passed_on(result))
    return {**shapes.document(extras, result.tool, uri), "_meta": _meta(result, extras)}


def tool_failure(result: Result) -> RpcError | None:
    """Return the server's error if only the client can act on it.

    Other errors stay results, which every client shows to its model.
    """
    own = (result.upstream_extras or {}).get(ERROR_KEY)
    return RpcError.from_json(own) if own and own["code"] in _FOR_THE_CLIENT else None


def read_failure(result: Result, uri: object, stateless: bool) -> RpcError | None:
    """Return the error for a resource or a prompt that failed, as its result cannot say so."""
    if result.status is Status.OK:
        return None
    own = (result.upstream_extras or {}).get(ERROR_KEY)
    if own and result.status is Status.TOOL_ERROR:
        code = INVALID_PARAMS if stateless and own["code"] == _OLD_NOT_FOUND else own["code"]
        return RpcError.from_json({**own, "code": code})
    code = INVALID_PARAMS if result.status is Status.INVALID_INPUT else INTERNAL_ERROR
    return RpcError(code, result.message, {**({"uri": uri} if uri else {}), **_meta(result, {})})


def _passed_on(result: Result) -> JsonObject:
    extras = result.upstream_extras or {}
    return {key: value for key, value in extras.items() if key not in (ERROR_KEY, "resultType")}


def _meta(result: Result, extras: JsonObject) -> JsonObject:
    summary = result.to_json()
    for bulky in ("content", "structured_content"):
        summary.pop(bulky, None)
    return {**extras.get("_meta", {}), RESULT_KEY: summary}
