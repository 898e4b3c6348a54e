"""Words validation errors for a model: which field, what was expected, and what was sent."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from jsonschema import ValidationError

from twogate.formats.text import nearest, shorten, visible

_MOST_FAULTS, _MOST_ERRORS, _MOST_CHOICES, _MOST_FORMS = 5, 50, 20, 4
_EXPECTED = {
    "const": "exactly {}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "a length of at least {}",
    "maxLength": "a length of at most {}",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "minProperties": "at least {} fields",
    "maxProperties": "at most {} fields",
    "uniqueItems": "no item twice",
    "contains": "an item that fits {}",
    "not": "a value that does not fit {}",
    "oneOf": "a value that fits only one of the forms {}",
}


def describe(errors: Iterable[ValidationError]) -> str:
    """Describe the first few faults, or return "" if there are none."""
    found = (fault for error in islice(errors, _MOST_ERRORS) for fault in _faults(error))
    faults = list(dict.fromkeys(found))
    shown = [shorten(fault, 600) for fault in faults[:_MOST_FAULTS]]
    return visible("; ".join(shown + ["and more"] * (len(faults) > _MOST_FAULTS)))


def show(value: Any) -> str:
    """Describe a value briefly, with its JSON type."""
    match value:
        case None | bool():
            return _json(value)
        case str():
            return f"the string {_json(shorten(value, 80))}"
        case int() | float():
            return f"the number {_json(value)}"
        case list():
            return f"an array of length {len(value):,}"
        case dict():
            return f"an object with {_choices(list(value))}" if value else "an empty object"
    return f"a Python {type(value).__name__}"


def _faults(error: ValidationError) -> Iterator[str]:
    path = list(error.absolute_path)
    rule: Any = error.validator_value
    instance: Any = error.instance
    schema: Any = error.schema
    keyword = str(error.validator)
    if keyword == "undeclared":
        advice = _guess(str(path[-1]), rule) or f" (declared: {_choices(rule) or 'none'})"
        yield f"{_place(path)}: not a declared field{advice}"
    elif keyword == "required":
        for key in (key for key in rule if key not in instance):
            kind = _kind(schema.get("properties", {}).get(key))
            yield f"{_place([*path, key])}: required{kind}, but missing"
    elif keyword in ("dependentRequired", "dependencies"):
        yield f"{_place(path)}: {error.message}"
    elif error.context:
        yield from _alternatives(error)
    else:
        advice = _guess(instance, rule) if keyword == "enum" and isinstance(instance, str) else ""
        naming = "as a field's name, " if "propertyNames" in error.schema_path else ""
        yield f"{_place(path)}: {naming}expected {_expected(error)}, got {show(instance)}{advice}"


def _expected(error: ValidationError) -> str:
    keyword = str(error.validator)
    rule: Any = error.validator_value
    schema: Any = error.schema
    if keyword == "type":
        return rule if isinstance(rule, str) else " or ".join(rule)
    if keyword == "enum":
        return f"one of {_choices(rule)}"
    if keyword == "pattern":
        return f"a string that matches {shorten(rule, 200)}"
    if error.validator is None or (keyword == "not" and rule == {}):
        return "no value here"
    if keyword in ("minimum", "maximum") and schema.get(f"exclusive{keyword.title()}") is True:
        keyword = f"exclusive{keyword.title()}"  # as draft 4 spells it
    return _EXPECTED.get(keyword, f"a value that meets {keyword}: {{}}").format(_json(rule))


def _alternatives(error: ValidationError) -> Iterator[str]:
    """Explain anyOf or oneOf by the form that was evidently meant, or else list the forms."""
    forms: dict[object, list[ValidationError]] = {}
    for inner in error.context:
        forms.setdefault(next(iter(inner.relative_schema_path), None), []).append(inner)
    place = _place(list(error.absolute_path))
    typed = [form for form in forms.values() if not any(map(_wrong_kind, form))]
    if not typed:
        kinds = (_expected(next(filter(_wrong_kind, form))) for form in forms.values())
        yield f"{place}: expected {' or '.join(dict.fromkeys(kinds))}, got {show(error.instance)}"
        return
    meant = [form for form in typed if not any(map(_wrong_tag, form))] or typed
    if len(meant) == 1:
        yield from (fault for inner in meant[0][:_MOST_ERRORS] for fault in _faults(inner))
        return
    firsts = (next(filter(_wrong_tag, form), form[0]) for form in meant[:_MOST_FORMS])
    options = " or ".join(f"({shorten(next(_faults(first)), 200)})" for first in firsts)
    yield f"{place}: fits none of the {len(forms)} allowed forms, so mend one of: {options}"


def _wrong_kind(error: ValidationError) -> bool:
    return error.validator in ("type", "const", None) and not error.relative_path


def _wrong_tag(error: ValidationError) -> bool:
    rule: Any = error.validator_value
    fixed = error.validator == "const" or (error.validator == "enum" and len(rule) == 1)
    return fixed and len(error.relative_path) == 1


def _kind(schema: Any) -> str:
    kind = schema.get("type") if isinstance(schema, dict) else None
    return f" ({kind})" if isinstance(kind, str) else ""


def _guess(word: str, choices: Iterable[Any]) -> str:
    close = nearest(word, (choice for choice in choices if isinstance(choice, str)))
    return f" (did you mean {_json(close)}?)" if close else ""


def _place(path: Sequence[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{shorten(step, 60)}" for step in path)
    return shorten("".join(steps).removeprefix("."), 200) or "the top level"


def _choices(values: Sequence[Any]) -> str:
    more = f" and {len(values) - _MOST_CHOICES:,} more" if len(values) > _MOST_CHOICES else ""
    return ", ".join(map(_json, values[:_MOST_CHOICES])) + more


def _json(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False, default=repr), 160)
