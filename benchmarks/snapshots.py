"""What a snapshot of 20,000 files costs beside `git status`, measured in turns in one run.

    .venv/bin/python benchmarks/snapshots.py

Exit status 1 if a ratio is past its target, or if a call that only reads takes a snapshot.
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec import structs

from twogate.config.settings import PolicySettings, Settings
from twogate.model import Caller, Permission, Principal, Status, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate.sessions.snapshots.around_calls import Snapshots
from twogate.sessions.snapshots.store import SnapshotStore
from twogate.stages import Admitted, new_id

FILES, TARGET, SAMPLES = 20_000, 3, 21
CALLER = Caller(Principal("benchmark"), "s")
WRITE = ToolCall(CALLER, "w", "write_file", {"path": "p0/m0/f0.py", "content": ""})
COMMAND = ToolCall(CALLER, "c", "run_shell_command", {"command": "make"})


def git(workspace, *args):
    start = time.perf_counter()
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")
    argv = ["git", "-c", "gc.auto=0", *identity, *args]
    subprocess.run(argv, cwd=workspace, check=True, capture_output=True)
    return time.perf_counter() - start


def make_repository(workspace):
    for number in range(FILES):
        file = workspace / f"p{number // 500}/m{number // 25}/f{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 100)
    (workspace / ".gitignore").write_text("__pycache__/\n*.pyc\n/build\n")
    time.sleep(1)  # or git would read each file again, as too new to trust
    for args in (("init",), ("add", "."), ("commit", "-m", "Start")):
        git(workspace, *args)


async def around(snapshots, template, edited, all_ended=True):
    """The seconds that the snapshot before a call takes, and the one after it."""
    attempt, start = structs.replace(template, id=new_id()), time.perf_counter()
    await snapshots.before(attempt)
    before = time.perf_counter() - start
    if edited:
        edited.write_text(attempt.id)
    start = time.perf_counter()
    changes = await snapshots.after(attempt, all_ended=all_ended)
    assert changes.count == bool(edited)
    return before, time.perf_counter() - start


async def measure(root):
    make_repository(workspace := root / "workspace")
    (root / "all.rego").write_text("package twogate.all\n\nallow := true\n")
    settings = Settings(
        workspace, root / "state", policy=PolicySettings(paths=(root / "all.rego",))
    )
    async with Gateway.open(settings) as gateway:
        read = await gateway.call(ToolCall(CALLER, "r", "read_file", {"path": "p0/m0/f0.py"}))
        assert read.status is Status.OK, read
        write, command = [
            Admitted(**structs.asdict(await gateway.check(call)), permission=Permission())
            for call in (WRITE, COMMAND)
        ]
    passed = not SnapshotStore.file(settings.state_dir).exists()
    print(f"a call that only reads: {'no' if passed else 'a'} snapshot")
    snapshots, edited = Snapshots(settings), workspace / WRITE.arguments["path"]
    print(f"first snapshot: {(await around(snapshots, write, None))[0]:.2f} s")
    idle = [sum(await around(snapshots, write, None)) / 2 for _ in range(1000)]
    print(f"nothing changed: {statistics.median(idle) * 1000:.2f} ms")
    for name, attempt, all_ended in (
        ("a file tool", write, True),
        ("a command", command, True),
        ("a command, beside a process that lasts", command, False),
    ):
        pairs = [
            ((await around(snapshots, attempt, edited, all_ended))[1], git(workspace, "status"))
            for _ in range(SAMPLES)
        ]
        ours, gits = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
        ratio = f"ratio {ours / gits:.2f}, target {TARGET}"
        print(f"one edit by {name}: {ours:.1f} ms, git status {gits:.1f} ms: {ratio}")
        passed &= ours / gits <= TARGET
    snapshots.close()
    return passed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not asyncio.run(measure(Path(folder).resolve())))
