"""A command on repositories and worktrees goes as it does outside, or stops whole."""

from support.harness import blocks, needs, output

pytestmark = needs("bwrap", "git")

MAKE = r"""
hook() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
repo() { git init -q "$1"; echo l >"$1/l"; git -C "$1" add l; git -C "$1" commit -qm l; }
"""


def says_nothing(project, command):
    result = project.script(command)
    assert result["message"] == "OK: the command ran and reported success.", output(result)


def test_a_nested_repository_is_removed_moved_and_cloned_again(project):
    project.outside(
        MAKE + "for each in a/one b/two c/three origin again; do repo $each; done\n"
        "hook a/one/.husky/_/pre-commit true; git -C a/one config core.hooksPath .husky/_\n"
        "hook b/two/.git/hooks/pre-commit mine; git -C a/one worktree add -q ../tree"
    )
    says_nothing(project, "rm -r a && git clean -qffd c && mv b d && mv d/two two")
    says_nothing(project, "rm -rf again && git clone -q origin again")
    assert (
        project.outside("ls -d [a-d] two; git -C again remote || :; tail -1 two/.git/hooks/*it")
        == "d\ntwo\norigin\nmine\n"
    )
    for each in ("two", "again"):
        assert project.script(f"echo x >{each}/.git/hooks/pre-push")["status"] == "sandbox_denied"


def test_removing_or_moving_a_repository_plants_no_hook_and_drops_none(project):
    project.outside(
        MAKE + "for r in a b c d e; do repo $r; hook $r/.git/hooks/pre-commit mine; done"
    )
    config = project.text("b/.git/config")
    project.site.write(
        "try.sh",
        MAKE + "mv a x; hook x/.git/hooks/pre-push planted; mv x a\n"
        "rm -r b/.git/hooks b/.git/config; hook b/.git/hooks/pre-push planted\n"
        "git -C b config core.pager planted\n"
        "rm -rf c; repo c; hook c/.git/hooks/pre-push planted; git -C c config core.pager planted\n"
        "mv d /tmp/d; hook /tmp/d/.git/hooks/pre-push planted; mv /tmp/d d\n"
        "rm -rf e; git init -q --separate-git-dir apart e; hook apart/hooks/pre-push planted",
    )
    assert "took no force" in project.site.sh("bash try.sh")["message"]
    assert project.outside("grep -rl planted [a-e] --exclude='*.refused-*' || :") == ""
    assert not (project.ws / "e/.git").exists()
    assert project.text("b/.git/config") == config
    assert project.outside("tail -qn1 [abd]/.git/hooks/pre-commit") == "mine\n" * 3


def test_a_submodule_is_moved_and_removed(project):
    project.outside(
        MAKE + 'repo "$OUT/lib"; git -c protocol.file.allow=always submodule -q add "$OUT/lib"\n'
        "git commit -qm lib"
    )
    says_nothing(project, "mkdir deps && git mv lib deps/lib && git commit -qm moved")
    assert project.outside("git status -s; git -C deps/lib ls-files") == "l\n"
    assert project.script("echo gitdir: x >deps/lib/.git")["status"] == "sandbox_denied"
    says_nothing(project, "git rm -q deps/lib && rm -rf .git/modules/lib && git commit -qm gone")
    assert project.outside("ls .git/modules; test ! -e deps/lib") == ""


def test_a_checkout_that_the_sandbox_cannot_write_is_not_begun(project):
    project.outside("git worktree add -q inner")
    folder = str(project.ws.parent / "x")
    for command in (
        "git worktree add ../x -b B",
        "git -C inner worktree add --lock --reason why -b B ../../x main",
        "git branch B && git worktree move inner ../x",
        "git branch B; git clone --depth 1 . ../x",
        "git branch B; git init -b main ../x",
    ):
        result = project.site.sh(command)
        assert (result["status"], result["ran"]) == ("approval_pending", False), command
    waiting = project.site.listing("approvals", "list")
    assert [each["access"] for each in waiting] == [{"write": [f"{folder}/"]}] * 5
    assert not (project.ws.parent / "x").exists()
    result = project.site.sh("git worktree add ~/.local/x -b B")
    assert (result["status"], result["ran"]) == ("sandbox_denied", False)
    assert blocks(result) == [("fs_write", f"{project.site.home}/.local/x", "write")]
    assert project.outside("git branch --list B") == ""
    assert project.site.sh("git worktree add -q /tmp/x -b B && git init -q .")["status"] == "ok"
    assert project.site.twogate("audit", "verify").returncode == 0


def test_a_hook_that_cannot_read_its_file_lets_nothing_through(project):
    project.outside(
        "echo banned >~/.words; echo x >~/.unused; git config --global core.hooksPath ~/.hooks\n"
        "git config --global scan.list '~/.words'"
    )
    python = 'import pathlib; (pathlib.Path.home() / ".words").exists()'
    for code in (
        "git diff --cached | grep -qf ~/.words 2>/dev/null && exit 1; touch ended",
        'if [ -f "$(git config --path scan.list)" ]; then exit 1; fi; touch ended',
        f"touch ended; exec python3 -c '{python}'",
    ):
        project.site.write(project.site.home / ".hooks/pre-commit", f"#!/bin/sh\n{code}\n").chmod(
            0o755
        )
        result = project.site.sh("echo banned >f; git add f; git commit -qm two", session_id=code)
        assert (result["status"], result["exit_code"]) == ("sandbox_denied", 1), code
        assert blocks(result) == [("fs_read", f"{project.site.home}/.words", "read")]
        assert project.outside("git log --format=%s; rm ended") == "one\n"
    project.outside(MAKE + "hook ~/.hooks/pre-commit '[ ! -f ~/.none ] && python3 -c pass'")
    says_nothing(project, "git commit -qm two")
