"""What a session's 10,000th call costs beside its 100th, measured in turns in one run.

    .venv/bin/python benchmarks/long_session.py

Exit status 1 if the ratio is past its target.
"""

import asyncio
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

from twogate.config.settings import PolicySettings, SessionSettings, Settings
from twogate.model import Caller, Isolation, Outcome, Principal, Status, Tool, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.own_tool import OwnTool

TARGET, SAMPLES = 1.2, 20
LIMITS = SessionSettings(max_calls=10**6, max_turns=10**6, max_tokens=10**9, max_time=86400)
# A tool that does nothing leaves the session's own cost in view.
TOOL = OwnTool(Tool("note", {}))
numbers = itertools.count()


async def timed_call(gateway, session):
    number, start = next(numbers), time.perf_counter()
    caller = Caller(Principal("benchmark"), session)
    call = ToolCall(caller, str(number), "note", {"n": number}, turn=number, tokens=number)
    status = Status.OK if number % 10 else Status.TOOL_ERROR
    result = await gateway.finish(await gateway.admit(call, TOOL), Outcome(status, Isolation()))
    assert result.status is status, result
    return time.perf_counter() - start


async def measure(root):
    (root / "all.rego").write_text("package twogate.all\n\nallow := true\n")
    (root / "workspace").mkdir()
    policy = PolicySettings(paths=(root / "all.rego",))
    # Each has a log of its own, so that the log's growth counts too.
    short, long = (
        Settings(root / "workspace", root / name, policy=policy, session=LIMITS) for name in "sl"
    )
    async with Gateway.open(short) as young, Gateway.open(long) as old:
        for _ in range(10_000):
            await timed_call(old, "long")
        pairs = []
        for session in "abcdefghij":
            for _ in range(100 - SAMPLES // 2):
                await timed_call(young, session)
            for _ in range(SAMPLES):
                pairs.append((await timed_call(young, session), await timed_call(old, "long")))
    early, late = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    print(
        f"100th {early:.2f} ms, 10,000th {late:.2f} ms: ratio {late / early:.2f}, target {TARGET}"
    )
    return late / early <= TARGET


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not asyncio.run(measure(Path(folder).resolve())))
