"""The schema gate: one tool's input schema, checked once and then applied to each call.

A check that may take long runs in a worker process, which can be ended: a backtracking match cannot
be interrupted, and holds Python's lock until it is over. A request to a worker is two lines of
JSON, the schema's options and the arguments. Its reply is one.
"""

import atexit
import contextlib
import faulthandler
import functools
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from referencing.exceptions import Unresolvable

from twogate.errors import GatewayError, InputError, TwogateError
from twogate.formats.text import shorten
from twogate.launch import limit_worker, worker_argv, worker_environment
from twogate.model import JsonObject
from twogate.tools.schema import dialects
from twogate.tools.schema.messages import describe, show
from twogate.tools.schema.patterns import PatternError, compile_pattern
from twogate.tools.schema.plain import is_plainly_valid
from twogate_audit import large_json
from twogate_audit.event_loop import before_slow_step

SECONDS_TO_CHECK = 5.0
_SECONDS_IN_PROCESS = 0.01
"""A check that takes longer than this is started again in a worker process."""
_MOST_IDLE = 2
_idle: list["subprocess.Popen[bytes]"] = []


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
                checked_parts(self._validator)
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
                faults = _faults_in_worker(self._text, self._strict, arguments, SECONDS_TO_CHECK)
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
            dialects.time_limit(_SECONDS_IN_PROCESS, only_quick_matches=True),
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


def checked_parts(root: dialects.Validator) -> list[dialects.Validator]:
    """Check every subschema and pattern now, so that none fails during a call."""
    seen: set[int] = set()
    targets, parts = [root], []
    while targets:
        target = targets.pop()
        if id(target.schema) in seen or isinstance(target.schema, bool):
            continue
        # A $ref may lead to a place that the root's metaschema does not cover.
        if dialects.is_draft_4(target) or not is_plainly_valid(target.schema):
            metaschema = dialects.validator_for(target.META_SCHEMA)
            if faults := describe(metaschema.iter_errors(target.schema)):
                raise SchemaError(f"its inputSchema is not valid JSON Schema: {faults}")
        for part in _parts(target, seen):
            for pattern in part.schema.get("patternProperties", ()):
                compile_pattern(pattern)
            compile_pattern(part.schema.get("pattern", ""))
            targets += dialects.references(part)
            parts.append(part)
    return parts


def _parts(validator: dialects.Validator, seen: set[int]) -> Iterator[dialects.Validator]:
    seen.add(id(validator.schema))
    yield validator
    for inner in dialects.subschemas(validator):
        yield from _parts(inner, seen)


@functools.lru_cache(maxsize=256)
def compiled(schema: str, strict: bool = True) -> Schema:
    """Return the schema that this JSON text spells."""
    return Schema(large_json.loads(schema), strict_arguments=strict)


def _faults_in_worker(schema: str, strict: bool, arguments: JsonObject, seconds: float) -> str:
    """Check arguments in a worker process, and block until it answers.

    Raises TimeoutError when the time is up, or GatewayError if the process fails.
    """
    lines = json.dumps([schema, strict, seconds]), large_json.dumps(arguments)
    worker, began, reply = _worker(), time.monotonic(), b""
    assert worker.stdin is not None
    assert worker.stdout is not None
    with contextlib.suppress(OSError):
        worker.stdin.writelines(f"{line}\n".encode() for line in lines)
        worker.stdin.flush()
        reply = worker.stdout.readline()
    # A worker that has held large arguments is not reused, since it would keep their memory.
    if reply and len(_idle) < _MOST_IDLE and len(lines[1]) < 8 * large_json.LARGE:
        _idle.append(worker)
    else:
        _end(worker)
    if reply:
        return str(json.loads(reply))
    if time.monotonic() - began >= seconds:
        raise TimeoutError
    raise GatewayError(f"the schema's check crashed (exit status {worker.returncode})")


def serve() -> None:
    """Run the worker's loop. It exits if a check runs out of time or the parent has gone."""
    limit_worker()
    while options := sys.stdin.buffer.readline():
        schema, strict, seconds = json.loads(options)
        arguments = json.loads(sys.stdin.buffer.readline())
        faulthandler.dump_traceback_later(seconds, exit=True)  # this works without the GIL
        found = compiled(schema, strict).faults(arguments)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(found), flush=True)


def _worker() -> "subprocess.Popen[bytes]":
    with contextlib.suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _end(worker)
        return worker
    try:
        return subprocess.Popen(
            worker_argv("twogate.tools.schema.gate", "serve"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=Path(__file__).anchor,
            env=worker_environment(),
            start_new_session=True,
        )
    except OSError as error:
        raise GatewayError(f"the schema's check did not start: {error}") from error


def _end(worker: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError), worker:
        worker.kill()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.pop())
