"""An agent that starts in a subfolder or a linked worktree of a project that is set up."""

import json
import os
import subprocess

import pytest

from support.real_agents import Claude, Codex, Gemini, call

OK = [("ok", None)]
COMMIT = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm x"


def branch_out(site):
    site.write("app/sub/a.txt", "")
    site.outside(f"git init -q; {COMMIT}; git worktree add -q ../wt")
    return site.folder / "wt"


def statuses(site):
    return [each["status"] for each in site.listing("audit", "list")]


def trusting(kind, site):
    site.env.pop("TWOGATE_CONFIG")
    site.outside("rm -r twogate.yaml policies")
    agent = kind(site)
    if kind is Codex:
        with (agent.folder / "config.toml").open("a") as config:
            config.write(f'[projects."{site.ws}"]\ntrust_level = "trusted"\n')
    return agent


@pytest.mark.parametrize(
    ("kind", "project", "start"),
    [
        (Claude, "ws/app", "ws/app/sub"),
        (Codex, "ws", "ws/app"),
        (Codex, "ws", "wt"),
        (Gemini, "ws", "wt/app"),
    ],
)
def test_a_real_agent_is_governed_and_can_work(site, kind, project, start):
    agent, here = trusting(kind, site), site.folder / start
    branch_out(site)
    done = site.twogate("init", agent.name, "--yes", "--config", str(site.folder / project))
    assert done.returncode == 0, done.stderr
    (here / ".env").write_text("KEY=0\n")
    told = agent.run(
        agent.shell("denied", "echo KEY=1 > .env"),
        agent.write("edit", here / "new.txt", "new\n"),
        agent.shell("command", "cp new.txt copy.txt" + " && git add copy.txt" * (project == "ws")),
        cwd=here,
    )
    assert "write-secret" in told["denied"]
    assert (here / ".env").read_text() == "KEY=0\n"
    assert (here / "copy.txt").read_text() == "new\n"
    assert statuses(site) == ["permission_denied", "ok", "ok"]
    exported = site.twogate("audit", "export").stdout.splitlines()
    assert sum("session_started" in line for line in exported) == 1


def test_claude_runs_no_command_of_a_skill_and_works_in_a_worktree_that_it_makes(site):
    agent = trusting(Claude, site)
    skill = "---\nname: notes\ndescription: d\nallowed-tools: Bash\n---\n!`touch ran`\n"
    site.write(".claude/skills/notes/SKILL.md", skill)
    site.write(".claude/settings.json", '{"disableSkillShellExecution": false}')
    branch_out(site)
    assert "`disableSkillShellExecution` is set" in site.twogate("init", "claude", "--yes").stdout
    made = site.ws / ".claude/worktrees/mine"
    told = agent.run(
        call("skill", "Skill", skill="notes"),
        call("enter", "EnterWorktree", name="mine"),
        agent.write("edit", made / "new.txt", "new\n"),
        agent.shell("command", "cp new.txt copy.txt"),
        agent.write("settings", made / ".claude/settings.local.json", "{}"),
    )
    assert "Launching skill" in told["skill"]
    assert not (site.ws / "ran").exists()
    assert (made / "copy.txt").read_text() == "new\n"
    assert "self-protection" in told["settings"]


def gemini_says(project, folder, tool, **arguments):
    """The answer of each hook that Gemini CLI would run there, and that has one."""
    payload = {"hook_event_name": "BeforeTool", "session_id": "s", "cwd": str(folder)}
    payload |= {"tool_name": tool, "tool_input": arguments}
    files = [place / ".gemini/settings.json" for place in (folder, project.home)]
    groups = (project.settings(file)["hooks"]["BeforeTool"] for file in files if file.exists())
    answers = [
        subprocess.run(
            ["bash", "-c", group["hooks"][0]["command"]],
            input=json.dumps(payload).encode(),
            cwd=folder,
            capture_output=True,
            check=True,
        ).stdout
        for each in groups
        for group in each
    ]
    # Where several hooks report a call, each gives the one answer.
    return [json.loads(answer)["decision"] for answer in set(answers) if answer]


def test_the_nearest_project_decides_once_and_others_are_left_alone(project):
    worktree = branch_out(project)
    for folder in (project.ws, project.ws / "app"):
        project.init("gemini", "--config", str(folder))
    deny = 'package twogate.inner\n\ndeny contains "no" if true\n'
    project.write("app/policies/inner.rego", deny)
    project.write("twogate.local.yaml", "secrets: [notes/diary.txt]\n")
    expected = {
        project.ws: ["allow"],
        project.ws / "app/sub": ["deny"],
        worktree: ["allow"],
        worktree / "app/sub": ["deny"],
        project.out: [],
    }
    for folder, answers in expected.items():
        assert gemini_says(project, folder, "read_file", file_path="a.txt") == answers, folder
    assert gemini_says(project, worktree, "read_file", file_path="notes/diary.txt") == ["deny"]
    # As after the checkout of a branch that tracks this file.
    project.merge(".gemini/settings.json", hooks={"BeforeTool": []})
    assert gemini_says(project, project.ws, "read_file", file_path=".env") == ["deny"]


def test_a_missing_config_switches_no_hook_off(project):
    project.init("gemini")
    sub = project.write("sub/a.txt", "").parent
    project.outside("rm -r .gemini policies twogate.yaml")
    for folder in (project.ws, sub):
        assert gemini_says(project, folder, "read_file", file_path=".env") == ["deny"]
        assert gemini_says(project, folder, "read_file", file_path="a.txt") == ["allow"]


def test_hooks_whose_program_is_gone_stop_only_their_project(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", str(project.out / "uninstalled/python"))
        patch.setenv("PATH", os.defpath)
        project.run("init", "gemini", "--yes")
    monkeypatch.setenv("PATH", os.defpath)
    assert gemini_says(project, project.out, "read_file", file_path="a.txt") == []
    with pytest.raises(subprocess.CalledProcessError, match="exit status 2"):
        gemini_says(project, project.write("sub/a.txt", "").parent, "read_file", file_path="a.txt")


def test_a_grant_made_in_a_worktree_is_the_projects(project, monkeypatch):
    project.init("claude")
    monkeypatch.chdir(branch_out(project))
    assert project.run("allow", "--host", "example.com").code == 0
    assert "example.com" in (project.ws / "twogate.allow.yaml").read_text()


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
@pytest.mark.parametrize("start", ["ws/app/sub", "wt/app"])
def test_doctor_speaks_of_the_folder_that_it_is_run_in(project, monkeypatch, agent, start):
    branch_out(project)
    before = project.snapshot()
    config = ("--config", str(project.ws / "app"))
    project.merge(project.home / ".claude/settings.json", disableSkillShellExecution=True)
    project.init(agent, *config)
    monkeypatch.chdir(project.folder / start)
    assert project.checks(agent) == OK
    home = project.home / f".{agent}" / ("hooks.json" if agent == "codex" else "settings.json")
    project.merge(home, hooks={})
    # Codex alone looks for a project's hooks in the folders above.
    is_reached = (agent, start) == ("codex", "ws/app/sub")
    assert project.checks(agent) == [("warn" if is_reached else "fail", "hooks_elsewhere")]
    project.init(agent, *config)
    assert project.checks(agent) == OK
    project.init(agent, "--remove", *config)
    assert "twogate" not in str(project.snapshot().get(home))
    assert before.keys() <= project.snapshot().keys()


def test_codex_is_set_up_from_inside_a_worktree(project, monkeypatch):
    monkeypatch.chdir(worktree := branch_out(project))
    assert "reads no hooks from a linked worktree" in project.init("codex")
    assert not (worktree / ".codex").exists()
    assert project.checks("codex") == OK


def test_cursor_is_not_said_to_be_governed_in_a_worktree(project, monkeypatch):
    worktree = branch_out(project)
    project.init("cursor")
    monkeypatch.chdir(worktree)
    assert project.checks("cursor") == [("fail", "hooks_elsewhere")]


def test_one_worktree_of_a_bare_repository_governs_the_others(project):
    project.write("a.txt", "")
    project.outside(
        f"git init -q; {COMMIT}; git clone -q --bare . ../bare; find . -mindepth 1 -delete\n"
        "for name in ws ws/.gemini/worktrees/new other; do\n"
        'git -C ../bare worktree add -q --detach "$PWD/../$name"; done'
    )
    project.init("gemini")
    for folder in (project.folder / "other", project.ws / ".gemini/worktrees/new"):
        assert gemini_says(project, folder, "read_file", file_path="a.txt") == ["allow"]
        assert gemini_says(project, folder, "read_file", file_path=".env") == ["deny"]
