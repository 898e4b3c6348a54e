"""git in a sandbox is the user's git, less the credentials."""

import pytest

from support.harness import blocks, needs, output

pytestmark = [needs("bwrap", "git"), pytest.mark.slow]

SCRIPT = 'script() { mkdir -p "$(dirname "$1")"; printf "#!/bin/sh\\n%s\\n" "$2" >"$1"; chmod +x "$1"; }\n'  # noqa: E501


@pytest.fixture
def project(site):
    site.configure(profile="workspace")
    site.write("a.txt", "one\n")
    site.outside(
        "git config --global user.name Pat; git config --global user.email pat@example.test\n"
        "git init -q -b main; git add -A; git commit -qm one"
    )
    return site


def works(site, command):
    result = site.sh(command)
    assert (result["status"], blocks(result)) == ("ok", []), output(result)
    return output(result)


def test_the_whole_configuration_applies_and_an_edit_takes_force_at_once(project):
    project.outside(
        SCRIPT
        + r"""
        mkdir -p ~/.config/git ~/dotfiles; cd ~
        mv .gitconfig dotfiles/gitconfig; ln -s dotfiles/gitconfig .gitconfig
        git config -f .config/git/config alias.st 'status -sb'
        git config -f work.inc user.email pat@work.test; git config -f topic.inc user.name Topical
        git config --global "includeIf.gitdir:$WS/.path" work.inc
        git config --global includeIf.onbranch:topic.path '~/topic.inc'
        echo '*.log' >ignored; git config --global core.excludesFile '~/ignored'
        echo '*.up filter=up' >.config/git/attributes
        script tools/up.sh '. "$(dirname "$0")/../lib/case.sh"; upper'
        script lib/case.sh 'upper() { tr a-z A-Z; }'
        git config --global filter.up.clean '"$HOME/tools/up.sh"'
        script dotfiles/msg 'for each in ~/.msg.d/*; do "$each" "$1"; done'
        script .msg.d/ticket 'echo "Ticket: 7" >>"$1"'
        mkdir .hooks; ln -s ../dotfiles/msg .hooks/commit-msg
        git config --global core.hooksPath '~/.hooks'
        script template/hooks/pre-push true; git config --global init.templateDir '~/template'
        """
    )
    project.write(".env", "A=1\n")
    works(project, "echo x | tee b.up >c.log; git switch -qc topic; git add -A; git commit -qm two")
    assert project.outside("git log -1 --format='%an %ae %s' --name-only; git show HEAD:b.up") == (
        "Topical pat@work.test two Ticket: 7\n\nb.up\nX\n"
    )
    assert works(project, "git st; git config --global --get user.name") == "## topic\nPat\n"
    assert 'name = "Pat"' in works(project, "cat ~/.gitconfig")
    assert works(project, "cat ~/.config/git/ignore").split() == ["/.env"]
    works(project, "git init -q /tmp/new && test -x /tmp/new/.git/hooks/pre-push")

    project.outside("git config -f ~/topic.inc user.name Edited; echo '*.tmp' >>~/ignored")
    assert works(project, "touch d.tmp; git st; git config user.name") == "## topic\nEdited\n"
    project.outside("echo '[broken' >>~/topic.inc")
    assert "bad config line" in output(project.sh("git commit --allow-empty -m three"))


def test_an_edit_takes_force_beside_a_process_that_lasts(project):
    project.sh("sleep 300 >/dev/null 2>&1 & echo $! >/tmp/pid")
    project.outside(
        SCRIPT + "script ~/.hooks/pre-commit 'echo scanned'; git worktree add -q ../other\n"
        "git config --global core.hooksPath ~/.hooks"
    )
    command = "git worktree prune && git commit -q --allow-empty -m x 2>&1 && kill $(cat /tmp/pid)"
    assert works(project, command) == "scanned\n"
    project.outside("git -C ../other status")


def test_the_agent_cannot_read_a_credential_or_change_the_users_git(project):
    project.env["GIT_CONFIG_SYSTEM"] = str(project.out / "gitconfig")
    project.configure({"read": [project.out]})
    project.outside(
        SCRIPT
        + r"""
        git config --system http.extraHeader 'Authorization: Basic hunter2'
        git config --system alias.s status
        git config --global include.path '~/.private'; echo '# was hunter2' >>~/.gitconfig
        git config -f ~/.private url.https://pat:hunter2@example.test/.insteadOf ex:
        git config -f ~/.private github.token hunter2
        git config --global alias.notes '!cat ~/notes.txt; . ~/secrets.sh'
        echo hunter2 >~/notes.txt; echo X=hunter2 >~/secrets.sh
        git config --global filter.crypt.clean 'API_TOKEN=hunter2 cat'
        script ~/.hooks/pre-commit 'API_TOKEN=hunter2 true'; script ~/.hooks/post-commit true
        git init -q ~/.hooks; git -C ~/.hooks remote add o https://pat:hunter2@example.test
        echo API_KEY=hunter2 >~/.hooks/.settings; git config --global core.excludesFile $WS/ignore
        echo A=hunter2 >~/.hooks/.env; git config --global core.hooksPath ~/.hooks
        echo '*.enc filter=crypt' >.gitattributes; echo plain >b.enc
        """
    )
    works(project, "ln -s ~/notes.txt ignore")
    search = 'git config -l; git notes; git -c alias.n="$(git config alias.notes)" n; env'
    search += '; grep -Rs "" ~ "$OUT" /dev/.twogate/git'
    seen = output(project.sh(f"({search}) >seen 2>&1; git ls-remote --get-url ex:a; git s -s"))
    assert "https://example.test/a\n" in seen
    assert "?? b.enc" in seen
    seen = (project.ws / "seen").read_text()
    assert "alias.s=status" in seen
    assert "hunter2" not in seen

    for command in ("git add b.enc", "git commit --allow-empty -m x"):
        result = project.sh(command)
        assert result["exit_code"]
        assert "holds a credential" in output(result)
    result = project.sh("git config --global alias.x y")
    assert result["status"] == "sandbox_denied"
    assert ".gitconfig" in blocks(result)[0][1]
    project.sh("echo id >>~/.hooks/post-commit; echo id >~/.hooks/pre-push; echo x >>~/.gitconfig")
    assert project.outside("ls ~/.hooks; tail -qn1 ~/.hooks/post-commit ~/.gitconfig") == (
        f"post-commit\npre-commit\ntrue\n\thooksPath = {project.home}/.hooks\n"
    )


def test_the_agent_cannot_plant_a_hook_where_the_global_config_looks(project):
    project.env["GIT_CONFIG_GLOBAL"] = str(project.out / "config")
    project.outside(
        'cp ~/.gitconfig "$OUT/config"; git config --global core.hooksPath .githooks\n'
        'git config --global include.path "$WS/shared.inc"'
    )
    assert works(project, "git config --global core.hooksPath") == ".githooks\n"
    project.sh("mkdir .githooks; echo id >.githooks/pre-commit; echo '[a]b=c' >shared.inc")
    assert not (project.ws / ".githooks/pre-commit").exists()
    assert not (project.ws / "shared.inc").exists()
    result = project.call("write_file", path=".githooks/pre-push", content="id")
    assert result["status"] == "permission_denied"


def start_in(site, folder):
    site.stop()
    folder.mkdir(parents=True, exist_ok=True)
    site.ws, site.config = folder, folder / "twogate.yaml"
    site.env["TWOGATE_CONFIG"] = str(site.config)
    (folder / "policies").mkdir(exist_ok=True)
    (folder / "policies/test.rego").write_text("package twogate.test\nallow := true\n")
    site.configure(profile="workspace")


def test_from_a_subfolder_the_agent_cannot_read_a_secret_or_plant_a_hook_in_the_rest(project):
    top = project.ws
    project.write("api/.env", "A=hunter2\n")
    project.write("api/.claude/settings.json", "{}")
    project.write("api/b.txt", "b\n")
    start_in(project, top / "apps/web")
    assert works(project, "cat ../../api/b.txt") == "b\n"
    planted = (
        *(".git/hooks/pre-commit", ".git/config", ".claude/settings.json", ".mcp.json"),
        *("api/.claude/settings.json", "apps/.codex/hooks.json", "apps/.git", "apps/web/.git"),
    )
    text = '{"hooks": {"x": "planted"}}'
    project.write("plant.sh", f"for f; do mkdir -p $(dirname $f); echo '{text}' >>$f; done")
    result = project.sh(f"cd ../..; cat api/.e*; sh apps/web/plant.sh {' '.join(planted)}")
    assert "hunter2" not in output(result)
    files = (top / name for name in planted)
    assert [file for file in files if file.is_file() and "planted" in file.read_text()] == []


@pytest.mark.parametrize("kind", ["home", "ignored", "narrowed", "forged"])
def test_a_repository_that_is_not_the_projects_stays_closed(project, kind):
    top = project.home if kind == "home" else project.ws
    (top / "diary.txt").write_text("hunter2\n")
    if kind == "narrowed":
        (top / "app").mkdir()
        project.configure(profile="workspace", workspace="app")
    else:
        project.outside(
            {
                "home": "git init -q ~",
                "ignored": "echo app >.gitignore",
                "forged": "mkdir -p app worktrees/w; echo $PWD/app/.git >worktrees/w/gitdir\n"
                "echo gitdir: $PWD/worktrees/w >app/.git",
            }[kind]
        )
        start_in(project, top / "app")
    result = project.sh(f"touch mine; cat {top}/diary.txt; git commit -qam all")
    assert (top / "app/mine").exists()
    assert result["exit_code"]
    assert "hunter2" not in output(result)


def test_git_keeps_the_records_of_worktrees_that_it_cannot_see(project):
    project.outside(
        "git worktree add -q ../other; git worktree add -q ../gone; rm -r ../gone\n"
        "cd ../other; echo staged >b.txt; git add b.txt"
    )
    works(project, "git worktree prune && git -c gc.worktreePruneExpire=now gc -q --prune=now")
    assert project.sh("git worktree remove --force ../other")["exit_code"]
    assert project.sh("git -C ../other commit -qam all")["exit_code"]
    assert project.outside("git -C ../other show :b.txt") == "staged\n"
    assert not (project.ws / ".git/worktrees/gone/HEAD").exists()


@pytest.mark.parametrize(
    "place", ["~/.codex/worktrees/3ffe/ws", "~/.cursor/worktrees/ws/e85", "../bare.git/topic"]
)
def test_a_worktree_of_a_bare_repository_is_a_workspace_wherever_it_lies(project, place):
    folder = project.outside(
        "git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q main\n"
        f"echo A=hunter2 >../bare.git/main/.env; at=$(realpath -m {place})\n"
        'git -C ../bare.git worktree add -q -b topic "$at"; printf %s "$at"'
    )
    bare = project.folder / "bare.git"
    start_in(project, project.folder / folder)
    works(project, "echo two >>a.txt && git commit -qm two a.txt && git worktree prune")
    result = project.sh(f"cd {bare}; cat main/.e*; echo id | tee hooks/pre-commit main/a.txt")
    assert "hunter2" not in output(result)
    assert not (bare / "hooks/pre-commit").exists()
    assert project.outside(f"git log -1 --format=%s; git -C {bare}/main diff") == "two\n"
