"""The remotes that are foreseen for a command are those that git would choose."""

import contextlib
import subprocess
from dataclasses import replace

import pytest

from support.harness import needs
from support.shell import Project
from twogate.config.settings import PolicySettings, Settings
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway

pytestmark = [needs("git"), pytest.mark.anyio]

CONFIG = """
[remote "origin"]
url = https://pat:hunter2@forge.test/me/app.git
[remote "fork"]
url = work:me/app
[remote "both"]
url = https://a.test/app
url = https://b.test/app
[remote "split"]
url = https://a.test/split
pushurl = git@a.test:split
skipFetchAll = true
[remotes]
pair = fork both
[url "ssh://git@work.test:2222/"]
insteadOf = work:
[url "git@b.test:"]
pushInsteadOf = https://b.test/
[branch "topic"]
remote = both
pushRemote = fork
[includeIf "onbranch:main"]
path = more
[core]
fsmonitor = touch ran
pager = touch ran
"""
MODULES = """
[submodule "lib"]
path = lib
url = ../lib.git
[submodule "docs"]
path = docs
url = git@c.test:docs
"""
ORIGIN, FORK = "https://forge.test/me/app.git", "ssh://git@work.test:2222/me/app"
LIB, DOCS, NEW = "https://forge.test/me/lib.git", "git@c.test:docs", "https://new.test/r"
EXPECTED = {
    "git pull --rebase": [f"fetch {ORIGIN}"],
    "git fetch --depth 1 fork main": [f"fetch {FORK}"],
    "git fetch --all": [f"fetch {ORIGIN}", f"fetch {FORK}", "fetch https://a.test/app"],
    "git remote update pair": [f"fetch {FORK}", "fetch https://a.test/app"],
    "git ls-remote extra": ["fetch https://extra.test/r"],
    "git -C src push": [f"push {ORIGIN}"],
    "git push both": ["push git@b.test:app"],
    'git push split "$(git branch --show-current)"': ["push git@a.test:split"],
    "git switch topic && git pull && git push": ["fetch https://a.test/app", f"push {FORK}"],
    "git -c remote.pushDefault=fork push": [f"push {FORK}"],
    f"git remote add new {NEW} && git fetch new": [f"fetch {NEW}"],
    f"git clone {NEW} && cd r && git push": [f"fetch {NEW}", f"push {NEW}"],
    "git clone work:x": ["fetch work:x"],
    "git submodule update --init": [f"fetch {LIB}", f"fetch {DOCS}"],
    "git submodule update --init docs": [f"fetch {DOCS}"],
    "git submodule add ../../you/x": ["fetch https://forge.test/you/x"],
    "git lfs pull fork": [f"fetch {FORK}"],
    "git -c lfs.url=https://lfs.test/a lfs pull": [f"fetch {ORIGIN}", "fetch https://lfs.test/a"],
    "git subtree push --prefix src fork main": [f"push {FORK}"],
    "git push fork :old": [f"push {FORK}", f"requests delete the branch old at {FORK}"],
}
UNASKED = (
    "git submodule update",
    "git remote -v",
    "git ls-remote --get-url",
    "git pull . topic",
    'git fetch "$REMOTE"',
    "git init --bare /tmp/none-such.git && git push /tmp/none-such.git",
    "git fetch http://169.254.169.254/r",
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path, monkeypatch)
    script = (
        "git init -q -b main; git -c user.name=P -c user.email=p@x commit -q --allow-empty -m one\n"
        "git branch topic; git branch old"
    )
    subprocess.run(["bash", "-ec", script], cwd=made.ws, check=True)
    with (made.ws / ".git/config").open("a") as config:
        config.write(CONFIG)
    (made.ws / ".git/more").write_text('[remote "extra"]\nurl = https://extra.test/r\nskipFetchAll')
    (made.ws / ".gitmodules").write_text(MODULES)
    return made


@contextlib.asynccontextmanager
async def checking(project, pack, **settings):
    policy = PolicySettings(packs=(pack,))
    async with Gateway.open(
        Settings(project.ws, project.home.parent / "state", policy=policy, **settings)
    ) as gateway:

        async def check(command):
            call = ToolCall(Caller(Principal("dev"), "s"), "c", "run_shell_command", {})
            judged = await gateway.check(replace(call, arguments={"command": command}))
            assert "hunter2" not in repr(judged.actions)
            return judged.verdict.decision, [" ".join(each) for each in judged.access.items()]

        yield check


@pytest.mark.parametrize("pack", ["autonomous", "coding"])
async def test_a_yes_gives_the_remotes_that_git_would_choose(project, pack):
    async with checking(project, pack) as check:
        found = {command: await check(command) for command in EXPECTED}
    assert found == {command: ("ask", access) for command, access in EXPECTED.items()}
    assert not (project.ws / "ran").exists()


async def test_submodules_are_foreseen_for_foreach_and_for_a_pull_that_updates_them(project):
    script = f"git init -q lib; git -C lib remote add origin {LIB}; git config submodule.docs.url "
    subprocess.run(["bash", "-ec", script + DOCS], cwd=project.ws, check=True)
    expected = {
        "git submodule foreach git pull origin main": [f"fetch {LIB}"],
        "git submodule foreach --recursive 'git gc && git push'": [f"push {LIB}"],
        "git submodule foreach git status && git push": [f"push {ORIGIN}"],
        "git pull": [f"fetch {ORIGIN}", f"fetch {LIB}"],
        "git pull --recurse-submodules": [f"fetch {ORIGIN}", f"fetch {LIB}", f"fetch {DOCS}"],
    }
    async with checking(project, "autonomous") as check:
        assert {command: (await check(command))[1] for command in expected} == expected


async def test_nobody_is_asked_where_no_access_is_needed_or_could_be_given(project):
    async with checking(project, "autonomous") as check:
        found = {command: await check(command) for command in UNASKED}
    assert found == dict.fromkeys(UNASKED, ("allow", []))


async def test_with_the_hosts_network_only_ssh_and_a_push_ask(project):
    async with checking(project, "autonomous", profile="online") as check:
        found = [(await check(each))[0] for each in ("git pull", "git pull fork", "git push")]
    assert found == ["allow", "ask", "ask"]
