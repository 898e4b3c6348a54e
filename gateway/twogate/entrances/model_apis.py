"""Tools and results as each model API wants to be sent them."""

import json
import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Literal

from twogate.entrances.mcp import render
from twogate.entrances.shapes import is_generated
from twogate.model import JsonObject, Result, Status, Tool, text_block

Api = Literal["anthropic", "openai", "openai-responses", "gemini", "mcp"]

_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def portable_name(name: str) -> str:
    """MCP allows names that the model APIs refuse."""
    if _PORTABLE.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return f"_{plain[:53]}_{sha256(name.encode()).hexdigest()[:8]}"


def real_name(name: str, tools: Iterable[Tool]) -> str:
    if not name.startswith("_"):
        return name
    names = [tool.name for tool in tools]
    return name if name in names else next((n for n in names if portable_name(n) == name), name)


def tool_list(api: Api, tools: Iterable[Tool]) -> list[JsonObject]:
    """The value of `tools` in a request to that API."""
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


def reply(api: Api, result: Result, called_as: str) -> JsonObject:
    """What to append to the conversation."""
    rendered, failed = render.tool_result(result), result.status is not Status.OK
    if api == "mcp":
        return rendered
    blocks = rendered["content"]
    if not blocks and "structuredContent" in rendered:
        blocks = [text_block(json.dumps(rendered["structuredContent"], ensure_ascii=False))]
    if api == "anthropic":
        content = [*filter(None, map(_for_anthropic, blocks))] or [text_block(result.message)]
        answer = {"tool_use_id": result.call_id, "content": content, "is_error": failed}
        return {"role": "user", "content": [{"type": "tool_result", **answer}]}
    text = "\n".join(filter(None, map(_as_text, blocks))) or result.message
    if api == "openai":
        return {"role": "tool", "tool_call_id": result.call_id, "content": text}
    if api == "openai-responses":
        return {"type": "function_call_output", "call_id": result.call_id, "output": text}
    answer = {
        "name": called_as,
        "response": {"error" if failed else "output": text},
    }
    answer |= {} if is_generated(result.call_id) else {"id": result.call_id}
    return {"role": "user", "parts": [{"functionResponse": answer}]}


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
