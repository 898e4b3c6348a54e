"""The log names an approver, or a success, only where the agent is sure to have had one."""

import json

import pytest

from support.hooks import before, configure, event, shell, statuses

pytestmark = pytest.mark.anyio


def answering(matcher="", **more):
    hook = {"type": "command", "command": "true", **more}
    return {"hooks": {"PermissionRequest": [{"matcher": matcher, "hooks": [hook]}]}}


async def test_claude_is_left_to_ask_only_where_a_person_must_answer(site, hooks):
    async def prompts(mode="default", **more):
        answer = await hooks("claude", shell(site, "claude", "make", permission_mode=mode, **more))
        assert answer.decision == "ask" or "apr_" in answer.reason
        return answer.decision == "ask"

    assert all([await prompts(mode) for mode in ("default", "acceptEdits", "plan", "auto")])
    assert not any([await prompts(mode) for mode in ("bypassPermissions", "dontAsk", "novel")])
    for entrypoint in ("sdk-cli", "sdk-ts", "sdk-py", "claude-vscode", "cli"):
        hooks.env["CLAUDE_CODE_ENTRYPOINT"] = entrypoint
        assert await prompts() is not entrypoint.startswith("sdk")
    for settings, expected in (
        (answering(), False),
        (answering("Edit|Bash"), False),
        (answering("B.*"), False),
        (answering("ExitPlanMode"), True),
        (answering(**{"async": True}), True),
    ):
        site.write(".claude/settings.json", json.dumps(settings))
        assert await prompts() is expected, settings
    site.write(".claude/agents/aide.md", "---\nhooks:\n  PermissionRequest: []\n---\n")
    assert [await prompts(agent_type=name) for name in ("aide", "Explore")] == [False, True]
    site.write("kit/hooks/hooks.json", json.dumps(answering()))
    installed = {"plugins": {"kit@market": [{"installPath": str(site.ws / "kit")}]}}
    site.write("../home/.claude/plugins/installed_plugins.json", json.dumps(installed))
    assert not await prompts()
    site.write(".claude/settings.json", '{"enabledPlugins": {"kit@market": false}}')
    assert await prompts()


ENDS = [
    ("codex", "Bash", {}, "make: *** Error 1", "unresolved"),
    ("cursor", "Shell", {}, '{"output": "done"}', "unresolved"),
    ("cursor", "Shell", {}, '{"exitCode": 0}', "ok"),
    ("claude", "Bash", {"run_in_background": True}, {"stdout": ""}, "unresolved"),
    ("claude", "Bash", {}, {"backgroundTaskId": "b1"}, "unresolved"),
    ("claude", "Bash", {}, {"returnCodeInterpretation": "No matches found"}, "ok"),
    ("claude", "Monitor", {}, {"taskId": "b2"}, "unresolved"),
    ("claude", "SendMessage", {}, {"success": False}, "tool_error"),
    ("gemini", "run_shell_command", {}, "Command moved to background (PID: 1).", "unresolved"),
    ("gemini", "run_shell_command", {}, "Output: .\nSignal: 9", "tool_error"),
]


async def run(site, hooks, agent, tool, arguments, response, **more):
    call = before(site, agent, tool, {"command": "make", **arguments}, **more)
    assert (await hooks(agent, call)).decision != "deny"
    name = {"gemini": "AfterTool", "cursor": "postToolUse"}.get(agent, "PostToolUse")
    return await hooks(agent, call | {"hook_event_name": name, "tool_response": response})


async def test_an_end_that_was_not_reported_is_no_success_and_no_alarm(site, hooks):
    configure(site, policy={"packs": [], "paths": ["policies"]})
    for *call, _ in ENDS:
        assert not (await run(site, hooks, *call)).raw
    assert statuses(site) == [case[-1] for case in ENDS]
    for agent in ("codex", "claude"):
        assert not (await hooks(agent, event(site, agent, "Stop"))).raw
    first = site.listing("audit", "list")[0]["id"]
    assert "did not report how it ended" in site.twogate("audit", "show", first).stdout
    exported = site.twogate("audit", "export", "--format", "ocsf").stdout.splitlines()
    assert json.loads(exported[0])["status"] == "Unknown"


async def test_such_a_call_counts_as_progress_between_failures(site, hooks):
    configure(site, policy={"packs": [], "paths": ["policies"]}, session={"max_repeats": 2})
    for _ in range(3):
        await run(site, hooks, "cursor", "Shell", {"command": "make test"}, '{"exitCode": 1}')
        await run(site, hooks, "cursor", "Shell", {}, "done")
    assert statuses(site) == ["tool_error", "unresolved"] * 3


async def test_codexs_transcript_gives_the_status_of_that_very_command(site, hooks):
    configure(site, policy={"packs": [], "paths": ["policies"]})
    transcript = site.out / "rollout.jsonl"
    for name, turn, code in (("a", "now", 0), ("b", "now", 2), ("c", "earlier", 0)):
        ended = {"turn_id": turn, "item": {"id": name, "exit_code": code}}
        with transcript.open("a") as file:
            print(json.dumps({"type": "event_msg", "payload": ended}), file=file)
        more = {"tool_use_id": name, "turn_id": "now", "transcript_path": str(transcript)}
        await run(site, hooks, "codex", "Bash", {}, "Exit code: 0", **more)
    assert statuses(site) == ["ok", "tool_error", "unresolved"]


async def test_a_silence_that_is_usual_does_not_keep_the_agent_from_stopping(site, hooks):
    await hooks("codex", before(site, "codex", "view_image", {"path": "absent.png"}))
    refused = await hooks("claude", before(site, "claude", "Write", {"file_path": "a.txt"}))
    assert refused.decision == "ask"
    for agent in ("codex", "claude"):
        assert not (await hooks(agent, event(site, agent, "Stop"))).raw
    lines = site.listing("audit", "list")
    assert [(line["status"], line["approver"]) for line in lines] == [("unresolved", None)] * 2
