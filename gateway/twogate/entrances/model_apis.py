"""Tools and results as each model API wants to be sent them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from twogate.entrances.call_shapes import is_generated
from twogate.entrances.mcp import render
from twogate.entrances.model_images import image_block, within_limits
from twogate.entrances.model_schemas import looks_respelt, portable_schema, real_arguments, respelt
from twogate.model import JsonObject, Result, Tool, ToolCall, text_block

Api = Literal["anthropic", "openai", "openai-responses", "gemini", "mcp"]

_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def portable_name(name: str) -> str:
    """Return a name that the model APIs accept, as MCP allows more than they do."""
    return name if _PORTABLE.fullmatch(name) else respelt(name)


def real_name(name: str, tools: Iterable[Tool]) -> str:
    """Return the tool's name that `portable_name` made this one from."""
    if not name.startswith("_"):
        return name
    names = [tool.name for tool in tools]
    return name if name in names else next((n for n in names if portable_name(n) == name), name)


def is_respelt(call: ToolCall) -> bool:
    """Tell whether a call may use a name that `tool_list` made up."""
    return looks_respelt(call.tool) or any(map(looks_respelt, call.arguments))


def real_call(call: ToolCall, tools: Iterable[Tool]) -> ToolCall:
    """Return the call with the tool's own names for itself and for its arguments."""
    if not is_respelt(call):
        return call
    by_name = {tool.name: tool for tool in tools}
    if (tool := by_name.get(real_name(call.tool, by_name.values()))) is None:
        return call
    arguments = real_arguments(call.arguments, tool.definition["inputSchema"])
    return replace(call, tool=tool.name, arguments=arguments)


def tool_list(api: Api, tools: Iterable[Tool]) -> list[JsonObject]:
    """Return the value of `tools` in a request to that API."""
    if api == "mcp":
        return list(map(render.tool_definition, tools))
    key = {"anthropic": "input_schema", "gemini": "parametersJsonSchema"}.get(api, "parameters")
    declared = [
        {
            "name": portable_name(tool.name),
            "description": str(tool.definition.get("description") or ""),
            key: portable_schema(
                tool.definition["inputSchema"], without_required_loops=api == "gemini"
            ),
        }
        for tool in tools
    ]
    if api == "openai":
        return [{"type": "function", "function": each} for each in declared]
    if api == "openai-responses":  # which would otherwise make every argument a required one
        return [{"type": "function", **each, "strict": False} for each in declared]
    return [{"functionDeclarations": declared}] if api == "gemini" and declared else declared


def api_of(call: JsonObject) -> Api:
    """Tell from a call's shape which API it came from."""
    kind = call.get("type")
    if kind in ("function", "tool_call") or call.get("function"):
        return "openai"
    if kind == "function_call":
        return "openai-responses"
    if kind == "tool_use" or "input" in call:
        return "anthropic"
    return "gemini" if {"functionCall", "function_call", "args"} & call.keys() else "mcp"


def answer(result: Result, api: Api | None, called_as: str = "") -> JsonObject:
    """Return the result as JSON, with the `reply` for an API if one is given."""
    if api is None:
        return result.to_json()
    message = reply(api, render.tool_result(result), called_as or result.tool)
    return {**result.to_json(), "reply": message}


def reply(api: Api, rendered: JsonObject, called_as: str) -> JsonObject:
    """Return the message to append to the conversation. `rendered` is the result in MCP's form."""
    if api == "mcp":
        return rendered
    call_id, failed = rendered["_meta"][render.RESULT_KEY]["call_id"], rendered["isError"]
    text = reply_text(rendered)
    if api == "anthropic":
        content = [*filter(None, map(_for_anthropic, _blocks(rendered)))] or [text_block(text)]
        fields = {"tool_use_id": call_id, "content": content, "is_error": failed}
        return {"role": "user", "content": within_limits([{"type": "tool_result", **fields}])}
    if api == "openai":
        return {"role": "tool", "tool_call_id": call_id, "content": text}
    if api == "openai-responses":
        return {"type": "function_call_output", "call_id": call_id, "output": text}
    fields = {"name": called_as, "response": {"error" if failed else "output": text}}
    fields |= {} if is_generated(call_id) else {"id": call_id}
    return {"role": "user", "parts": [{"functionResponse": fields}]}


def joined(replies: Iterable[JsonObject]) -> list[JsonObject]:
    """Return the messages that answer one turn's calls. Gemini and Anthropic want a single one."""
    messages: list[JsonObject] = []
    for each in replies:
        key = "parts" if "parts" in each else "content"
        if each.get("role") != "user":
            messages.append(each)
        elif messages and messages[-1].get("role") == "user" and key in messages[-1]:
            messages[-1][key] += each[key]
        else:
            messages.append({**each, key: list(each[key])})
    for message in messages:
        if message.get("role") == "user" and "content" in message:
            message["content"] = within_limits(message["content"])
    return messages


def reply_text(rendered: JsonObject) -> str:
    """Return a result's text. It is never blank, which some APIs refuse."""
    text = "\n".join(filter(None, map(_as_text, _blocks(rendered))))
    return text if text.strip() else str(rendered["_meta"][render.RESULT_KEY]["message"])


def _blocks(rendered: JsonObject) -> list[JsonObject]:
    if not rendered["content"] and "structuredContent" in rendered:
        return [render.as_text(rendered["structuredContent"])]
    return list(rendered["content"])


def _for_anthropic(block: JsonObject) -> JsonObject | None:
    if block.get("type") == "image":
        return image_block(block.get("data"))
    text = _as_text(block)
    return text_block(text) if text.strip() else None  # it refuses a blank block


def _as_text(block: JsonObject) -> str:
    inner = block["resource"] if isinstance(block.get("resource"), dict) else block
    if isinstance(inner.get("text"), str):
        return str(inner["text"])
    known = (block.get("type"), inner.get("mimeType"), inner.get("uri"))
    return f"[Not text: {', '.join(str(fact) for fact in known if fact)}]"
