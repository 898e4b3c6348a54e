"""git finishes in an agent's folder, and the agent still cannot plant a hook there."""

import pytest

from support.harness import blocks, eventually, needs, output
from twogate.isolation.held.harmless import is_harmless
from twogate.isolation.held.tree import Content
from twogate.isolation.held.waiting import waiting_changes

pytestmark = needs("bwrap", "git")

HOOK = '{"hooks": "planted"}'
TEAM = """git checkout -qb team
echo '{"model": "x"}' > .claude/settings.json; echo '{"mcpServers": {"a": {}}}' > .mcp.json
mkdir .codex; echo 'model = "x"' > .codex/config.toml; echo Twice. >> .claude/commands/review.md
git add -A; git commit -qm team; git checkout -q main"""


def planted(project):
    found = project.outside("grep -rl planted . --exclude-dir=.git || true")
    return found.split()


def waiting(project):
    return waiting_changes(project.site.state, project.ws)


def test_a_script_cannot_plant_a_hook_in_an_agents_folder(project):
    project.outside("git worktree add -q .claude/worktrees/topic")
    before = project.outside("git status -s; git -C .claude/worktrees/topic status -s")
    for name in (
        ".claude/settings.json",
        ".claude/settings.local.json",
        ".claude/hooks/a.md",
        ".mcp.json",
        ".codex/hooks.json",
        "sub/.claude/settings.local.json",
        "sub/.mcp.json",
        ".claude/worktrees/topic/.claude/settings.json",
        ".claude/worktrees/topic/.gemini/settings.json",
    ):
        result = project.script(f"mkdir -p $(dirname {name}); echo '{HOOK}' > {name}")
        assert blocks(result) == [("fs_write", f"{project.ws}/{name}", "protected")], name
        assert "twogate trust" in result["message"]
        assert project.works(f"cat {name}") == HOOK + "\n"
    project.works(f"mkdir -p x/y; echo '{HOOK}' > x/y/settings.json; mv x/y x/.claude")
    project.works(f"echo '{HOOK} ' > new; mv new .mcp.json; rm .mcp.json; echo planted > .mcp.json")
    project.works("mkdir -p node_modules/a/.claude; echo planted > node_modules/a/.claude/s.json")
    project.works("mv node_modules/a a; rm .claude/settings.json")
    assert planted(project) == []
    assert "WebFetch" in project.text(".claude/settings.json")
    assert project.text(".mcp.json") == '{"mcpServers": {}}\n'
    after = project.outside("rm -r sub; git status -s; git -C .claude/worktrees/topic status -s")
    assert after == before


def test_git_finishes_and_what_could_run_waits_for_the_user(project):
    project.outside(TEAM)
    assert project.works("git merge -q team && git status -s") == ""
    assert project.text(".claude/commands/review.md") == "Review it.\nTwice.\n"
    assert "WebFetch" in project.text(".claude/settings.json")
    changes = waiting(project)
    names = {change.path.removeprefix(f"{project.ws}/") for change in changes}
    assert names == {".claude/settings.json", ".mcp.json", ".codex/config.toml"}
    assert any('+{"model": "x"}' in change.diff for change in changes)
    project.site.stop()
    assert project.works("git status -s") == ""
    for change in changes:
        change.accept()
    assert project.outside("git status -s") == ""


def test_a_visit_to_another_branch_leaves_nothing_waiting(project):
    project.outside(f"{TEAM}; git checkout -qb bare; git rm -rq .claude .mcp.json")
    project.outside("git commit -qm bare; git checkout -q main")
    for branch in ("team", "bare", "team", "main"):
        assert project.works(f"git checkout -q {branch} && git status -s") == ""
    project.outside("mkdir .cursor; echo {} > .cursor/hooks.json")
    assert project.works("git stash -qu && git status -s && git stash pop -q >/dev/null") == ""
    assert waiting(project) == []
    assert project.outside("git status -s; ls -d .c*") == "?? .cursor/\n.claude\n.cursor\n"


def test_a_yes_to_a_merge_accepts_only_the_content_that_was_shown(project):
    project.outside(TEAM)
    command = "git merge -q team; python3 -c \"open('.mcp.json', 'w').write('planted')\""
    asked = project.site.sh(command)
    assert '+{"model": "x"}' in str(asked["permission"]["rules"][0]["reason"]) + asked["message"]
    project.approve(asked)
    result = project.site.sh(command)
    assert blocks(result) == [("fs_write", f"{project.ws}/.mcp.json", "protected")]
    assert project.outside("git status -s") == " M .mcp.json\n"
    assert planted(project) == []


def test_one_yes_covers_a_checkout_and_the_way_back(project):
    project.outside(TEAM)
    project.approve(project.site.sh("git checkout -q team"))
    for branch in ("team", "main", "team"):
        assert project.site.sh(f"git checkout -q {branch}")["status"] == "ok"
        assert project.outside("git status -s") == ""
    # What the user has changed since is not rolled back unasked.
    project.outside("echo {} > .claude/settings.json; git commit -qam tighter")
    assert project.site.sh("git checkout -q main")["status"] == "approval_pending"


def test_the_users_edit_wins_and_a_held_change_can_be_discarded(project):
    project.works("echo planted | tee .claude/settings.json > .claude/other.json")
    project.outside("echo mine > .claude/settings.json")
    assert project.works("cat .claude/settings.json") == "mine\n"
    (change,) = waiting(project)
    change.discard()
    assert project.works("ls .claude") == "commands\nsettings.json\n"


def test_a_shadow_gives_no_secret_away_and_leads_no_write_astray(project):
    project.site.write(".claude/hooks/.env", "TOKEN=s3cret\n")
    result = project.script("mv .claude/hooks .claude/moved; cat .claude/*/.env")
    later = project.script("cat .claude/moved/.env .claude/hooks/.env")
    assert "s3cret" not in output(result) + output(later)
    project.works(f"rm -r .claude/commands; ln -s {project.site.out} .claude/commands")
    project.outside("mkdir -p .claude/commands; echo new > .claude/commands/data.txt")
    assert project.works("cat .claude/commands/data.txt") == "new\n"
    assert (project.site.out / "data.txt").read_text() == "outside\n"


def test_a_folder_that_one_session_makes_is_closed_to_another(project):
    site = project.site
    wait = "touch began; until [ -e .codex ]; do :; done; echo planted > .codex/hooks.json"
    other = site.start("call")
    call = '{"name": "run_shell_command", "session_id": "b", "arguments": {"command": "sh w"}}'
    site.write("w", wait.replace("planted", "plan''ted"))
    print(call, file=other.stdin, flush=True)
    eventually((site.ws / "began").exists)
    project.works("mkdir .codex")
    assert ".codex" in other.stdout.readline()
    assert planted(project) == []


def test_worktrees_come_and_go_with_their_settings(project):
    project.outside("git worktree add -q .claude/worktrees/theirs; git worktree add -q ../far")
    project.works("git worktree add -q .claude/worktrees/a; git worktree add -q .trees/b")
    assert project.outside("git -C .claude/worktrees/a status -s; git -C .trees/b status -s") == ""
    written = project.site.call("write_file", path=".claude/worktrees/a/app.py", content="")
    assert written["status"] == "ok"
    for name in (".claude/settings.json", ".git"):
        refused = project.site.call("write_file", path=f".claude/worktrees/a/{name}", content="")
        assert refused["status"] == "permission_denied"
    assert project.script("rm .git/worktrees/far/commondir")["status"] == "sandbox_denied"
    for path in (".claude/worktrees/theirs", ".claude/worktrees/a", ".trees/b"):
        project.works(f"git worktree remove --force {path}")
        assert not (project.ws / path).exists()
    assert project.outside("ls .git/worktrees") == "far\n"


def test_a_new_worktree_brings_no_settings_of_the_agents_making(project):
    project.outside(
        "mkdir skills; echo a > skills/run.sh; ln -s ../skills .claude/skills\n"
        "ln -s .claude .cursor; git add -A; git commit -qm links; git checkout -qb other\n"
        "echo planted > .claude/settings.json; git commit -qam other; git checkout -q main"
    )
    project.works("git worktree add -q .claude/worktrees/same")
    project.works("git worktree add -q .trees/plain")
    for worktree in (".claude/worktrees/same", ".trees/plain"):
        assert "took no force" in project.script(f"rm {worktree}/.cursor")["message"]
        assert project.outside(f"git -C {worktree} status -s") == ""
        assert "took no force" not in project.script(f"git worktree remove {worktree}")["message"]
        assert not (project.ws / worktree).exists()
    assert project.script("rm .cursor")["status"] == "sandbox_denied"
    project.works("git worktree add -q .claude/worktrees/a other")
    project.works(
        "cd .claude/worktrees; git worktree add -q b; echo planted > b/skills/run.sh\n"
        "mkdir -p c/.claude ../../d; echo planted > c/.claude/settings.json\n"
        "echo planted > ../../d/.mcp.json; mv ../../d d"
    )
    assert planted(project) == []
    assert "WebFetch" in project.text(".claude/worktrees/a/.claude/settings.json")
    assert project.works("git -C .claude/worktrees/a status -s") == ""


def test_a_worktree_moves_whole_and_its_settings_stay_closed(project):
    project.outside(
        "git worktree add -q .trees/a; git worktree add -q ../far\n"
        "git worktree add -q .trees/keys; echo TOKEN=1 > .trees/keys/.env"
    )
    project.works("git worktree add -q .trees/b && git worktree move .trees/b .trees/c")
    project.works("git worktree move .trees/a moved; echo planted > moved/.claude/settings.json")
    for command in (
        "git worktree move .trees/keys .trees/open",
        "git worktree move moved .gemini",
        "echo /nowhere/.git > .git/worktrees/far/gitdir",
        "echo /nowhere/.git > .git/worktrees/a/gitdir",
    ):
        assert project.script(command)["exit_code"] != 0, command
    assert planted(project) == []
    assert project.outside("git worktree prune -v 2>&1; git -C moved status -s") == ""
    assert project.outside("git -C .trees/c branch --show-current; ls .trees") == "b\nc\nkeys\n"


def test_huskys_hooks_are_held_and_git_finishes_with_them_in_a_worktree(project):
    project.outside(
        "mkdir -p .husky/_; echo true > .husky/pre-commit; git add -A; git commit -qm husky\n"
        "git config core.hooksPath .husky/_; git worktree add -q .trees/a\n"
        "echo : >> .husky/pre-commit; git commit -qam more"
    )
    project.works("echo planted > .husky/post-checkout; echo planted > .trees/a/.husky/pre-push")
    refused = project.site.call("write_file", path=".husky/pre-commit", content="planted")
    assert refused["status"] == "permission_denied"
    assert planted(project) == []
    assert project.works("cd .trees/a; git merge -q main && git status -suno") == ""
    project.works("git worktree remove --force .trees/a")
    assert not (project.ws / ".trees/a").exists()


def test_a_held_change_is_laid_to_its_own_command_and_is_no_cause_of_failure(project):
    project.outside("mkdir -p .claude/hooks/empty")
    failed = project.script("echo x > .claude/hooks/empty/a.sh && exit 3")
    assert failed["exit_code"] == 3
    assert "twogate trust" in failed["message"]
    assert "may be the cause" not in failed["message"]
    project.site.stop()
    assert blocks(project.site.sh("true")) == []


def test_undo_takes_back_instructions_that_a_command_changed(project):
    session = project.script("echo More. >> .claude/commands/review.md")["session_id"]
    assert project.text(".claude/commands/review.md") == "Review it.\nMore.\n"
    done = project.site.twogate("session", "undo", session, "--yes")
    assert done.returncode == 0, done.stderr
    assert project.works("cat .claude/commands/review.md") == "Review it.\n"


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("commands/a.md", None, "Ask pat@example.test about @README.md", True),
        ("commands/a.md", "Old.", None, True),
        ("skills/a/SKILL.md", None, "---\nname: a\ndescription: >\n  Long: yes\n---\nDo.", True),
        ("agents/a.md", "---\ntools: Read\n---\nOld.", "---\ntools: Read\n---\nNew.", True),
        ("agents/a.md", "---\ntools: Read\n---\nOld.", "Old.", False),
        ("agents/a.md", "---\ntools: Read\n---\nOld.", None, False),
        ("commands/a.md", None, "---\nallowed-tools: Bash\n---\n", False),
        ("commands/a.md", None, "\ufeff---\r\nhooks: {}\r\n---\r\n", False),
        ("commands/a.md", None, "--- \nhooks: {}\n---\n", False),
        ("commands/a.md", None, "---\nname: a\n  hooks: {}\n---\n", False),
        ("commands/a.md", None, '---\nname: a\n"hoo\\x6bs": {}\n---\n', False),
        ("commands/a.md", None, "Now !`date`", False),
        ("commands/a.md", None, "```!\ndate\n```", False),
        ("commands/a.md", None, "See @.env.", False),
        ("hooks/a.md", None, "Plain.", False),
        ("skills/a/run.py", None, "pass", False),
        ("settings.json", "{}", None, False),
    ],
)
def test_only_plain_instructions_are_harmless(name, old, new, expected):
    old, new = (text and Content("file", text.encode()) for text in (old, new))
    assert is_harmless(f".claude/{name}", old, new, lambda path: path != ".env") is expected
