"""What a decision on a shell command costs, beside starting OPA once. No command is run.

    .venv/bin/python benchmarks/decisions.py [COMMANDS.jsonl]

Each line of the file has a `command`. Exit status 1 if a ratio is past its target.
"""

import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from twogate.config.packs import SHARED, shipped_packs
from twogate.config.settings import PolicySettings, Settings
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway

ROOT = Path(__file__).parents[1]
REAL_COMMANDS = ROOT.parent / "shared/public-data/agent_commands.jsonl"
CALLER = Caller(Principal("benchmark"), "benchmark")
# Where the recorded agents had their projects.
THEIR_WORKSPACE = re.compile(r"(?<![\w./])/(?:workspace|testbed)\b")


async def decide(gateway, command):
    start = time.perf_counter()
    call = ToolCall(CALLER, "c", "run_shell_command", {"command": command})
    verdict = (await gateway.check(call)).verdict
    return verdict.decision, time.perf_counter() - start


def start_opa(*arguments):
    start = time.perf_counter()
    subprocess.run(["opa", "eval", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def shares(label, decisions):
    counts = Counter(decisions)
    parts = (
        f"{d} {counts[d]} ({counts[d] / counts.total():.1%})" for d in ("allow", "ask", "deny")
    )
    print(f"{label}: {', '.join(parts)}")


async def against_opa(gateway, pack, commands, workspace):
    decided, baseline, loaded = [], [], []
    policy = ["--ignore=*_test.rego", "-d", SHARED, "-d", shipped_packs()[pack]]
    for number, command in enumerate(commands):
        decided.append(await decide(gateway, command))
        if number % 40 == 0:
            baseline.append(start_opa("true"))
            loaded.append(start_opa(*policy, "data.twogate.packs"))
    shares(pack, (decision for decision, _ in decided))
    moved = (THEIR_WORKSPACE.sub(str(workspace), command) for command in commands)
    shares("  with their project as the workspace", [(await decide(gateway, c))[0] for c in moved])
    times, opa = [seconds for _, seconds in decided], statistics.median(baseline)
    median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(f"  median {median * 1e3:.2f} ms, 95th percentile {slow * 1e3:.1f} ms")
    print(f"  opa eval {opa * 1e3:.0f} ms, ratio {median / opa:.3f}, target 0.1")
    with_pack = statistics.median(loaded)
    print(f"  opa eval with the pack {with_pack * 1e3:.0f} ms, ratio {median / with_pack:.3f}")
    return median / opa < 0.1


async def here_document(gateway, delimiter):
    line = "a line of text, with 'quotes' and a $variable in it, and so on.\n"

    async def cost(size):
        command = f"cat > out.txt <<{delimiter}\n{line * (size // len(line))}EOF\n"
        return statistics.median([(await decide(gateway, command))[1] for _ in range(5)])

    small, large = await cost(1 << 17), await cost(1 << 20)
    print(
        f"<<{delimiter}: 128 KiB {small * 1e3:.0f} ms, 1 MiB {large * 1e3:.0f} ms, "
        f"ratio {large / small:.1f} for 8 times the size, target 12"
    )
    return large / small < 12


async def main():
    default = REAL_COMMANDS if REAL_COMMANDS.exists() else ROOT / "tests/cases/shell.jsonl"
    file = Path(sys.argv[1]) if sys.argv[1:] else default
    commands = [json.loads(line)["command"] for line in file.read_text("utf-8").splitlines()]
    print(f"{len(commands)} commands from {file.name}")
    met = []
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder).resolve() / "project"
        workspace.mkdir()
        for pack in ("coding", "autonomous"):
            settings = Settings(workspace, Path(folder, "state"), policy=PolicySettings((pack,)))
            async with Gateway.open(settings) as gateway:
                met.append(await against_opa(gateway, pack, commands, workspace))
                if pack == "autonomous":
                    met += [await here_document(gateway, word) for word in ("'EOF'", "EOF")]
    return all(met)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
