import json
import sys

import pytest

from support.harness import ROOT

RULES = """package twogate.shop

allow contains {"id": "small", "reason": "It is small."} if input.args.amount < 10

deny contains {"id": "huge", "reason": "It is huge."} if {
	input.args.amount > 100
	not "boss" in input.principal.groups
}
"""
REGO_TESTS = """package twogate.shop_test

test_small if count(data.twogate.shop.allow) == 1 with input.args.amount as 1
"""
PAY = "tools: {pay: {server: shop}}\ndefaults: {tool: pay}\ncases:\n"
ORDERS = {"command": sys.executable, "args": [str(ROOT / "examples/orders/orders.py")]}


def results(done):
    return [(line["name"], line["result"]) for line in done.lines]


def test_a_folder_needs_no_config_and_holds_both_kinds_of_test(project, policy):
    table = PAY + "- {name: huge, args: {amount: 500}, expect: deny, rule: huge}"
    project({"p/shop.rego": RULES, "p/shop_test.rego": REGO_TESTS, "p/shop_test.yaml": table})
    done = policy("test", "p", "--json")
    assert results(done) == [("data.twogate.shop_test.test_small", "pass"), ("huge", "pass")]
    assert done.code == 0


@pytest.mark.parametrize(
    ("case", "result", "said"),
    [
        ("args: {amount: 500}, expect: allow", "fail", "got deny\ncall: deny by huge: It is huge."),
        ("args: {amount: 50}, expect: allow", "fail", "ask by policy.default"),
        ("args: {amount: 5}, expect: allow, rule: tiny", "fail", "by tiny, got it by small"),
        ("args: {amount: 5}, expect: allow, profile: none", "fail", "profile none, got online"),
        ("args: {amount: 5}, expect: invalid_input", "fail", "got allow"),
        ("tool: read_file, expect: ask", "fail", "got invalid_input"),
        ("tool: read_fil, expect: invalid_input", "error", "did you mean 'read_file'"),
        ("expect: ask, isolation: {profile: instal}", "error", "did you mean 'install'"),
    ],
)
@pytest.mark.slow
def test_a_failure_says_what_came_and_why(project, policy, case, result, said):
    project({"p/shop.rego": RULES, "p/shop_test.yml": f"{PAY}- {{{case}}}"})
    done = policy("test", "p", "--json")
    (line,) = done.lines
    assert (done.code, line["result"], line["line"]) == (1, result, 4)
    assert said in line["message"]


def test_a_case_s_circumstances_reach_the_rules(project, policy):
    rules = """package twogate.a
allow if {
	input.principal == {"id": "kim", "groups": ["ops"]}
	input.agent == "bot"
	input.context == {"n": 1.5, "zip": "007", "country": "no", "q": "1", "t": true, "z": [null]}
	input.time == "2026-03-02T08:30:00.000Z"
	input.isolation == {"profile": "workspace", "enforced": false, "offline": false}
	input.args.path == "${HOME}"
}"""
    table = """
- tool: read_file
  args: {path: "${HOME}"}
  principal: kim
  groups: [ops]
  agent: bot
  context: {n: 1.5, zip: 007, country: no, q: "1", t: true, z: [~]}
  time: 2026-03-02T09:30:00+01:00
  isolation: {enforced: false}
  expect: allow
  rule: a
"""
    project({"p/a.rego": rules, "p/a_test.yaml": table.replace("\n", "\r\n").encode("utf-16")})
    done = policy("test", "p")
    assert (done.code, done.out.splitlines()[-1]) == (0, "1 passed, 0 failed, 0 in error")


def test_the_config_s_packs_default_and_self_protection_apply(project, policy):
    cases = [
        {"tool": "read_file", "args": {"path": ".env"}, "expect": "deny", "rule": "read-secret"},
        {"tool": "fetch_url", "args": {"url": "http://a.test"}, "rule": "policy.default"},
        {
            "tool": "write_file",
            "args": {"path": "twogate.yaml", "content": ""},
            "rule": "self-protection",
        },
        {"tool": "pay", "args": {"amount": 1}, "expect": "allow"},
    ]
    table = {"tools": {"pay": {"server": "s"}}, "cases": [{"expect": "deny"} | c for c in cases]}
    config = "policy: {paths: [p], default: deny}"
    project({"twogate.yaml": config, "p/a.rego": RULES, "tables/a_test.json": json.dumps(table)})
    assert [result for _, result in results(policy("test", "tables", "--json"))] == ["pass"] * 4


@pytest.mark.slow
def test_a_server_starts_only_for_a_tool_that_no_table_describes(project, policy, tmp_path):
    marker = {"command": "touch", "args": [str(tmp_path / "started")], "tools": ["pay"]}
    servers = {"shop": marker | {"profile": "none"}, "orders": ORDERS | {"profile": "none"}}
    table = """
- {args: {amount: 1}, expect: allow}
- {tool: refund_order, args: {order_id: A-1042, amount: 500}, expect: deny}
- {tool: refund_order, args: {order_id: wrong, amount: 500}, expect: invalid_input}
"""
    config = json.dumps({"policy": {"paths": ["p"]}, "mcpServers": servers})
    project({"twogate.yaml": config, "p/a.rego": RULES, "p/a_test.yaml": PAY + table})
    assert [result for _, result in results(policy("test", "--json"))] == ["pass"] * 3
    assert not (tmp_path / "started").exists()
    assert not (tmp_path / "orders.json").exists()


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (
            "- command: ls\n  expct: ask",
            "a_test.yaml:2: unknown key 'expct'; did you mean 'expect'",
        ),
        ("- command: ls\n  expect: alow", "a_test.yaml:2: expect: unknown decision 'alow'; did"),
        ("- command: ls", "a_test.yaml:1: a case needs `expect`"),
        ("- expect: ask", "a case needs a `command`"),
        ("- {command: ls, tool: a, expect: ask}", "either `command`, or"),
        ("- {command: ls, expect: ask, time: 2026-03-02 09:00}", "with its offset"),
        ("- {tool: a, args: {n: 1e999}, expect: ask}", "too large"),
        ("case: []", "did you mean 'cases'"),
        ("", "has no cases"),
        ("- [", "not valid YAML"),
        ("tools: {a: {server: s, inputSchema: {}}}\ncases: [{tool: a, expect: ask}]", "tools.a:"),
    ],
)
def test_a_mistake_in_a_table_is_named(project, policy, table, said):
    project({"p/a_test.yaml": table})
    done = policy("test", "p", "--json")
    assert (done.code, done.out) == (2, "")
    assert said in done.err


@pytest.mark.parametrize(
    ("files", "code", "said"),
    [
        ({"p/a.rego": RULES}, 1, "no tests were found"),
        ({"p/a.rego": "package twogate.a\nallow if {"}, 2, "a.rego:"),
        ({"q/a.rego": RULES}, 2, "no such folder"),
        ({"p/a_test.rego": "package a_test\ntest_a if 1 == 2"}, 1, "FAIL  data.a_test.test_a"),
    ],
)
def test_exit_status(project, policy, files, code, said):
    project(files)
    done = policy("test", "p")
    assert done.code == code
    assert said in done.out + done.err


def test_coverage_shows_the_lines_left_out_and_holds_a_threshold(project, policy):
    project({"p/shop.rego": RULES, "p/shop_test.rego": REGO_TESTS})
    done = policy("test", "p", "--coverage")
    assert (done.code, done.out.splitlines()[-1]) == (0, "  p/shop.rego: not covered: 5-7")
    done = policy("test", "p", "--threshold", "26", "--json")
    assert (done.code, done.lines[-1]["result"], done.lines[-1]["percent"]) == (1, "fail", 25)
    assert policy("test", "p", "--threshold", "25").code == 0


def test_the_shipped_packs_can_be_tested_as_a_folder(project, policy):
    done = policy("test", ROOT / "policies/twogate_policies", "--json")
    assert (done.code, {result for _, result in results(done)}) == (0, {"pass"})


@pytest.mark.slow
def test_lint_asks_the_real_server(project, policy):
    rules = 'package twogate.a\n\nask if input.tool.name == "refund_ordr"\nask if input.args.amount'
    config = {"policy": {"paths": ["p"]}, "mcpServers": {"orders": ORDERS | {"profile": "none"}}}
    project({"twogate.yaml": json.dumps(config), "p/a.rego": rules})
    done = policy("lint")
    assert (done.code, done.out) == (
        1,
        "p/a.rego:3: there is no tool `refund_ordr`; did you mean `refund_order`? [unknown-tool]\n",
    )


def test_lint_does_not_pass_rules_that_it_could_not_check(project, policy):
    config = "{policy: {paths: [p]}, mcpServers: {shop: {command: 'false', profile: none}}}"
    project({"twogate.yaml": config, "p/a.rego": RULES, "empty/notes.txt": ""})
    done = policy("lint", "--json")
    assert done.code == 1
    assert '"code": "no-tools"' in done.out
    assert "unknown-" not in done.out
    assert policy("lint", "empty").code == 2
