"""The workbench's verdicts are those of the configured engine."""

import json

import pytest

from support.opa_server import OpaServer

CALL = {"name": "read_file", "arguments": {"path": "a"}}
TABLE = "- {tool: read_file, args: {path: a}, expect: deny, rule: a}"
DENY = "package twogate.a\n\ndeny if input.args.path\n"


@pytest.fixture
def opa(tmp_path_factory):
    server = OpaServer(tmp_path_factory.mktemp("opa"))
    yield server
    server.stop()


def config(opa):
    return json.dumps({"policy": {"paths": ["p"], "opa": {"url": opa.url, "token": opa.token}}})


def test_tables_and_explanations_come_from_opa(project, policy, opa):
    project({"twogate.yaml": config(opa), "p/a.rego": DENY, "p/a_test.yaml": TABLE})
    away = policy("test", "--json")
    assert (away.code, away.lines[0]["result"]) == (1, "error")
    opa.start()
    assert policy("test").code == 0
    (told,) = policy("explain", json.dumps(CALL), "--json").lines
    assert (told["notes"], told["actions"][0]["rules"][0]["line"]) == ([], 3)


def test_a_rule_that_only_opa_can_evaluate_is_explained_without_lines(project, policy, opa):
    rules = 'package twogate.a\n\ndeny if net.cidr_merge(["10.0.0.0/8"])\n'
    project({"twogate.yaml": config(opa.start()), "p/a.rego": rules, "p/a_test.yaml": TABLE})
    assert policy("test").code == 0
    (told,) = policy("explain", json.dumps(CALL), "--json").lines
    assert (told["decision"], told["actions"][0]["rules"][0]["line"]) == ("deny", None)
    assert "could not be traced" in told["notes"][0]
