"""Stop conditions."""

import json
import time

import pytest

from support.harness import ALLOW_ALL, needs
from support.hooks import before, hook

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


def statuses(site, *beside):
    return [site.call("read_file", each, path="twogate.yaml")["status"] for each in beside]


@pytest.mark.parametrize("first", [0, 1])
def test_turns_count_from_zero_or_one(site, first):
    site.configure(profile="none", session={"max_turns": 2})
    turns = [{"turn": first + step} for step in (0, 0, 1, 1, 2, 1)] + [{}]
    assert statuses(site, *turns) == ["ok"] * 4 + ["budget_exhausted"] * 3


def test_tokens_are_the_callers_total_and_never_go_down(site):
    site.configure(profile="none", session={"max_tokens": 100})
    told = [{"tokens": 60}, {"tokens": 99}, {}, {"tokens": 100}, {"tokens": 1}, {}]
    assert statuses(site, *told) == ["ok"] * 3 + ["budget_exhausted"] * 3
    assert statuses(site, {"session_id": "new", "tokens": "many"}) == ["invalid_input"]


def test_time_runs_from_the_first_call(site):
    site.configure(profile="none", session={"max_time": "1s"})
    assert write(site, "a")["status"] == "ok"
    time.sleep(1.1)
    assert "1 second." in write(site, "b")["message"]
    assert not (site.ws / "b").exists()


def test_a_failing_call_is_stopped_until_something_changes(site):
    site.configure(profile="none")
    failing = "echo >> ../out/tries; false"
    for _ in range(5):
        assert site.sh(failing)["status"] == "tool_error"
        assert site.sh("ls")["status"] == "ok"
    stopped = site.sh(failing)
    assert (stopped["status"], stopped["ran"]) == ("budget_exhausted", False)
    assert "5 times" in stopped["message"]
    assert (site.out / "tries").read_text() == "\n" * 5
    assert site.call("write_file", path="mended", content="")["status"] == "ok"
    assert site.sh(failing)["status"] == "tool_error"


@needs("bwrap")
def test_widening_the_profile_as_advised_lets_the_call_run(site):
    site.configure(session={"max_repeats": 1})
    told = [site.sh("touch ../out/made", session_id="s")["status"] for _ in "ab"]
    assert told == ["sandbox_denied", "approval_pending"]
    site.configure({"write": [site.out]}, session={"max_repeats": 1})
    assert site.sh("touch ../out/made", session_id="s")["status"] == "ok"
    assert (site.out / "made").exists()


def test_a_new_context_is_a_change_only_if_it_changes_the_decision(site):
    site.configure(profile="none", session={"max_repeats": 1})
    site.policy(ALLOW_ALL + '\ndeny contains "unverified" if not input.context.verified\n')
    told = [{"context": each} for each in ({"time": 1}, {"time": 2}, {"verified": True})]
    assert statuses(site, *told) == ["permission_denied", "budget_exhausted", "ok"]


def test_a_new_description_does_not_make_a_new_command(site):
    site.configure(profile="none", session={"max_repeats": 1})
    site.policy("package twogate.test\n\ndeny := true\n")
    site.env["TWOGATE_HOOK_IDLE"] = "2"
    tries = [("make", "Build"), ("make", "Build again"), ("make all", "Build")]
    calls = [before(site, "claude", "Bash", {"command": c, "description": d}) for c, d in tries]
    stopped = ["Budget exhausted" in hook(site, "claude", call).reason for call in calls]
    assert stopped == [False, True, False]


def test_calls_that_work_may_be_repeated(site):
    site.configure(profile="none", session={"max_repeats": 1})
    assert statuses(site, *[{}] * 3) == ["ok"] * 3


def test_repeated_denials_are_counted_across_processes_until_the_policy_changes(site):
    site.configure(profile="none", session={"max_repeats": 2})
    site.policy("package twogate.test\n\ndeny := true\n")
    racing = [site.start("call", "--session", "s") for _ in range(3)]
    line = json.dumps({"name": "write_file", "arguments": {"path": "a", "content": "x"}})
    for process in racing:
        print(line, line, sep="\n", file=process.stdin)
        process.stdin.close()
    told = sorted(json.loads(reply)["status"] for process in racing for reply in process.stdout)
    assert told == ["budget_exhausted"] * 4 + ["permission_denied"] * 2
    site.policy(ALLOW_ALL)
    assert write(site, "a")["status"] == "ok"


@pytest.mark.parametrize(("most", "last"), [(2, "budget_exhausted"), ("off", "invalid_input")])
def test_repeated_bad_input(site, most, last):
    site.configure(profile="none", session={"max_repeats": most})
    assert [site.call("read_file")["status"] for _ in range(6)][-1] == last


def test_malformed_calls_repeat_only_if_their_contents_do(site):
    site.configure(profile="none", session={"max_repeats": 2})
    forms = [
        '{"id": "ID", "tool": "WHAT"}',
        '{"id": "ID", "name": "read_file", "arguments": "{WHAT"}',
        '{"functionCall": {"id": "ID", "name": "write_file", "args": "WHAT"}}',
        '{"id": "ID", "name": "edit_file", "arguments": {"path": "WHAT",}}',
    ]
    lines = [
        form.replace("ID", f"c{kind}{number}").replace("WHAT", what)
        for kind, form in enumerate(forms)
        for number, what in enumerate("abccc")
    ]
    replies = site.twogate("call", stdin="\n".join(lines)).stdout.splitlines()
    told = [json.loads(reply)["status"] for reply in replies]
    assert told == (["invalid_input"] * 4 + ["budget_exhausted"]) * len(forms)
