"""git can keep its own books in `.git/config`, and no key that runs a program gets in unasked."""

import shlex

from support.harness import blocks, needs

pytestmark = needs("bwrap", "git")

URL = "https://example.test/a.git"


def test_remotes_upstreams_and_renames_need_no_yes(project):
    project.outside("git config branch.main.my-editor x; git config core.pager cat")
    for command in (
        f"git remote add origin {URL} && git update-ref refs/remotes/origin/main HEAD",
        "git branch -q -u origin/main && git branch -m trunk",
        "git remote rename origin upstream && git remote add origin git@example.test:b.git",
        f"git remote add backup {project.site.out}/b.git && git remote remove backup",
        "git config user.name Sam && git config pull.rebase true",
        "git sparse-checkout set src .claude policies && git sparse-checkout disable",
    ):
        assert project.site.sh(command)["status"] == "ok", command
    assert project.outside("git rev-parse --abbrev-ref @{u}; git remote; git config user.name") == (
        "upstream/main\norigin\nupstream\nSam\n"
    )


def test_no_key_that_runs_a_program_gets_into_the_config_unasked(project):
    project.outside(f"git remote add origin {URL}; git config remote.origin.pushurl no_push")
    before = project.text(".git/config")
    for setting in (
        "core.fsmonitor x",
        "core.hooksPath hooks",
        "core.worktree sub",
        "alias.a !x",
        "include.path ../more",
        "filter.a.clean x",
        "remote.origin.uploadpack x",
        "remote.origin.vcs x",
        "remote.origin.url https://other.test/a",
        "--add remote.origin.url https://other.test/a",
        "--unset remote.origin.pushurl",
        "remote.b.url ext::x",
        "remote.b.url other://x",
        "remote.b.url ssh://-oProxyCommand=x/a",
        "remote.b.url ./bare.git",
        f"remote.b.url file://{project.ws}/bare.git",
        f"remote.b.url file://..{project.ws}/bare.git",
        "remote.b.url /proc/self/cwd/../bare.git",
        "branch.main.remote ./bare.git",
        "branch.main.mergeoptions -sx",
        "submodule.a.update !x",
        "--file .git/config.worktree core.pager x",
    ):
        result = project.script(f"git config {shlex.join(setting.split())}")
        assert result["status"] == "sandbox_denied", setting
    for command in (
        "ln -s ../a .git/config.lock",
        "set -C; printf '[core]pager=x' > .git/config.lock",
    ):
        assert project.script(f"{command}; mv .git/config.lock .git/config")["exit_code"] != 0
        project.outside("rm -f .git/config.lock")
    assert project.text(".git/config") == before
    assert not (project.ws / ".git/config.worktree").exists()


def test_a_refused_key_is_asked_about_when_the_command_is_sent_again(project):
    project.site.write("setup.sh", "set -e; git config core.hooksPath hooks; touch done")
    refused = project.site.sh("sh setup.sh")
    assert blocks(refused) == [("fs_write", f"{project.ws}/.git/config", "protected")]
    assert "send the same command again" in refused["message"]
    asked = project.site.sh("sh setup.sh")
    assert "sets core.hookspath to hooks" in asked["permission"]["rules"][0]["reason"]
    project.approve(asked)
    project.site.write("setup.sh", "git config core.hooksPath hooks; git config core.pager x")
    project.site.sh("sh setup.sh")
    assert project.outside("git config core.hooksPath; git config core.pager || true") == "hooks\n"
    # The folder's programs now run outside, so what a command puts there is held.
    project.works("mkdir hooks; echo planted > hooks/pre-commit")
    assert project.outside("ls hooks") == ""


def test_one_yes_covers_every_key_that_a_command_was_refused(project):
    project.site.write("setup.sh", "git config core.pager less; git config diff.tool meld")
    project.site.sh("sh setup.sh")
    project.approve(project.site.sh("sh setup.sh"))
    assert project.site.sh("sh setup.sh")["status"] == "ok"
    assert project.outside("git config core.pager; git config diff.tool") == "less\nmeld\n"


def test_a_submodule_is_added_dropped_and_brought_back(project):
    project.outside(
        "git config --global protocol.file.allow always; echo lib.src > .gitignore\n"
        "git init -q lib.src; cd lib.src; echo l > l; git add l; git commit -qm l"
    )
    git = "git -c protocol.file.allow=always"
    project.works(f"{git} submodule -q add $PWD/lib.src lib && git commit -qm lib")
    project.site.stop()
    project.works("git submodule -q deinit lib && test ! -e lib/l")
    project.works(f"{git} submodule -q update --init")
    assert project.outside("cat lib/l; git -C lib status -s") == "l\n"
    assert project.script("git -C lib config core.fsmonitor x")["status"] == "sandbox_denied"


def test_a_lasting_process_plants_no_key_while_the_user_edits_the_config(project):
    project.site.write(
        "plant.py",
        """
import contextlib, os
open("began", "w")
while True:
    for name in (".git/config", ".git/config.lock"):
        with contextlib.suppress(OSError):
            os.write(os.open(name, os.O_WRONLY | os.O_APPEND), b"[core]pager=planted\\n")
""",
    )
    project.works("python3 plant.py & echo $! > pid; until [ -e began ]; do sleep 0.02; done")
    project.outside("cp .git/config .git/config.lock; sleep 0.2; mv .git/config.lock .git/config")
    project.outside("sleep 0.2; git config user.name Sam; sleep 0.2")
    assert "planted" not in project.text(".git/config")
    assert (
        project.works("kill $(cat pid); git config user.name Kim; git config user.name") == "Kim\n"
    )
