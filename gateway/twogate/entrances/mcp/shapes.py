"""MCP's objects in the form that both official SDKs accept.

Each SDK takes things that the other refuses, and refuses a whole message over one field. So a
value is respelled if its meaning is plain, and an optional field is dropped if it is not. A shape
here is a function that returns the mended value, or raises ValueError. Unknown fields pass.
"""

import contextlib
import datetime
import math
import re
import string
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from twogate.formats.text import shorten
from twogate.mcp.methods import GET_PROMPT, LOG_MESSAGE, PROGRESS, READ_RESOURCE
from twogate.mcp.protocol import LATEST_MODERN_VERSION
from twogate.mcp.spellings import as_flag, as_number, is_exact
from twogate.model import JsonObject, text_block
from twogate_audit import large_json

Shape: TypeAlias = Callable[[Any], Any]

_MOST_COMPLETIONS = 100
_MOST_QUOTED = 20_000
_BASE64 = f"{string.ascii_letters}{string.digits}+/".encode()
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)", re.ASCII)


def _expect(holds: object) -> None:
    if not holds:
        raise ValueError


def _of_type(kind: type) -> Shape:
    def shape(value: object) -> object:
        _expect(isinstance(value, kind))
        return value

    return shape


_text, _object, _list = _of_type(str), _of_type(dict), _of_type(list)


def _flag(value: object) -> object:
    _expect((flag := as_flag(value)) is not None)
    return flag


def _number(value: Any) -> Any:
    number = float(value) if isinstance(value, str) else value
    _expect(type(number) in (int, float) and -math.inf < number < math.inf)
    return number


def _integer(value: object) -> object:
    _expect(is_exact(number := as_number(value)))
    return number


def _share(value: object) -> object:
    _expect(0 <= (number := _number(value)) <= 1)
    return number


def _time(value: str) -> str:
    _expect(_TIME.fullmatch(_text(value)) and datetime.datetime.fromisoformat(value))
    return value


def _base64(value: str) -> str:
    """Take a data URL and the URL-safe alphabet too, which JavaScript's `atob` refuses."""
    if prefix := _DATA_URL.match(_text(value)):
        value = value[prefix.end() :]
    value = value.replace("-", "+").replace("_", "/")
    packed = value.encode().translate(None, b" \t\n\r\f")
    digits = packed.rstrip(b"=")
    _expect(len(digits) % 4 != 1 and not digits.translate(None, _BASE64))
    padding = -len(digits) % 4
    return value if len(packed) == len(digits) + padding else digits.decode() + "=" * padding


def _one_of(*choices: str) -> Shape:
    def shape(value: object) -> object:
        _expect(value in choices)
        return value

    return shape


def _each(item: Shape) -> Shape:
    return lambda values: [item(value) for value in _list(values)]


def _those_that_fit(item: Shape) -> Shape:
    return lambda values: [it for value in _list(values) if (it := _tried(item, value)) is not None]


def _members(member: Shape) -> Shape:
    return lambda value: {name: member(it) for name, it in _object(value).items()}


def _tried(shape: Shape, value: object) -> Any:
    try:
        return shape(value)
    except ValueError:
        return None


def _fields(required: Mapping[str, Shape], /, **optional: Shape) -> Shape:
    def shape(value: JsonObject) -> JsonObject:
        mended = dict(_object(value))
        for name, field in required.items():
            mended[name] = field(value.get(name))
        for name in optional.keys() & value.keys():
            mended[name] = _tried(optional[name], value[name])
            if mended[name] is None:
                del mended[name]
        return mended

    return shape


def _quoted(value: JsonObject) -> str:
    is_binary = value.get("type") in ("image", "audio") or "blob" in value
    return "[Not valid MCP] " + shorten(large_json.dumps(value), 200 if is_binary else _MOST_QUOTED)


_ROLE = _one_of("user", "assistant")
_ICON = _fields({"src": _text}, mimeType=_text, sizes=_each(_text), theme=_one_of("light", "dark"))
_NAMED = {"title": _text, "description": _text, "icons": _those_that_fit(_ICON), "_meta": _object}
_ANNOTATED = {
    "annotations": _fields({}, audience=_each(_ROLE), priority=_share, lastModified=_time),
    "_meta": _object,
}
_LISTED = {**_NAMED, **_ANNOTATED, "mimeType": _text}
_RESOURCE = _fields({"name": _text, "uri": _text}, **_LISTED, size=_integer)
_TEXT_CONTENTS = _fields({"uri": _text, "text": _text}, mimeType=_text, _meta=_object, blob=_base64)
_BLOB_CONTENTS = _fields({"uri": _text, "blob": _base64}, mimeType=_text, _meta=_object, text=_text)


def _contents(value: object) -> JsonObject:
    mended: JsonObject = _tried(_TEXT_CONTENTS, value) or _BLOB_CONTENTS(value)
    return mended


_MEDIA = _fields({"data": _base64, "mimeType": _text}, **_ANNOTATED)
_BLOCKS = {
    "text": _fields({"text": _text}, **_ANNOTATED),
    "image": _MEDIA,
    "audio": _MEDIA,
    "resource": _fields({"resource": _contents}, **_ANNOTATED),
    "resource_link": _RESOURCE,
}


def block(value: JsonObject) -> JsonObject:
    """Return a block of content. One past mending becomes text, which a model can read."""
    shape = _BLOCKS.get(str(value.get("type")))
    return (shape and _tried(shape, value)) or text_block(_quoted(value))


def _subschema(value: object) -> object:
    """Spell out `true` and `false`, which the TypeScript SDK refuses as a property's schema."""
    return {} if value is True else {"not": {}} if value is False else _object(value)


_OF_A_SCHEMA = {"properties": _members(_subschema), "required": _each(_text), "$schema": _text}
_OBJECT_SCHEMA = _fields({"type": _one_of("object")}, **_OF_A_SCHEMA)


def _tool(output_schema: Shape) -> Shape:
    def usable(value: object) -> object:
        from twogate.tools.schema.output import for_clients  # slow, and many tools have none

        return output_schema(for_clients(_object(value)))

    hints = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
    return _fields(
        {"name": _text, "inputSchema": _OBJECT_SCHEMA},
        **_NAMED,
        outputSchema=usable,
        annotations=_fields({}, title=_text, **dict.fromkeys(hints, _flag)),
    )


_ARGUMENT = _fields({"name": _text}, title=_text, description=_text, required=_flag)
_ENTRIES = {
    "tools/list": _tool(_OBJECT_SCHEMA),
    "prompts/list": _fields({"name": _text}, **_NAMED, arguments=_those_that_fit(_ARGUMENT)),
    "resources/list": _RESOURCE,
    "resources/templates/list": _fields({"name": _text, "uriTemplate": _text}, **_LISTED),
}
_STATELESS_ENTRIES = _ENTRIES | {"tools/list": _tool(_fields({}, **_OF_A_SCHEMA))}
"""In that era, a tool's structured result need not be an object."""


def entry(value: JsonObject, method: str, version: str) -> JsonObject | None:
    """Return an entry of the list that `method` gives, or None if it cannot be mended."""
    shapes = _STATELESS_ENTRIES if version == LATEST_MODERN_VERSION else _ENTRIES
    mended: JsonObject | None = _tried(shapes[method], value)
    return mended


def document(result: JsonObject, method: str, uri: object) -> JsonObject:
    """Return a resource that was read from `uri`, or a prompt."""
    if method == READ_RESOURCE:
        parts = [{**part, "uri": part.get("uri") or uri} for part in result.get("contents", ())]
        mended = [_tried(_contents, it) or {"uri": uri, "text": _quoted(it)} for it in parts]
        return {**result, "contents": mended}
    assert method == GET_PROMPT
    messages = [
        {**it, "role": _tried(_ROLE, it.get("role")) or "user", "content": block(it["content"])}
        for it in result.get("messages", ())
    ]
    return {**_fields({}, description=_text)(result), "messages": messages}


_COMPLETION = _fields({"values": _those_that_fit(_text)}, total=_integer, hasMore=_flag)


def completion(result: JsonObject) -> JsonObject:
    found = _tried(_COMPLETION, result.get("completion")) or {"values": []}
    if len(found["values"]) > _MOST_COMPLETIONS:
        found |= {"values": found["values"][:_MOST_COMPLETIONS], "hasMore": True}
    return {**result, "completion": found}


def _without_nulls(value: object) -> JsonObject:
    return {name: it for name, it in _object(value).items() if it is not None}


def _sampled(content: object) -> object:
    if isinstance(content, list):
        return list(map(_sampled, content))
    fields = _without_nulls(content)
    return fields if str(fields.get("type")).startswith("tool_") else block(fields)


_PRIORITIES = dict.fromkeys(("costPriority", "speedPriority", "intelligencePriority"), _share)
_PARAMS = {
    PROGRESS: _fields({"progress": _number}, total=_number, message=_text),
    LOG_MESSAGE: _fields({"data": lambda data: data}, logger=_text),
    "elicitation/create": _fields(
        {},
        mode=_text,
        requestedSchema=_fields(
            {"properties": lambda given: _members(_without_nulls)(given or {})},
            required=_each(_text),
        ),
    ),
    "sampling/createMessage": _fields(
        {"messages": _each(_fields({"content": _sampled}, _meta=_object)), "maxTokens": _integer},
        modelPreferences=_fields({}, hints=_each(_fields({}, name=_text)), **_PRIORITIES),
        systemPrompt=_text,
        includeContext=_one_of("none", "thisServer", "allServers"),
        temperature=_number,
        stopSequences=_each(_text),
        metadata=_object,
        tools=_those_that_fit(_ENTRIES["tools/list"]),
        toolChoice=_fields({}, mode=_one_of("auto", "required", "none")),
    ),
}


def params(given: JsonObject, method: str) -> JsonObject:
    """Return those of a server's notification or question, as they are if past mending."""
    large_json.before_walking(given)
    with contextlib.suppress(ValueError):
        return dict(_PARAMS.get(method, _object)(given))
    return given
