"""Tells whether clients can use a tool's `outputSchema`.

The TypeScript SDK compiles every tool's with Ajv, and fails the whole list if one does not compile.
The Python SDK fails each call of that tool. Without the schema, the tool works in both.
"""

import functools
import re
import warnings

import regress

from twogate.model import JsonObject
from twogate.tools.schema import dialects
from twogate.tools.schema.gate import SECONDS_TO_CHECK, checked_parts
from twogate.tools.schema.plain import is_plainly_valid
from twogate_audit import large_json
from twogate_audit.event_loop import before_slow_step

_DRAFT_7 = "http://json-schema.org/draft-07/schema"
_DRAFTS = re.compile(r"https?://json-schema\.org/draft(-0[67]|/2019-09|/2020-12)/schema#?")
_NAMES_A_PLACE = re.compile(r'"\$(id|anchor|dynamicAnchor|recursiveAnchor)": ?["t]')
"""Ajv keeps these in one table for all tools, where two can clash."""
_AJV_REFUSES = frozenset(
    {"id", "$async", "$dynamicRef", "$recursiveRef", "formatMinimum", "formatMaximum"}
    | {"formatExclusiveMinimum", "formatExclusiveMaximum"}
)
"""In all uses or in some."""


def for_clients(schema: JsonObject) -> JsonObject:
    """Return the schema as it may be listed, or raise ValueError."""
    # Of two schemas with one `$id`, Ajv would apply the first to both tools.
    schema = {keyword: rule for keyword, rule in schema.items() if keyword != "$id"}
    if not _is_usable(large_json.dumps(schema)):
        raise ValueError
    return schema


@functools.lru_cache(maxsize=2048)
def _is_usable(text: str) -> bool:
    before_slow_step()
    if _NAMES_A_PLACE.search(text):
        return False
    try:
        with dialects.time_limit(SECONDS_TO_CHECK):
            root = dialects.validator_for(schema := large_json.loads(text))
            parts = [part.schema for part in checked_parts(root)]
            if not is_plainly_valid(schema):  # the SDK's version 1 reads any schema as draft 7
                as_draft_7 = dialects.validator_for(schema | {"$schema": _DRAFT_7})
                parts += [part.schema for part in checked_parts(as_draft_7)]
            return all(map(_suits_both, parts)) and not _only_refers_to_itself(root, parts)
    except Exception:  # noqa: BLE001 - whatever a schema trips here would trip a client
        return False


def _suits_both(part: JsonObject) -> bool:
    for pattern in (part.get("pattern"), *part.get("patternProperties", ())):
        if pattern:
            regress.Regex(pattern, "u")
            with warnings.catch_warnings(action="ignore"):
                re.compile(pattern)
    if "nullable" in part:  # OpenAPI's keyword, which Ajv knows
        types, nullable = part.get("type"), part["nullable"]
        if not (types and (nullable is True or (nullable is False and "null" not in types))):
            return False
    return bool(
        _AJV_REFUSES.isdisjoint(part)
        and part.get("enum") != []
        and part.get("$ref", "#").startswith("#")
        and _DRAFTS.fullmatch(part.get("$schema", _DRAFT_7))
    )


def _only_refers_to_itself(root: dialects.Validator, parts: list[JsonObject]) -> bool:
    """Tell whether some `$ref` leads round in a circle of nothing but `$ref`s."""
    cleared: set[int] = set()
    for part in parts:
        at, passed = root.evolve(schema=part), set()
        while isinstance(at.schema, dict) and "$ref" in at.schema and id(at.schema) not in cleared:
            if id(at.schema) in passed:
                return True
            passed.add(id(at.schema))
            at = next(dialects.references(at))
        cleared |= passed
    return False
