"""Calls for the state's tests, and the processes that those tests start."""

import asyncio
import itertools
import resource
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from twogate.approvals import rules
from twogate.approvals.answers import Approvals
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
    Tool,
    ToolCall,
    Verdict,
    text_block,
)
from twogate.pipeline.recorder import admitted
from twogate.stages import Finished, Judged
from twogate.state import State
from twogate.state.approvals import Reviewer
from twogate.state.calls import CallLog
from twogate.state.facts import Outdated
from twogate_audit.log.records import parse_fields
from twogate_audit.read import lookup
from twogate_audit.read.listing import list_calls

REVIEWER = Reviewer("rita", "os-uid:1000", "cli")


def attempt(call_id="c1", decision="allow", arguments=None, *, tool="update", session="s1"):
    arguments = {"order": "A-1042"} if arguments is None else arguments
    call = ToolCall(Caller(Principal("ann"), session), call_id, tool, arguments)
    action = Action("write", {"path": "/private/path"})
    ruling = Ruling(action, Decision(decision), (Rule("orders", "private reason"),))
    return Judged(
        call=call,
        workspace=Path("/ws"),
        tool=Tool(tool, {}),
        actions=(action,),
        verdict=Verdict((ruling,), "digest"),
        policy_input={"args": arguments},
        profile="online",
        enforced=True,
    )


def result(status=Status.OK, message="done", **more):
    return Result("c1", "s1", "update", status, status is Status.OK, Retry.NEVER, message, **more)


class Withheld(NamedTuple):
    result: Result


async def admit(state, one, expires=60):
    """As the pipeline admits a call. A refusal's message is its reason, or its approval."""
    calls, obstacle = CallLog(state), Outdated()
    while obstacle == Outdated():
        step = one.needs_approval and rules.next_step(
            state, one, rules.key_for(state, one), expires
        )
        if step and step.name != "used":
            status = (
                Status.PERMISSION_DENIED if step.name == "reported" else Status.APPROVAL_PENDING
            )
            answer = Withheld(result(status, step.denial_reason or step.approval_id))
            obstacle = await calls.withhold(one, answer.result, None, step)
        else:
            answer = admitted(one, step or None)
            obstacle = await calls.admit(one, None, step or None)
    return obstacle or answer


async def finish(state, one, ended):
    return await CallLog(state).finish(Finished(admitted(one, None), ended))


async def refuse(state, one, ended):
    await CallLog(state).refuse(one, ended)


async def request(state, one, expires=60):
    withheld = await admit(state, one, expires)
    assert withheld.result.status is Status.APPROVAL_PENDING
    return withheld.result.message


def store():
    return closing(load_settings(None).place.existing())


def listed(key="status"):
    with store() as opened:
        return [call.to_json()[key] for call in list_calls(opened)]


def records():
    with store() as opened, opened.reading() as transaction:
        rows = lookup.bodies_between(transaction, 0, lookup.log_size(transaction))
    return [parse_fields(*row) for row in rows]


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
        await finish(state, one, result())
        print(one.call.call_id, flush=True)


async def hang(state):
    await admit(state, attempt())
    print("started", flush=True)
    await asyncio.sleep(120)


async def retry(state, call_id):
    print(type(await admit(state, attempt(call_id, "ask"))).__name__)


async def answer(state, approval_id, word):
    try:
        print(
            (await Approvals(state).answer(approval_id, word == "approve", REVIEWER, None))[
                "status"
            ]
        )
    except UsageError:
        print("late")


async def fill_the_disk(state):
    first = attempt("first")
    await admit(state, first)
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, most))
    big = result(content=(text_block("x" * 5_000_000),))
    for write in (finish(state, first, big), admit(state, attempt("second"))):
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
