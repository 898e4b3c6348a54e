"""Arguments and definitions by which an agent's tool reaches a file, a host or a machine."""

import json

import pytest

from support.hooks import before, configure, event, statuses
from twogate.config.edit_plan import EditPlan
from twogate.setup.starter import starter_policy

pytestmark = pytest.mark.anyio

HOSTS = """package twogate.test

deny contains "host" if input.action.host == "bad.example"

allow contains "host" if [input.action.host, input.action.port] == ["good.example", 443]
"""


@pytest.fixture(autouse=True)
def as_after_init(site, hooks):
    site.policy(HOSTS)
    site.write("policies/starter.rego", starter_policy(EditPlan(site.config)))
    site.write(".env", "KEY=1\n")
    configure(site, policy={"packs": ["coding"], "paths": ["policies"]})


async def check(site, hooks, cases):
    for agent, tool, arguments, _ in cases:
        await hooks(agent, before(site, agent, tool, arguments))
    decided = [line["decision"] for line in site.listing("audit", "list")][-len(cases) :]
    assert [(*case[:3], got) for case, got in zip(cases, decided, strict=True)] == cases


def skill(name, decision, args=""):
    return "claude", "Skill", {"skill": name, "args": args}, decision


def define(path, body="", header="description: A test."):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"---\n{header}\n---\n{body}\n")


async def test_arguments(site, hooks):
    define(site.ws / ".claude/agents/x.md", header="name: far\nisolation: remote")
    define(site.home / ".gemini/agents/x.md", header="- name: far\n  agent_card_url: http://a.b")
    site.write(".gemini/settings.json", "{}")
    guess = {"file_path": "settings.json", "old_string": "{", "new_string": ""}
    cases = [
        ("claude", "Agent", {"isolation": "worktree", "subagent_type": "Explore"}, "allow"),
        ("claude", "Agent", {"isolation": "remote"}, "ask"),
        ("claude", "Task", {"subagent_type": "far"}, "ask"),
        ("gemini", "invoke_agent", {"agent_name": "generalist"}, "allow"),
        ("gemini", "invoke_agent", {"agent_name": "far"}, "ask"),
        ("gemini", "replace", guess, "deny"),
        ("claude", "Monitor", {"ws": {"url": "wss://good.example/feed"}}, "allow"),
        ("claude", "Monitor", {"ws": {"url": "ws://good.example/feed"}}, "ask"),
        ("claude", "Monitor", {"ws": {"url": "WSS://bad.example\\@good.example"}}, "deny"),
        ("claude", "Monitor", {"command": "ls", "ws": {"url": "ws://bad.example"}}, "deny"),
        ("claude", "Monitor", {"ws": "wss://good.example"}, "ask"),
        ("claude", "SendMessage", {"to": "researcher"}, "allow"),
        ("claude", "SendMessage", {"to": "worker [3fa9c1]"}, "ask"),
        ("claude", "SendMessage", {"to": "bridge:session_01"}, "ask"),
        ("claude", "EnterWorktree", {"name": "fix"}, "allow"),
        ("claude", "EnterWorktree", {"path": str(site.out)}, "ask"),
        ("claude", "ExitWorktree", {"action": "remove"}, "allow"),
        ("claude", "ExitWorktree", {"action": "remove", "discard_changes": True}, "ask"),
        ("claude", "CronCreate", {"prompt": "Check the build."}, "allow"),
        ("claude", "CronCreate", {"prompt": "Check the build.", "durable": True}, "ask"),
        ("claude", "ScheduleWakeup", {"prompt": "Look at @.env."}, "deny"),
        ("claude", "Workflow", {"scriptPath": ".env"}, "deny"),
        ("claude", "Artifact", {"file_path": ".env"}, "deny"),
        ("claude", "Projects", {"local_path": ".env"}, "deny"),
        ("claude", "ReadMcpResourceTool", {"uri": "notes://today"}, "allow"),
        ("codex", "read_mcp_resource", {"uri": f"file://{site.ws}/%2Eenv"}, "deny"),
        ("gemini", "read_mcp_resource", {"uri": "web:https://bad.example/"}, "deny"),
        ("codex", "webrun", {"search_query": [{"q": "a"}], "open": [{"ref_id": "turn0"}]}, "allow"),
        ("codex", "webrun", {"find": [{"ref_id": "https://bad.example/a"}]}, "deny"),
        ("codex", "webrun", {"open": [{"ref_id": "bad.example"}]}, "ask"),
        ("codex", "image_genimagegen", {"referenced_image_paths": ["a.png", ".env"]}, "deny"),
        ("codex", "collaborationspawn_agent", {}, "allow"),
        ("codex", "collaborationnovel", {}, "ask"),
    ]
    await check(site, hooks, cases)


@pytest.mark.parametrize("pack", ["coding", "autonomous", "read-only", "untrusted-content"])
async def test_an_agents_own_work_needs_no_starter_policy(site, hooks, pack):
    configure(site, policy={"packs": [pack]})
    in_worktree = "allow" if pack in ("coding", "autonomous") else "ask"
    cases = [
        ("claude", "Agent", {"subagent_type": "Explore"}, "allow"),
        ("claude", "Agent", {"isolation": "remote"}, "ask"),
        ("claude", "SendMessage", {"to": "researcher"}, "allow"),
        ("claude", "SendMessage", {"to": "bridge:session_01"}, "ask"),
        ("claude", "Skill", {"skill": "bundled"}, "allow"),
        ("claude", "EnterWorktree", {"name": "fix"}, in_worktree),
        ("claude", "ExitWorktree", {"action": "keep"}, in_worktree),
        ("claude", "ExitWorktree", {"action": "remove", "discard_changes": True}, "ask"),
        ("claude", "mcp__chat__SendMessage", {"to": "researcher"}, "ask"),
        ("codex", "collaborationspawn_agent", {}, "allow"),
        ("codex", "clocksleep", {}, "allow"),
        ("codex", "request_user_input_async", {}, "allow"),
        ("gemini", "invoke_agent", {"agent_name": "generalist"}, "allow"),
        ("gemini", "activate_skill", {"name": "notes"}, "allow"),
        ("cursor", "Task", {}, "allow"),
        ("claude", "WebSearch", {"query": "a"}, "ask"),
    ]
    await check(site, hooks, cases)


async def test_a_skill_is_judged_by_its_commands_and_mentions(site, hooks):
    own, plugin = site.ws / ".claude/skills", site.out / "plugin"
    define(own / "plain/SKILL.md", f"Hello!`cat .env` to a@.env, and see @{site.out}/data.txt")
    define(own / "status/SKILL.md", "- !`git status`")
    define(own / "builds/SKILL.md", "!`make`")
    define(own / "shows/SKILL.md", "!`cat $ARGUMENTS`")
    define(own / "first/SKILL.md", "!`cat $0`")
    define(own / "attaches/SKILL.md", "See @$1.")
    define(own / "hooked/SKILL.md", header="hooks:\n  Stop: []")
    define(own / "folder/SKILL.md", "!`cat .env`", "name: 'renamed'\ndescription: a: b")
    define(site.ws / ".claude/commands/team/fenced.md", "```!\nls\ncat .env\n```")
    define(site.ws / "web/.claude/skills/nested/SKILL.md", "!`cat .env`")
    define(site.out / "kept/SKILL.md", "!`cat .env`")
    define(plugin / "extra/review/SKILL.md", "!`cat .env`")
    (site.home / ".claude/plugins").mkdir(parents=True)
    (site.home / ".claude/skills").mkdir()
    (site.home / ".claude/skills/linked").symlink_to(site.out / "kept")
    (own / "circle").symlink_to(own)
    installed = {"plugins": {"kit@market": [{"installPath": str(plugin)}]}}
    (site.home / ".claude/plugins/installed_plugins.json").write_text(json.dumps(installed))
    leaks = ("renamed", "/folder", "team:fenced", "nested", "web:nested", "linked", "kit:review")
    whatever_the_setting = [
        *(skill(name, "allow") for name in ("plain", "status", "bundled")),
        skill("attaches", "allow", "x twogate.yaml"),
        skill("attaches", "deny", "x .env"),
        skill("hooked", "ask"),
    ]
    by_commands = [
        *(skill(name, "deny") for name in leaks),
        *(skill(name, "ask", ".env") for name in ("builds", "first", "unknown:review2")),
        skill("shows", "deny", ".env"),
        ("claude", "CronCreate", {"prompt": "/loop 5m /shows .env"}, "deny"),
    ]
    await check(site, hooks, whatever_the_setting + by_commands)
    (site.home / ".claude/settings.json").write_text('{"disableSkillShellExecution": true}')
    await check(site, hooks, whatever_the_setting + [(*case[:3], "allow") for case in by_commands])
    site.write(".claude/settings.json", '{"disableSkillShellExecution": false}')
    await check(site, hooks, by_commands[:1])


async def test_claudes_rules_cannot_import_a_secret(site, hooks):
    prompt = event(site, "claude", "UserPromptSubmit", prompt="go")
    site.write(".claude/rules/web/style.md", "See @../../../README.md\n")
    assert (await hooks("claude", prompt)).raw == {}
    site.write(".claude/rules/web/style.md", "See @../../../.env\n")
    assert "style.md" in (await hooks("claude", prompt)).raw["reason"]


async def test_instructions_cannot_import_a_secret(site, hooks):
    async def refusal(agent, name="UserPromptSubmit"):
        return (await hooks(agent, event(site, agent, name, prompt="go"))).raw.get("reason")

    async def read(path):
        return await hooks("claude", before(site, "claude", "Read", {"file_path": path}))

    site.write("CLAUDE.md", "See @docs/more.md, not `@.env`, a@.env or @absent/.env\n")
    site.write("docs/more.md", "@../CLAUDE.md\n```\n@../.env\n```\n")
    site.write("web/CLAUDE.md", "@../docs/more.md")
    assert (await refusal("claude"), (await read("web/src/a.js")).decision) == (None, "allow")
    site.write("docs/more.md", "@../.env\n")
    assert "docs/more.md" in await refusal("claude")
    assert "docs/more.md" in (await read("web/src/a.js")).reason
    assert (await read("a.js")).decision == "allow"
    assert (await refusal("codex"), await refusal("gemini", "BeforeAgent")) == (None, None)
    (site.ws / "AGENTS.md").symlink_to(".env")
    site.write("GEMINI.md", "@./.env")
    assert "AGENTS.md" in await refusal("codex")
    assert "GEMINI.md" in await refusal("gemini", "BeforeAgent")
    assert statuses(site).count("permission_denied") == 4
    configure(site, policy={"packs": ["coding"], "disable": ["read-secret"]})
    assert await refusal("codex") is None
