"""Tools and results as each model API wants to be sent them."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Literal

from twogate.entrances.call_shapes import is_generated
from twogate.entrances.mcp import render
from twogate.model import JsonObject, Result, Tool, text_block

Api = Literal["anthropic", "openai", "openai-responses", "gemini", "mcp"]

_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def portable_name(name: str) -> str:
    """Return a name that the model APIs accept, as MCP allows more than they do."""
    if _PORTABLE.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return f"_{plain[:53]}_{sha256(name.encode()).hexdigest()[:8]}"


def real_name(name: str, tools: Iterable[Tool]) -> str:
    """Return the tool's name that `portable_name` made this one from."""
    if not name.startswith("_"):
        return name
    names = [tool.name for tool in tools]
    return name if name in names else next((n for n in names if portable_name(n) == name), name)


def tool_list(api: Api, tools: Iterable[Tool]) -> list[JsonObject]:
    """Return the value of `tools` in a request to that API."""
    if api == "mcp":
        return list(map(render.tool_definition, tools))
    key = {"anthropic": "input_schema", "gemini": "parametersJsonSchema"}.get(api, "parameters")
    declared = [
        {
            "name": portable_name(tool.name),
            "description": str(tool.definition.get("description") or ""),
            key: tool.definition["inputSchema"],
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
        return {"role": "user", "content": [{"type": "tool_result", **fields}]}
    if api == "openai":
        return {"role": "tool", "tool_call_id": call_id, "content": text}
    if api == "openai-responses":
        return {"type": "function_call_output", "call_id": call_id, "output": text}
    fields = {"name": called_as, "response": {"error" if failed else "output": text}}
    fields |= {} if is_generated(call_id) else {"id": call_id}
    return {"role": "user", "parts": [{"functionResponse": fields}]}


def reply_text(rendered: JsonObject) -> str:
    """Return a result's text. It is never blank, which some APIs refuse."""
    text = "\n".join(filter(None, map(_as_text, _blocks(rendered))))
    return text if text.strip() else str(rendered["_meta"][render.RESULT_KEY]["message"])


def _blocks(rendered: JsonObject) -> list[JsonObject]:
    if not rendered["content"] and "structuredContent" in rendered:
        return [render.as_text(rendered["structuredContent"])]
    return list(rendered["content"])


def _for_anthropic(block: JsonObject) -> JsonObject | None:
    if block.get("type") == "image" and block.get("mimeType") in _IMAGES:
        source = {"type": "base64", "media_type": block["mimeType"], "data": block.get("data")}
        return {"type": "image", "source": source}
    text = _as_text(block)
    return text_block(text) if text.strip() else None  # it refuses a blank block


def _as_text(block: JsonObject) -> str:
    inner = block["resource"] if isinstance(block.get("resource"), dict) else block
    if isinstance(inner.get("text"), str):
        return str(inner["text"])
    known = (block.get("type"), inner.get("mimeType"), inner.get("uri"))
    return f"[Not text: {', '.join(str(fact) for fact in known if fact)}]"
