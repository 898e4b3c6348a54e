"""Calls for the state's tests, and the processes that those tests start."""

import asyncio
import itertools
import resource
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from twogate.config.load import load_settings
from twogate.errors import GatewayError, UsageError
from twogate.model import (
    Action,
    Caller,
    Decision,
    Principal,
    Result,
    Retry,
    Rule,
    Ruling,
    Status,
    ToolCall,
    Verdict,
    text_block,
)
from twogate.state import Attempt, State, new_id
from twogate.state.approvals import Reviewer
from twogate_audit.read import query

REVIEWER = Reviewer("rita", "os-uid:1000", "cli")


def attempt(call_id="c1", decision="allow", arguments=None, *, tool="update", session="s1"):
    arguments = {"order": "A-1042"} if arguments is None else arguments
    call = ToolCall(Caller(Principal("ann"), session), call_id, tool, arguments)
    action = Action("write", {"path": "/private/path"})
    ruling = Ruling(action, Decision(decision), (Rule("orders", "private reason"),))
    verdict = Verdict((ruling,), "digest")
    binding = {"tool": tool, "arguments": arguments}
    return Attempt(
        new_id(), call, Path("/ws"), verdict, {"args": arguments}, "online", True, binding
    )


def result(status=Status.OK, message="done", **more):
    return Result("c1", "s1", "update", status, status is Status.OK, Retry.NEVER, message, **more)


def render(answer):
    status = Status.APPROVAL_PENDING if answer.state == "pending" else Status.PERMISSION_DENIED
    return result(status, answer.reason or answer.approval_id)


async def admit(state, one, expires=60):
    return await state.admit(one, expires=expires, render=render)


async def request(state, one, expires=60):
    withheld = await admit(state, one, expires)
    assert withheld.result.status is Status.APPROVAL_PENDING
    return withheld.result.message


def store():
    return closing(load_settings(None).place.existing())


def listed(key="status"):
    with store() as opened:
        return [call[key] for call in query.calls(opened, opened.running.includes)]


def records():
    with store() as opened, opened.reading() as transaction:
        return query.select(transaction, "true ORDER BY seq")


@contextmanager
def children(*commands):
    """Start processes, and let them go together once all have loaded."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    started = [subprocess.Popen([sys.executable, __file__, *words], **pipes) for words in commands]
    try:
        for child in started:
            assert child.stdout.readline() == "ready\n"
        for child in started:
            child.stdin.close()
        yield started
    finally:
        for child in started:
            child.kill()
            child.wait()
            child.stdout.close()


async def make_calls(state, prefix, count):
    for number in itertools.count() if count == "endless" else range(int(count)):
        one = attempt(f"{prefix}-{number}")
        await admit(state, one)
        await state.finish(one, result())
        print(one.call.call_id, flush=True)


async def hang(state):
    await admit(state, attempt())
    print("started", flush=True)
    await asyncio.sleep(120)


async def retry(state, call_id):
    print(type(await admit(state, attempt(call_id, "ask"))).__name__)


async def answer(state, approval_id, word):
    try:
        print((await state.answer(approval_id, word == "approve", REVIEWER, None))["status"])
    except UsageError:
        print("late")


async def fill_the_disk(state):
    first = attempt("first")
    await admit(state, first)
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, most))
    big = result(content=(text_block("x" * 5_000_000),))
    for write in (state.finish(first, big), admit(state, attempt("second"))):
        try:
            await write
        except GatewayError as error:
            print(error)
    print(listed())
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
    await make_calls(state, "after", 1)


if __name__ == "__main__":
    from twogate.state import writer

    writer.CHECKPOINT_SECONDS = 0.005  # so that kills and races land on checkpoints too
    print("ready", flush=True)
    sys.stdin.read()
    with closing(State.open(load_settings(None).place)) as opened:
        asyncio.run(globals()[sys.argv[1]](opened, *sys.argv[2:]))
