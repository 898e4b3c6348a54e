import asyncio
import time

import pytest
from msgspec import structs

from support.state import (
    REVIEWER,
    admit,
    attempt,
    children,
    finish,
    listed,
    records,
    request,
    result,
)
from twogate.approvals import rules
from twogate.approvals.answers import Approvals
from twogate.errors import UsageError
from twogate.model import Decision, Overwrites, Permission, Status
from twogate.stages import Admitted, Finished
from twogate.state.approvals import Reviewer
from twogate.state.calls import CallLog
from twogate_audit.log.records import timestamp
from twogate_audit.read.approvals import list_approvals

pytestmark = pytest.mark.anyio


async def test_an_approval_releases_its_own_call_once(state):
    first = await request(state, attempt("c1", "ask"))
    assert await request(state, attempt("c2", "ask")) == first
    await Approvals(state).answer(first, True, REVIEWER, None)
    assert await request(state, attempt("c3", "ask", {"order": "B-1"})) != first

    one = attempt("c4", "ask")
    permission = Permission(Decision.ASK, "reviewer", one.verdict.rules, first)
    assert await admit(state, one) == Admitted(**structs.asdict(one), permission=permission)
    assert await request(state, attempt("c5", "ask")) != first


async def test_a_held_call_wakes_on_an_answer_from_another_process_and_is_one_line(state):
    one = attempt(decision="ask")
    approval = await request(state, one)
    assert not await Approvals(state).wait_for_answer(approval, 0.01)
    with children(["answer", approval, "approve"]):
        assert await Approvals(state).wait_for_answer(approval, 60)
    assert listed() == ["approval_pending"]
    assert isinstance(await admit(state, one), Admitted)
    await finish(state, one, result())
    assert (listed("decision"), listed()) == (["ask"], ["ok"])


async def test_a_denial_reaches_every_held_call_and_then_the_question_is_new(state):
    held = [attempt("c1", "ask"), attempt("c2", "ask")]
    (approval,) = {await request(state, one) for one in held}
    await Approvals(state).answer(approval, False, REVIEWER, "not today")
    for one in held:
        assert (await admit(state, one)).result == result(Status.PERMISSION_DENIED, "not today")
    assert await request(state, attempt("c3", "ask")) != approval


@pytest.mark.parametrize("approved", [False, True])
async def test_an_expired_approval_is_of_no_use(state, monkeypatch, approved):
    approval = await request(state, attempt(decision="ask"), expires=60)
    if approved:
        await Approvals(state).answer(approval, True, REVIEWER, None)
    later = time.time() + 61
    monkeypatch.setattr("time.time", lambda: later)
    assert not await Approvals(state).wait_for_answer(approval, 600)
    with pytest.raises(UsageError, match="already approved" if approved else "expired"):
        await Approvals(state).answer(approval, True, REVIEWER, None)
    assert await request(state, attempt("c2", "ask")) != approval


def later_by(monkeypatch, seconds):
    later = time.time() + seconds
    monkeypatch.setattr("time.time", lambda: later)


async def test_an_approval_for_the_session_reads_as_it_holds(state, monkeypatch):
    approval = await request(state, attempt(decision="ask"), expires=60)
    given = await Approvals(state).answer(approval, True, REVIEWER, None, "session")
    later_by(monkeypatch, 3600)
    assert await request(state, attempt("c1", "ask", session="later")) != approval
    for call in ("c2", "c3"):
        (shown,) = Approvals(state).list("approved")
        assert (shown["id"], shown["expires"]) == (approval, given["expires"])
        assert shown["expires"] > timestamp(time.time())
        assert isinstance(await admit(state, attempt(call, "ask")), Admitted)
    assert next(list_approvals(state.store))[1]["expires"] == given["expires"]
    later_by(monkeypatch, 86400)
    assert (Approvals(state).get(approval)["status"], Approvals(state).list("approved")) == (
        "expired",
        [],
    )
    assert await request(state, attempt("c4", "ask")) != approval


@pytest.mark.parametrize("scope", ["once", "session"])
async def test_a_usable_approval_can_be_withdrawn(state, scope):
    approval, other = await request(state, attempt(decision="ask")), Reviewer("omar", "x", "cli")
    with pytest.raises(UsageError, match="has not been given"):
        await Approvals(state).withdraw(approval, other, None)
    await Approvals(state).answer(approval, True, REVIEWER, None, scope)
    if scope == "session":
        assert isinstance(await admit(state, attempt("c2", "ask")), Admitted)
        shown = await Approvals(state).answer(approval, False, other, "enough")
    else:
        with pytest.raises(UsageError, match=f"approvals withdraw {approval}"):
            await Approvals(state).answer(approval, False, other, None)
        shown = await Approvals(state).withdraw(approval, other, "enough")
    assert shown == Approvals(state).get(approval)
    told = [shown[key] for key in ("status", "approver", "withdrawn_by", "withdrawal_reason")]
    assert told == ["withdrawn", "rita", "omar", "enough"]
    assert set(listed("approver")) == {"rita"}
    ((_, row),) = list_approvals(state.store)
    assert (row["answer"], row["ending"], row["withdrawn_by"]) == ("approved", "withdrawn", "omar")
    assert await request(state, attempt("c3", "ask")) != approval
    with pytest.raises(UsageError, match="already withdrawn by omar"):
        await Approvals(state).withdraw(approval, other, None)


async def test_a_denial_that_nobody_heard_ends_with_its_request(state, monkeypatch):
    approval = await request(state, attempt(decision="ask"), expires=60)
    await Approvals(state).answer(approval, False, REVIEWER, "not today")
    later_by(monkeypatch, 61)
    assert await request(state, attempt("c2", "ask", session="later")) != approval


async def test_an_approval_names_each_session_that_sent_its_call(state):
    sessions = ["s1", "odd\nname", "s1"]
    (approval,) = {await request(state, attempt("c", "ask", session=one)) for one in sessions}
    assert Approvals(state).get(approval)["sessions"] == sessions[:2]
    await Approvals(state).answer(approval, True, REVIEWER, None)
    assert isinstance(await admit(state, attempt("c", "ask", session="restarted")), Admitted)
    assert Approvals(state).get(approval)["sessions"] == [*sessions[:2], "restarted"]


@pytest.mark.slow
def test_of_racing_answers_one_wins(state):
    approval = asyncio.run(request(state, attempt(decision="ask")))
    with children(*(["answer", approval, word] for word in ["approve", "deny"] * 2)) as racers:
        said = sorted(racer.stdout.read().strip() for racer in racers)
    (answer,) = [record for record in records() if record["type"] == "approval"]
    assert said == [answer["approval"], "late", "late", "late"]


@pytest.mark.slow
async def test_of_racing_retries_one_runs(state):
    await Approvals(state).answer(
        await request(state, attempt(decision="ask")), True, REVIEWER, None
    )
    with children(*(["retry", f"r{number}"] for number in range(4))) as racers:
        said = sorted(racer.stdout.read().strip() for racer in racers)
    assert said == ["Admitted", "Withheld", "Withheld", "Withheld"]


async def test_a_run_that_ends_during_the_look_leaves_its_session_approval_standing(state):
    def writing(call_id, content):
        return structs.replace(attempt(call_id, "ask"), overwrites=Overwrites((f"a\0{content}",)))

    approval = await request(state, writing("asks", "before"))
    await Approvals(state).answer(approval, True, REVIEWER, None, "session")
    first, second = await admit(state, writing("first", "before")), writing("second", "after")
    ended = Finished(first, result(), files_left=second.overwrites)
    loop, is_running = asyncio.get_running_loop(), state.is_running

    def once_it_has_ended(call):
        asyncio.run_coroutine_threadsafe(CallLog(state).finish(ended), loop).result(30)
        return is_running(call)

    state.is_running = once_it_has_ended
    key = rules.key_for(state, second)
    step = await asyncio.to_thread(rules.next_step, state, second, key, 60)
    assert (step.name, step.approval_id) == ("used", approval)
