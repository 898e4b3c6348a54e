"""`mode: observe`, reloading, and what holds whatever the mode and the rules."""

import json

import pytest

from support.harness import ALLOW_ALL, eventually, records

DENY_ALL = 'package twogate.test\n\ndeny contains "no" if true\n'


@pytest.mark.parametrize(("policy", "decision"), [(DENY_ALL, "deny"), ("package twogate.a", "ask")])
def test_observing_records_the_decision_and_runs_the_call(site, policy, decision):
    site.policy(policy)
    site.configure(mode="observe")
    result = site.sh("echo hi > made")
    assert (result["status"], (site.ws / "made").read_text()) == ("ok", "hi\n")
    assert (result["permission"]["decision"], result["permission"]["mode"]) == (decision, "observe")
    assert site.sh("echo x >> twogate.yaml")["status"] == "permission_denied"
    assert site.sh("python -c \"open('twogate.yaml', 'w')\"")["message"].count("yaml waits") == 1
    site.stop()
    assert site.listing("audit", "list")[0]["decision"] == decision
    assert site.listing("approvals", "list") == []
    assert {record.get("mode") for record in records(site)} == {"observe"}


def test_an_edit_takes_force_and_a_broken_one_does_not(site):
    site.configure(session={"max_repeats": "off"})
    file = site.ws / "policies" / "test.rego"
    assert site.sh("true")["status"] == "ok"
    file.write_text(DENY_ALL)
    eventually(lambda: site.sh("true")["status"] == "permission_denied")
    file.write_text("package twogate.test\n\nallow if {")
    result = eventually(lambda: (r := site.sh("true")) and "test.rego:3" in r["message"] and r)
    assert result["status"] == "permission_denied"
    file.write_text(ALLOW_ALL)
    assert "test.rego" not in eventually(lambda: (r := site.sh("true"))["ran"] and r)["message"]
    site.stop()
    in_force, seen = None, []
    for record in records(site):
        if record["type"] == "policy":
            seen.append(in_force := record["policy"])
        elif record["type"] == "decision":
            assert record["policy"] == in_force
    assert len(seen) == 3
    assert seen[0] == seen[2] != seen[1]
    assert [r["event"] for r in records(site) if r["type"] == "event"] == ["policy_refused"]


def test_recognised_self_governance_is_denied_without_a_sandbox(site):
    site.configure(profile="none")
    denied = [
        *("twogate approvals approve apr_1", "env -i .venv/bin/twogate --config x trust"),
        "python3 -I -S /opt/lib/twogate/start_hook.py hook claude",
        *("python3 -m twogate allow rm", "uv run twogate token create me", "pkill -f twogate"),
        *("pip uninstall -y twogate", "rm -r policies", "rm -rf .", "mv twogate.yaml x"),
        *("sed -i s/a/b/ policies/test.rego", "echo 'commands: [rm]' > twogate.allow.yaml"),
        "twogate policy lint --config=mine.yaml",
        f"cat {site.state}/log.sqlite",
    ]
    allowed = ["twogate policy test", "grep -r twogate src", "rm -rf build", "cat twogate.yaml"]
    asked = ["find . -name '*.pyc' -delete"]
    commands = denied + allowed + asked
    calls = [{"name": "run_shell_command", "arguments": {"command": c}} for c in commands]
    done = site.twogate("check", stdin="\n".join(map(json.dumps, calls)))
    found = [json.loads(line)["decision"] for line in done.stdout.splitlines()]
    assert dict(zip(commands, found, strict=True)) == {
        **dict.fromkeys(denied, "deny"),
        **dict.fromkeys(allowed, "allow"),
        **dict.fromkeys(asked, "ask"),
    }
