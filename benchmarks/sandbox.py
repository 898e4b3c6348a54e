"""What Twogate's sandbox costs beside bare bubblewrap, measured in turns in one run.

    .venv/bin/python benchmarks/sandbox.py

Exit status 1 if a ratio is past its target.
"""

import asyncio
import contextlib
import operator
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from twogate.config.settings import PolicySettings, Settings
from twogate.isolation.isolator import Isolator
from twogate.isolation.sandbox.capture import capture
from twogate.model import Caller, Principal, Status, ToolCall
from twogate.pipeline.gateway import Gateway

CALLER = Caller(Principal("benchmark"), "benchmark")
TESTS = "".join(f"def test_{n}():\n    assert sum(range({n})) >= 0\n" for n in range(20))
PYTEST = "python -m pytest -q -p no:cacheprovider test_small.py"


def make_workspace(folder, files):
    folder.mkdir()
    (folder / "test_small.py").write_text(TESTS)
    (folder / ".env").write_text("KEY=1\n")
    subprocess.run(["git", "init", "-q", folder], check=True)
    for number in range(files):
        path = folder / "src" / f"d{number // 1000}" / f"e{number // 20}" / f"f{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 40 + "needle\n" * (number == 0))
    return folder


def bare(workspace, command):
    """The least that confines: the system and Python to read, and the workspace to write."""
    argv = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session"]
    argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for root in ("/usr", "/etc", "/bin", "/lib", "/lib64", sys.base_prefix, sys.prefix):
        argv += ["--ro-bind-try", root, root]
    argv += ["--bind", workspace, workspace, "--chdir", workspace, "bash", "-c", command]

    async def run():
        subprocess.run(argv, check=True, capture_output=True, env={"PATH": os.environ["PATH"]})

    return run


def sandboxed(isolator, settings, command, callers=lambda: CALLER):
    async def run():
        async with isolator.executor(
            settings.profiles["workspace"], callers(), for_agent=True
        ) as executor:
            argv, stdin = isolator.shell(command)
            cwd = str(settings.workspace)
            outcome = await capture(
                executor, argv, cwd=cwd, stdin=stdin, request=command, most=4096
            )
        assert outcome.status is Status.OK, outcome
        assert outcome.isolation.observed

    return run


def governed(gateway, command):
    async def run():
        call = ToolCall(CALLER, os.urandom(8).hex(), "run_shell_command", {"command": command})
        result = await gateway.call(call)
        assert result.status is Status.OK, result

    return run


async def compare(name, ours, theirs, rounds, target=None):
    times = {ours: [], theirs: []}
    for number in range(rounds + 2):
        for run in (ours, theirs)[:: 1 if number % 2 else -1]:
            start = time.perf_counter()
            await run()
            times[run].append(time.perf_counter() - start)
    mine, base = (statistics.median(times[run][2:]) * 1000 for run in (ours, theirs))
    # Each pair ran back to back, so their ratio is free of the machine's slow swings.
    ratio = statistics.median(map(operator.truediv, times[ours][2:], times[theirs][2:]))
    print(f"{name:<44}{mine:9.1f}{base:9.1f}{ratio:8.2f}{target or '':>8}", flush=True)
    return target is None or ratio <= target


async def measure(root, stack):
    (root / "policies").mkdir()
    (root / "policies/all.rego").write_text("package twogate.all\n\nallow := true\n")
    policy = PolicySettings(paths=(root / "policies",))
    small, large = make_workspace(root / "small", 8000), make_workspace(root / "large", 100_000)
    settings = {ws: Settings(ws, root / "state", policy=policy) for ws in (small, large)}
    isolators = {ws: Isolator(settings[ws]) for ws in settings}
    for isolator in isolators.values():
        stack.push_async_callback(isolator.aclose)
    gateway = await stack.enter_async_context(Gateway.open(settings[small]))

    def ours(workspace, command, **options):
        return sandboxed(isolators[workspace], settings[workspace], command, **options)

    def new_session():
        return Caller(CALLER.principal, os.urandom(8).hex())

    def new_gateway(workspace):
        async def run():
            async with contextlib.aclosing(Isolator(settings[workspace])) as isolator:
                await sandboxed(isolator, settings[workspace], "true")()

        return run

    true, grep = bare(small, "true"), "grep -r needle src"
    print(f"{'median, ms':<44}{'Twogate':>9}{'bwrap':>9}{'ratio':>8}{'target':>8}")
    return [
        await compare("true", ours(small, "true"), true, 200, 2.5),
        await compare("true, 100,000 files", ours(large, "true"), bare(large, "true"), 200, 2.5),
        await compare("pytest, 20 tests", ours(small, PYTEST), bare(small, PYTEST), 30, 1.3),
        await compare("grep -r, 8,000 files", ours(small, grep), bare(small, grep), 30, 2),
        await compare("true, with schema, policy and log", governed(gateway, "true"), true, 200),
        await compare(
            "true, first of a session", ours(small, "true", callers=new_session), true, 20
        ),
        await compare("true, first of a gateway", new_gateway(small), true, 5),
        await compare("true, first of a gateway, 100,000 files", new_gateway(large), true, 5),
    ]


async def main():
    os.environ["PATH"] = os.pathsep.join((os.path.dirname(sys.executable), "/usr/bin", "/bin"))
    user = "root" if os.geteuid() == 0 else "an ordinary user"
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {user}"
    )
    with tempfile.TemporaryDirectory() as folder:
        async with contextlib.AsyncExitStack() as stack:
            return all(await measure(Path(folder).resolve(), stack))


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
