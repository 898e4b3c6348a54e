"""What a JSON Schema says of one place in a value. Where it is unclear, the place may exist."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import msgspec

from twogate.model import JsonObject

_BRANCHES = ("allOf", "anyOf", "oneOf")
_CONDITIONAL = ("then", "else")
_EXTRAS = ("additionalProperties", "unevaluatedProperties", "patternProperties")
_ANYTHING: JsonObject = {"additionalProperties": True}


class Lacking(msgspec.Struct, frozen=True):
    """The schema has no such place."""

    depth: int
    """Which part of the path does not exist."""
    choices: tuple[str, ...]


class Found(msgspec.Struct, frozen=True):
    """The schema has the place, or does not rule it out."""

    optional: tuple[int, ...]
    """The parts of the path that may be absent."""
    values: tuple[object, ...] | None
    """All that it can be, if the schema lists that."""
    defaults: tuple[object, ...]
    types: frozenset[str] | None
    """The JSON types that it can have, if the schema says. An integer is a number."""


def look_up(root: JsonObject, path: Sequence[str | None], start: int = 0) -> Found | Lacking:
    """Follow a path through a schema. `root` describes where its first `start` parts lead."""
    schemas: list[Any] = [root]
    optional = []
    for depth, key in enumerate(path[start:], start):
        parts = [part for schema in schemas for part in _parts(schema, root, set())]
        declared = [part["properties"] for part in parts if "properties" in part]
        # At the top, the schema gate refuses whatever is not declared.
        is_open = any(map(_admits_extras, parts)) or (depth > start and not _is_described(parts))
        required = key is not None and any(_requires(one, key, root, set()) for one in schemas)
        if key is None:
            schemas = [one for fields in declared for one in fields.values()]
            schemas += [one for part in parts for one in _items(part)]
        else:
            schemas = [fields[key] for fields in declared if key in fields]
            if not (schemas or is_open or required):
                return Lacking(depth, tuple(dict.fromkeys(k for one in declared for k in one)))
            if not required:
                optional.append(depth)
        if not schemas or (key is None and is_open):
            schemas.append(_ANYTHING)
    parts = [part for schema in schemas for part in _parts(schema, root, set())]
    defaults = tuple(part["default"] for part in parts if part.get("default") is not None)
    return Found(tuple(optional), _values(parts), defaults, _types(parts))


def undeclared(root: JsonObject, keys: Sequence[str]) -> Lacking | None:
    """Return the first of these nested keys that the schema lacks, looking through lists."""
    schemas: list[Any] = [root]
    for depth, key in enumerate(keys):
        parts: list[JsonObject] = []
        seen: set[int] = set()
        while more := [part for schema in schemas for part in _parts(schema, root, seen)]:
            parts += more
            schemas = [item for part in more for item in _items(part)]
        declared = [part["properties"] for part in parts if part.get("properties")]
        schemas = [fields[key] for fields in declared if key in fields]
        if not schemas:
            names = tuple(dict.fromkeys(name for fields in declared for name in fields))
            is_plain = (_types(parts) or {"object"}).isdisjoint(("object", "array"))
            return Lacking(depth, names) if names or is_plain else None
    return None


def json_type(value: object) -> str:
    """Return the name of a value's JSON type."""
    names = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}
    return names.get(type(value), "number")


def _parts(schema: Any, root: JsonObject, seen: set[int]) -> Iterator[JsonObject]:
    """Yield the schema, and those that may apply in the same place."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    yield schema
    inner = [one for word in _BRANCHES for one in schema.get(word, ())]
    inner += [schema.get(word) for word in _CONDITIONAL]
    inner += [*schema.get("dependentSchemas", {}).values(), _target(schema, root)]
    for one in inner:
        yield from _parts(one, root, seen)


def _target(schema: JsonObject, root: JsonObject) -> Any:
    pointer = schema.get("$ref", schema.get("$dynamicRef"))
    if pointer is None:
        return None
    if not f"{pointer}/".startswith("#/"):
        return _ANYTHING
    target: Any = root
    for key in unquote(pointer).split("/")[1:]:
        if not isinstance(target, dict):
            return _ANYTHING
        target = target.get(key.replace("~1", "/").replace("~0", "~"), _ANYTHING)
    return target


def _requires(schema: Any, key: str, root: JsonObject, above: set[int]) -> bool:
    if not isinstance(schema, dict) or id(schema) in above:
        return False
    above = above | {id(schema)}
    always = [_target(schema, root), *schema.get("allOf", ())]
    # Whether the object itself may be missing or null is a matter for the part before.
    choices = (
        [one for one in schema.get(word, ()) if one != {"type": "null"}] for word in _BRANCHES[1:]
    )
    return (
        key in schema.get("required", ())
        or any(_requires(one, key, root, above) for one in always)
        or any(some and all(_requires(one, key, root, above) for one in some) for some in choices)
    )


def _admits_extras(part: JsonObject) -> bool:
    return any(part.get(word, False) is not False for word in _EXTRAS)


def _is_described(parts: Sequence[JsonObject]) -> bool:
    """Tell whether these list an object's fields, or say that it is no object."""
    if any(part.get("properties") for part in parts):
        return True
    types = [part["type"] for part in parts if "type" in part]
    return bool(types) and not any("object" in kind for kind in types)


def _items(part: JsonObject) -> list[Any]:
    items = part.get("items", [])
    return [*part.get("prefixItems", ()), *(items if isinstance(items, list) else [items])]


def _values(parts: Sequence[JsonObject]) -> tuple[object, ...] | None:
    values: list[object] = []
    for part in parts:
        if "enum" in part or "const" in part:
            values += part.get("enum", [part.get("const")])
        elif part.get("type") != "null" and part.keys().isdisjoint((*_BRANCHES, "$ref")):
            return None
    return tuple(values) or None


def _types(parts: Sequence[JsonObject]) -> frozenset[str] | None:
    types: set[str] = set()
    for part in parts:
        if "type" in part:
            types.update(part["type"] if isinstance(part["type"], list) else [part["type"]])
        elif "enum" in part or "const" in part:
            types.update(map(json_type, part.get("enum", [part.get("const")])))
        elif part.keys().isdisjoint((*_BRANCHES, "$ref")):
            return None
    return frozenset("number" if one == "integer" else one for one in types) or None
