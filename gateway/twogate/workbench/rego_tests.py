"""Runs a policy's `test_` rules as `opa test` does, on the embedded engine."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from twogate.errors import GatewayError
from twogate.formats.text import shorten
from twogate.model import JsonObject
from twogate.permission.engines.regorus.engine import EmbeddedEngine, Trace
from twogate.permission.engines.regorus.rewrite import (
    Program,
    check_for_embedded,
    path_text,
    rewrite,
)
from twogate.permission.rego.checks import check_for_any_engine
from twogate.permission.rego.syntax import (
    Definition,
    Module,
    Node,
    Ref,
    dotted,
    ref_operands,
    split,
    variables,
)


@dataclass(frozen=True)
class RegoTest:
    name: str
    """As `opa test` names it, such as `data.pkg.test_x`."""
    result: Literal["pass", "fail", "error"]
    file: Path | str
    line: int
    message: str = ""
    printed: str = ""
    """Raw text: make it safe before it goes to a terminal."""

    def to_json(self) -> JsonObject:
        shown = vars(self) | {"file": str(self.file), "message": self.message or None}
        return {key: value for key, value in shown.items() if value or key != "printed"}


@dataclass(frozen=True)
class FileCoverage:
    file: Path | str
    covered: tuple[int, ...]
    """The lines where a statement ran, or a rule held."""
    not_covered: tuple[int, ...]


@dataclass(frozen=True)
class RegoTestRun:
    tests: tuple[RegoTest, ...]
    skipped: tuple[str, ...]
    """The names of the `todo_test_` rules."""
    coverage: tuple[FileCoverage, ...]


@dataclass(frozen=True)
class _Test:
    name: str
    rule: Definition
    path: Ref
    cases: Ref | None
    """The rule that lists the cases of a parameterised test."""
    is_skipped: bool


async def run_rego_tests(
    modules: Sequence[Module],
    tests: Sequence[Module],
    data: JsonObject,
    time_limit: float = 5.0,
) -> RegoTestRun:
    """Run every test in either list, and measure the coverage of `modules`.

    Raises ConfigError if the files do not compile. `time_limit` is for each test.
    """
    seen: Counter[Ref] = Counter()
    prepared = [_prepare(module, seen) for module in (*modules, *tests)]
    loaded = [module for module, _ in prepared]
    found = [test for _, own in prepared for test in own]
    check_for_any_engine(loaded)
    check_for_embedded(loaded)
    program, runner = rewrite(loaded, testing=True), _Runner(loaded, data, time_limit)
    async with aclosing(runner.strict), aclosing(runner.lenient):
        await runner.strict.load_program(program, data)
        results = [await runner.run(test) for test in found if not test.is_skipped]
    skipped = tuple(test.name for test in found if test.is_skipped)
    coverage = tuple(_coverage(module, program, runner.reached) for module in modules)
    return RegoTestRun(tuple(results), skipped, coverage)


def _prepare(module: Module, seen: Counter[Ref]) -> tuple[Module, list[_Test]]:
    """Give each repeated test a name of its own, and each parameterised one a list of its cases."""
    copy = Module(module.source, deepcopy(module.tree))
    tests, rules = [], copy.tree["rules"]
    for rule in copy.definitions:
        named = (str(part).startswith(("test_", "todo_test_")) for part in rule.head)
        depth = next((number for number, is_test in enumerate(named, 1) if is_test), None)
        if depth is None or None in rule.head[:depth]:
            continue
        path = module.package + rule.head[:depth]
        name, repeats = path_text(path), seen[path]
        seen[path] += 1
        if repeats:
            suffix = f"#{repeats:02}"
            name = name + suffix if depth == 1 else path_text((*path[:-1], f"{path[-1]}{suffix}"))
            path = (*path[:-1], f"{path[-1]}__{repeats}")
            _rename(rule.head_node["refr"], len(rule.head) - depth, str(path[-1]))
        cases = None
        if None in rule.head[depth:] and rule.node.get("bodies"):
            cases = (*module.package, f"__twogate_cases_{seen.total()}")
            rules.append(_cases_rule(rule, str(cases[-1]), depth))
        tests.append(_Test(name, rule, path, cases, str(path[-1]).startswith("todo_test_")))
    return Module(module.source, copy.tree), tests


def _rename(ref: Node, from_end: int, name: str) -> None:
    for _ in range(from_end):
        ref = split(ref)[1]["refr"]
    kind, fields = split(ref)
    if kind == "RefDot":
        fields["field"][1] = name
    else:
        (fields if kind == "Var" else split(fields["index"])[1])["value"] = name


def _cases_rule(rule: Definition, name: str, depth: int) -> Node:
    """Make a rule that lists a test's cases: the statements up to those that bind its keys."""
    span, ref, keys = rule.node["span"], rule.head_node["refr"], list[Node]()
    for _ in rule.head[depth:]:
        kind, fields = split(ref)
        if kind == "RefDot":
            keys.insert(0, {"String": {"span": span, "value": fields["field"][1]}})
        else:
            keys.insert(0, fields["index"])
        ref = fields["refr"]
    body, kept = rule.node["bodies"][0], []
    waiting = variables(list(ref_operands(rule.head_node["refr"])))
    for statement in body["query"]["stmts"]:
        if waiting:
            kept.append(statement)
            waiting -= variables(statement["literal"])
    silent = [one for one in kept if "print" not in variables(one["literal"])]
    head = {"refr": {"Var": {"span": span, "value": name}}, "key": {"Array": {"items": keys}}}
    bodies = [body | {"query": {"stmts": deepcopy(silent)}}]
    return {"Spec": {"span": span, "head": {"Set": head}, "bodies": bodies}}


class _Runner:
    def __init__(self, modules: Sequence[Module], data: JsonObject, time_limit: float) -> None:
        self._modules, self._data = modules, data
        self.strict, self.lenient = EmbeddedEngine(time_limit), EmbeddedEngine(time_limit)
        self._lenient_loaded = False
        self.reached: set[tuple[str, int]] = set()

    async def run(self, test: _Test) -> RegoTest:
        place = test.rule.module.source.origin, test.rule.line
        if test.rule.arity:
            return RegoTest(test.name, "error", *place, "a test may not be a function")
        cases = path_text(test.cases) if test.cases else "[]"
        try:
            trace, note = await self._trace(f"[[x | x := {path_text(test.path)}], {cases}]")
        except GatewayError as error:
            return RegoTest(test.name, "error", *place, str(error).replace("to trace", "to test"))
        self.reached |= trace.reached
        if trace.error:
            return RegoTest(test.name, "error", *place, trace.error, trace.printed)
        failure = _failure(test, trace)
        message = "; ".join(filter(None, (failure, note)))
        return RegoTest(test.name, "fail" if failure else "pass", *place, message, trace.printed)

    async def _trace(self, query: str) -> tuple[Trace, str]:
        """Run a test. In `opa test`, unlike in a real call, a builtin that fails is undefined."""
        first = await self.strict.trace(query)
        if not first.error or "`policy.opa`" in first.error:
            return first, ""
        if not self._lenient_loaded:
            program = rewrite(self._modules, testing=True, lenient=True)
            await self.lenient.load_program(program, self._data)
            self._lenient_loaded = True
        return await self.lenient.trace(query), f"a real call would fail here: {first.error}"


def _failure(test: _Test, trace: Trace) -> str:
    values, cases = trace.value
    if test.cases:
        failed = list(_failed_cases(values[0] if values else {}, cases))
        return f"failed for: {', '.join(failed)}" if failed else ""
    if values:
        return "" if values[0] is True else f"it is {_shown(values[0])}, not true"
    name = test.rule.module.source.name
    bodies = test.rule.node.get("bodies", ())
    lines = [one["span"]["line"] for body in bodies for one in body["query"]["stmts"]]
    last = max((line for line in lines if (name, line) in trace.reached), default=test.rule.line)
    text = test.rule.module.source.text.split("\n")[last - 1].strip()
    return f"line {last} does not hold: {shorten(text, 200)}"


def _failed_cases(results: Any, cases: list[list[Any]]) -> Iterator[str]:
    for case in cases:
        keys = tuple(key if isinstance(key, str) else _shown(key, None) for key in case)
        value = results
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not True:
            yield dotted(keys)


def _shown(value: Any, most: int | None = 100) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return shorten(text, most) if most else text


def _coverage(module: Module, program: Program, reached: set[tuple[str, int]]) -> FileCoverage:
    name = module.source.name
    lines = sorted(set(program.probes[name].values()))
    covered = tuple(line for line in lines if (name, line) in reached)
    missed = tuple(line for line in lines if (name, line) not in reached)
    return FileCoverage(module.source.origin, covered, missed)
