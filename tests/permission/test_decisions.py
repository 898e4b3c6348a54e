from pathlib import Path

import pytest

from twogate.errors import GatewayError
from twogate.model import Action, Decision, Rule

pytestmark = pytest.mark.anyio
CALL = [Action("call")]


def run(*programs):
    return [Action("exec", {"program": program}) for program in programs]


async def test_each_action_gets_its_strictest_rule_and_the_call_its_strictest_action(load):
    policy = await load("""
allow contains "known" if input.action.program in {"ls", "git", "rm"}
ask contains {"reason": "risky", "profile": "none"} if input.action.program in {"git", "rm"}
deny contains {"id": "no-rm", "reason": "deletes", "hint": "ask"} if input.action.program == "rm"
""")
    verdict = await policy.decide({}, run("ls", "git", "rm", "cat", "ls"))
    assert [(ruling.decision, ruling.rules) for ruling in verdict.rulings] == [
        ("allow", (Rule("orders", "known"),)),
        ("ask", (Rule("orders", "risky", profile="none"),)),
        ("deny", (Rule("no-rm", "deletes", "ask"),)),
        ("ask", ()),
        ("allow", (Rule("orders", "known"),)),
    ]
    assert (verdict.decision, verdict.policy_digest) == ("deny", policy.digest)


@pytest.mark.parametrize("files", [{}, "default allow := false\nask contains 1 if false"])
async def test_the_default_decides_when_nothing_matches(load, files):
    verdict = await (await load(files, default=Decision.DENY)).decide({}, CALL)
    assert (verdict.decision, verdict.by) == ("deny", "default")


async def test_bare_nested_and_quoted_packages_decide(load):
    packages = ["twogate.a.b", "twogate", "twogate.a", 'twogate["my-team"]']
    policy = await load({f"{n}.rego": f"package {p}\ndeny := true" for n, p in enumerate(packages)})
    verdict = await policy.decide({}, CALL)
    assert [rule.id for rule in verdict.rules] == ["a.b", "a", "twogate", "my-team"]


async def test_allow_sees_neither_other_actions_nor_commands_even_through_libraries(load):
    library = """package lib
seen := sprintf("%v %v", [sort(object.keys(input)), input.args])
via(_) := seen
"""
    rules = """package twogate.orders
import data.lib
helper := lib.via(1)
allow contains helper
ask contains helper if { helper; input.action.program == "b" }
"""
    policy = await load({"lib.rego": library, "orders.rego": rules})
    facts = {"args": {"command": "a; b", "n": 1}}
    for _ in range(2):
        verdict = await policy.decide(facts, run("a", "b", "a"), ["command"])
        narrow = '["action", "args"] {"n": 1}'
        whole = '["action", "actions", "args"] {"command": "a; b", "n": 1}'
        assert [ruling.rules[0].reason for ruling in verdict.rulings] == [narrow, whole, narrow]


@pytest.mark.parametrize(
    "rule",
    [
        'deny := "no"',
        "deny := 1",
        "deny := null",
        'deny := ["no"]',
        "deny := []",
        'allow := {"reason": "x"}',
        'deny[x] := true if x := "no"',
        "deny contains 1",
        "allow contains true",
        'deny contains {"id": "x"}',
        'deny contains {"reason": 1}',
        'deny contains {"reason": "x", "hint": null}',
        'deny contains {"reason": "x", "hnit": "y"}',
        'allow contains {"reason": "x", "profile": "none"}',
        'deny if startswith(input.n, "a")',
        'deny if regex.match("a", input.n)',
        'deny if glob.match("a", [], object.get(input, "n", ""))',
        "deny if count(input.n) > 1",
        "deny if 1 / (input.n - 5)",
        "deny := x if some x in [true, false]",
    ],
)
async def test_a_bad_shape_or_an_evaluation_error_names_its_line(load, rule):
    policy = await load(f"ask := true\n{rule}")
    with pytest.raises(GatewayError, match=r"orders\.rego:3: "):
        await policy.decide({"n": 5}, CALL)


async def test_lines_stay_right_after_a_negation_that_spans_several(load):
    policy = await load("""allow if not is_string(object.get(
    input,
    "n", 0,
))
deny if upper(input.n)""")
    with pytest.raises(GatewayError, match=r"orders\.rego:6: `?upper`?: \w+ 1 must be (a )?string"):
        await policy.decide({"n": 5}, CALL)


async def test_text_reaches_the_policy_unchanged(load):
    policy = await load(
        'deny contains {"reason": input.text, "id": sprintf("%d", [count(input.text)])}'
    )
    for text in ['a"b', "a\\b\\u0041", "\0", "é😀", "\n\r\t\u2028\x85", "", "x" * 3_000_000]:
        verdict = await policy.decide({"text": text}, CALL)
        assert verdict.rules == (Rule(str(len(text)), text),)


@pytest.mark.parametrize("number", [2**53 + 1, 2**64 - 1, 2**64 + 1, -(2**63) - 1, 10**40 + 1])
async def test_long_integers_are_exact(load, number):
    policy = await load(f'allow if input.args["a/~\\"é"][1] == {number}')
    for sent, decision in [(number, "allow"), (number - 1, "ask")]:
        facts = {"args": {'a/~"é': [0, sent], "many": [2**70] * 200}}
        assert (await policy.decide(facts, CALL)).decision == decision


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize("bad", [float("nan"), "\ud800", nested(200)], ids=["nan", "half", "deep"])
async def test_input_that_cannot_be_set_is_never_replaced_by_the_last(load, bad):
    policy = await load("allow if input.ok")
    assert (await policy.decide({"ok": True, "x": nested(70)}, CALL)).decision == "allow"
    if policy.engine == "opa" and isinstance(bad, list):
        assert (await policy.decide({"x": bad}, CALL)).decision == "ask"  # it reads any depth
    else:
        with pytest.raises(GatewayError):
            await policy.decide({"x": bad}, CALL)
    assert (await policy.decide({}, CALL)).decision == "ask"


async def test_a_call_without_actions_is_not_allowed(load):
    with pytest.raises(GatewayError, match="no action"):
        await (await load("allow := true")).decide({}, [])


async def test_the_first_rule_of_the_guide(load):
    guide = (Path(__file__).parents[2] / "docs/policies.md").read_text(encoding="utf-8")
    policy = await load({"shell.rego": guide.partition("```rego\n")[2].partition("```")[0]})
    publish = Action("exec", {"program": "npm", "subcommand": "publish"})
    verdict = await policy.decide({}, [*run("pytest", "npm"), publish])
    assert [ruling.decision for ruling in verdict.rulings] == ["allow", "ask", "deny"]


async def test_data_is_found_however_it_is_named(load):
    library = "package lib\nseen := data.names[0]\nlimit := 1"
    rules = """package twogate.orders
import data
import data.names
import data.lib as other
# data.names
deny contains concat(" ", [
    "é data.names", names[0], data["names"][0], other.seen, mocked, {"data": "key"}.data,
    $"data {data.names[0]} {input.data}", [name | some name in data.names][0],
])
mocked := value if value := data.lib.seen with data.names as ["mock"]
"""
    policy = await load({"lib.rego": library, "a.rego": rules, "data.json": '{"names": ["x"]}'})
    verdict = await policy.decide({"data": "in"}, CALL)
    assert verdict.rules[0].reason == "é data.names x x x mock key data x in x"


async def test_files_may_need_each_other(load):
    files = {
        "a.rego": "package twogate.a\nf(x) := data.b.g(x) + 1\nh(x) := x\nby[k] := 1 if k := one\n"
        'deny contains sprintf("%v %v", [f(1), two])\ndefault three := 3',
        "a2.rego": 'package twogate.a\none := "k"\ntwo := by.k + three\ndeny contains "also"',
        "b.rego": "package b\ng(x) := data.twogate.a.h(x) * 10",
    }
    verdict = await (await load(files)).decide({}, CALL)
    assert [rule.reason for rule in verdict.rules] == ["11 4", "also"]


async def test_disable_drops_a_packs_reason_and_never_a_users(load):
    secret = [Action("read", {"path": "/ws/.env", "in_workspace": True, "secret": True})]
    (rule,) = (await (await load({}, packs=("coding",))).decide({}, secret)).rules
    policy = await load({}, packs=("coding",), disable=(rule.id,))
    assert (await policy.decide({}, secret)).decision != "deny"
    own = f'deny contains {{"id": "{rule.id}", "reason": "mine"}}'
    policy = await load(own, packs=("coding",), disable=(rule.id,))
    assert (await policy.decide({}, secret)).rules == (Rule(rule.id, "mine"),)
