"""Loosens a tool's `outputSchema` so that masks fit it. Clients refuse a result that does not."""

from typing import Any

_OF_TEXT = ("format", "pattern", "minLength", "maxLength", "propertyNames", "uniqueItems")
_CONDITIONS = ("not", "if", "then", "else")
_BY_NAME = ("properties", "$defs", "definitions", "dependentSchemas")
_WITHIN = (
    *("items", "prefixItems", "additionalItems", "contains", "additionalProperties"),
    *("unevaluatedItems", "unevaluatedProperties", "allOf", "anyOf"),
)


def admitting_masks(schema: Any) -> Any:
    """Return a schema under which any string, key or number may have become a mask."""
    if isinstance(schema, list):
        return list(map(admitting_masks, schema))
    if not isinstance(schema, dict):
        return schema
    loose = {key: value for key, value in schema.items() if key not in (*_OF_TEXT, *_CONDITIONS)}
    if "oneOf" in loose:  # looser choices may overlap
        loose.setdefault("anyOf", loose.pop("oneOf"))
    if loose.pop("patternProperties", None):
        loose.pop("additionalProperties", None)
    types = loose["type"] if isinstance(loose.get("type"), list) else [loose.get("type")]
    if "string" not in types and ("integer" in types or "number" in types):
        loose["type"] = [*types, "string"]
    for key, value in loose.items():
        if key in _WITHIN:
            loose[key] = admitting_masks(value)
        elif key in _BY_NAME and isinstance(value, dict):
            loose[key] = {name: admitting_masks(each) for name, each in value.items()}
    return loose
