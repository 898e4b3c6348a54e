import asyncio
import hmac
import json
from dataclasses import replace
from pathlib import Path

import pytest
from msgspec import structs

from support.harness import eventually
from support.postgres import only_sqlite
from support.state import (
    Withheld,
    admit,
    attempt,
    finish,
    listed,
    records,
    refuse,
    request,
    result,
    store,
)
from twogate.approvals.answers import Approvals
from twogate.errors import GatewayError
from twogate.model import (
    Blocked,
    Caller,
    Decision,
    Isolation,
    Permission,
    Principal,
    Rule,
    Status,
    ToolCall,
    text_block,
)
from twogate.stages import Admitted, Received
from twogate.state import State
from twogate.state.calls import CallLog
from twogate.state.facts import Earlier
from twogate_audit.read.stories import find_stories
from twogate_audit.verify import verify

pytestmark = pytest.mark.anyio

AWKWARD = {"big": 2**70 + 1, "float": 1e16, "one": 1.0, "nul": "a\0b", "\ud800": "\udfff"}


def story(name):
    with store() as opened:
        return next(find_stories(opened, name)).to_json()


async def test_a_started_call_is_found_again_with_its_whole_result(state):
    one = attempt()
    assert await state.earlier(one.call) is None
    permission = Permission(Decision.ALLOW, "policy", one.verdict.rules)
    assert await admit(state, one) == Admitted(**structs.asdict(one), permission=permission)
    assert await state.earlier(one.call) == Earlier(True, None, running=True)
    assert await admit(state, one) == await admit(state, attempt()) == Earlier(True, None, True)
    assert listed() == ["running"]

    whole = result(
        Status.SANDBOX_DENIED,
        content=(text_block("\ud800"),),
        exit_code=2,
        permission=Permission(Decision.ASK, "reviewer", (Rule("a", "b", "c", "d"),), "apr_1"),
        isolation=Isolation("online", True, True, (Blocked("fs_write", "/x", "write"),), True),
        upstream_extras=AWKWARD,
        noteworthy=False,
    )
    await finish(state, one, whole)
    assert repr(await state.earlier(one.call)) == repr(Earlier(True, whole, False))
    assert listed() == ["sandbox_denied"]
    assert not (await state.earlier(attempt(arguments={}).call)).same_call
    assert not (await state.earlier(attempt(tool="other").call)).same_call
    assert await state.earlier(attempt(session="s2").call) is None
    assert await state.earlier(replace(one.call, caller=Caller(Principal("bob"), "s1"))) is None


@pytest.mark.parametrize("key", ["plain", "é", "\ud800"], ids=ascii)
async def test_a_long_result_is_stored_as_it_was_but_for_its_secrets(state, key):
    one, text = attempt(), "".join(map(chr, range(128))) * 1000
    extras = {key: [2**70 + 1, 1e16, 1.0, -0.0, 5e-324, None, True]}
    await admit(state, one)
    secret = "ghp_" + "a1B2c3" * 6
    await finish(
        state, one, result(content=(text_block(f"{text} {secret}"),), upstream_extras=extras)
    )
    stored = (await state.earlier(one.call)).result
    assert stored.content[0]["text"].startswith(f"{text} [masked:")
    assert secret not in repr(stored)
    assert repr(stored.upstream_extras) == repr(extras)


async def test_a_refused_call_has_not_started(state):
    one = Received(call=attempt().call, workspace=Path("/ws"))
    await refuse(state, one, result(Status.INVALID_INPUT))
    assert await state.earlier(one.call) is None
    assert (listed("decision"), listed()) == ([None], ["invalid_input"])


async def test_a_denied_call_cannot_be_admitted(state):
    with pytest.raises(GatewayError, match="did not permit"):
        await admit(state, attempt(decision="deny"))
    assert records() == []


async def test_records_hold_no_free_text(state):
    one = attempt(arguments={"private": "private"})
    await admit(state, one)
    isolation = Isolation(blocked=(Blocked("fs_read", "/private", "read"),))
    await finish(state, one, result(message="private", isolation=isolation))
    await request(state, attempt("c2", "ask", {"private": 1}))
    await state.record_policy("digest", {"private.rego": "private"})
    await state.record_event("tools", one.call.caller, Path("/ws"), {"private": 1})
    assert len(records()) == 5
    assert "private" not in json.dumps(records())


@pytest.mark.parametrize("name", ["x" * 100_000, "a\0b", "\ud800", "", "naïve ✓"], ids=range(5))
async def test_odd_names_and_values_are_kept_without_loss(state, name):
    one = attempt(name, arguments=AWKWARD, tool=name, session=name)
    await admit(state, one)
    await finish(state, one, result(exit_code=2**60))
    assert listed("call_id") == listed("tool") == listed("session_id") == [name]
    assert repr(story(name)["records"][0]["payload"]["arguments"]) == repr(AWKWARD)
    assert (await state.earlier(one.call)).result.exit_code == 2**60
    assert max(len(json.dumps(record)) for record in records()) < 1000


async def test_policy_sources_are_stored_once(state):
    for digest in ("a", "a", "b", "a"):
        await state.record_policy(digest, {"p.rego": digest})
    assert ["payload" in record for record in records()] == [True, False, True, False]


async def test_of_parallel_repeats_one_starts(state):
    answers = await asyncio.gather(*(admit(state, attempt()) for _ in range(20)))
    assert sum(isinstance(answer, Admitted) for answer in answers) == 1


async def test_one_bad_job_does_not_fail_its_batch(state):
    def broken(log):
        raise KeyError("no words")

    good = [admit(state, attempt(f"c{number}")) for number in range(20)]
    bad = state.write(broken)
    *admitted, failure = await asyncio.gather(*good, bad, return_exceptions=True)
    assert all(isinstance(answer, Admitted) for answer in admitted)
    assert isinstance(failure, GatewayError)
    assert len(records()) == 20


async def test_cancelled_writes_land_and_leave_nothing_running(state):
    first = attempt("first")
    await admit(state, first)
    writes = (finish(state, first, result()), admit(state, attempt("second")))
    tasks = [asyncio.create_task(write) for write in writes]
    await asyncio.sleep(0)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    await state.record_policy("digest", {})
    await asyncio.sleep(0)
    eventually(lambda: listed() == ["ok", "unresolved"])


async def test_abandoning_or_closing_leaves_a_call_unresolved(state, place):
    other, one = State.open(place), attempt()
    await admit(state, one)
    await admit(other, attempt("c2"))
    await admit(state, attempt("c3"))
    CallLog(state).release(one.id)
    other.close()
    eventually(lambda: listed() == ["unresolved", "unresolved", "running"])
    assert await state.earlier(one.call) == Earlier(True, None, running=False)
    with pytest.raises(GatewayError, match="closed"):
        await other.record_policy("digest", {})


async def test_an_idle_gateway_signs_what_it_wrote(state, place):
    await admit(state, attempt())
    async with asyncio.timeout(30):
        while verify(place).signed != 1:
            await asyncio.sleep(0.1)
    assert verify(place).size == 1


@only_sqlite
async def test_no_step_of_a_call_scans_the_log(state):
    statements = set()
    connections = [state._log.store._reader._db, state._log.store._writer._db]
    for connection in connections:
        connection.exec_trace = lambda _, sql, values: statements.add((sql, values)) or True
    one = attempt()
    await state.record_policy("digest", {})
    await admit(state, one)
    await finish(state, one, result())
    await state.earlier(one.call)
    assert isinstance(await admit(state, attempt("c2", "ask")), Withheld)
    await Approvals(state).wait_for_answer(await request(state, attempt("c2", "ask")), 0)
    assert list(find_stories(state._log.store, "c2"))
    for connection in connections:
        connection.exec_trace = None

    filtered = [(sql, values) for sql, values in statements if "WHERE" in sql]
    assert len(filtered) > 8
    with state._log.store.reading() as transaction:
        for sql, values in filtered:
            plan = str(list(transaction.rows(f"EXPLAIN QUERY PLAN {sql}", *values)))
            assert "SCAN" not in plan, sql


@pytest.mark.parametrize("arguments", [{}, {"b": [1e16, "é\x7f"], "a": None}, {"a": "x" * 200_000}])
def test_a_calls_fingerprints_are_those_of_its_sorted_json(state, place, arguments):
    key = (place.folder / "fingerprint.key").read_bytes().strip()

    def digest(*items):
        text = json.dumps(items, separators=(",", ":"), sort_keys=True)
        return hmac.digest(key, text.encode(), "sha256").hex()

    call = ToolCall(Caller(Principal("p"), "s"), "c", "tööl", arguments)
    assert state.fingerprints.of_call(call) == digest("tööl", arguments)
    assert state.fingerprints.of_stage(Received(call=call, workspace=Path())) == {
        "fingerprint": digest("tööl", arguments),
        "repeat_key": digest("tööl", arguments, None, None),
    }


def test_a_lost_fingerprint_key_is_not_replaced(state, place):
    asyncio.run(admit(state, attempt()))
    (place.folder / "fingerprint.key").unlink()
    with pytest.raises(GatewayError, match=r"fingerprint\.key"):
        State.open(place)
