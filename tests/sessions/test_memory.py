"""What rules are told of a session."""

import json

import pytest

TELLS = """package twogate.test

allow := true

deny contains json.marshal([input.context, input.session]) if input.tool.name == "read_file"

deny contains "frozen" if input.args.path == "frozen"
"""
AT_MOST_100 = """package twogate.test

allow := true

earlier := sum([to_number(call.args.content) | some call in input.session.history])

deny contains "over the limit" if earlier + to_number(input.args.content) > 100
"""
S = {"session_id": "s"}


@pytest.fixture
def site(site):
    site.policy(TELLS)
    site.configure(profile="none", session={"remember": ["write_file"], "max_repeats": "off"})
    return site


def told(site, **beside):
    return json.loads(
        site.call("read_file", S | beside, path="a")["permission"]["rules"][0]["reason"]
    )


def test_history_holds_the_listed_calls_that_started_and_survives_a_restart(site):
    for path in ("a", "frozen", "a/b"):
        site.call("write_file", S | {"call_id": path}, path=path, content="x")
    site.sh("true", **S)
    site.call("write_file", {"session_id": "other"}, path="c", content="x")
    site.stop()
    _, session = told(site)
    assert (session["id"], session["calls"], session["labels"]) == ("s", 4, [])
    assert [(call["tool"], call["args"], call["status"]) for call in session["history"]] == [
        ("write_file", {"path": "a", "content": "x"}, "ok"),
        ("write_file", {"path": "a/b", "content": "x"}, "tool_error"),
    ]
    call = json.dumps({"name": "read_file", "arguments": {"path": "a"}, **S})
    assert "a/b" in site.twogate("check", stdin=call).stdout


def test_context_stays_with_its_session(site):
    assert told(site, context={"customer": "c1"})[0] == {"customer": "c1"}
    site.stop()
    assert told(site)[0] == {"customer": "c1"}
    assert told(site, session_id="other")[0] == {}
    assert told(site, context={"customer": "c2"})[0] == told(site)[0] == {"customer": "c2"}


@pytest.mark.parametrize(("amount", "passing"), [(99, 1), (30, 3)])
def test_a_limit_holds_across_racing_processes(site, amount, passing):
    site.policy(AT_MOST_100)
    racing = [site.start("call", "--session", "s") for _ in range(5)]
    for process in racing:  # so that all are ready at once
        print("{}", file=process.stdin, flush=True)
    assert all(process.stdout.readline() for process in racing)
    for number, process in enumerate(racing):
        for name in "ab":
            arguments = {"path": f"paid-{number}{name}", "content": str(amount)}
            print(json.dumps({"name": "write_file", "arguments": arguments}), file=process.stdin)
        process.stdin.close()
    statuses = sorted(json.loads(line)["status"] for process in racing for line in process.stdout)
    assert statuses == ["ok"] * passing + ["permission_denied"] * (10 - passing)
    assert len(list(site.ws.glob("paid-*"))) == passing


def test_a_full_history_stops_the_tool_and_forgets_nothing(site):
    site.configure(profile="none", session={"remember": ["write_file"]}, limits={"history": 2})
    results = [site.call("write_file", S, path=name, content="") for name in "abc"]
    assert [result["status"] for result in results] == ["ok", "ok", "budget_exhausted"]
    assert len(told(site)[1]["history"]) == 2


def test_a_name_that_looks_misspelt_is_warned_of(site):
    session = {"remember": ["write_fiel", "Bash"], "labels": {"private": ["read_file", "read_*"]}}
    handlers = {"vet": {"when": "before", "tools": ["fetch_urls"], "command": ["true"]}}
    site.configure(profile="none", session=session, handlers=handlers)
    warnings = site.twogate("call").stderr.splitlines()
    assert len(warnings) == 2
    assert "did you mean 'write_file'" in warnings[0]
    assert "handlers.vet.tools" in warnings[1]
