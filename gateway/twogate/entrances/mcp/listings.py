"""Checks the items of a list, since clients reject a whole list for one that is not valid MCP."""

from jsonschema import Draft202012Validator

from twogate.diagnostics import log
from twogate.formats.text import visible
from twogate.mcp.methods import LISTS
from twogate.model import JsonObject

UNCACHED = {"ttlMs": 0, "cacheScope": "private"}

_TEXT, _OBJECT = {"type": "string"}, {"type": "object"}
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_SCHEMA = {
    **_OBJECT,
    "required": ["type"],
    "properties": {
        "type": {"const": "object"},
        "$schema": _TEXT,
        "properties": {**_OBJECT, "additionalProperties": _OBJECT},
        "required": {"type": "array", "items": _TEXT},
    },
}
_USUAL_TOOL = Draft202012Validator(
    {
        "required": ["name", "inputSchema"],
        "additionalProperties": False,
        "properties": {
            **dict.fromkeys(("name", "title", "description"), _TEXT),
            **dict.fromkeys(("inputSchema", "outputSchema"), _SCHEMA),
            "_meta": _OBJECT,
            "annotations": {
                **_OBJECT,
                "additionalProperties": False,
                "properties": {"title": _TEXT, **{hint: {"type": "boolean"} for hint in _HINTS}},
            },
        },
    }
)
"""Valid in every revision. Only for other items are the SDK's types loaded."""


def is_acceptable(item: JsonObject, method: str, version: str) -> bool:
    """Tell whether an item is valid in this protocol version, and log it if not."""
    if method == "tools/list" and _USUAL_TOOL.is_valid(item):
        return True
    from mcp_types.methods import validate_server_result
    from pydantic import ValidationError

    try:
        listed = {LISTS[method]: [item], "resultType": "complete", **UNCACHED}
        validate_server_result(method, version, listed)
    except ValidationError as error:
        field = visible(".".join(map(str, error.errors()[0]["loc"][2:])))
        name = visible(str(item.get("name")))
        log.warning(f"{method} leaves out what is not valid MCP", name=name, field=field)
        return False
    return True
