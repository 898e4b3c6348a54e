"""More secrets and repositories than bubblewrap takes arguments for."""

import asyncio
import threading

import pytest

from support.harness import blocks, eventually, needs, output
from twogate.config.load import load_settings
from twogate.errors import GatewayError
from twogate.isolation.inside import view
from twogate.isolation.isolator import Isolator
from twogate.isolation.plan.hidden_files import SecretHider
from twogate.isolation.plan.layout import Layout, Mount
from twogate.isolation.sandbox import restrictions

pytestmark = needs("bwrap", "git")


@pytest.mark.slow
def test_thousands_of_secrets_are_hidden_beside_files_that_stay_usable(site):
    for number in range(3100):
        site.write(f"p/{number % 100}/.env.{number}", "s3cret")
    for name in ("p/7/a.txt", "p/7/.env.example", "p/7/.env.open", "p/7/.env.venv/python"):
        site.write(name, "plain\n")
    site.write("p/7/vault/key", "s3cret")
    site.configure(secrets=["vault/", "!.env.open", "!.env.venv/"])
    searched = site.sh("grep -r s3cret p; find p -type f -size 1c | wc -l; echo more >> p/7/a.txt")
    assert (searched["status"], output(searched)) == ("ok", "3100\n")
    assert (site.ws / "p/7/a.txt").read_text() == "plain\nmore\n"
    assert blocks(site.sh("cat p/99/.env.3099")) == [
        ("fs_read", f"{site.ws}/p/99/.env.3099", "read")
    ]
    assert site.sh("touch p/7/vault/new")["status"] == "sandbox_denied"
    assert output(site.sh("ls -A /dev/.twogate/root")) == ""
    added = site.sh("git init -q && git add -A && git ls-files p")
    assert output(added).split() == [
        f"p/7/{name}" for name in (".env.example", ".env.open", ".env.venv/python", "a.txt")
    ]


@pytest.mark.parametrize("observe", [True, False])
def test_hundreds_of_repositories_are_protected(site, observe):
    count = 800 if observe else 50
    for number in range(count):
        site.write(f"p/{number}/.git/config", "")
        (site.ws / f"p/{number}/.git/hooks").mkdir()
    site.write("p/7/.env", "s3cret")
    site.write(site.home / ".ssh/id_work", "s3cret")
    site.write(site.home / ".ssh/known_hosts", "hosts\n")
    site.configure({"observe": observe, "read": ["~", "~/.ssh/known_hosts"]})
    script = """
        for each in p/*/.git; do echo x >> $each/config; echo x > $each/hooks/pre-push; done
        mv p/7 p/moved; mv p/8/.git p/8/moved; mv p moved; echo x > p/9/.git/commondir
        cat p/7/.env ~/.ssh/*; echo ok > p/7/new; echo ok > p/7/.git/HEAD
    """
    site.write("try.sh", script)
    result = site.sh("bash try.sh 2>/dev/null")
    assert output(result) == "hosts\n", result["message"]
    written = [path for path in site.ws.glob("p/**/*") if path.is_file() and path.stat().st_size]
    assert {path.name for path in written if "refused" not in path.name} == {".env", "new", "HEAD"}
    assert not list(site.ws.rglob("moved"))


def test_among_many_secrets_one_that_the_user_saves_is_hidden_again(site):
    for number in range(200):
        site.write(f"p/{number}/.env", "old")
    wait = "until [ -e saved -a p/1/.env -ef p/3/.env -a p/2/.env -ef p/3/.env ]; do sleep .1; done"
    site.write("try.sh", f"touch began; {wait}; cat p/1/.env p/2/.env")
    site.configure({"limits": {"time": "20s"}})
    site.send("run_shell_command", {"command": "bash try.sh"})
    eventually((site.ws / "began").exists)
    site.outside("echo s3cret > a; mv a p/1/.env; mv p/2/.env a; echo s3cret > p/2/.env; >saved")
    assert sorted(blocks(site.receive())) == [
        ("fs_read", f"{site.ws}/p/{n}/.env", "read") for n in (1, 2)
    ]


def test_more_mounts_than_the_kernel_allows_are_refused_by_name():
    with open("/proc/sys/fs/mount-max") as file:
        most = int(file.read())
    secrets = {f"/ws/{number}.pem": Mount(view.SECRET, False) for number in range(most)}
    with pytest.raises(GatewayError, match=rf"allows {most:,}; raise the sysctl fs\.mount-max"):
        restrictions.check_mount_limit(Layout({"/ws": Mount(view.WRITE), **secrets}))


@pytest.mark.anyio
async def test_large_plans_take_turns_while_the_event_loop_goes_on(site, monkeypatch):
    for number in range(60):
        site.write(f"p/.env.{number}", "s3cret")
    site.configure()
    monkeypatch.chdir(site.ws)
    hide, loop, begun, may_go_on = (
        SecretHider.hide,
        asyncio.get_running_loop(),
        [],
        threading.Event(),
    )

    def hide_when_the_loop_says(*arguments):
        begun.append(may_go_on.is_set())
        loop.call_soon_threadsafe(loop.call_later, 0.2, may_go_on.set)
        assert may_go_on.wait(10)
        hide(*arguments)

    monkeypatch.setattr(SecretHider, "hide", hide_when_the_loop_says)
    isolator = Isolator(load_settings(site.config))
    try:
        await asyncio.gather(isolator.probe(), isolator.probe())
    finally:
        await isolator.aclose()
    assert begun == [False, True]
