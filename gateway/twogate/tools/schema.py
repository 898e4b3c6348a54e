"""The schema gate: one tool's input schema, checked once and then applied to each call."""

import functools
import json
import re
from collections.abc import Iterator
from itertools import chain

from referencing.exceptions import Unresolvable

from twogate.errors import InputError, TwogateError
from twogate.model import JsonObject, Tool
from twogate.text import shorten
from twogate.tools import schema_dialects as dialects
from twogate.tools.schema_faults import describe, show
from twogate.tools.schema_patterns import PatternError, compile_pattern

SECONDS_TO_CHECK = 5.0
_FEW = 32
_MAY_BE_SLOW = re.compile(r'[rR]ef": "|"pattern": "|"patternProperties"|"unevaluated')


class SchemaError(TwogateError):
    """A schema that cannot be enforced."""


class Schema:
    def __init__(self, schema: object, *, strict_arguments: bool = True) -> None:
        if not isinstance(schema, dict) or schema.get("type") != "object":
            raise SchemaError('its inputSchema is not a schema with "type": "object"')
        try:
            with dialects.time_limit(SECONDS_TO_CHECK):
                self._validator = dialects.validator_for(schema)
                _check_all_parts(self._validator)
                self._parts = [part.schema for part in dialects.in_place(self._validator, None)]
                list(self._validator.iter_errors({}))  # a schema that loops fails here
        except Unresolvable as error:
            target = shorten(str(error.ref), 120)
            cause = f"its $ref {target!r} leads to no schema inside this one; none is ever fetched"
            raise SchemaError(cause) from error
        except (PatternError, dialects.UnknownDialectError) as error:
            raise SchemaError(str(error)) from error
        except (RecursionError, TimeoutError) as error:
            raise SchemaError("its schema loops, or is too complex to apply") from error
        self._strict = strict_arguments
        self._plain = not _MAY_BE_SLOW.search(json.dumps(schema))
        # A required name is declared too, or no call could pass.
        names = (chain(p.get("properties", ()), p.get("required", ())) for p in self._parts)
        self._names = list(dict.fromkeys(chain.from_iterable(names)))

    def is_quick(self, arguments: object) -> bool:
        """Whether checking these costs less than handing them to a thread would."""
        if not self._plain or not isinstance(arguments, dict) or len(arguments) > _FEW:
            return False
        return not any(isinstance(value, dict | list) for value in arguments.values())

    def check(self, arguments: object) -> None:
        """Raise InputError unless the arguments fit."""
        if not isinstance(arguments, dict):
            raise InputError(f"expected the arguments as an object, got {show(arguments)}")
        try:
            with dialects.time_limit(SECONDS_TO_CHECK):
                errors = chain(self._validator.iter_errors(arguments), self._undeclared(arguments))
                faults = describe(errors)
        except RecursionError as error:
            raise InputError("they are nested too deeply, or the tool's schema loops") from error
        except TimeoutError as error:
            raise InputError(
                f"they take over {SECONDS_TO_CHECK:g} s to check; send less"
            ) from error
        if faults:
            raise InputError(faults)

    def _undeclared(self, arguments: JsonObject) -> dialects.Errors:
        if not self._strict or all(key in self._names for key in arguments):
            return
        if any(map(_admits_extras, dialects.in_place(self._validator, arguments))):
            return
        for key in arguments:
            if key not in self._names and not any(dialects.declares(p, key) for p in self._parts):
                yield dialects.undeclared(key, self._names)


def _admits_extras(part: dialects.Validator) -> bool:
    keywords = {"additionalProperties", "unevaluatedProperties"} & part.VALIDATORS.keys()
    return any(part.schema.get(keyword, False) is not False for keyword in keywords)


def _check_all_parts(root: dialects.Validator) -> None:
    """Find now what would otherwise fail in the middle of some call."""
    seen: set[int] = set()
    targets = [root]
    while targets:
        target = targets.pop()
        if id(target.schema) in seen or isinstance(target.schema, bool):
            continue
        # A $ref may lead to a place that the root's metaschema does not cover.
        metaschema = dialects.validator_for(target.META_SCHEMA)
        if faults := describe(metaschema.iter_errors(target.schema)):
            raise SchemaError(f"its inputSchema is not valid JSON Schema: {faults}")
        for part in _parts(target, seen):
            for pattern in part.schema.get("patternProperties", ()):
                compile_pattern(pattern)
            compile_pattern(part.schema.get("pattern", ""))
            targets += dialects.references(part)


def _parts(validator: dialects.Validator, seen: set[int]) -> Iterator[dialects.Validator]:
    seen.add(id(validator.schema))
    yield validator
    for inner in dialects.subschemas(validator):
        yield from _parts(inner, seen)


def check_against_own_schema(tool: Tool, arguments: JsonObject) -> None:
    """For a tool that is in no catalogue. The caller runs it, and need give no schema."""
    if "inputSchema" not in tool.definition:
        return
    try:
        _compiled(json.dumps(tool.definition["inputSchema"])).check(arguments)
    except SchemaError as error:
        raise InputError(f"{tool.name} cannot be called: {error}") from error
    except InputError as error:
        raise InputError(f"the arguments of {tool.name} do not fit its schema: {error}") from error


@functools.lru_cache(maxsize=256)
def _compiled(schema: str) -> Schema:
    return Schema(json.loads(schema))
