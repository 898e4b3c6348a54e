"""A command that runs in the agent's own sandbox."""

import json

import pytest

from support.harness import records
from support.hooks import configure, event, shell

pytestmark = pytest.mark.anyio
RULES = """package twogate.test

deny contains "never" if input.action.program == "terraform"

ask contains "sure?" if input.action.program == "kubectl"
"""


@pytest.fixture(autouse=True)
def autonomous(site, hooks):
    site.policy(RULES)
    configure(site, policy={"packs": ["autonomous"], "paths": ["policies"]}, profile="workspace")


def turn(site, reviewer="user", **policy):
    payload = {"cwd": str(site.ws), "approvals_reviewer": reviewer}
    payload["sandbox_policy"] = {"type": "workspace-write"} | policy
    line = json.dumps({"type": "turn_context", "payload": payload}, default=str)
    return {"transcript_path": str(site.write(site.out / "rollout.jsonl", line + "\n"))}


def decisions(site):
    found = (record for record in records(site) if record["type"] == "decision")
    return [(each["decision"], each.get("agent_sandbox"), each["by"]) for each in found]


async def test_codexs_sandbox_adds_no_prompt_and_rules_still_hold(site, hooks):
    allowed = ("make test", "find . -name '*.pyc' -delete", 'eval "$X"')
    stopped = {"terraform apply": "deny", "kubectl get x": "ask", "git push": "ask"}
    stopped |= {"cat .env": "deny", "echo x > twogate.yaml": "deny"}
    for command in (*allowed, *stopped):
        answer = await hooks("codex", shell(site, "codex", command, **turn(site)))
        assert (answer.decision, answer.command) == ("deny" if command in stopped else None, None)
    expected = [*["allow"] * len(allowed), *stopped.values()]
    assert [each[:2] for each in decisions(site)] == [(each, "codex") for each in expected]


async def test_a_sandbox_that_is_open_or_uncertain_earns_nothing(site, hooks):
    async def asks(command="make", **more):
        return "apr_" in (
            (await hooks("codex", shell(site, "codex", command, **more))).reason or ""
        )

    assert await asks(**turn(site, network_access=True))
    assert await asks(**turn(site, writable_roots=[site.home]))
    assert await asks(**turn(site, writable_roots=[site.state.parent]))
    assert await asks(**turn(site, type="external-sandbox"))
    assert await asks(permission_mode="bypassPermissions")
    site.write(site.home / ".codex/rules/a.rules", 'prefix_rule(["make"], "allow")')
    assert await asks(**turn(site))
    assert not await asks("ninja", **turn(site))


@pytest.mark.parametrize("reviewer", ["user", "auto_review"])
async def test_a_command_leaves_codexs_sandbox_only_with_a_persons_yes(site, hooks, reviewer):
    call = shell(site, "codex", "make", **turn(site, reviewer))
    question = {key: value for key, value in call.items() if key != "tool_use_id"}
    await hooks("codex", call)
    answer = await hooks("codex", question | {"hook_event_name": "PermissionRequest"})
    if reviewer == "user":
        assert not answer.raw  # which leaves Codex's own question to them
        await hooks("codex", call | event(site, "codex", "PostToolUse", tool_response=""))
        assert decisions(site)[1] == ("ask", None, "agent")
        assert records(site)[-1]["type"] == "outcome"
    else:
        assert answer.raw["hookSpecificOutput"]["decision"]["behavior"] == "deny"


async def test_claudes_sandbox_counts_only_where_no_command_can_miss_it(site, hooks):
    async def is_allowed(arguments=(), **sandbox):
        site.write(".claude/settings.json", json.dumps({"sandbox": {"enabled": True} | sandbox}))
        call = shell(site, "claude", "make")
        call["tool_input"].update(arguments)
        return (await hooks("claude", call)).decision == "allow"

    assert await is_allowed(failIfUnavailable=True)
    assert decisions(site)[0][:2] == ("allow", "claude")
    assert not await is_allowed()
    assert not await is_allowed({"dangerouslyDisableSandbox": True}, failIfUnavailable=True)
    assert not await is_allowed(failIfUnavailable=True, excludedCommands=["make"])
    assert not await is_allowed(failIfUnavailable=True, network={"allowAllUnixSockets": True})


async def test_a_policy_that_a_command_changed_waits_for_a_person(site, hooks):
    async def is_denied():
        return (await hooks("codex", shell(site, "codex", "terraform apply"))).decision == "deny"

    rules = site.ws / "policies/test.rego"
    await hooks("codex", call := shell(site, "codex", "make"))
    rules.write_text("package twogate.test\n")
    await hooks("codex", call | event(site, "codex", "PostToolUse", tool_response=""))
    assert await is_denied()
    assert site.twogate("trust").returncode == 0
    assert not await is_denied()
