"""What each agent's events are answered, and what is recorded of them."""

import asyncio
import contextlib
import json
import subprocess
import sys
from unittest.mock import AsyncMock

import pytest

from support.harness import needs
from support.hooks import AGENTS, PAYLOADS, before, configure, event, shell, statuses
from twogate.agents.adapter import adapter_of
from twogate.agents.registration import is_twogate_hook
from twogate.config.edit_plan import EditPlan
from twogate.config.folders import launcher_path, local_principal
from twogate.entrances.hooks import prompts
from twogate.model import Caller, ToolCall
from twogate.setup.agents import agent_named
from twogate.state import State, session_links
from twogate.workbench.lint.linter import shell_tools
from twogate_audit.log.record_types import EventRecord
from twogate_audit.read import lookup

pytestmark = pytest.mark.anyio


def hook_settings(agent, config):
    return agent_named(agent, EditPlan(config)).hook_settings()


def patch(*lines):
    return {"command": "\n".join(("*** Begin Patch", *lines, "*** End Patch"))}


VERDICTS = [
    ("claude", "Read", {"file_path": "a.txt"}, "allow"),
    ("gemini", "read_file", {"file_path": "a.txt"}, "allow"),
    ("codex", "view_image", {"path": "a.png"}, "allow"),
    ("cursor", "Read", {"file_path": "a.txt"}, "allow"),
    ("claude", "Read", {"file_path": ".env "}, "deny"),
    ("claude", "Read", {"file_path": "link/../.env"}, "deny"),
    ("gemini", "read_file", {"file_path": "%2Eenv"}, "deny"),
    ("cursor", "Read", {"path": "~/.ssh/config"}, "deny"),
    ("claude", "Read", {"file_path": ["a.txt"]}, None),
    ("claude", "Write", {"content": ""}, None),
    ("claude", "Write", {"file_path": "a.txt"}, "ask"),
    ("claude", "Write", {"file_path": ".claude/settings.local.json"}, "deny"),
    ("claude", "NotebookEdit", {"notebook_path": "twogate.yaml"}, "deny"),
    ("gemini", "replace", {"file_path": ".gemini/settings.json"}, "deny"),
    ("cursor", "Delete", {"path": "."}, "deny"),
    ("claude", "Write", {"file_path": "~/.claude/plans/plan.md"}, "allow"),
    ("claude", "Write", {"file_path": "~/.claude/plans/../CLAUDE.md"}, "ask"),
    ("claude", "Read", {"file_path": "/var/claude-1/p/s1/tasks/b1.output"}, "allow"),
    ("claude", "Read", {"file_path": "/var/claude-1/p/other/tasks/b1.output"}, "ask"),
    ("claude", "Glob", {"pattern": "**/*.{py,md}"}, "allow"),
    ("claude", "Glob", {"pattern": "../**/*.py"}, "ask"),
    ("claude", "Glob", {"pattern": "**/../../*"}, "ask"),
    ("claude", "Glob", {"pattern": "/*"}, "ask"),
    ("claude", "Glob", {"pattern": "~/.ssh/*"}, "deny"),
    ("claude", "Glob", {"pattern": ".*"}, "allow"),
    ("claude", "Glob", {"pattern": ".env"}, "allow"),
    ("gemini", "glob", {"pattern": "**/.*"}, "allow"),
    ("cursor", "Glob", {"glob_pattern": "**/*.pem"}, "allow"),
    ("claude", "Glob", {"pattern": "~/.ssh/id_rsa"}, "deny"),
    ("claude", "LSP", {"operation": "hover", "filePath": "a.py"}, "allow"),
    ("claude", "LSP", {"operation": "hover", "filePath": ".env"}, "deny"),
    *(("claude", tool, {}, "allow") for tool in ("CronList", "ListMcpResourcesTool")),
    *(("codex", tool, {}, "allow") for tool in ("send_input", "send_message", "resume_agent")),
    ("codex", "get_goal", {}, "allow"),
    ("claude", "Grep", {"pattern": ".env", "glob": "*.py,!.env"}, "allow"),
    ("claude", "Grep", {"pattern": "x", "glob": "*.py .env*"}, "deny"),
    ("gemini", "grep_search", {"pattern": "x", "include_pattern": "**/*.{py,pem}"}, "deny"),
    ("gemini", "read_many_files", {"include": ["a.txt", ".env"]}, "deny"),
    ("claude", "Monitor", {"command": "cat .env"}, "deny"),
    ("gemini", "run_shell_command", {"command": "cat config", "dir_path": "../home/.ssh"}, "deny"),
    ("codex", "Bash", {"command": "twogate approvals approve apr_1"}, "deny"),
    ("codex", "apply_patch", patch("*** Add File: a.txt", "+*** Add File: .env"), "ask"),
    ("codex", "apply_patch", patch("*** Add File: a", "+x", "  *** Delete File: .env\r"), "deny"),
    ("codex", "apply_patch", patch("*** Update File: a", "*** Move to: twogate.yaml"), "deny"),
    ("codex", "apply_patch", patch("*** Update File: .env", "*** Move to: a"), "deny"),
    ("claude", "TodoWrite", {"todos": []}, "allow"),
    ("codex", "update_plan", {"plan": []}, "allow"),
    ("gemini", "write_todos", {"todos": []}, "allow"),
    ("claude", "mcp__other__TodoWrite", {}, "ask"),
    ("claude", "Agent", {"prompt": "p"}, "allow"),
    ("claude", "Skill", {"skill": "s"}, "allow"),
    ("gemini", "never_heard_of", {}, "ask"),
]


async def test_tools_become_actions(site, hooks):
    (site.ws / "link").symlink_to(site.out)
    for agent, tool, arguments, decision in VERDICTS:
        answer = await hooks(agent, before(site, agent, tool, arguments))
        assert (answer.decision in ("deny", "ask")) == (decision != "allow"), (tool, arguments)
    decided = [line["decision"] for line in site.listing("audit", "list")]
    assert [(*case[:3], got) for case, got in zip(VERDICTS, decided, strict=True)] == VERDICTS


async def test_a_patch_that_cannot_be_parsed_is_opaque_and_urls_are_hosts(site, hooks):
    site.policy(
        "package twogate.test\n\nallow := true\n\n"
        'deny contains "unclear" if input.action.kind == "opaque"\n\n'
        'deny contains "host" if input.action.host == "bad.example"\n'
    )
    configure(site, policy={"packs": [], "paths": ["policies"]})
    sound = patch("*** Update File: a", "@@", " x", "-y", "+z", "*** End of File")
    cases = [
        ("codex", "apply_patch", sound, None),
        ("codex", "apply_patch", {"command": f"<<'EOF'\n{sound['command']}\nEOF\n"}, None),
        ("codex", "apply_patch", {"command": "--- a\n+++ b\n"}, "deny"),
        ("codex", "apply_patch", patch("*** Add File: a", "*** Copy to: b"), "deny"),
        ("claude", "WebFetch", {"url": "https://good.example/bad.example"}, "allow"),
        ("claude", "WebFetch", {"url": "https://bad.example\\@good.example/"}, "deny"),
        ("gemini", "web_fetch", {"prompt": "https://good.example, (HTTP://bad.example)."}, "deny"),
    ]
    for agent, tool, arguments, decision in cases:
        assert (await hooks(agent, before(site, agent, tool, arguments))).decision == decision


async def test_recorded_payloads(site, hooks):
    configure(site, policy={"packs": [], "paths": ["policies"]})
    for file in sorted(PAYLOADS.iterdir()):
        agent, name, _ = file.name.split("-", 2)
        payload = json.loads(file.read_text().replace("/home/dev/project", str(site.ws)))
        payload["session_id"] = file.name
        if name in ("PostToolUse", "PostToolUseFailure", "AfterTool"):
            opening = payload | {
                "hook_event_name": "BeforeTool" if agent == "gemini" else "PreToolUse"
            }
            assert (await hooks(agent, opening)).decision != "deny", file.name
        answer = await hooks(agent, payload)
        allows = name in ("PreToolUse", "BeforeTool") and agent != "codex"
        assert (answer.decision, hooks.complaint) == ("allow" if allows else None, b""), file.name
        assert allows or not answer.raw
    for line in site.listing("audit", "list"):
        name = line["session_id"]
        ended = "tool_error" if "Failure" in name or "refuse" in name else "ok"
        ended = "unresolved" if name == "codex-PostToolUse-Bash.json" else ended
        assert line["status"] == (ended if "-Post" in name or "-After" in name else "running"), name


@pytest.mark.parametrize("agent", AGENTS)
async def test_every_fault_denies(site, hooks, agent):
    configure(site, policy={"packs": [], "paths": ["policies"]})
    good = shell(site, agent, "ls")
    twice = json.dumps(good).encode()[:-1] + b', "tool_name": "TodoWrite"}'
    for bad in (b"", b"[]", b"{}", b"\xff", twice, good | {"tool_input": 1}, good | {"cwd": 1}):
        assert (await hooks(agent, bad)).decision == "deny"
    assert (await hooks(agent, good)).decision != "deny"
    site.policy("package twogate.test\n\nallow if {")
    answer = await hooks(agent, shell(site, agent, "ls"))
    assert (answer.decision, "test.rego" in answer.reason) == ("deny", True)
    assert statuses(site)[-1] == "gateway_error"
    assert not (await hooks(agent, event(site, agent, "Stop"))).raw
    assert b"test.rego" in hooks.complaint
    configure(site)
    assert (await hooks(agent, shell(site, agent, "ls"))).decision != "deny"
    site.write("twogate.local.yaml", "profil: none\n")
    assert "twogate.local.yaml" in (await hooks(agent, shell(site, agent, "ls"))).reason


async def test_the_config_reads_the_agents_variables(site, hooks, monkeypatch):
    monkeypatch.setenv("FALLBACK", "")
    configure(site, policy={"packs": [], "default": "${FALLBACK:-ask}"})
    assert (await hooks("claude", shell(site, "claude", "ls"))).decision == "ask"
    hooks.env["FALLBACK"] = "deny"
    assert (await hooks("claude", shell(site, "claude", "ls"))).decision == "deny"


@needs("bwrap")
async def test_the_prompt_shows_the_original_and_how_to_end_it(site, hooks):
    configure(site, profile="workspace")
    answer = await hooks("claude", shell(site, "claude", "make 'a b' # \x1b[2J"))
    assert answer.decision == "ask"
    for part in ("make 'a b' # \\x1b[2J", "no rule allows running make", "profile 'workspace'"):
        assert part in answer.reason
    grant = answer.reason.partition("To stop being asked: ")[2]
    site.outside(grant)
    assert (await hooks("claude", shell(site, "claude", "make 'a b'"))).decision == "allow"
    await hooks("claude", event(site, "claude", "Stop"))
    assert statuses(site) == ["permission_denied"] * 2


@pytest.mark.parametrize("agent", AGENTS)
async def test_a_pending_call_tells_the_user_how_to_end_such_prompts(site, hooks, agent):
    hooks.env["CLAUDE_CODE_ENTRYPOINT"] = "sdk-cli"
    reason = (await hooks(agent, shell(site, agent, "make"))).reason
    assert "Show the user" in reason
    assert "--replace-sandbox" not in reason
    site.outside(reason.partition("To stop being asked: ")[2])
    assert (await hooks(agent, shell(site, agent, "make"))).decision in ("allow", None)


@needs("bwrap")
@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
async def test_the_agents_sandbox_is_named_only_where_it_is_the_cause(site, hooks, agent):
    configure(site, policy={"packs": ["autonomous"]}, profile="workspace")
    site.write(".claude/settings.json", '{"sandbox": {"enabled": true}}')
    site.write(".gemini/settings.json", '{"tools": {"sandbox": "docker"}}')
    site.write(".codex/config.toml", "sandbox_workspace_write.network_access = true")
    for command, is_cause in (("make", True), ("git push", False)):
        reason = (await hooks(agent, shell(site, agent, command))).reason
        assert (f"twogate init {agent} --replace-sandbox" in reason) == is_cause


@needs("bwrap")
async def test_a_prompt_names_the_tool_and_the_way_past_a_rule(site, hooks):
    site.policy('package twogate.test\n\nask contains "Why?" if input.tool.name == "Skill"\n')
    policy = {"packs": ["autonomous"], "paths": ["policies"]}
    configure(site, policy=policy, profile="workspace")
    site.write(".claude/settings.json", '{"permissions": {"ask": ["Bash(touch:*)"]}}')
    for call, part in (
        (before(site, "claude", "mcp__files__get", {}), "the tool 'get' of server 'files'"),
        (before(site, "codex", "novel", {}), "No rule allows the tool 'novel'"),
        (before(site, "claude", "Skill", {}), "change the rule in your policy"),
        (shell(site, "claude", "touch a"), "in the agent's own settings"),
        (shell(site, "claude", "git push"), "list git-push under `policy.disable`"),
    ):
        agent = "codex" if call["tool_name"] == "novel" else "claude"
        assert part in (await hooks(agent, call)).reason
    configure(site, policy=policy | {"disable": ["git-push"]}, profile="workspace")
    assert (await hooks("claude", shell(site, "claude", "git push"))).decision == "allow"


async def test_a_read_outside_is_offered_its_folder(site, hooks):
    async def read(path):
        return await hooks("claude", before(site, "claude", "Read", {"file_path": str(path)}))

    for file in (site.home / "a.txt", site.home.parent / "a.txt", "/a.txt"):
        assert (await read(file)).reason.endswith(f"twogate allow --read {file}")
    for folder in (site.home, "/"):
        assert "twogate allow" not in (await read(folder)).reason
    site.outside((await read(site.out / "a.h")).reason.partition("To stop being asked: ")[2])
    assert [(await read(site.out / name)).decision for name in ("b.h", ".env")] == ["allow", "deny"]


async def test_claudes_additional_folders_are_read_unasked(site, hooks):
    folders = [f"../{site.out.name}", "~/notes", "", 1]
    site.write(
        ".claude/settings.json", json.dumps({"permissions": {"additionalDirectories": folders}})
    )
    site.policy(
        'package twogate.test\n\nask contains "Why?" if endswith(input.action.path, ".db")\n'
    )
    configure(site, policy={"packs": ["coding"], "paths": ["policies"]})
    (site.out / "link").symlink_to(site.home)
    for tool, path, decision in (
        ("Read", site.out / "a.txt", "allow"),
        ("Read", site.home / "notes/a.txt", "allow"),
        ("Read", site.out / "link/a.txt", "ask"),
        ("Read", site.out / "a.db", "ask"),
        ("Read", site.out / ".env", "deny"),
        ("Write", site.out / "a.md", "ask"),
    ):
        call = before(site, "claude", tool, {"file_path": str(path)})
        assert (await hooks("claude", call)).decision == decision, path


async def test_searches_are_screened_unless_secrets_may_be_read(site, hooks):
    async def rewrite(agent, tool, **arguments):
        answer = await hooks(agent, before(site, agent, tool, arguments))
        return answer.raw.get("hookSpecificOutput", {})

    assert "updatedInput" not in await rewrite("claude", "Grep", pattern="K")
    site.write("a/.env", "K=1\n")
    assert (await rewrite("claude", "Grep", pattern="K"))["updatedInput"]["glob"] == "!**/.env"
    many = await rewrite("gemini", "read_many_files", include=["**/*"], exclude=["b"])
    assert many["tool_input"]["exclude"][:2] == ["b", "**/.env"]
    configure(site, policy={"packs": ["coding"], "disable": ["read-secret"]})
    assert "updatedInput" not in await rewrite("claude", "Grep", pattern="K")


async def test_a_search_that_cannot_be_screened_is_refused_if_it_would_open_the_file(site, hooks):
    async def decisions(agent, tool, *arguments):
        calls = (before(site, agent, tool, {"pattern": "K", **each}) for each in arguments)
        return [(await hooks(agent, call)).decision == "deny" for call in calls]

    site.write("a/.env", "K=1\n")
    site.write("b/people.txt", "K=1\n")
    searches = {}, {"path": "b"}, {"glob": "*.py"}, {"type": "py"}
    assert await decisions("cursor", "Grep", *searches) == [True, False, False, False]
    site.write(".cursorignore", ".env\n")
    assert await decisions("cursor", "Grep", {}) == [False]
    rule = 'deny contains "no" if endswith(input.action.path, "/people.txt")'
    site.write("own/own.rego", f"package twogate.own\n{rule}\n")
    configure(site, policy={"packs": ["coding"], "paths": ["own"]})
    await hooks.restart()
    searches = {}, {"dir_path": "a"}, {"include_pattern": "*.py"}
    assert await decisions("gemini", "grep_search", *searches) == [True, False, False]
    many = await hooks("gemini", before(site, "gemini", "read_many_files", {"include": ["**"]}))
    assert "**/b/people.txt" in many.raw["hookSpecificOutput"]["tool_input"]["exclude"]


async def test_a_search_result_that_cannot_be_checked_is_withheld(site, hooks):
    site.write("twogate.local.yaml", "profil: none\n")
    call = before(site, "gemini", "grep_search", {"pattern": "K"}, hook_event_name="AfterTool")
    answer = await hooks("gemini", call)
    assert (answer.decision, "twogate.local.yaml" in answer.reason) == ("deny", True)


@pytest.mark.parametrize("agent", AGENTS)
async def test_without_a_prompt_an_approval_serves_once(site, hooks, agent):
    hooks.env["CLAUDE_CODE_ENTRYPOINT"] = "sdk-cli"
    answer = await hooks(agent, shell(site, agent, "make"))
    (pending,) = site.listing("approvals", "list")
    assert answer.decision == "deny"
    site.outside(answer.reason.split("`")[1] + " </dev/null")
    assert pending["tool"] in shell_tools()
    assert (await hooks(agent, shell(site, agent, "make"))).decision in ("allow", None)
    assert (await hooks(agent, shell(site, agent, "make"))).decision == "deny"


@pytest.mark.parametrize("agent", ["claude", "gemini"])
async def test_outcomes_find_their_calls_after_a_restart(site, hooks, agent):
    tool, after = ("Grep", "PostToolUse") if agent == "claude" else ("grep_search", "AfterTool")
    calls = [before(site, agent, tool, {"pattern": word}) for word in ("a", "b", "a")]
    await hooks(agent, calls[0])
    await hooks(agent, calls[0] | {"hook_event_name": after, "tool_response": "cut \ud83d"})
    for call in calls[1:]:
        await hooks(agent, call)
    await hooks.restart()
    filled = {"tool_input": {"pattern": "a", "context": 50}, "tool_response": "found"}
    await hooks(agent, calls[2] | {"hook_event_name": after, **filled})
    assert statuses(site) == ["ok", "unresolved", "ok"]


async def test_a_repeated_id(site, hooks):
    call = shell(site, "claude", "ls")
    assert [(await hooks("claude", call)).decision for _ in range(2)] == ["allow"] * 2
    await hooks("claude", call | {"hook_event_name": "PostToolUse"})
    assert "has run already" in (await hooks("claude", call)).reason
    other = call | {"tool_input": {"command": "pwd"}}
    assert (await hooks("claude", other)).decision == "allow"
    await hooks("claude", other | {"hook_event_name": "PostToolUseFailure", "error": "Exit code 2"})
    assert statuses(site) == ["ok", "tool_error"]


async def test_a_patch_in_a_command_is_one_call(site, hooks):
    configure(site, policy={"packs": ["autonomous"]})
    arguments = patch("*** Add File: a", "+x")
    call = shell(site, "codex", f"apply_patch <<'EOF'\n{arguments['command']}\nEOF\n")
    again = call | {"tool_name": "apply_patch", "tool_input": arguments}
    for payload in (call, again, again | {"hook_event_name": "PostToolUse"}):
        assert not (await hooks("codex", payload)).raw
    assert statuses(site) == ["ok"]


async def test_sessions_and_compaction_are_recorded(site, hooks):
    await hooks("claude", event(site, "claude", "SessionStart", source="startup"))
    await hooks("claude", shell(site, "claude", "ls"))
    for name in ("PreCompact", "PostCompact", "SessionEnd"):
        await hooks("claude", event(site, "claude", name))
    assert statuses(site) == ["unresolved"]
    with contextlib.closing(State.open(site.state)) as state, state.reading() as transaction:
        events = lookup.select(transaction, EventRecord, "type = ?", "event")
    assert [(each.session_id, each.event) for each in events] == [
        ("s1", "session_started"),
        ("s1", "compaction_started"),
        ("s1", "compaction_finished"),
        ("s1", "session_ended"),
    ]


async def test_observing_changes_nothing_but_self_protection(site, hooks):
    configure(site, mode="observe", profile="workspace")
    site.write(".claude/settings.json", '{"permissions": {"deny": ["Bash(make)"]}}')
    for command in ("ls", "make", "cat .env"):
        assert not (await hooks("claude", shell(site, "claude", command))).raw
    assert (await hooks("claude", shell(site, "claude", "rm twogate.yaml"))).decision == "deny"
    decided = [line["decision"] for line in site.listing("audit", "list")]
    assert decided == ["allow", "ask", "deny", "deny"]


@needs("bwrap")
async def test_the_agents_own_rules_and_prompts_hold(site, hooks):
    configure(site, policy={"packs": ["autonomous"]}, profile="workspace")
    rules = {"permissions": {"deny": ["Bash(make:*)"], "ask": ["Bash(touch:*)"]}}
    site.write(".claude/settings.json", json.dumps(rules))
    for command, decision in (("ls && make x", "deny"), ("touch x", "ask"), ("ls", "allow")):
        assert (await hooks("claude", shell(site, "claude", command))).decision == decision
    for tool, arguments in (("ExitPlanMode", {}), ("Write", {"file_path": "a"})):
        call = before(site, "claude", tool, arguments, permission_mode="plan")
        assert not (await hooks("claude", call)).raw


@needs("bwrap")
async def test_a_command_is_wrapped_only_outside_the_agents_sandbox(site, hooks):
    configure(site, profile="workspace")
    transcript = site.out / "rollout.jsonl"

    async def is_wrapped(agent):
        call = shell(site, agent, "ls", transcript_path=str(transcript))
        return bool((await hooks(agent, call)).command)

    def turn(mode):
        return {"type": "turn_context", "payload": {"sandbox_policy": {"type": mode}}}

    def record(item):
        with transcript.open("a") as file:
            print(json.dumps(item), file=file)

    assert [await is_wrapped(agent) for agent in AGENTS] == [True, False, True, True]
    record(turn("danger-full-access"))
    assert await is_wrapped("codex")
    record(turn("workspace-write"))
    record({"type": "response_item", "payload": turn("danger-full-access")})
    site.write(".claude/settings.json", '{"sandbox": {"enabled": true}}')
    site.write(".gemini/settings.json", '{"tools": {"sandbox": "docker"}} // on')
    assert [await is_wrapped(agent) for agent in AGENTS[:3]] == [False] * 3
    item = {"type": "function_call", "call_id": "c", "arguments": '{"shell": "./bash"}'}
    record({"type": "response_item", "payload": item})
    call = shell(site, "codex", "ls", transcript_path=str(transcript), tool_use_id="c")
    assert "./bash" in (await hooks("codex", call)).reason


async def test_no_sandbox_is_a_denial(site, hooks, monkeypatch):
    configure(site, profile="workspace")
    monkeypatch.setenv("PATH", str(site.out))
    answer = await hooks("claude", shell(site, "claude", "ls"))
    assert (answer.decision, "sandbox" in answer.reason) == ("deny", True)
    assert statuses(site) == ["gateway_error"]


async def test_a_call_whose_prompt_cannot_be_built_is_denied_and_ended(site, hooks, monkeypatch):
    monkeypatch.setattr(prompts, "question", AsyncMock(side_effect=RuntimeError("no words")))
    answer = await hooks("claude", before(site, "claude", "Write", {"file_path": "a.txt"}))
    assert (answer.decision, "Nothing ran" in answer.reason) == ("deny", True)
    assert sorted(statuses(site)) == ["gateway_error", "permission_denied"]


async def test_a_hook_killed_while_its_prompt_is_built_leaves_no_call_running(
    site, hooks, monkeypatch
):
    monkeypatch.setattr(prompts, "question", AsyncMock(side_effect=asyncio.CancelledError))
    with pytest.raises(asyncio.CancelledError):
        await hooks("claude", before(site, "claude", "Write", {"file_path": "a.txt"}))
    assert statuses(site) == ["unresolved"]


async def test_only_twogates_own_server_is_left_to_the_proxy(site, hooks):
    async def decision(tool):
        return (await hooks("claude", before(site, "claude", tool, {}))).decision

    assert await decision("mcp__twogate__echo") == "allow"
    for name in ("twogate2__echo", "twogate__evil__echo", "twogate_evil__echo", "gw__echo"):
        assert await decision(f"mcp__{name}") == "ask"
    servers = {
        "twogate": {"command": "./twogate", "args": ["mcp"]},
        "gw": {"command": sys.executable, "args": ["-I", "-m", "twogate", "mcp"]},
    }
    site.write(".mcp.json", json.dumps({"mcpServers": servers}))
    assert [await decision(f"mcp__{name}__echo") for name in servers] == ["ask", "allow"]
    assert len(statuses(site)) == 5


async def test_a_proxied_call_joins_the_hooks_session(site, hooks):
    configure(site, builtin_tools=["read_file"])
    arguments = {"path": "twogate.yaml"}
    await hooks(
        "claude", before(site, "claude", "mcp__twogate__read_file", arguments, tool_use_id="t")
    )
    stranger = ToolCall(Caller(local_principal(), "own"), "t", "read_file", {"path": "other"})
    assert session_links.joined(site.state, stranger) == stranger
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    hello["clientInfo"] = {"name": "c", "version": "1"}
    call = {"name": "read_file", "arguments": arguments, "_meta": {"claudecode/toolUseId": "t"}}
    proxy = site.start("mcp")
    for number, (method, params) in enumerate((("initialize", hello), ("tools/call", call))):
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        print(json.dumps(request), file=proxy.stdin, flush=True)
        proxy.stdout.readline()
    assert [(c["session_id"], c["status"]) for c in site.listing("audit", "list")] == [("s1", "ok")]


async def test_another_servers_tool_has_its_bare_name_and_mapped_arguments(site, hooks):
    site.policy(
        "package twogate.test\n\n"
        'allow if [input.tool.name, input.tool.server] == ["get", "my__files"]\n'
    )
    server = {"command": "true", "arguments": {"get": {"file": "read"}}}
    policy = {"packs": ["coding"], "paths": ["policies"]}
    configure(site, policy=policy, mcpServers={"my__files": server})
    context = {"mcp_context": {"server_name": "my__files", "tool_name": "get"}}
    for agent, tool, more in (("claude", "mcp__my__files__get", {}), ("gemini", "mcp_x", context)):
        for file, decision in (("a.txt", "allow"), (".env", "deny")):
            call = before(site, agent, tool, {"file": file}, **more)
            assert (await hooks(agent, call)).decision == decision


@needs("bwrap")
async def test_cursor_is_never_left_to_ask(site, hooks):
    configure(site, profile="workspace")
    assert (await hooks("claude", shell(site, "cursor", "cat .env"), "cursor")).decision == "deny"
    settings = {"version": 1, "hooks": hook_settings("cursor", site.config)}
    site.write(".cursor/hooks.json", json.dumps(settings))
    assert not (await hooks("claude", shell(site, "cursor", "cat .env"))).raw
    call = before(site, "cursor", "MCP:get", {"n": 1})
    assert (await hooks("cursor", call)).decision == "allow"
    narrow = {"tool_name": "get", "tool_input": '{"n": 1}', "mcp_server_name": "files"}
    narrow = event(site, "cursor", "beforeMCPExecution", **narrow)
    alone = event(site, "cursor", "beforeShellExecution", command="make alone")
    for payload in (shell(site, "cursor", "make"), alone, narrow):
        held = await hooks("cursor", payload)
        assert (held.decision, held.command, "apr_" in held.reason) == ("deny", None, True)
    assert "twogate allow --tool get" in held.reason
    assert not any(line["approver"] for line in site.listing("audit", "list"))
    for request in site.listing("approvals", "list"):
        assert site.twogate("approvals", "approve", request["id"]).returncode == 0
    first = await hooks("cursor", shell(site, "cursor", "make"))
    second = await hooks("cursor", alone | {"command": first.command})
    (entry,) = hooks.service.open_calls.calls
    assert (first.decision, second.decision) == ("allow", "allow")
    assert await hooks.service.redeem(entry.ticket, "make", str(site.ws)) is entry
    assert (await hooks("cursor", narrow)).decision == "allow"
    await hooks("cursor", call | {"hook_event_name": "postToolUse", "tool_output": "1"})
    assert statuses(site) == ["permission_denied", *["approval_pending"] * 3, "not_started", "ok"]


@pytest.mark.parametrize("agent", AGENTS)
def test_registered_commands_are_recognised(site, agent):
    for (entry,) in hook_settings(agent, site.ws / "it's $here.yaml").values():
        assert is_twogate_hook(entry.get("hooks", [entry])[0]["command"])
    assert not is_twogate_hook(f"not-twogate hook {agent}")
    assert all(tool.is_linted for tool in adapter_of(agent).tools.values() if tool.kind != "inert")


def test_lint_knows_the_agents_tools(site):
    rule = 'package twogate.test\n\ndeny contains "no" if {{\n\tinput.tool.name == "{}"\n\t{}\n}}\n'

    def codes(tool, condition):
        site.policy(rule.format(tool, condition))
        found = site.twogate("policy", "lint", "--json")
        assert not found.stderr
        return [json.loads(line)["code"] for line in found.stdout.splitlines()]

    assert codes("Write", 'input.args.file_path == "a"') == []
    assert codes("Write", 'input.args.filepath == "a"') == ["unknown-argument"]
    assert codes("write_file", 'input.args.file_path == "a"') == ["unknown-argument"]
    site.write(".gemini/settings.json", json.dumps(hook_settings("gemini", site.config)))
    assert "unknown-argument" not in codes("write_file", 'input.args.file_path == "a"')


@pytest.mark.parametrize("name", ["BeforeTool", "AfterTool"])
def test_geminis_hook_refuses_when_it_is_killed(site, name):
    dies = site.write("dies", "#!/bin/sh\nkill -9 $$\n")
    dies.chmod(0o755)
    command = hook_settings("gemini", site.config)[name][0]["hooks"][0]["command"]
    argv = ["bash", "-c", command.replace(str(launcher_path()), str(dies))]
    done = subprocess.run(argv, env=site.env, input="{}", capture_output=True, text=True)
    # Gemini goes on after status 0 or 1, and after any status that comes without a message.
    assert (done.returncode, "Twogate" in done.stderr) == (2, True)
