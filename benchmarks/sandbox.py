"""What Twogate's sandbox costs beside bare bubblewrap, measured in turns in one run.

    .venv/bin/python benchmarks/sandbox.py [--short]

`--short` takes a few rounds of the commands that the observer slows, and no large workspace.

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
from twogate.isolation.sandbox.fuse_root import why_no_fuse
from twogate.model import Caller, Principal, Status, ToolCall
from twogate.pipeline.gateway import Gateway

CALLER = Caller(Principal("benchmark"), "benchmark")
TESTS = "".join(f"def test_{n}():\n    assert sum(range({n})) >= 0\n" for n in range(20))
PYTEST = "python -m pytest -q -p no:cacheprovider test_small.py"
SOURCE = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\nint f(void) { return 0; }\n"
# Each has its name, its rounds and its target.
WORK = {
    PYTEST: ("pytest, 20 tests", 30, 1.3),
    "grep -r needle src": ("grep -r, 8,000 files", 30, 2),
    "git status --short": ("git status, 8,000 files", 30, None),
    "cd c && gcc -c *.c": ("gcc, 30 small files", 10, 1.3),
    "for n in {1..200}; do /bin/true; done": ("200 processes", 30, None),
    "cp -r src/d0 copy && rm -r copy": ("1,000 files written and removed", 30, None),
}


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


def add_project(folder):
    (folder / "c").mkdir()
    for number in range(30):
        (folder / "c" / f"f{number}.c").write_text(SOURCE)
    subprocess.run(["git", "add", "src"], cwd=folder, check=True)
    # git reads again each file that is no older than its index.
    time.sleep(1)
    subprocess.run(["git", "status"], cwd=folder, check=True, capture_output=True)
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


async def measure(root, stack, short):
    (root / "policies").mkdir()
    (root / "policies/all.rego").write_text("package twogate.all\n\nallow := true\n")
    policy = PolicySettings(paths=(root / "policies",))
    small = add_project(make_workspace(root / "small", 8000))
    large = small if short else make_workspace(root / "large", 100_000)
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

    true = bare(small, "true")
    print(f"{'median, ms':<44}{'Twogate':>9}{'bwrap':>9}{'ratio':>8}{'target':>8}")
    met = [
        await compare(name, ours(small, work), bare(small, work), 5 if short else rounds, target)
        for work, (name, rounds, target) in WORK.items()
    ]
    if short:
        return met
    return [
        *met,
        await compare("true", ours(small, "true"), true, 200, 2.5),
        await compare("true, 100,000 files", ours(large, "true"), bare(large, "true"), 200, 2.5),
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
    print(f"Every look-up is traced: {why}" if (why := why_no_fuse()) else "The root is FUSE")
    with tempfile.TemporaryDirectory() as folder:
        async with contextlib.AsyncExitStack() as stack:
            return all(await measure(Path(folder).resolve(), stack, "--short" in sys.argv))


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
