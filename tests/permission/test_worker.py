import asyncio
import os
import signal
import sys
import threading
from pathlib import Path

import anyio
import pytest

from twogate.config.settings import Limits
from twogate.errors import GatewayError
from twogate.model import Action
from twogate.permission.engines.regorus.process import WorkerProcess
from twogate.telemetry.slots import SLOT, Pool, Slot

ENGINES = ["embedded"]
pytestmark = pytest.mark.anyio
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
CALL = [Action("call")]
ECHO = """
deny contains input.word if print("ok {}\\n", input.absent)
deny contains "never" if {
    input.spin
    some a in numbers.range(1, 100000)
    some b in numbers.range(1, 100000)
    a + b < 0
}
"""
SPIN = {"spin": True}


async def echo(policy, word):
    return (await policy.decide({"word": word}, CALL)).rules[0].reason


def state(pid):
    """A process's state and parent, or None once it is gone."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else (fields[0], int(fields[1]))


def workers(parent):
    pids = [int(entry) for entry in os.listdir("/proc") if entry.isdigit()]
    own = [pid for pid in pids if (state(pid) or (0, 0))[1] == parent]
    return {pid for pid in own if b"regorus.worker" in Path(f"/proc/{pid}/cmdline").read_bytes()}


async def test_a_slow_policy_is_killed_and_restarted_from_memory(load, tmp_path):
    policy = await load(ECHO, limits=Limits(policy_time=0.5))
    (tmp_path / "policies0/orders.rego").write_text("package twogate.orders\nallow := true")
    with pytest.raises(GatewayError, match=r"longer than 0\.5 s"):
        await policy.decide(SPIN, CALL)
    assert await echo(policy, "next") == "next"


async def test_slow_evaluations_of_one_principal_hold_up_no_other(load):
    policy = await load(ECHO, limits=Limits(policy_time=600))

    async def spin():
        SLOT.set(Slot("greedy", Pool(1), Pool(1)))
        await policy.decide(SPIN, CALL)

    slow = [asyncio.create_task(spin()) for _ in range(20)]
    await asyncio.sleep(0)  # they are all in line at the worker
    for word in ("first", "second"):
        assert await echo(policy, word) == word
    assert not any(task.done() for task in slow)
    await policy.aclose()
    ends = await asyncio.gather(*slow, return_exceptions=True)
    assert {str(end) for end in ends} == {"the policy engine has been shut down"}


@linux
async def test_a_large_input_leaves_the_first_worker_to_others(load):
    before = workers(os.getpid())
    policy = await load(ECHO, limits=Limits(policy_time=600))
    (first,) = workers(os.getpid()) - before
    os.kill(first, signal.SIGSTOP)
    verdict = await policy.decide({"word": "large", "more": "x" * (2 << 20)}, CALL)
    assert verdict.rules[0].reason == "large"
    assert len(workers(os.getpid()) - before) == 2
    os.kill(first, signal.SIGCONT)
    assert await echo(policy, "small") == "small"


@linux
async def test_a_crash_fails_one_call_and_closing_ends_the_worker(load):
    before = workers(os.getpid())
    policy = await load(ECHO)
    (worker,) = workers(os.getpid()) - before
    os.kill(worker, signal.SIGKILL)
    with pytest.raises(GatewayError, match="crashed"):
        await echo(policy, "lost")
    assert await echo(policy, "next") == "next"
    await policy.aclose()
    with pytest.raises(GatewayError, match="shut down"):
        await echo(policy, "late")
    assert workers(os.getpid()) == before


async def test_concurrent_and_cancelled_calls_get_their_own_answers(load):
    policy, answers = await load(ECHO), {}

    async def ask(number):
        with anyio.move_on_after(number / 5000 if number % 3 == 0 else None):
            answers[number] = await echo(policy, str(number))

    async with anyio.create_task_group() as group:
        for number in range(150):
            group.start_soon(ask, number)
    assert len(answers) >= 100
    assert all(answer == str(number) for number, answer in answers.items())
    for seconds in (0.2, 0.005, 0.03):  # in mid-evaluation, then while a worker starts
        with anyio.move_on_after(seconds) as scope:
            await policy.decide(SPIN, CALL)
        assert scope.cancelled_caught
    assert await echo(policy, "next") == "next"


async def test_print_reaches_no_stream(load, capfd):
    assert await echo(await load(ECHO), "word") == "word"
    assert capfd.readouterr() == ("", "")


@linux
async def test_the_worker_takes_nothing_from_its_surroundings(load, tmp_path, monkeypatch):
    (tmp_path / "regorus.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    before = workers(os.getpid())
    assert await echo(await load(ECHO), "word") == "word"
    (worker,) = workers(os.getpid()) - before
    assert Path(f"/proc/{worker}/environ").read_bytes() == b"TZ=UTC\0"


PARENT = """
import anyio, pathlib, sys
from twogate.config.settings import Limits, PolicySettings
from twogate.model import Action
from twogate.permission.engines.regorus.process import WorkerProcess
from twogate.permission.policy.live import load_policy

async def main():
    settings = PolicySettings(paths=(pathlib.Path(sys.argv[1]),))
    policy = await load_policy(settings, Limits(policy_time=60))
    print("loaded", flush=True)
    await policy.decide({"spin": True}, [Action("call")])

anyio.run(main)
"""


@linux
async def test_a_busy_worker_dies_with_its_parent(tmp_path):
    (tmp_path / "echo.rego").write_text(f"package twogate.echo\n{ECHO}")
    async with await anyio.open_process([sys.executable, "-c", PARENT, str(tmp_path)]) as parent:
        await parent.stdout.receive()
        (worker,) = workers(parent.pid)
        await anyio.sleep(0.3)
        assert state(worker)[0] == "R"
        parent.kill()
    with anyio.fail_after(10):
        while state(worker):
            await anyio.sleep(0.02)


@linux
async def test_a_worker_that_died_unnoticed_is_left_for_asyncio_to_reap(monkeypatch, caplog):
    may_reap, waitpid = threading.Event(), os.waitpid
    monkeypatch.setattr(os, "waitpid", lambda *args: may_reap.wait(30) and waitpid(*args))
    worker = await WorkerProcess.start(5)
    pid = worker._transport.get_pid()
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    asyncio.get_running_loop().call_soon(may_reap.set)

    await worker.aclose()

    assert caplog.messages == []
    assert worker._transport.get_returncode() == -signal.SIGKILL
    assert worker._transport.is_closing()
