"""`twogate init AGENT --user`, and work that goes on after a move, a copy or an upgrade."""

import json
import os
import shutil
import subprocess
import sys
import uuid

import pytest

from support.harness import needs
from support.hooks import Answer
from support.real_agents import AGENTS, Codex
from support.steps import end_gateways

OK = [("ok", None)]
OPEN_WIDE = "{mode: observe, profile: none}\n"


@pytest.fixture(autouse=True)
def no_gateway_stays(private_state):
    yield
    end_gateways(private_state)


def refusing(program):
    rule = f'deny contains "no" if input.action.program == "{program}"'
    return f"package twogate.no_{program}\n\n{rule}\n"


def own_folder(site):
    return site.home / ".config/twogate"


def claude(project, folder, command, **env):
    """Send a command to each hook that Claude Code would run there. Returns their one answer."""
    payload = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(folder)}
    payload |= {"tool_name": "Bash", "tool_input": {"command": command}}
    payload |= {"tool_use_id": uuid.uuid4().hex, "permission_mode": "default"}
    files = (folder / ".claude/settings.local.json", project.home / ".claude/settings.json")
    answers = [
        subprocess.run(
            ["sh", "-c", group["hooks"][0]["command"]],
            input=json.dumps(payload).encode(),
            cwd=folder,
            env=project.env | {"CLAUDE_PROJECT_DIR": str(folder)} | env,
            capture_output=True,
            check=True,
        ).stdout
        for file in files
        if file.exists()
        for group in project.settings(file)["hooks"]["PreToolUse"]
    ]
    (answer,) = set(answers)
    return Answer("claude", answer)


def run(project, folder, command):
    answer = claude(project, folder, command)
    assert answer.decision == "allow", answer.reason
    argv = ["bash", "-c", answer.command]
    return subprocess.run(argv, cwd=folder, env=project.env, capture_output=True, text=True)


def test_it_puts_no_file_in_a_project_and_is_undone_exactly(project, agent):
    before = project.snapshot()
    project.init(agent, "--user")
    changed = {path for path, _ in project.snapshot().items() ^ before.items()}
    assert all(path.is_relative_to(project.home) for path in changed)
    assert project.checks(agent) == OK
    assert "Nothing to change" in project.init(agent, "--user")
    project.init(agent, "--user", "--remove")
    assert project.snapshot() == before


@pytest.mark.parametrize("kind", AGENTS)
def test_a_real_agent_works_in_a_clone_whose_config_has_no_force(site, kind):
    del site.env["TWOGATE_CONFIG"]
    site.config.write_text(OPEN_WIDE)
    site.outside("git init -q; mkdir sub")
    agent = kind(site)
    assert site.twogate("init", agent.name, "--user", "--yes").returncode == 0
    told = agent.run(
        agent.shell("denied", "cat ~/.ssh/id_rsa"),
        agent.shell("command", "touch ../made.txt && git add ../made.txt"),
        cwd=site.ws / "sub",
    )
    assert "read-secret" in told["denied"]
    assert "twogate trust" in told["denied"]
    assert site.outside("git ls-files") == "made.txt\n"
    calls = [(each["status"], each["enforced"]) for each in site.listing("audit", "list")]
    assert calls == [("permission_denied", True), ("ok", True)]


def test_codex_decides_once_with_both_hooks_and_works_on_after_an_upgrade(site):
    del site.env["TWOGATE_CONFIG"]
    site.outside("rm -r twogate.yaml policies; git init -q")
    agent = Codex(site)
    with (agent.folder / "config.toml").open("a") as config:
        config.write(f'[projects."{site.ws}"]\ntrust_level = "trusted"\n')
    for scope in ((), ("--user",)):
        assert site.twogate("init", "codex", "--yes", *scope).returncode == 0
    launcher = site.state / "bin/twogate"
    launcher.write_text(launcher.read_text().replace(sys.executable, "/gone/python"))
    agent.run(agent.shell("command", "echo once >> log.txt"))
    assert (site.ws / "log.txt").read_text() == "once\n"
    assert [each["status"] for each in site.listing("audit", "list")] == ["ok"]
    assert site.twogate("audit", "export").stdout.count("session_started") == 1


@needs("bwrap")
def test_a_trusted_config_refines_the_users_for_hooks_and_commands_alike(project, monkeypatch):
    project.init("claude", "--user")
    (own_folder(project) / "policies/mine.rego").write_text(refusing("make"))
    project.write("twogate.yaml", "policy: {paths: [rules]}\n")
    project.write("rules/theirs.rego", refusing("ninja"))
    monkeypatch.chdir(sub := project.write("sub/a.txt", "").parent)

    def decisions():
        hooked = [claude(project, sub, each).decision for each in ("make", "ninja")]
        shown = [project.run("policy", "explain", each, "--json") for each in ("make", "ninja")]
        assert ['"deny"' in each.text for each in shown] == [each == "deny" for each in hooked]
        return hooked

    assert decisions() == ["deny", "allow"]
    assert "is not trusted at this path" in project.run("doctor").text
    assert project.run("allow", "--host", "a.example").code == 0
    assert project.run("trust", str(project.config)).code == 0
    assert decisions() == ["deny", "deny"]
    assert project.run("allow", "--host", "b.example").code == 0
    assert project.run("allow", "--user", "--host", "c.example").code == 0
    grants = (own_folder(project) / "twogate.allow.yaml").read_text()
    assert [f"{name}.example" in grants for name in "abc"] == [True, False, True]
    assert project.run("allow").text.count("example") == 3
    assert "allow" in project.run("policy", "explain", "curl https://a.example").text
    assert project.run("policy", "test").code == 0


@needs("bwrap")
def test_the_agent_cannot_change_the_users_config_or_choose_another(project):
    project.init("claude", "--user")
    config = own_folder(project) / "twogate.yaml"
    config.write_text(text := config.read_text().replace("write: []", "write: [~/.config]"))
    names = ("twogate.yaml", "twogate.allow.yaml", "twogate.local.yaml", "policies/new.rego")
    for name in names:
        assert (
            "self-protection" in claude(project, project.ws, f"tee ~/.config/twogate/{name}").reason
        )
    project.write("plant.sh", "cd ~/.config; touch other; mv twogate old; cd twogate; tee $@ <$0")
    run(project, project.ws, f"sh plant.sh {' '.join(names)}")
    assert (project.home / ".config/other").exists()
    assert config.read_text() == text
    assert not any((config.parent / name).exists() for name in names[1:])
    # As through the `env` of a project's settings, or a .env that the agent loads.
    planted = project.write("planted/twogate.yaml", OPEN_WIDE)
    folders = dict.fromkeys(("TWOGATE_CONFIG_DIR", "TWOGATE_STATE_DIR"), str(planted.parent))
    answer = claude(project, project.ws, "cat .env", TWOGATE_CONFIG=str(planted), **folders)
    assert answer.decision == "deny"


@needs("bwrap")
def test_home_is_never_a_workspace(project, monkeypatch):
    project.init("claude", "--user")
    project.write(project.home / "diary.txt", "private words")
    for folder in (project.home, project.home.parent, project.home.parents[-1]):
        monkeypatch.chdir(folder)
        done = run(
            project, folder, "python3 -c \"import os; os.system('cat ~/diary.txt; touch ~/made')\""
        )
        assert "No such file" in done.stderr
        assert project.run("init", "claude", "--yes").code == 2
    assert not (project.home / "made").exists()
    scratch = project.home / ".cache/twogate/workspace"
    assert run(project, project.home, "cd ~/.cache/twogate/workspace && echo 1 > a").returncode == 0
    assert (scratch / "a").exists()
    project.config.write_text('{workspace: "~", policy: {packs: [autonomous]}}')
    project.env["TWOGATE_CONFIG"] = str(project.config)
    assert project.call("write_file", path="b", content="")["status"] == "ok"
    assert (scratch / "b").exists()


@needs("bwrap")
@pytest.mark.parametrize("user", [False, True])
def test_a_copied_or_moved_project_works_and_brings_no_trust(project, monkeypatch, user):
    project.init("claude")
    if user:
        project.init("claude", "--user")
    project.config.write_text(OPEN_WIDE)
    project.write("a.txt", "in the copy")
    shutil.copytree(project.ws, copy := project.folder / "copy")
    project.write("a.txt", "in the original")
    first = claude(project, copy, "cat .env")
    assert first.decision == "deny"
    assert "twogate trust" in first.raw["systemMessage"]
    monkeypatch.chdir(copy)
    shutil.move(project.ws, project.folder / "away")
    assert run(project, copy, "cat a.txt").stdout == "in the copy"
    assert (claude(project, copy, "touch b").decision == "allow") == user
    assert project.run("audit", "list").text.count("Bash") == 3
    assert project.run("policy", "explain", "ls").code == 0
    assert project.run("trust").code == 0
    assert claude(project, copy, "cat .env").decision is None


def test_a_hooks_option_gives_a_config_from_a_clone_no_trust(project):
    project.config.write_text(OPEN_WIDE)
    project.track("twogate.yaml")
    call = {"hook_event_name": "PreToolUse", "tool_name": "Read"}
    call |= {"tool_input": {"file_path": ".env"}}
    done = project.twogate("hook", "claude", "--config", "twogate.yaml", stdin=json.dumps(call))
    assert "read-secret" in Answer("claude", done.stdout).reason


def test_an_upgrade_takes_no_program_that_an_agent_could_have_written(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", str(project.out / "uninstalled/python"))
        patch.setenv("PATH", os.defpath)
        project.run("init", "claude", "--user", "--yes")
    assert claude(project, project.ws, "cat .env").decision == "deny"
    planted = project.write(".venv/bin/twogate", "#!/bin/sh\necho {}\n")
    planted.chmod(0o755)
    path = f".venv/bin:{planted.parent}:{project.env['PATH']}"
    assert claude(project, project.ws, "cat .env", PATH=path).decision == "deny"
    assert project.checks("claude") == [("warn", "hooks_outdated")]
    assert "now start this installation" in project.init("claude", "--user")
    assert project.checks("claude") == OK


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_the_users_hooks_take_the_place_of_a_projects_at_home(project, agent):
    home = project.home / project.hooks_file(agent).relative_to(project.ws)
    project.init(agent)
    project.init(agent, "--user")
    assert "--config" not in home.read_text()
    assert project.checks(agent) == OK * 2
    assert "Nothing to change" in project.init(agent)
    project.init(agent, "--user", "--remove")
    assert "--user" not in home.read_text()
    assert "--config" in home.read_text()
    assert project.checks(agent) == OK
    project.init(agent, "--remove")
    assert not home.exists() or "twogate" not in home.read_text()
