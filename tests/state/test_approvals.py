import asyncio
import time

import pytest

from state.support import REVIEWER, admit, attempt, children, listed, records, request, result
from twogate.errors import UsageError
from twogate.model import Decision, Permission, Status
from twogate.state import Admitted

pytestmark = pytest.mark.anyio


async def test_an_approval_releases_its_own_call_once(state):
    first = await request(state, attempt("c1", "ask"))
    assert await request(state, attempt("c2", "ask")) == first
    await state.answer(first, True, REVIEWER, None)
    assert await request(state, attempt("c3", "ask", {"order": "B-1"})) != first

    one = attempt("c4", "ask")
    permission = Permission(Decision.ASK, "reviewer", one.verdict.rules, first)
    assert await admit(state, one) == Admitted(one, permission)
    assert await request(state, attempt("c5", "ask")) != first


async def test_a_held_call_wakes_on_an_answer_from_another_process_and_is_one_line(state):
    one = attempt(decision="ask")
    approval = await request(state, one)
    assert not await state.wait_for_answer(approval, 0.01)
    with children(["answer", approval, "approve"]):
        assert await state.wait_for_answer(approval, 60)
    assert listed() == ["approval_pending"]
    assert isinstance(await admit(state, one), Admitted)
    await state.finish(one, result())
    assert (listed("decision"), listed()) == (["ask"], ["ok"])


async def test_a_denial_reaches_every_held_call_and_then_the_question_is_new(state):
    held = [attempt("c1", "ask"), attempt("c2", "ask")]
    (approval,) = {await request(state, one) for one in held}
    await state.answer(approval, False, REVIEWER, "not today")
    for one in held:
        assert (await admit(state, one)).result == result(Status.PERMISSION_DENIED, "not today")
    assert await request(state, attempt("c3", "ask")) != approval


@pytest.mark.parametrize("approved", [False, True])
async def test_an_expired_approval_is_of_no_use(state, monkeypatch, approved):
    approval = await request(state, attempt(decision="ask"), expires=60)
    if approved:
        await state.answer(approval, True, REVIEWER, None)
    later = time.time() + 61
    monkeypatch.setattr("time.time", lambda: later)
    assert not await state.wait_for_answer(approval, 600)
    with pytest.raises(UsageError, match="already approved" if approved else "expired"):
        await state.answer(approval, True, REVIEWER, None)
    assert await request(state, attempt("c2", "ask")) != approval


def test_of_racing_answers_one_wins(state):
    approval = asyncio.run(request(state, attempt(decision="ask")))
    with children(*(["answer", approval, word] for word in ["approve", "deny"] * 2)) as racers:
        said = sorted(racer.stdout.read().strip() for racer in racers)
    (answer,) = [record for record in records() if record["type"] == "approval"]
    assert said == [answer["approval"], "late", "late", "late"]


async def test_of_racing_retries_one_runs(state):
    await state.answer(await request(state, attempt(decision="ask")), True, REVIEWER, None)
    with children(*(["retry", f"r{number}"] for number in range(4))) as racers:
        said = sorted(racer.stdout.read().strip() for racer in racers)
    assert said == ["Admitted", "Withheld", "Withheld", "Withheld"]
