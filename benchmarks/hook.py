"""A warm hook against `python -c pass`. Exits with status 1 if a ratio is past its target."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from twogate.agents.registration import hook_command
from twogate.setup import launcher

TARGET, ROUNDS = 3.0, 100


def timed(argv: list[str], folder: Path, env: dict[str, str], stdin: bytes) -> tuple[float, bytes]:
    started = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, env=env, input=stdin, capture_output=True, check=True)
    return time.perf_counter() - started, done.stdout


def measure(project: Path, env: dict[str, str], tool: str, arguments: dict[str, str]) -> float:
    hook = shlex.split(hook_command("claude", project / "twogate.yaml"))
    pairs = []
    for number in range(ROUNDS + 1):
        payload = {
            "hook_event_name": "PreToolUse",
            "session_id": "benchmark",
            "cwd": str(project),
            "tool_name": tool,
            "tool_input": arguments,
            "tool_use_id": f"call_{time.time_ns()}",
        }
        ours, answer = timed(hook, project, env, json.dumps(payload).encode())
        if json.loads(answer)["hookSpecificOutput"]["permissionDecision"] != "allow":
            sys.exit(f"the hook did not allow the call: {answer.decode()}")
        bare, _ = timed([sys.executable, "-c", "pass"], project, env, b"")
        if number:  # the first starts the background gateway
            pairs.append((ours, bare))
    ratio = statistics.median(ours / bare for ours, bare in pairs)
    ours, bare = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"{tool} {next(iter(arguments.values()))!r}: {ours:.1f} ms / {bare:.1f} ms = {ratio:.2f}")
    return ratio


def main() -> int:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        project = Path(scratch, "project").resolve()
        project.mkdir()
        (project / "twogate.yaml").write_text("policy: {packs: [autonomous]}\n")
        env = {"PATH": os.environ["PATH"], "HOME": scratch, "TWOGATE_STATE_DIR": f"{scratch}/state"}
        os.environ.update(env)
        launcher.write()
        ratios = [
            measure(project, env, "Read", {"file_path": "README.md"}),
            measure(project, env, "Bash", {"command": "pytest -q"}),
            measure(project, env, "Bash", {"command": "cd src && grep -rn TODO . | head -20"}),
        ]
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
