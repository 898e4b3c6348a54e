"""jsonschema's validators, with ECMA-262 patterns throughout and a bound on their work.

jsonschema has no public way to follow a `$ref` or to stay in one family of validators across a
nested `$schema`, so this file, and no other, uses its `_resolver`.
"""

# ruff: noqa: SLF001

import sys
import time
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from typing import Any, TypeAlias

import jsonschema
import referencing.jsonschema
from jsonschema import ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable

from twogate.formats.text import shorten
from twogate.model import JsonObject
from twogate.tools.schema.patterns import MUST_BE_QUICK, matches

Validator: TypeAlias = Any
Errors: TypeAlias = Iterator[ValidationError]

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_deadline: ContextVar[float] = ContextVar("deadline", default=float("inf"))


class UnknownDialectError(ValueError):
    """A `$schema` names no draft that Twogate supports."""


@contextmanager
def time_limit(seconds: float, *, only_quick_matches: bool = False) -> Iterator[None]:
    """Within this, validation raises TimeoutError once the time is up."""
    token = _deadline.set(time.monotonic() + seconds)
    quick = MUST_BE_QUICK.set(only_quick_matches)
    try:
        yield
    finally:
        _deadline.reset(token)
        MUST_BE_QUICK.reset(quick)


def validator_for(schema: JsonObject) -> Validator:
    """Return a validator in the schema's own dialect, or else in draft 2020-12."""
    # An empty registry retrieves nothing; jsonschema's default one fetches URLs.
    return _dialect(schema, _DIALECTS["draft/2020-12/schema"])(schema, registry=Registry())


def is_draft_4(validator: Validator) -> bool:
    return isinstance(validator, _DIALECTS["draft-04/schema"])


def subschemas(validator: Validator) -> Iterator[Validator]:
    """Yield the schemas written directly inside this one."""
    schema = validator.schema
    inner = list(_specification(validator).subresources_of({**schema, "dependencies": {}}))
    if "dependencies" in validator.VALIDATORS:  # referencing misses those that follow a list
        inner += schema.get("dependencies", {}).values()
    return (_enter(validator, each) for each in inner if isinstance(each, dict))


def references(validator: Validator) -> Iterator[Validator]:
    """Yield the schemas that this one refers to."""
    for keyword in _REFERENCES:
        if keyword in validator.schema and keyword in validator.VALIDATORS:
            if keyword == "$recursiveRef":
                target = referencing.jsonschema.lookup_recursive_ref(validator._resolver)
            else:
                target = validator._resolver.lookup(validator.schema[keyword])
            if not isinstance(target.contents, dict | bool):
                raise Unresolvable(ref=validator.schema[keyword])
            yield validator.evolve(schema=target.contents, _resolver=target.resolver)


def in_place(validator: Validator, instance: JsonObject | None) -> Iterator[Validator]:
    """Yield this schema and those that also apply to `instance`, or to any object if None."""
    pending, seen = [validator], set()
    while pending:
        current = pending.pop()
        if isinstance(current.schema, dict) and id(current.schema) not in seen:
            seen.add(id(current.schema))
            pending += references(current)
            # Up to draft 7, a $ref hides the keywords beside it.
            if "$ref" not in current.schema or "dependentSchemas" in current.VALIDATORS:
                yield current
                pending += _branches(current, instance)


def declares(schema: JsonObject, key: str) -> bool:
    return key in schema.get("properties", ()) or any(
        matches(pattern, key) for pattern in schema.get("patternProperties", ())
    )


def undeclared(key: str, declared: Iterable[str]) -> ValidationError:
    return ValidationError(
        "undeclared", validator="undeclared", validator_value=declared, path=[key]
    )


def _branches(validator: Validator, instance: JsonObject | None) -> Iterator[Validator]:
    keywords = {key: rule for key, rule in validator.schema.items() if key in validator.VALIDATORS}
    yield from (_enter(validator, each) for each in keywords.get("allOf", ()))
    for each in (*keywords.get("anyOf", ()), *keywords.get("oneOf", ())):
        branch = _enter(validator, each)
        if instance is None or branch.is_valid(instance):
            yield branch
    for key, each in keywords.get("dependentSchemas", keywords.get("dependencies", {})).items():
        if isinstance(each, dict) and (instance is None or key in instance):
            yield _enter(validator, each)
    if "if" in keywords:
        taken = ["if", "then", "else"]
        if instance is not None:
            taken = taken[:2] if _enter(validator, keywords["if"]).is_valid(instance) else taken[2:]
        yield from (_enter(validator, validator.schema.get(key, True)) for key in taken)


def _specification(validator: Validator) -> referencing.Specification[Any]:
    return referencing.jsonschema.specification_with(validator.META_SCHEMA["$schema"])


def _enter(validator: Validator, schema: Any) -> Validator:
    if not isinstance(schema, dict):
        return validator.evolve(schema=schema)
    resource = _specification(validator).create_resource(schema)
    return validator.evolve(schema=schema, _resolver=validator._resolver.in_subresource(resource))


def _dialect(schema: Any, default: Any) -> Any:
    if not isinstance(schema, dict) or "$schema" not in schema:
        return default
    uri = str(schema["$schema"])
    name = uri.partition("://")[2].removeprefix("json-schema.org/").removesuffix("#")
    if name not in _DIALECTS:
        raise UnknownDialectError(f"$schema names an unknown dialect, {shorten(uri, 80)!r}")
    return _DIALECTS[name]


def _evolve(self: Validator, **changes: Any) -> Validator:
    """Step into a subschema. All such steps come here, so the limits are checked here."""
    _check_bounds()
    schema = changes.get("schema", self.schema)
    resolver = changes.get("_resolver", self._resolver)
    return _dialect(schema, type(self))(schema, _resolver=resolver)


def _check_bounds() -> None:
    if time.monotonic() > _deadline.get():
        raise TimeoutError
    # Stop short of Python's own limit: met inside referencing's Rust code, it becomes a panic.
    try:
        sys._getframe(sys.getrecursionlimit() * 3 // 4)
    except ValueError:
        return
    raise RecursionError


def _pattern(validator: Validator, pattern: str, instance: Any, schema: JsonObject) -> Errors:
    if isinstance(instance, str) and not matches(pattern, instance):
        yield ValidationError("no match")


def _properties(validator: Validator, rules: JsonObject, instance: Any, _: JsonObject) -> Errors:
    if isinstance(instance, dict):
        for key in filter(instance.__contains__, rules):
            yield from _member(validator, instance, key, rules[key])


def _pattern_properties(
    validator: Validator, rules: JsonObject, instance: Any, _: JsonObject
) -> Errors:
    if isinstance(instance, dict):
        for pattern, rule in rules.items():
            for key in instance:
                _check_bounds()
                if matches(pattern, key):
                    yield from _member(validator, instance, key, rule)


def _additional(validator: Validator, rule: Any, instance: Any, schema: JsonObject) -> Errors:
    if isinstance(instance, dict):
        yield from _others(validator, rule, instance, [schema])


def _unevaluated(validator: Validator, rule: Any, instance: Any, schema: JsonObject) -> Errors:
    if isinstance(instance, dict):
        applied = [each.schema for each in in_place(validator, instance)]
        if not any(
            "additionalProperties" in each
            or ("unevaluatedProperties" in each and each is not schema)
            for each in applied
        ):
            yield from _others(validator, rule, instance, applied)


def _others(
    validator: Validator, rule: Any, instance: JsonObject, schemas: list[JsonObject]
) -> Errors:
    declared = [key for schema in schemas for key in schema.get("properties", ())]
    known = set(declared)
    for key in instance:
        if key in known:
            continue
        _check_bounds()
        if any(declares(schema, key) for schema in schemas):
            continue
        if rule is False:
            yield undeclared(key, declared)
        else:
            yield from _member(validator, instance, key, rule)


def _member(validator: Validator, instance: JsonObject, key: str, rule: Any) -> Errors:
    # jsonschema reports a `false` schema without its path, so it is given the long form.
    schema = {"not": {}} if rule is False else rule
    errors: Errors = validator.descend(instance[key], schema, path=key)
    return errors


def _unique_items(validator: Validator, unique: bool, instance: Any, _: JsonObject) -> Errors:
    """Check in linear time. jsonschema compares every pair of items that are objects."""
    if unique and isinstance(instance, list) and len(set(map(_frozen, instance))) < len(instance):
        yield ValidationError("repeated item")


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _frozen(member)) for key, member in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    # As text, true differs from 1, and numbers cannot be chosen so that their hashes collide.
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _multiple_of(validator: Validator, step: float, instance: Any, _: JsonObject) -> Errors:
    """Check in decimal, since in binary floats 19.99 is no multiple of 0.01."""
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(step)):
        yield ValidationError("no multiple")


def _extend(stock: Any) -> Any:
    keywords = {
        "pattern": _pattern,
        "properties": _properties,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional,
        "unevaluatedProperties": _unevaluated,
        "uniqueItems": _unique_items,
        "multipleOf": _multiple_of,
    }
    known = {keyword: check for keyword, check in keywords.items() if keyword in stock.VALIDATORS}
    extended = jsonschema.validators.extend(stock, known)  # type: ignore[no-untyped-call]
    extended.evolve = _evolve
    return extended


_DIALECTS = {
    "draft-04/schema": _extend(jsonschema.Draft4Validator),
    "draft-06/schema": _extend(jsonschema.Draft6Validator),
    "draft-07/schema": _extend(jsonschema.Draft7Validator),
    "draft/2019-09/schema": _extend(jsonschema.Draft201909Validator),
    "draft/2020-12/schema": _extend(jsonschema.Draft202012Validator),
    "schema": _extend(jsonschema.Draft202012Validator),  # once the address of "the latest"
}
