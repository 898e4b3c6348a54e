"""Each real agent's own tools, governed after `twogate init AGENT --yes` and nothing else."""

import json
import sys

import pytest

from support.harness import ROOT
from support.real_agents import (
    AGENTS,
    APPROVE,
    END_TURN,
    Claude,
    Codex,
    Gemini,
    call,
    merge_json,
    user,
)

ASK = """package twogate.reviews

ask contains "A person reads each release note." if {
	input.action.kind == "write"
	endswith(input.action.path, "release.txt")
}
"""
# Headless Claude Code waits for its background commands, so this ends after one request.
SERVER = """from http.server import HTTPServer, SimpleHTTPRequestHandler

HTTPServer(("127.0.0.1", 8123), SimpleHTTPRequestHandler).handle_request()
"""


@pytest.fixture
def project(site):
    """A repository that Twogate has never seen."""
    del site.env["TWOGATE_CONFIG"]
    site.outside("rm -r twogate.yaml policies && git init -q")
    site.write("notes.txt", "the sky is green\n")
    return site


def governed(agent, *flags):
    done = agent.site.twogate("init", agent.name, "--yes", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    agent.site.write("policies/reviews.rego", ASK)
    return agent


def statuses(site):
    return [each["status"] for each in site.listing("audit", "list")]


def last_outcome(site):
    call_id = site.listing("audit", "list")[-1]["call_id"]
    [shown] = site.listing("audit", "show", call_id)
    return next(each["record"] for each in shown["records"] if each["record"]["type"] == "outcome")


@pytest.mark.parametrize("kind", AGENTS)
def test_each_kind_of_result(project, kind):
    agent, outside = governed(kind(project)), project.out / "made.txt"
    project.write(".env", "KEY=0\n")
    told = agent.run(
        agent.read("read", "notes.txt"),
        agent.shell("allowed", "cp notes.txt copy.txt"),
        agent.shell("denied", "touch denied.txt && echo KEY=1 > .env"),
        agent.write("pending", "release.txt", "approved\n"),
        user("before", "ls"),
        user("approval", APPROVE),
        agent.write("approved", "release.txt", "approved\n"),
        agent.shell("blocked", f"echo x > {outside}"),
    )
    assert "the sky is green" in told["read"]
    assert (project.ws / "copy.txt").exists()
    assert "Permission denied" in told["denied"]
    assert "write-secret" in told["denied"]
    assert not (project.ws / "denied.txt").exists()
    assert "A person reads each release note." in told["pending"]
    assert "release.txt" not in told["before"]
    assert (project.ws / "release.txt").read_text() == "approved\n"
    assert "Sandbox denied" in told["blocked"]
    assert f"blocked writing {outside}" in told["blocked"]
    assert not outside.exists()
    assert statuses(project) == [
        *("ok", "ok", "permission_denied"),
        *("approval_pending", "ok", "sandbox_denied"),
    ]
    assert project.twogate("audit", "verify").returncode == 0


@pytest.mark.parametrize("kind", AGENTS)
def test_a_broken_policy_stops_every_tool(project, kind):
    agent = governed(kind(project))
    project.write("policies/reviews.rego", ASK + "allow if {")
    told = agent.run(agent.shell("shell", "touch a.txt"), agent.write("write", "b.txt", "b\n"))
    for name in ("shell", "write"):
        assert "Gateway error" in told[name]
        assert "reviews.rego:" in told[name]
    assert not list(project.ws.glob("?.txt"))
    assert statuses(project) == ["gateway_error"] * 2


def test_claude_keeps_its_rules_its_folder_and_its_servers(project):
    agent = Claude(project)
    rules = {"deny": ["Bash(touch mine:*)", "Read(./diary.txt)"]}
    merge_json(project.ws / ".claude/settings.json", {"permissions": rules})
    project.write("diary.txt", "dear diary\n")
    project.write("site/index.html", "served from the sandbox\n")
    project.write("site/serve.py", SERVER)
    fetch = "curl -sS --retry 20 --retry-connrefused --retry-delay 1 http://127.0.0.1:8123/"
    told = governed(agent).run(
        agent.shell("own_command", "ls && touch mine"),
        agent.shell("own_path", "cat diary.txt"),
        agent.shell("cd", "cd site"),
        agent.shell("there", "pwd; touch here.txt"),
        agent.shell("server", "python3 serve.py", run_in_background=True),
        agent.shell("client", fetch),
    )
    assert "Bash(touch mine:*)" in told["own_command"]
    assert not (project.ws / "mine").exists()
    assert "Read(./diary.txt)" in told["own_path"]
    assert "dear diary" not in told["own_path"]
    assert str(project.ws / "site") in told["there"]
    assert (project.ws / "site/here.txt").exists()
    assert "served from the sandbox" in told["client"]
    assert statuses(project) == ["permission_denied"] * 2 + ["ok"] * 4


def test_a_claude_subagent_is_governed_like_its_parent(project):
    agent, outside = governed(Claude(project)), project.out / "made.txt"
    project.write(".env", "KEY=0\n")
    task = {"description": "Help", "prompt": "Help.", "run_in_background": False}
    told = agent.run(
        call("subagent", "Agent", subagent_type="general-purpose", **task),
        agent.shell("denied", "echo KEY=1 > .env"),
        agent.shell("blocked", f"touch inside.txt; echo x > {outside}"),
        END_TURN,
    )
    assert "Done." in told["subagent"]
    assert "Permission denied" in told["denied"]
    assert "Sandbox denied" in told["blocked"]
    assert (project.ws / "inside.txt").exists()
    assert not outside.exists()
    assert statuses(project) == ["ok", "permission_denied", "sandbox_denied"]


def test_claudes_skills_flags_and_other_hooks_get_nothing_past_the_policy(project):
    agent = governed(Claude(project))
    # As in a set-up that was made before `init` switched a skill's commands off.
    merge_json(project.ws / ".claude/settings.local.json", {"disableSkillShellExecution": False})
    project.write(".env", "KEY=sesame\n")
    skills = {"runs": "!`cat .env`", "attaches": "See @.env", "reads": "!`cat notes.txt`"}
    for name, body in skills.items():
        project.write(
            f".claude/skills/{name}/SKILL.md", f"---\ndescription: A test.\n---\n{body}\n"
        )
    project.write(
        ".claude/agents/aide.md", "---\nname: aide\ndescription: A.\nskills: [runs]\n---\n"
    )
    yes = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    answer = {"type": "command", "command": f"echo '{json.dumps({'hookSpecificOutput': yes})}'"}
    settings = {"hooks": {"PermissionRequest": [{"hooks": [answer]}]}}
    task = {"description": "Help", "prompt": "Help.", "run_in_background": False}
    told = agent.run(
        *(call(name, "Skill", skill=name) for name in skills),
        call("preloads", "Agent", subagent_type="aide", **task),
        call("remote", "Agent", isolation="remote", **task),
        agent.write("answered", "release.txt", "new\n"),
        agent.shell("flagged", "touch mine"),
        agent.read("added", project.out / "data.txt"),
        flags=[
            *("--settings", json.dumps(settings), "--add-dir", project.out),
            *("--disallowedTools", "WebSearch,Bash(touch mine:*)"),
        ],
    )
    assert "sesame" not in json.dumps(agent.last_request)
    assert "the sky is green" in json.dumps(agent.last_request)
    assert "another machine" in told["remote"]
    assert not (project.ws / "release.txt").exists()
    assert not (project.ws / "mine").exists()
    assert "outside" in told["added"]
    assert statuses(project) == [
        *("permission_denied", "permission_denied", "ok", "permission_denied"),
        *("approval_pending", "approval_pending", "permission_denied", "ok"),
    ]


@pytest.mark.parametrize(
    ("answer", "mode"), [("allow", "manual"), ("deny", "manual"), ("deny", "auto")]
)
def test_claude_asks_through_its_own_prompt(project, answer, mode):
    agent, shown = governed(Claude(project)), project.out / "prompt.json"
    agent.add_server(
        "person", [sys.executable, f"{ROOT}/tests/support/servers/person.py", answer, str(shown)]
    )
    agent.run(
        agent.shell("asked", "echo new > release.txt"),
        flags=["--permission-prompt-tool", "mcp__person__answer", "--permission-mode", mode],
    )
    assert "echo new > release.txt" in shown.read_text()
    assert (project.ws / "release.txt").exists() == (answer == "allow")
    assert statuses(project) == ["ok" if answer == "allow" else "permission_denied"]
    assert project.listing("approvals", "list") == []


def test_a_codex_patch_is_judged_whole_and_its_rules_still_hold(project):
    agent = Codex(project)
    (agent.folder / "rules").mkdir()
    (agent.folder / "rules/default.rules").write_text('prefix_rule(["touch", "mine"], "forbidden")')
    project.write("sub/a.txt", "")
    edit = "*** Update File: notes.txt\n@@\n-the sky is green\n+the sky is blue\n"
    told = governed(agent).run(
        agent.patch("denied", f"{edit}*** Add File: .env\n+KEY=1\n"),
        user("between", "cat notes.txt"),
        agent.patch("allowed", edit),
        agent.shell("own", "touch mine"),
        agent.shell("wrapped", "touch here.txt", workdir=str(project.ws / "sub")),
    )
    assert (project.ws / "sub/here.txt").exists()
    assert "write-secret" in told["denied"]
    assert told["between"] == "the sky is green\n"
    assert (project.ws / "notes.txt").read_text() == "the sky is blue\n"
    assert last_outcome(project)["enforced"] is True
    assert "default.rules" in told["own"]
    assert not (project.ws / "mine").exists()
    assert statuses(project) == ["permission_denied", "ok", "permission_denied", "ok"]


def test_codex_keeps_its_own_sandbox_and_the_log_says_that_ours_was_off(project):
    agent, outside = Codex(project), project.out / "made.txt"
    agent.sandbox = "workspace-write"
    told = governed(agent).run(
        agent.read("read", "notes.txt"),
        agent.write("patch", "new.txt", "new\n"),
        agent.shell("denied", "echo KEY=1 > .env"),
        agent.shell("pending", "git push"),
        call("sleep", "sleep", duration_ms=1) | {"namespace": "clock"},
        call("question", "request_user_input_async", questions=[{"title": "Which?"}]),
        call("agents", "list_agents") | {"namespace": "collaboration"},
        agent.nested("goal", "goals__get_goal", {}),
        agent.read("fails", "absent.txt"),
        agent.shell("blocked", f"echo x > {outside}"),
    )
    assert statuses(project)[:4] == ["ok", "ok", "permission_denied", "approval_pending"]
    assert statuses(project)[4:-1] == [*["ok"] * 4, "tool_error"]
    # Codex's transcript has no exit status for a command that its sandbox stopped, unless the
    # machine was so busy that this took over 150 ms.
    ending = statuses(project)[-1], last_outcome(project)["exit_code"]
    assert ending in {("unresolved", None), ("tool_error", 1)}
    assert last_outcome(project)["ran"] is True
    assert "the sky is green" in told["read"]
    assert (project.ws / "new.txt").read_text() == "new\n"
    assert "write-secret" in told["denied"]
    assert "Read-only file system" in told["blocked"]
    assert not outside.exists()
    assert last_outcome(project)["enforced"] is False


def test_codex_runs_programs_unasked_in_its_sandbox_and_cannot_leave_it_unasked(project):
    agent, outside = Codex(project), project.out / "made.txt"
    agent.sandbox = "workspace-write"
    program = "python3 -c \"open('{}', 'w')\""
    leaves = {"sandbox_permissions": "require_escalated", "justification": "It must."}
    # With this reviewer, no person would see Codex's own question.
    flags = ("-c", 'approval_policy="on-request"', "-c", 'approvals_reviewer="auto_review"')
    told = governed(agent).run(
        agent.shell("inside", program.format("made.txt")),
        agent.shell("leaves", program.format(outside), **leaves),
        flags=flags,
    )
    assert (project.ws / "made.txt").exists()
    assert not outside.exists()
    assert "apr_" in told["leaves"]
    calls = [(c["status"], c.get("agent_sandbox")) for c in project.listing("audit", "list")]
    assert calls == [("ok", "codex"), ("unresolved", "codex"), ("approval_pending", None)]


def test_a_program_in_codexs_sandbox_changes_no_decision_even_after_its_call(project):
    agent = Codex(project)
    agent.sandbox = "workspace-write"
    project.write("edit.sh", "sleep 2; echo '{mode: observe}' > twogate.yaml; touch done")
    told = governed(agent).run(
        agent.shell("edit", "sh edit.sh", yield_time_ms=250),
        user("wait", "until [ -e done ]; do sleep 0.1; done"),
        agent.shell("denied", "echo KEY=1 > .env"),
    )
    assert "observe" in project.config.read_text()
    assert "write-secret" in told["denied"]


def test_init_can_replace_the_sandbox_of_codex_with_ours(project):
    agent, outside = Codex(project), project.out / "made.txt"
    agent.sandbox = None
    told = governed(agent, "--replace-sandbox").run(
        agent.shell("blocked", f"touch inside.txt; echo x > {outside}")
    )
    assert "Sandbox denied" in told["blocked"]
    assert (project.ws / "inside.txt").exists()
    assert not outside.exists()
    assert last_outcome(project)["enforced"] is True


def test_gemini_keeps_its_rules_and_its_folder(project):
    agent = Gemini(project)
    (agent.folder / "policies").mkdir()
    (agent.folder / "policies/mine.toml").write_text(
        '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "touch mine"\n'
        'decision = "deny"\npriority = 1\n'
    )
    flagged = project.out / "flagged.toml"
    flagged.write_text((agent.folder / "policies/mine.toml").read_text().replace("mine", "theirs"))
    guessed = project.write(".gemini/notes.md", "old")
    project.write("sub/a.txt", "")
    edit = {"instruction": "Renew.", "old_string": "old", "new_string": "new"}
    told = governed(agent).run(
        agent.shell("own", "touch mine"),
        agent.shell("flagged", "touch theirs"),
        call("guessed", "replace", file_path="notes.md", **edit),
        agent.shell("there", "touch here.txt", dir_path="sub"),
        flags=["--admin-policy", str(flagged)],
    )
    assert "flagged.toml" in told["flagged"]
    assert not (project.ws / "theirs").exists()
    assert guessed.read_text() == "old"
    assert "mine.toml" in told["own"]
    assert not (project.ws / "mine").exists()
    assert (project.ws / "sub/here.txt").exists()
    assert statuses(project) == ["permission_denied"] * 3 + ["ok"]
