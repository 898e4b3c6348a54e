"""A tool's schema, rewritten so that the model APIs accept it.

One schema that an API refuses fails the whole request. The rewritten one only guides the model:
the schema gate still checks each call against the original.
"""

import contextlib
import graphlib
import json
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from twogate.formats.text import shorten
from twogate.model import JsonObject

_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_RESPELT = re.compile(r"_[A-Za-z0-9_-]*_[0-9a-f]{8}")
_ONE_SCHEMA = (
    *("items", "contains", "not", "if", "then", "else", "propertyNames", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "unevaluatedItems"),
)
_BRANCHES = ("allOf", "anyOf", "oneOf")
_LISTS = (*_BRANCHES, "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# References are followed by the original's rules and written anew, so nothing needs these.
_ADDRESSING = (
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary"),
    *("$defs", "definitions", *_REFERENCES),
)
_NOT_AT_THE_TOP = (*_BRANCHES, "not", "enum", "const", "if", "then", "else", "dependentSchemas")
_DEFS = "#/$defs/"
_MOST_NOTE = 2000


def respelt(name: str) -> str:
    """Return a name of up to 63 plain characters that stands for this one."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return f"_{plain[:53]}_{sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def looks_respelt(name: str) -> bool:
    return name.startswith("_") and _RESPELT.fullmatch(name) is not None


def portable_schema(schema: JsonObject, *, without_required_loops: bool = False) -> JsonObject:
    """Return the schema in draft 2020-12, as a plain object whose arguments have plain names."""
    top, definitions = _rewrite(schema, without_required_loops)
    top["properties"] = {_argument(name): each for name, each in top["properties"].items()}
    if "required" in top:
        top["required"] = list(map(_argument, top["required"]))
    return {**top, "$defs": definitions} if definitions else top


def real_arguments(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Return the arguments under the names that `portable_schema` respelt."""
    if not any(map(looks_respelt, arguments)):
        return arguments
    declared = _rewrite(schema, False)[0]["properties"]
    # One that is given in both spellings stays twice, so that neither value is lost unseen.
    names = {_argument(name): name for name in declared if name not in arguments}
    return {names.get(key, key): value for key, value in arguments.items()}


def _argument(name: str) -> str:
    return name if _ARGUMENT_NAME.fullmatch(name) else respelt(name)


def _rewrite(schema: JsonObject, without_required_loops: bool) -> tuple[JsonObject, JsonObject]:
    try:
        top, definitions = _Rewriting(schema).run()
        if without_required_loops:
            _open_loops(definitions)
    except (TypeError, AttributeError, LookupError, RecursionError):
        # An early draft lets a later one's keyword hold anything. Other tools must not suffer.
        top, definitions = {"type": "object", "properties": {}}, {}
        _note(top, f"The arguments must satisfy: {_text(schema)}")
    return top, definitions


class _Rewriting:
    """Rewrites one schema. Whatever a reference leads to is put under `$defs`."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._targets: dict[int, Any] | None = None
        self._names: dict[int, str] = {}
        self._definitions: JsonObject = {}
        self._waiting: list[tuple[str, Any]] = []

    def run(self) -> tuple[JsonObject, JsonObject]:
        """Return the top level, and the definitions that it refers to."""
        top = self._rewritten(self._root)
        while self._waiting:
            name, target = self._waiting.pop()
            self._definitions[name] = self._rewritten(target)
        top = _flattened(top, self._definitions)
        used = _reached(top, self._definitions) if self._definitions else ()
        return top, {name: each for name, each in self._definitions.items() if name in used}

    def _rewritten(self, schema: Any) -> JsonObject:
        if not isinstance(schema, dict):
            return {"not": {}} if schema is False else {}
        new = _in_draft_2020({k: v for k, v in schema.items() if k not in _ADDRESSING})
        for key, value in new.items():
            if key in _ONE_SCHEMA and (key == "items" or not isinstance(value, bool)):
                new[key] = self._rewritten(value)
            elif key in _LISTS and isinstance(value, list):
                new[key] = list(map(self._rewritten, value))
            elif key in _MAPS and isinstance(value, dict):
                new[key] = {name: self._rewritten(each) for name, each in value.items()}
        _complete(new)
        if schema.keys().isdisjoint(_REFERENCES) or not (reference := self._reference(schema)):
            return new
        if not new:
            return reference
        # Gemini takes no keyword beside a $ref.
        key = "allOf" if "anyOf" in new else "anyOf"
        return {**new, key: [*new.get(key, ()), reference]}

    def _reference(self, schema: JsonObject) -> JsonObject | None:
        if self._targets is None:
            self._targets = _targets(self._root)
        if (target := self._targets.get(id(schema))) is None:
            return None
        if id(target) not in self._names:
            written = next(str(schema[key]) for key in _REFERENCES if key in schema)
            name = re.sub(r"[^A-Za-z0-9_]", "", written.rpartition("/")[2])[:50] or "Arguments"
            while name in self._definitions:
                name += f"_{len(self._definitions)}"
            self._names[id(target)], self._definitions[name] = name, {}
            self._waiting.append((name, target))
        return {"$ref": _DEFS + self._names[id(target)]}


def _targets(root: JsonObject) -> dict[int, Any]:
    """For each subschema with a reference, by its id, what the schema gate takes that to mean."""
    from twogate.tools.schema import dialects  # jsonschema is slow to import

    targets: dict[int, Any] = {}
    waiting, seen = [dialects.validator_for(root)], set()
    while waiting:
        part = waiting.pop()
        if isinstance(part.schema, dict) and id(part.schema) not in seen:
            seen.add(id(part.schema))
            waiting += dialects.subschemas(part)
            for target in dialects.references(part):
                targets.setdefault(id(part.schema), target.schema)
                waiting.append(target)
    return targets


def _in_draft_2020(schema: JsonObject) -> JsonObject:
    """Respell the keywords of earlier drafts, since Anthropic checks against this one."""
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems", {})
    schema.pop("additionalItems", None)
    if schema.get("items") is False:
        most = len(schema.get("prefixItems", ()))
        schema |= {"items": {}, "maxItems": min(most, schema.get("maxItems", most))}
    if schema.get("prefixItems") == []:
        del schema["prefixItems"]
    for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if isinstance(dependencies := schema.pop("dependencies", None), dict):
        for name, each in dependencies.items():
            key = "dependentRequired" if isinstance(each, list) else "dependentSchemas"
            schema[key] = {**schema.get(key, {}), name: each}
    return schema


def _complete(schema: JsonObject) -> None:
    """Add what OpenAI and Gemini require of objects and arrays, and move what they cannot read."""
    kinds = kind if isinstance(kind := schema.get("type"), list) else [kind]
    if "array" in kinds:
        schema.setdefault("items", {})
    if "object" in kinds or "properties" in schema:
        properties = schema.setdefault("properties", {})
        properties |= {name: {} for name in schema.get("required", ()) if name not in properties}
    if "pattern" in schema and not _is_portable(schema["pattern"]):
        _note(schema, f"Must match the regular expression {schema.pop('pattern')}")
    if not all(map(_is_portable, schema.get("patternProperties", ()))):
        _note(schema, f"Further properties: {_text(schema.pop('patternProperties'))}")
        schema.pop("additionalProperties", None)
        schema.pop("unevaluatedProperties", None)


def _is_portable(pattern: str) -> bool:
    r"""OpenAI compiles a pattern as Python does, which lacks such things as `\p{L}`."""
    if len(pattern) > _MOST_NOTE or re.search(r"\[\[|--|&&|~~|\|\|", pattern):  # or warns of them
        return False
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def _flattened(top: JsonObject, definitions: JsonObject) -> JsonObject:
    """Return a plain object with the arguments of every branch. Its description has the rest."""
    flat = {key: value for key, value in top.items() if key not in (*_NOT_AT_THE_TOP, "$ref")}
    flat = {**flat, "type": "object", "properties": flat.get("properties", {})}
    if top.keys().isdisjoint((*_NOT_AT_THE_TOP, "$ref")):
        return flat
    choices: dict[str, dict[str, JsonObject]] = {}
    for part in _in_place(top, definitions):
        for name, each in part.get("properties", {}).items():
            choices.setdefault(name, {}).update({_text(each): each} if each else {})
        choices |= {name: {} for name in part.get("required", ()) if name not in choices}
    flat["properties"] = {
        name: flat["properties"].get(name) or _any_of(list(schemas.values()))
        for name, schemas in choices.items()
    }
    if required := _required(top, definitions, {}):
        flat["required"] = required
    rules = {key: _outline(top[key], definitions) for key in _NOT_AT_THE_TOP if key in top}
    _note(flat, f"The arguments must also satisfy: {_text(rules)}" if rules else "")
    return flat


def _any_of(schemas: list[JsonObject]) -> JsonObject:
    return {"anyOf": schemas} if schemas[1:] else next(iter(schemas), {})


def _in_place(top: JsonObject, definitions: JsonObject) -> Iterator[JsonObject]:
    """Yield the schemas that may apply to the arguments as a whole."""
    parts, seen = [top], set()
    for part in parts:
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            parts += [each for key in _BRANCHES for each in part.get(key, ())]
            parts += [part[key] for key in ("then", "else") if key in part]
            parts += [*part.get("dependentSchemas", {}).values(), _target(part, definitions)]


def _target(schema: JsonObject, definitions: JsonObject) -> Any:
    return definitions.get(str(schema.get("$ref")).removeprefix(_DEFS)) if "$ref" in schema else 0


def _required(schema: Any, definitions: JsonObject, known: dict[int, list[str]]) -> list[str]:
    """Return the names that are required whichever branch applies."""
    if not isinstance(schema, dict):
        return []
    if id(schema) not in known:
        names = known[id(schema)] = list(schema.get("required", ()))
        for each in (_target(schema, definitions), *schema.get("allOf", ())):
            names += _required(each, definitions, known)
        for key in ("anyOf", "oneOf"):
            if lists := [_required(each, definitions, known) for each in schema.get(key, ())]:
                common = set(lists[0]).intersection(*lists)
                names += [name for name in lists[0] if name in common]
        names[:] = dict.fromkeys(names)
    return known[id(schema)]


def _outline(rule: Any, definitions: JsonObject) -> Any:
    """Return a branch without what `properties` now says: only fixed values tell branches apart."""
    if isinstance(rule, list):
        return [_outline(each, definitions) for each in rule]
    if not isinstance(rule, dict):
        return rule
    rule = _target(rule, definitions) or rule
    outline = {key: value for key, value in rule.items() if key not in ("type", "title")}
    if isinstance(properties := rule.get("properties"), dict):
        outline["properties"] = {
            name: {key: each[key] for key in ("const", "enum") if key in each}
            for name, each in properties.items()
            if isinstance(each, dict)
        }
    return outline


def _below(schema: JsonObject) -> Iterator[JsonObject]:
    """Yield a rewritten schema and all that are written inside it."""
    parts = [schema]
    for part in parts:
        if isinstance(part, dict):
            yield part
            parts += [part[key] for key in _ONE_SCHEMA if key in part]
            parts += [
                each for key in _LISTS if isinstance(part.get(key), list) for each in part[key]
            ]
            parts += [
                v for key in _MAPS if isinstance(part.get(key), dict) for v in part[key].values()
            ]


def _referred_to(schema: JsonObject) -> set[str]:
    return {part["$ref"].removeprefix(_DEFS) for part in _below(schema) if "$ref" in part}


def _reached(schema: JsonObject, definitions: JsonObject) -> set[str]:
    """Return the names of the definitions that a schema leads to, in any number of steps."""
    reached, waiting = set(), _referred_to(schema)
    while waiting:
        reached.add(name := waiting.pop())
        waiting |= _referred_to(definitions[name]) - reached
    return reached


def _open_loops(definitions: JsonObject) -> None:
    """Gemini lets a definition lead back to itself only through a property that is optional."""
    looping = {name: _referred_to(each) for name, each in definitions.items()}
    order = graphlib.TopologicalSorter(looping)
    with contextlib.suppress(graphlib.CycleError):  # it still gives all that lead to no loop
        order.prepare()
    while ends := order.get_ready():
        order.done(*ends)
        for name in ends:
            del looping[name]
    for part in (part for name in looping for part in _below(definitions[name])):
        fields = part.get("properties", {})
        names = part.get("required", ()) if fields else ()
        if loops := [n for n in names if not looping.keys().isdisjoint(_referred_to(fields[n]))]:
            part["required"] = [name for name in names if name not in loops]
            _note(part, f"Also required: {', '.join(loops)}")


def _note(schema: JsonObject, note: str) -> None:
    if note:
        schema["description"] = (
            f"{schema.get('description', '')}\n{shorten(note, _MOST_NOTE)}".strip()
        )


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
