"""A plan is believed only until something that it rests on has changed."""

import errno
import mmap
import os
import random
import shutil
import subprocess
from contextlib import closing

import pytest

from support.harness import ROOT, needs
from twogate.config.load import load_settings
from twogate.isolation.inside import inotify
from twogate.isolation.isolator import Isolator
from twogate.isolation.plan.cache import PlanCache
from twogate.isolation.plan.planner import Planner
from twogate.isolation.sandbox import sandbox, upkeep
from twogate.isolation.sandbox.stdio_process import StdioProcess

pytestmark = needs("bwrap", "git")

CERTIFICATE, KEY = "-----BEGIN CERTIFICATE-----\n" + " " * 20, "PRIVATE KEY"


class Plans:
    def __init__(self, site, pid):
        settings = load_settings(site.config)
        parts = Isolator(settings)
        self.planner = Planner(
            settings, parts.writable, parts.secrets, parts.protected, parts.keeper.shadows.mount
        )
        self.profile, self.cache = settings.profiles["test"], PlanCache(pid)

    def now(self):
        return self.planner.plan(self.profile, {})

    def recorded(self):
        with self.cache.recording():
            return self.now()

    def close(self):
        self.cache.close()
        self.planner.close()


@pytest.fixture
def furnished(site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.home))
    monkeypatch.setenv("TWOGATE_STATE_DIR", str(site.state))
    for name in ("d/e/plain", "vault/a/plain", ".claude/settings.json", "real/plain", "held/.env"):
        site.write(name, name)
    site.outside("git init -q . && git add held && git -c user.name=T -c user.email=t commit -m c")
    site.outside("ln -s real way && ln -s $OUT/later .env.far")
    site.write(".env", "secret")
    site.write("ca.pem", CERTIFICATE)
    os.link(site.ws / "ca.pem", site.out / "twin")
    site.configure(
        {"read": [str(site.home), str(site.out), str(site.folder / "absent/yet")]},
        workspace=".",
        secrets=["vault/*/*.key", "way/token"],
        mcpServers={"errands": {"command": "python", "args": [ERRANDS], "profile": "test"}},
    )
    return site


@pytest.fixture
def plans(furnished):
    with closing(Plans(furnished, os.getpid())) as made:
        yield made


ERRANDS = str(ROOT / "tests/support/servers/errands.py")
CHANGES = {
    "a secret is made": "echo s > d/e/.env",
    "a secret is made in new folders": "mkdir -p n/m && echo s > n/m/id_rsa",
    "a secret is replaced": "echo s > t && mv t .env",
    "a file is renamed to a secret": "mv d/e/plain d/e/.netrc",
    "a secret's folder is renamed": "mv held moved && echo s > moved/.env",
    "a secret is a new hard link": "ln d/e/plain d/.env",
    "a secret is a new link": "ln -s e/plain d/.env",
    "a link's target appears": "echo s > $OUT/later",
    "a secret is made in a granted folder": "echo s > $OUT/.env",
    "a secret is made in home": "mkdir -p ~/.config/gh",
    "a pattern gains a match": "echo s > vault/a/x.key",
    "a pattern gains a folder": "mkdir vault/b && echo s > vault/b/x.key",
    "a secret is made beyond a link": "echo s > real/token",
    "a link on the way is redirected": "echo s > d/token && ln -sfn d way",
    "a certificate gains a key": f"echo {KEY} >> ca.pem",
    "a certificate gains a key by another name": f"echo {KEY} >> $OUT/twin",
    "a file no longer is what git holds": "echo s > held/.env",
    "git no longer holds a file": "git rm -q --cached held/.env",
    "a protected file is made": "echo {} > .mcp.json",
    "a protected file is replaced": "cp .git/config t && mv t .git/config",
    "a protected folder becomes a link": "mv .claude c && ln -s c .claude",
    "git's config names hooks": "printf '[core]\\nhooksPath = d\\n' >> .git/config",
    "a submodule appears": "mkdir -p .git/modules/a/b && touch .git/modules/a/b/config",
    "a worktree appears": "mkdir -p .git/worktrees/w && touch .git/worktrees/w/commondir",
    "a granted folder appears": "mkdir -p ../absent/yet",
}


@pytest.mark.parametrize("command", CHANGES.values(), ids=CHANGES)
def test_each_kind_of_change_ends_the_premises(furnished, plans, command):
    layout = plans.recorded()
    assert plans.cache.is_valid()
    furnished.outside(command)
    assert not plans.cache.is_valid()
    assert not plans.cache.is_valid()
    assert plans.recorded() != layout
    assert plans.cache.is_valid()


def test_ordinary_work_leaves_them(furnished, plans):
    plans.recorded()
    furnished.outside("echo x > a; mkdir -p b/c; mv a b/c; echo x >> d/e/plain; touch ~/notes")
    assert plans.cache.is_valid()


def test_a_write_through_memory_ends_them(furnished, plans):
    with (furnished.ws / "ca.pem").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        os.fsync(file.fileno())
        plans.recorded()
        memory[-len(KEY) :] = KEY.encode()
        assert not plans.cache.is_valid()


@pytest.mark.parametrize("is_mapped_first", [True, False])
def test_so_does_one_after_they_have_been_checked(furnished, plans, is_mapped_first):
    def mapped():
        with (furnished.ws / "ca.pem").open("r+b") as file:
            os.fsync(file.fileno())
            return mmap.mmap(file.fileno(), 0)

    memory = mapped() if is_mapped_first else None
    plans.recorded()
    assert plans.cache.is_valid()
    with memory or mapped() as memory:
        assert plans.cache.is_valid()
        memory[-len(KEY) :] = KEY.encode()
        assert not plans.cache.is_valid()


def test_reading_a_file_leaves_them_and_a_later_write_ends_them(furnished, plans):
    plans.recorded()
    assert plans.cache.is_valid()
    furnished.outside("cat ca.pem .env")
    assert plans.cache.is_valid()
    furnished.outside(f"echo {KEY} >> $OUT/twin")
    assert not plans.cache.is_valid()


def test_a_first_link_to_a_secret_ends_them(furnished, plans):
    plans.recorded()
    assert plans.cache.is_valid()
    furnished.outside("ln .env d/e/twin")
    assert not plans.cache.is_valid()


def test_a_change_that_another_plan_saw_first_ends_them(furnished, plans):
    plans.recorded()
    furnished.write("d/e/.env", "secret")
    plans.now()
    assert not plans.cache.is_valid()


def test_a_change_while_the_plan_is_made_ends_them(furnished, plans):
    with plans.cache.recording():
        plans.now()
        furnished.write(".mcp.json", "{}")
    assert not plans.cache.is_valid()


def test_a_change_lost_in_a_flood_ends_them(furnished, plans):
    plans.recorded()
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        most = int(limit.read())
    files = furnished.write("a", ""), furnished.write("b", "")
    for number in range(most):
        os.utime(files[number % 2])
    furnished.write(".mcp.json", "{}")
    assert not plans.cache.is_valid()


def test_a_new_mount_ends_them(furnished):
    script = "echo; read _; mount -t tmpfs none d; echo; read _"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script], cwd=furnished.ws, **pipes) as own:
        own.stdout.readline()
        with closing(Plans(furnished, own.pid)) as plans:
            plans.recorded()
            assert plans.cache.is_valid()
            own.stdin.write(b"\n")
            own.stdout.readline()
            assert not plans.cache.is_valid()


@pytest.mark.parametrize("lacking", ["create", "watch", "_LOCAL"])
def test_without_notices_they_never_hold(furnished, monkeypatch, lacking):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "no room")

    monkeypatch.setattr(inotify, lacking, () if lacking == "_LOCAL" else refuse)
    with closing(Plans(furnished, os.getpid())) as plans:
        assert plans.recorded() == plans.now()
        assert not plans.cache.is_valid()


def test_while_they_hold_the_plan_is_the_same(furnished, plans):
    chance, ws, held = random.Random(7), furnished.ws, 0
    folders = ("", "d/", "d/e/", "way/", "vault/", "vault/a/", ".git/", ".git/modules/", "../home/")
    names = ("a", "b", "e", ".env", "x.key", "token", "config", "modules", ".cursor", ".ssh")
    steps = (
        lambda one, _: one.write_text(chance.choice((CERTIFICATE, "path = ../d/a"))),
        lambda one, _: one.mkdir(parents=True),
        lambda one, _: one.unlink(),
        lambda one, _: shutil.rmtree(one),
        os.rename,
        os.symlink,
        os.link,
    )
    layout = plans.recorded()
    for _ in range(600):
        paths = [ws / (chance.choice(folders) + chance.choice(names)) for _ in range(2)]
        try:
            chance.choice(steps)(*paths)
        except OSError:
            continue
        if plans.cache.is_valid():
            held += 1
            assert plans.now() == layout
        else:
            layout = plans.recorded()
    assert held > 20


@pytest.mark.anyio
async def test_a_running_sandbox_is_covered_by_the_very_next_refresh(furnished, monkeypatch):
    """With neither the upkeep nor the clock to help."""
    monkeypatch.setattr(sandbox, "_MONITOR_EVERY", 3600)
    monkeypatch.setattr(upkeep, "_CACHED_FOR", 3600)
    settings = load_settings(furnished.config)
    isolator = Isolator(settings)
    executor = await isolator.server_executor(settings.servers["errands"])
    process = await StdioProcess.start(executor, ["/bin/sh"], str(furnished.ws))

    async def works(command):
        await executor.refresh()
        process.stdin.write(f"({command}) >/dev/null 2>&1; echo $?\n".encode())
        return await process.stdout.readline() == b"0\n"

    try:
        for change, attempt in (
            ("a secret is made", "grep s d/e/.env"),
            ("a secret is replaced", "grep s .env"),
            ("a pattern gains a folder", "grep s vault/b/x.key"),
            ("a certificate gains a key by another name", "grep KEY ca.pem"),
            ("git no longer holds a file", "grep held held/.env"),
            ("a protected file is replaced", "echo >> twogate.yaml"),
            ("git's config names hooks", "touch d/pre-commit"),
        ):
            assert await works("cat real/plain")
            await executor.refresh()
            spec = executor.spec
            await executor.refresh()
            assert executor.spec is spec
            furnished.outside(CHANGES[change])
            assert not await works(attempt), change
        # A mask comes off a file that the user commits, and goes on again at their next edit.
        furnished.outside("git add .env; git -c user.name=T -c user.email=t commit -m c")
        assert await works("grep s .env")
        furnished.outside("echo more >> .env")
        assert not await works("grep s .env")
    finally:
        await process.stop()
        await isolator.aclose()
