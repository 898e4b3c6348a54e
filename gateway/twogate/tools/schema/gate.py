"""The schema gate: one tool's input schema, checked once and then applied to each call."""

import contextlib
import functools
from collections.abc import Iterator
from itertools import chain

from referencing.exceptions import Unresolvable

from twogate.errors import InputError, TwogateError
from twogate.formats.text import shorten
from twogate.model import JsonObject, Tool
from twogate.tools.schema import dialects
from twogate.tools.schema.messages import describe, show
from twogate.tools.schema.patterns import PatternError, compile_pattern, only_quick_matches
from twogate.tools.schema.worker import answer_requests, faults_in_worker
from twogate_audit import large_json
from twogate_audit.event_loop import before_slow_step

SECONDS_TO_CHECK = 5.0
_SECONDS_IN_PROCESS = 0.01
"""A check that takes longer than this is started again in a worker process."""


class SchemaError(TwogateError):
    """A schema that cannot be enforced."""


class Schema:
    """A tool's input schema, compiled. Making one raises SchemaError if it cannot be enforced."""

    def __init__(self, schema: object, *, strict_arguments: bool = True) -> None:
        if not isinstance(schema, dict) or schema.get("type") != "object":
            raise SchemaError('its inputSchema is not a schema with "type": "object"')
        before_slow_step()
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
        self._strict, self._text = strict_arguments, large_json.dumps(schema)
        # A required name is declared too, or no call could pass.
        names = (chain(p.get("properties", ()), p.get("required", ())) for p in self._parts)
        self._names = list(dict.fromkeys(chain.from_iterable(names)))

    def check(self, arguments: object) -> None:
        """Raise InputError unless the arguments fit."""
        if not isinstance(arguments, dict):
            raise InputError(f"expected the arguments as an object, got {show(arguments)}")
        if (faults := self._faults_found_quickly(arguments)) is None:
            before_slow_step()
            try:
                faults = faults_in_worker(self._text, self._strict, arguments, SECONDS_TO_CHECK)
            except TimeoutError:
                faults = f"they take over {SECONDS_TO_CHECK:g} s to check; send less"
        if faults:
            raise InputError(faults)

    def faults(self, arguments: JsonObject) -> str:
        """Describe what is wrong with the arguments, or return "". This has no time limit."""
        try:
            errors = chain(self._validator.iter_errors(arguments), self._undeclared(arguments))
            return describe(errors)
        except RecursionError:
            return "they are nested too deeply, or the tool's schema loops"

    def _faults_found_quickly(self, arguments: JsonObject) -> str | None:
        """Do as `faults`, or return None if that would take long."""
        if large_json.exceeds(arguments):
            before_slow_step()
            # One step, such as the wording of a fault, can take seconds for a long array.
            less_texts = [0 if isinstance(one, str) else one for one in arguments.values()]
            if large_json.exceeds(less_texts):
                return None
        with (
            contextlib.suppress(TimeoutError),
            dialects.time_limit(_SECONDS_IN_PROCESS),
            only_quick_matches(),
        ):
            return self.faults(arguments)
        return None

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
    """Check every subschema and pattern now, so that none fails during a call."""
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
    """Check a call of a tool that the caller runs itself, if it gave a schema."""
    if "inputSchema" not in tool.definition:
        return
    try:
        _compiled(large_json.dumps(tool.definition["inputSchema"])).check(arguments)
    except SchemaError as error:
        raise InputError(f"{tool.name} cannot be called: {error}") from error
    except InputError as error:
        raise InputError(f"the arguments of {tool.name} do not fit its schema: {error}") from error


@functools.lru_cache(maxsize=256)
def _compiled(schema: str, strict: bool = True) -> Schema:
    return Schema(large_json.loads(schema), strict_arguments=strict)


def serve() -> None:
    """Answer checks in the process that `worker.py` starts."""
    answer_requests(lambda schema, strict, arguments: _compiled(schema, strict).faults(arguments))
