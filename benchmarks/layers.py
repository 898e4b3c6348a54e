"""Times a project's first `go run`, bare and in a sandbox, and what a layer adds to each call.

python benchmarks/layers.py
"""

import asyncio
import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from twogate.config.settings import Settings
from twogate.isolation.isolator import Isolator
from twogate.isolation.plan.private_folders import remove_tree
from twogate.isolation.sandbox.capture import capture
from twogate.model import Caller, Principal

PROGRAM = 'package main\nimport ("fmt"; "net/http")\nfunc main() { fmt.Println(http.StatusOK) }\n'
CACHES = (
    ".cache/go-build",
    ".cache/pip",
    ".cache/uv",
    ".npm/_cacache",
    ".cargo/registry",
    "go/pkg",
)
CALLER = Caller(Principal("benchmark"), "benchmark")


def bare(workspace: Path) -> float:
    start = time.perf_counter()
    subprocess.run(["go", "run", "main.go"], cwd=workspace, check=True, capture_output=True)
    return time.perf_counter() - start


async def run(isolator: Isolator, settings: Settings, command: str, *, layered: bool) -> float:
    start, (argv, _) = time.perf_counter(), isolator.shell(command)
    profile, cwd = settings.profiles["workspace"], str(settings.workspace)
    async with isolator.executor(profile, CALLER, layered=layered) as executor:
        outcome = await capture(executor, argv, cwd=cwd, stdin=b"", request=command, most=999)
    assert outcome.exit_code == 0, outcome
    return time.perf_counter() - start


async def main(root: Path) -> None:
    home, workspace = root / "home", root / "project"
    for folder in (workspace, *(home / name for name in CACHES)):
        folder.mkdir(parents=True)
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH=path)
    (workspace / "main.go").write_text(PROGRAM)
    print(f"go run, bare, empty cache: {bare(workspace):.2f} s")
    print(f"go run, bare: {statistics.median(bare(workspace) for _ in range(3)):.2f} s")
    # Go touches each entry that it last used over an hour ago, which copies it up.
    for file in (home / CACHES[0]).rglob("*"):
        os.utime(file, (time.time() - 7200,) * 2)
    settings = Settings(workspace=workspace, state_dir=root / "state")
    async with contextlib.aclosing(Isolator(settings)) as isolator:
        await run(isolator, settings, "true", layered=False)
        for which in ("first", "second"):
            took = await run(isolator, settings, "go run main.go", layered=True)
            print(f"go run, {which} in a new layer: {took:.2f} s")
    for layered in (False, True):
        async with contextlib.aclosing(Isolator(settings)) as isolator:
            times = [await run(isolator, settings, "true", layered=layered) for _ in range(100)]
        first, later = times[0] * 1000, statistics.median(times) * 1000
        print(f"true, {'with' if layered else 'no'} layer: {first:.0f} ms, then {later:.1f} ms")


if __name__ == "__main__":
    scratch = Path(tempfile.mkdtemp(dir="/var/tmp"))
    try:
        asyncio.run(main(scratch))
    finally:
        remove_tree(scratch)
