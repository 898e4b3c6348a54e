"""`session.max_calls`."""

import json

import pytest

from harness import ALLOW_ALL
from hook_support import before, hook

ASK_FOR_B = ALLOW_ALL + '\nask contains "b" if input.args.path == "b"\n'


@pytest.fixture
def site(site):
    site.configure(profile="none", session={"max_calls": 3})
    return site


def write(site, name, session="s"):
    return site.call("write_file", {"session_id": session}, path=name, content="x")


def test_the_limit_is_a_sessions_own_and_survives_a_restart(site):
    assert site.call("no_such_tool", {"session_id": "s"})["status"] == "invalid_input"
    assert [write(site, name)["status"] for name in "ab"] == ["ok", "ok"]
    site.stop()
    result = write(site, "c")
    assert (result["status"], result["ran"], result["retry"]) == (
        "budget_exhausted",
        False,
        "never",
    )
    assert "3 calls" in result["message"]
    assert "session.max_calls" in result["message"]
    assert not (site.ws / "c").exists()
    assert write(site, "d", "another")["status"] == "ok"
    site.configure(profile="none", session={"max_calls": 4})
    assert [write(site, name)["status"] for name in "ce"] == ["ok", "budget_exhausted"]
    assert site.twogate("audit", "verify").returncode == 0


def test_it_holds_across_racing_processes(site):
    racing = [site.start("call", "--session", "s") for _ in range(4)]
    for number, process in enumerate(racing):
        for name in "abc":
            arguments = f'{{"path": "made-{number}{name}", "content": ""}}'
            print(f'{{"name": "write_file", "arguments": {arguments}}}', file=process.stdin)
        process.stdin.close()
    assert [len(process.stdout.readlines()) for process in racing] == [3] * 4
    assert len(list(site.ws.glob("made-*"))) == 3
    statuses = sorted(call["status"] for call in site.listing("audit", "list"))
    assert statuses == ["budget_exhausted"] * 9 + ["ok"] * 3


def test_waiting_for_approval_and_repeating_an_id_use_nothing(site):
    site.policy(ASK_FOR_B)
    pending = [write(site, "b") for _ in range(4)]
    assert {each["status"] for each in pending} == {"approval_pending"}
    site.twogate("approvals", "approve", pending[0]["permission"]["approval_id"])
    again = {"session_id": "s", "type": "tool_use", "id": "one", "name": "write_file"}
    again["input"] = {"path": "a", "content": ""}
    assert [write(site, name)["status"] for name in "bc"] == ["ok", "ok"]
    replies = site.twogate("call", stdin=f"{json.dumps(again)}\n" * 3).stdout.splitlines()
    assert [json.loads(reply)["status"] for reply in replies] == ["ok"] * 3
    assert write(site, "d")["status"] == "budget_exhausted"


def test_observing_stops_nothing(site):
    site.configure(profile="none", mode="observe", session={"max_calls": 1})
    assert [write(site, name)["status"] for name in "ab"] == ["ok", "ok"]


def test_a_hook_denies_with_the_reason(site):
    site.env["TWOGATE_HOOK_IDLE"] = "2"
    calls = [before(site, "claude", "Read", {"file_path": "a"}) for _ in range(4)]
    answers = [hook(site, "claude", call) for call in calls]
    assert [answer.decision for answer in answers] == ["allow"] * 3 + ["deny"]
    assert "Budget exhausted" in answers[-1].reason
