"""The embedded engine: Regorus, in worker processes.

One worker serves all calls while they are quick. A slow or large evaluation is left with a worker
to itself, and the others go on in another.
"""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from twogate.errors import ConfigError, GatewayError
from twogate.formats.text import shorten, visible
from twogate.model import JsonObject
from twogate.permission.engines.regorus import USE_OPA
from twogate.permission.engines.regorus.process import DisplacedError, RegoError, WorkerProcess
from twogate.permission.engines.regorus.rewrite import Program, check_for_embedded, rewrite
from twogate.permission.rego.checks import CONVERT
from twogate.permission.rego.newer_syntax import parsable
from twogate.permission.rego.syntax import Module, Source
from twogate.threads import at_once_or_in_thread, current_principal
from twogate_audit import large_json

_LOAD_TIME = 60.0
_MOST_WORKERS, _MOST_EACH, _MOST_IDLE = 16, 2, 2
_LARGE_REQUEST = 1 << 20
_ZEROS, _LONG_NUMBER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * 19
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_EXACTLY = "twogate_marshal(data.twogate_support.shown("
_PRINT_PLACE = re.compile(r"^.*?:[0-9]+: ?")
_REPORT = re.compile(r"^--> (.+):(\d+):\d+\n.*\n.*\n.*\nerror: ?(.*)", re.MULTILINE)
_EXTENSION = re.compile(r"extension '(.+?)' raises Python error: \w+: ")
_OLD_SYNTAX = re.compile(r"`(if|contains)` keyword is required")
_NAMELESS = ("amount", "calculate", "fail", "integer", "template", "timestamp")
_RENAMED = re.compile(r"(?<=\w)__[0-9]+_\b")
_LIMITATION = re.compile(
    r"internal error|destructuring|unhashable|not (yet )?(supported|implemented)"
)


class Trace(msgspec.Struct, frozen=True):
    """The value of a query, with what it printed and which lines it reached."""

    value: Any
    error: str | None
    printed: str
    reached: set[tuple[str, int]]
    """Pairs of a source's name and a line of it."""


class EmbeddedEngine:
    """Evaluates Rego with no server. It also parses the policies that OPA evaluates."""

    def __init__(self, time_limit: float) -> None:
        self._time_limit = time_limit
        self._lock = asyncio.Lock()
        self._workers: list[WorkerProcess] = []
        self._closed = False
        self._program: bytes | None = None
        """The request that loads the policy into a new worker."""
        self._rewritten = Program()

    async def start(self) -> None:
        """Start a worker ahead of the first request, which then need not wait for Python."""
        await self._start(None, is_large=False)

    async def parse(self, sources: Sequence[Source]) -> list[Module]:
        """Return the syntax tree of each source. Raises ConfigError for bad syntax."""
        texts = json.dumps({one.name: parsable(one.text) for one in sources}).encode()
        as_written = Program(sources={source.name: source for source in sources})
        trees = await self._request("parse", texts, _LOAD_TIME, as_written)
        return [Module(source, tree["ast"]) for source, tree in zip(sources, trees, strict=True)]

    async def load(self, modules: Sequence[Module], data: JsonObject) -> None:
        """Put these in force, and nothing else. Raises ConfigError if they do not compile."""
        check_for_embedded(modules)
        await self.load_program(rewrite(modules), data)

    async def load_program(self, rewritten: Program, data: JsonObject) -> None:
        """Load modules that are already rewritten."""
        program = json.dumps([rewritten.texts, _ENCODER.encode(data)]).encode()
        await self._request("load", program, _LOAD_TIME, rewritten)
        self._program, self._rewritten = program, rewritten

    async def trace(self, query: str) -> Trace:
        """Evaluate without input. Raises GatewayError if that takes too long."""
        program = self._rewritten
        answer = await self._request("trace", query.encode(), self._time_limit, program)
        fault = answer["error"] and _explain(answer["error"], program)
        reached = {
            (name, program.probes[name][line])
            for name, lines in answer["reached"].items()
            for line in lines
            if line in program.probes.get(name, ())
        }
        printed = "".join(f"{_PRINT_PLACE.sub('', text, 1)}\n" for text in answer["printed"])
        return Trace(answer["value"], str(fault) if fault else None, printed, reached)

    async def evaluate(self, rule: str, document: JsonObject) -> Any:
        """Return a rule's value, or raise GatewayError. Calls may overlap, and be cancelled."""
        try:
            request = await at_once_or_in_thread(_evaluation, rule, document)
        except (ValueError, TypeError, RecursionError) as error:
            raise GatewayError(f"the call cannot be shown to the policy: {error}") from None
        try:
            answer = await self._request(
                "evaluate", request, self._time_limit, self._rewritten, current_principal()
            )
        except ConfigError as error:
            raise GatewayError(f"the policy failed: {error}") from None
        if not answer.get("result"):
            raise GatewayError(f"the policy failed: {rule} is undefined")
        value = answer["result"][0]["expressions"][0]["value"]
        return json.loads(value) if request.startswith(_EXACTLY.encode()) else value

    async def aclose(self) -> None:
        self._closed = True
        await self._close(self._workers)

    async def _request(
        self, verb: str, body: bytes, seconds: float, program: Program, principal: str | None = None
    ) -> Any:
        is_large = principal is not None and len(body) > _LARGE_REQUEST
        while True:
            worker = self._choose(principal, is_large) or await self._start(principal, is_large)
            if is_large:
                worker.held_by = principal
            try:
                answer = await worker.request(verb, body, seconds, principal)
            except DisplacedError:
                continue
            except RegoError as error:
                raise _explain(str(error), program) from None
            if verb == "load":
                await self._close([other for other in self._workers if other is not worker])
            elif len(self._workers) > _MOST_IDLE:
                idle = [one for one in self._workers if one.usable and not one.load]
                await self._close(idle[_MOST_IDLE:][-1:])
            return answer

    def _choose(self, principal: str | None, is_large: bool) -> WorkerProcess | None:
        """Return a worker, or None to start one. A large request leaves the first to others."""
        usable = [worker for worker in self._workers if worker.usable]
        if principal is not None and self._is_at_worker_limit(principal):
            own = (worker for worker in usable if worker.held_by == principal)
            return min(own, key=lambda worker: worker.load)
        free = [worker for worker in usable if worker.held_by is None]
        if is_large:
            free = [worker for worker in free[1:] if not worker.load]
        if free or len(usable) < _MOST_WORKERS:
            return free[0] if free else None
        return min(usable, key=lambda worker: worker.load)

    def _is_at_worker_limit(self, principal: str) -> bool:
        return sum(one.usable and one.held_by == principal for one in self._workers) >= _MOST_EACH

    async def _start(self, principal: str | None, is_large: bool) -> WorkerProcess:
        async with self._lock:
            await self._close([worker for worker in self._workers if not worker.usable])
            while not self._closed:
                if worker := self._choose(principal, is_large):
                    return worker
                self._workers.append(worker := await self._loaded_worker())
                if not worker.usable:
                    raise GatewayError("the policy engine ended as soon as it had started")
            await self.aclose()
            raise GatewayError("the policy engine has been shut down")

    async def _close(self, workers: list[WorkerProcess]) -> None:
        for worker in list(workers):
            await worker.aclose()
            self._workers = [other for other in self._workers if other is not worker]

    async def _loaded_worker(self) -> WorkerProcess:
        worker = await WorkerProcess.start(max(self._time_limit, _LOAD_TIME) + 1)
        worker.must_wait = self._is_at_worker_limit
        try:
            if self._program and worker.usable:
                await worker.request("load", self._program, _LOAD_TIME)
        except BaseException as error:
            await worker.aclose()
            if isinstance(error, RegoError):
                raise _explain(str(error), self._rewritten) from None
            raise
        return worker


def _evaluation(rule: str, document: JsonObject) -> bytes:
    """Encode a request. Regorus rounds long integers in JSON, so the query patches them in."""
    text = large_json.dumps(document, _ENCODER).encode()
    if _LONG_NUMBER in text.translate(_ZEROS) and (found := list(long_integers(document))):
        patch = [{"op": "replace", "path": path, "value": value} for path, value in found]
        rule = f"{_EXACTLY}{rule}))"
        rule = f"{rule} with input as json.patch(input, {json.dumps(patch, ensure_ascii=False)})"
    return b"%s\t%s" % (rule.encode(), text)


def long_integers(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], int]]:
    """Yield the path and value of each integer of more than 64 bits."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from long_integers(item, (*path, key))
    elif isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        yield path, value


def _name_function(found: re.Match[str]) -> str:
    name = found[1].removeprefix("twogate_")
    return "" if name in _NAMELESS else f"`{name}`: "


def _explain(text: str, program: Program) -> ConfigError:
    """Reduce Regorus's error to a file, a line and a cause."""
    reports = _REPORT.findall(text)
    causes = [cause for _, _, cause in reports if cause.strip()] or [" ".join(text.split())]
    cause = visible(shorten(_EXTENSION.sub(_name_function, causes[-1]), 300))
    cause = _RENAMED.sub("", cause) if program.lines else cause
    if "else cannot be used with set rules" in cause:
        cause = f"{cause}, nor a second body; repeat the rule's head"
    if _LIMITATION.search(cause):
        cause = f"{cause}. {USE_OPA}"
    if _OLD_SYNTAX.search(text):
        cause = f"{cause}. {CONVERT}"
    for name, number, _ in reversed(reports):
        if name in program.sources:
            known = program.lines.get(name)
            line = known[min(int(number), len(known)) - 1] if known else int(number)
            return ConfigError(cause, program.sources[name].origin, line)
    return ConfigError(cause)
