"""Rego tests get the results that `opa test` gives them."""

import json
import subprocess
from base64 import b64decode
from pathlib import Path

import pytest

import twogate_policies
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.rego.syntax import Source
from twogate.workbench.rego_tests import run_rego_tests

pytestmark = pytest.mark.anyio
RULES = """package a

default q := 1

f(x) := x + 1

s contains 1

r := f(q)

c := 1 if input.x

c := 2 if input.x

big if {
	n := input.n
	not is_string(n)
	n > data.limits.most
	f(n) > 100
}

inner := x if x := [r, input.k] with input.k as 1

shout := upper(input.word)
"""
TESTS = """package a
import data.a as own
mock(x) := x * 10
test_ok if r == 2
test_dup if true
test_dup if false
test_dup if true
todo_test_x if false
test_false := false
test_number := 3
test_undefined if input.x
test_conflict if c with input.x as true
test_prints if { print("hi", 1, {"a": 1}, input.z); x := 1; print(x); x == 2; print("late") }
test_failing_builtin if to_number(input.a) with input.a as "x"
test_negated_failure if not shout with input.word as 5
test_set contains 1
test_function(x) := true
test_cases[n] if { some n, v in {"a": true, "b c": false}; v }
test_good_cases[n] if { some n, v in {"a": true, "b c": true}; v }
test_nested_cases[n][m] if { some n in ["x"]; some m in [1, 2]; m == 1 }
test_no_cases[n] if { some n in []; true }
test_valued_cases[n] := v if { some n, v in {"a": true, "b": 2} }
test_late_name[n] if { some x in [1, 2]; x == 1; n := sprintf("%d", [x]) }
group.test_in if true
group.test_in if false
default test_default := true
test_else if false else := true
test_rule if r == 6 with q as 5
test_imported_rule if own.r == 6 with own.q as 5
test_rule_under_another_with if inner == [6, 1] with q as 5
test_mocked_set if s == {2} with s as {2}
test_function_by_function if r == 10 with f as mock
test_function_by_value if r == 7 with data.a.f as 7
test_builtin if shout == "a" with upper as lower with input.word as "A"
test_data if not big with input as {"n": 9} with data.limits.most as 3
test_mock_ends if { r == 6 with q as 5; r == 2 }
"""


async def run(paths, data=None, **options):
    engine = EmbeddedEngine(60)
    try:
        modules = await engine.parse([Source(str(path), path.read_text(), path) for path in paths])
    finally:
        await engine.aclose()
    tests = [module for module in modules if module.source.name.endswith("_test.rego")]
    rules = [module for module in modules if module not in tests]
    return await run_rego_tests(rules, tests, data or {}, **options)


def write(folder, tests):
    (folder / "a.rego").write_text(RULES)
    (folder / "a_test.rego").write_text(tests)
    return sorted(folder.glob("*.rego"))


def opa_test(opa, *arguments):
    command = [opa, "test", "-f", "json", *arguments]
    return json.loads(subprocess.run(command, capture_output=True, text=True).stdout)


def assert_same(ours, theirs):
    expected = {
        f"{test['package']}.{test['name']}": (
            next((key for key in ("skip", "error", "fail") if test.get(key)), "pass"),
            test["location"]["row"],
            b64decode(test.get("output", "")).decode(),
        )
        for test in theirs
    }
    assert set(ours.skipped) == {name for name in expected if expected[name][0] == "skip"}
    found = {test.name: (test.result, test.line, test.printed) for test in ours.tests}
    assert found == {name: row for name, row in expected.items() if row[0] != "skip"}


async def test_every_kind_of_test(opa, tmp_path):
    ours = await run(write(tmp_path, TESTS))
    assert_same(ours, opa_test(opa, tmp_path))
    messages = {test.name.removeprefix("data.a."): test.message for test in ours.tests}
    assert messages["test_cases"] == "failed for: b c"
    assert messages["test_number"] == "it is 3, not true"
    assert "a.rego:13" in messages["test_conflict"]
    assert "a real call would fail here" in messages["test_negated_failure"]
    assert "a.rego:24" in messages["test_negated_failure"]


async def test_the_shipped_packs(opa):
    paths = sorted(Path(twogate_policies.__file__).parent.rglob("*.rego"))
    ours = await run(paths)
    assert_same(ours, opa_test(opa, *paths))
    assert {test.result for test in ours.tests} == {"pass"}


async def test_coverage_is_by_the_users_own_lines(opa, tmp_path):
    tests = "package a\ntest_a if r == 2\ntest_b if not big with input.n as 1"
    (ours,) = (await run(write(tmp_path, tests), {"limits": {"most": 5}})).coverage
    (tmp_path / "data.json").write_text('{"limits": {"most": 5}}')
    theirs = opa_test(opa, "-c", tmp_path)["files"][str(ours.file)]
    for key in ("covered", "not_covered"):
        rows = {n for one in theirs[key] for n in range(one["start"]["row"], one["end"]["row"] + 1)}
        assert set(getattr(ours, key)) == rows


async def test_a_slow_test_hides_no_other_and_a_failure_names_its_line(tmp_path):
    tests = """package a
test_slow if { some x in numbers.range(1, 99999); some y in numbers.range(1, 99999); x + y < 0 }
test_next if {
	x := r
	x == 3
	true
}
test_last if true"""
    slow, failing, last = (await run(write(tmp_path, tests), time_limit=1)).tests
    assert (slow.result, slow.message) == ("error", "the policy took longer than 1 s to test")
    assert (failing.result, failing.message) == ("fail", "line 5 does not hold: x == 3")
    assert last.result == "pass"
