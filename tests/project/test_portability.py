"""macOS and Windows, simulated: Python runs on Linux, with what those systems lack taken away."""

import json
import subprocess
import sys

import pytest

from support.harness import ROOT, output

SIMULATE = """
import sys
system = sys.argv.pop(1)

# These choose their own implementation by platform, so they load while it is still the real one.
import asyncio, ctypes, getpass, multiprocessing, os, platform, select, shutil, signal, socket
import ssl, subprocess, sysconfig, tempfile, urllib.request, uuid, webbrowser, zoneinfo
import anyio._backends._asyncio, httpx2, platformdirs, rich.console, structlog, typer.main
if "mcp" in sys.argv or "imports" in sys.argv:
    import aiohttp, mcp.client.stdio, mcp.server.stdio
sysconfig.get_paths()
platform.uname()
shutil.sys = type(sys)("sys")  # the programs on this PATH have no .exe
vars(shutil.sys).update(vars(sys))


def remove(module, names):
    for name in names.split():
        if hasattr(module, name):
            delattr(module, name)


def unsupported(*arguments):
    raise NotImplementedError


remove(os, "memfd_create O_PATH pidfd_open pipe2 eventfd sched_getaffinity")
remove(select, "epoll")
remove(socket, "MSG_CMSG_CLOEXEC SO_PEERCRED")
if system == "win32":
    for name in ("fcntl", "pwd", "grp", "termios", "tty", "pty", "resource"):
        sys.modules[name] = None
    remove(os, "uname geteuid getuid getgid getgroups killpg fork setsid pread pwrite openpty")
    remove(os, "O_NONBLOCK O_NOFOLLOW O_DIRECTORY O_CLOEXEC O_NOCTTY fchmod mknod mkfifo")
    remove(select, "poll")
    remove(signal, "SIGHUP SIGQUIT SIGWINCH SIGTSTP SIGUSR1 SIGUSR2 SIGPIPE")
    for name in ("add_reader", "add_writer", "add_signal_handler"):
        setattr(asyncio.SelectorEventLoop, name, unsupported)
    os.getlogin = lambda: "someone"
    sys.modules["msvcrt"] = msvcrt = type(sys)("msvcrt")
    msvcrt.LK_NBLCK, msvcrt.LK_UNLCK, msvcrt.locking = 2, 0, lambda *arguments: None

def start(process, argv, *more, real=subprocess.Popen.__init__, **options):
    # The workers that Twogate starts must believe the same.
    if argv[0] == sys.executable and "-c" in argv:
        argv, at = list(argv), argv.index("-c") + 1
        argv[at] = f"import sys, shutil, zoneinfo; sys.platform = {system!r}\\n{argv[at]}"
    real(process, argv, *more, **options)


subprocess.Popen.__init__ = start
asyncio.get_event_loop_policy()
sys.platform = system

if sys.argv[1] == "imports":
    import importlib, pkgutil
    for package in ("twogate", "twogate_audit", "twogate_policies"):
        found = pkgutil.walk_packages(importlib.import_module(package).__path__, package + ".")
        for module in found:
            try:
                importlib.import_module(module.name)
            except (ImportError, AttributeError):
                print(module.name)
else:
    from twogate.__main__ import main
    main()
"""
POLICY = """package twogate.test

allow if input.tool.name != "edit_file"

deny contains "no edits" if input.tool.name == "edit_file"
"""
SERVER = {"command": sys.executable, "args": [str(ROOT / "tests/support/servers/awkward.py")]}


class Machine:
    def __init__(self, site, system):
        self.site, self.argv = site, [sys.executable, "-c", SIMULATE, system]

    def twogate(self, *args, stdin=""):
        options = {"cwd": self.site.ws, "env": self.site.env, "capture_output": True}
        done = subprocess.run([*self.argv, *args], input=stdin, text=True, timeout=90, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def answers(self, command, *calls):
        lines = "".join(json.dumps({"name": n, "arguments": a}) + "\n" for n, a in calls)
        done = self.twogate(command, stdin=lines)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(params=["darwin", "win32"])
def machine(site, request):
    site.policy(POLICY)
    return Machine(site, request.param)


WRITE = ("write_file", {"path": "made.txt", "content": "made"})
EDIT = ("edit_file", {"path": "made.txt", "old_text": "made", "new_text": "edited"})
SHELL = ("run_shell_command", {"command": "cat made.txt; touch ran"})


@pytest.mark.slow
def test_only_the_sandbox_and_its_relays_need_more_to_import(machine):
    done = machine.twogate("imports")
    assert done.returncode == 0, done.stderr
    hooks = [f"twogate.tools.wrapped.{name}" for name in ("relay", "command")]
    hooks.append("twogate.entrances.hooks.daemon_start")
    relays = ("twogate.credentials.registries", "twogate.credentials.remotes.", *hooks)
    apart = ("twogate.isolation.", "twogate.entrances.run.", "twogate.frameworks.", *relays)
    assert [name for name in done.stdout.split() if not name.startswith(apart)] == []


def test_nothing_runs_until_the_user_chooses_none(machine, site):
    for result in machine.answers("call", WRITE, SHELL):
        assert (result["status"], result["ran"]) == ("gateway_error", False)
        assert "`profile: none`" in result["message"]
    done = machine.twogate("run", "--", "touch", "ran")
    assert done.returncode == 2
    assert "`profile: none`" in done.stderr
    assert not (site.ws / "ran").exists()
    assert not (site.ws / "made.txt").exists()
    done = machine.twogate("doctor")
    assert done.returncode == 1
    assert "`profile: none`" in done.stdout


def test_a_server_needs_its_own_none(machine, site):
    site.configure(profile="none", mcpServers={"a": {"command": "touch", "args": ["ran"]}})
    done = machine.twogate("call", stdin='{"name": "any", "arguments": {}}\n')
    assert "`profile: none`" in done.stdout + done.stderr
    assert not (site.ws / "ran").exists()


def test_the_permission_gate_works_under_none(machine, site):
    site.configure(profile="none")
    assert [each["decision"] for each in machine.answers("check", WRITE, EDIT)] == ["allow", "deny"]
    wrote, edited, ran = machine.answers("call", WRITE, EDIT, SHELL)
    assert [each["status"] for each in (wrote, edited, ran)] == ["ok", "permission_denied", "ok"]
    assert output(ran) == "made"
    assert ran["isolation"]["enforced"] is False
    assert machine.twogate("audit", "verify").returncode == 0
    assert machine.twogate("doctor").returncode == 0


def test_an_approval_can_be_answered(machine, site):
    site.configure(profile="none")
    site.policy('package twogate.test\n\nask contains "always" if true\n')
    (pending,) = machine.answers("call", WRITE)
    done = machine.twogate("approvals", "approve", pending["permission"]["approval_id"])
    assert done.returncode == 0, done.stderr
    assert machine.answers("call", WRITE)[0]["status"] == "ok"


def test_run_says_that_nothing_was_isolated(machine):
    done = machine.twogate("run", "--profile", "none", "--", "sh", "-c", "cat; exit 3", stdin="hi")
    assert (done.returncode, done.stdout) == (3, "hi")
    assert "no isolation" in done.stderr


def test_mcp_serves_a_server_under_none(machine, site):
    site.configure(profile="none", mcpServers={"a": SERVER | {"profile": "none"}})
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*machine.argv, "mcp"], cwd=site.ws, env=site.env, **pipes) as gateway:

        def send(method, **message):
            line = json.dumps({"jsonrpc": "2.0", "method": method, **message})
            print(line, file=gateway.stdin, flush=True)
            return json.loads(gateway.stdout.readline())["result"] if "id" in message else None

        send("initialize", id=1, params=hello)
        send("notifications/initialized")
        result = send("tools/call", id=2, params={"name": "echo", "arguments": {"text": "hi"}})
    assert result["_meta"]["twogate/result"]["status"] == "ok"
    assert result["_meta"]["twogate/result"]["isolation"]["enforced"] is False
