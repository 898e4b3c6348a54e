"""`audit list` and `audit show`, and the queries behind them."""

import json
import os
import random
import signal
from contextlib import closing
from hashlib import sha256

import pytest

from support.hooks import before, gateway_pids, hook
from twogate.config.folders import state_dir
from twogate_audit.log.log import Log
from twogate_audit.log.records import label, timestamp
from twogate_audit.read import listing
from twogate_audit.read.selection import Selection

MARCH = 1772323200  # 2026-03-01T00:00:00Z
NAMES = {"principal": "ann", "session_id": "s", "workspace": "/ws", "tool": "t"}


@pytest.fixture
def log(site):
    site.env["TWOGATE_STATE_DIR"] = str(state_dir())
    with closing(Log.open(state_dir())) as opened:
        yield opened


def add(log, call, kind="decision", at=None, payload=None, **fields):
    base = {**NAMES, "id": call, "call_id": call, "decision": "allow", "by": "policy"}
    fields = {**base, "rules": [], "policy": "p1", **fields}
    with pytest.MonkeyPatch.context() as patch, log.appending() as appender:
        if at is not None:
            patch.setattr("time.time", lambda: MARCH + at)
        return appender.append(kind, fields, payload or {})


def ids(log, selection=None, **paging):
    return [c.id for c in listing.list_calls(log.store, selection, **paging)]


def test_a_clock_that_jumps_hides_no_call(log, monkeypatch):
    monkeypatch.setattr(listing, "_PAGE", 7)
    chance, moments = random.Random(1), {}
    for n in range(60):
        moments[f"c{n}"] = n + chance.choice([0, 0, 0, -20, 9]) + 10**8 * (n == 45)
        add(log, f"c{n}", at=moments[f"c{n}"], status="ok", principal=f"p{n % 3}")
    for since in range(-22, 72, 3):
        for until in (since + 1, since + 25):
            wanted = [call for call, at in moments.items() if since <= at < until]
            period = timestamp(MARCH + since), timestamp(MARCH + until)
            assert ids(log, Selection(*period)) == wanted
            assert ids(log, Selection(*period, session_id="s"), newest_first=True) == wanted[::-1]


def test_a_period_or_a_session_costs_no_more_in_a_longer_log(log):
    def steps(selection):
        taken = []
        log.store._reader._db.set_progress_handler(lambda: bool(taken.append(1)), 10)
        assert ids(log, selection) == ["wanted"]
        return len(taken)

    add(log, "wanted", at=0, session_id="mine", status="ok")
    selections = Selection(session_id="mine"), Selection(until=timestamp(MARCH + 1))
    short = [steps(each) for each in selections]
    with log.appending() as appender:
        for n in range(3000):
            appender.append("decision", {**NAMES, "id": f"c{n}"})
    assert all(steps(each) < was + 50 for each, was in zip(selections, short, strict=True))


@pytest.mark.parametrize("key", list(NAMES))
def test_a_name_held_as_a_digest_matches_even_when_erased(log, key):
    odd = "odd\nname"
    add(log, "other", status="ok")
    add(log, "odd", status="ok", payload={"names": {key: odd}}, **{key: label(odd)})
    for _ in range(2):
        assert ids(log, Selection(**{key: odd})) == ["odd"]
        assert ids(log, Selection(**{key: label(odd)})) == ["odd"]
        with log.store.writing() as transaction:
            transaction.run("DELETE FROM payloads")


def approved_call(log):
    step = {"decision": "ask", "approval_id": "a1", "binding": "b", "rules": ["refunds"]}
    add(log, "held", at=0, approval="requested", expires="x", status="approval_pending", **step)
    known = {"approver": "rita", "authenticated": "oidc:idp", "channel": "http"}
    add(log, "held", "approval", at=200, approval="approved", **known, **step)
    who = {"agent": "claude", "subagent": "Explore a7"}
    add(log, "retry", at=86400, approval="used", started=True, **who, **step)
    changes = {"changes": [{"path": "a\x1b.txt", "change": "added"}]}
    effects = {"changed": 1, "labels": ["private"], "masked": True, "decision": "ask"}
    add(log, "retry", "outcome", 86401, changes, status="ok", **effects)


def test_the_filters(site, log):
    approved_call(log)
    add(log, "lost", at=3 * 86400, started=True, principal="bob", tool="u", workspace="/other")
    add(log, "idle", at=3 * 86400, started=True, wrapped=True, session_id="s2")
    for words, wanted in {
        "--until 2026-03-02 --tz UTC": "held retry",
        "--since 2026-03-01 --until 2026-03-01 --tz -05:00": "retry",
        "--approver rita --status ok": "retry",
        "--rule refunds --decision ask --newest-first --limit 1": "retry",
        "--principal bob --tool u --workspace /other/ --status unresolved": "lost",
        "--session s2 --status not_started": "idle",
    }.items():
        assert [c["id"] for c in site.listing("audit", "list", *words.split())] == wanted.split()
    site.env["TZ"] = "JST-9"
    done = site.twogate("audit", "list", "--json", "--until", "2026-03-01")
    assert "just before 2026-03-02 00:00:00+09:00. Time zone: JST" in done.stderr
    assert "2026-03-01 09:00:00  held" in site.twogate("audit", "list").stdout
    assert "mean 'unresolved'" in site.twogate("audit", "list", "--status", "unresolvd").stderr


def test_a_sample_can_be_drawn_again_by_anyone(site, log):
    calls = [add(log, f"c{n}", status="ok")["id"] for n in range(30)]
    done = site.twogate("audit", "list", "--json", "--sample", "4")
    seed = done.stderr.split("4 of 30 calls. Seed: ")[1].strip()
    least = sorted(calls, key=lambda call: sha256(f"{seed}\n{call}".encode()).digest())[:4]
    drawn = [json.loads(line) for line in done.stdout.splitlines()]
    assert [call["id"] for call in drawn] == [call for call in calls if call in least]
    assert site.listing("audit", "list", "--sample", "4", "--seed", seed) == drawn


@pytest.mark.parametrize(
    ("status", "wanted"),
    [
        (None, [["a running", "b running"], [], ["a ok"], ["b unresolved"], []]),
        ("running", [["a running", "b running"], [], ["a ok"], ["b unresolved"], []]),
        ("unresolved", [[], [], [], ["b unresolved"], []]),
    ],
)
def test_following_tells_each_change_once(log, status, wanted):
    add(log, "old", status="ok")
    alive, told = {"a", "b"}, []
    log.store.running.includes = alive.__contains__
    follower = listing.Follower(log.store, Selection(status=status), with_past=False)
    for change in (
        lambda: [add(log, call, started=True) for call in "ab"],
        list,
        lambda: add(log, "a", "outcome", status="ok"),
        alive.clear,
        list,
    ):
        change()
        told.append([f"{call.id} {call.status}" for call in follower.news()])
    assert told == wanted


def test_following_waits_for_a_first_call(site):
    following = site.start("audit", "list", "--follow", "--status", "invalid_input", "--limit", "1")
    assert "no log yet" in following.stdout.readline()
    site.twogate("call", stdin='{"name": "no_such_tool", "arguments": {}}\n')
    assert "no_such_tool" in following.communicate(timeout=60)[0]


def test_the_story_tells_erased_from_missing(site, log):
    approved_call(log)
    told = " ".join(site.twogate("audit", "show", "retry").stdout.split())
    for fact in (
        *("agent claude", "subagent Explore a7", "rules refunds", "policy p1", "labels private"),
        *("rita (oidc:idp, http)", "took 3 min 20 s", "added: a\\x1b.txt", "secrets were masked"),
    ):
        assert fact in told
    with log.appending() as appender:
        appender.transaction.run("DELETE FROM payloads WHERE seq >= 2")
        appender.append("erasure", {"erased": [[2, 2]]})
    told = site.twogate("audit", "show", "retry").stdout
    assert told.index("(record 2)") < told.index("erased by record 4") < told.index("(record 3)")
    assert told.index("(record 3)") < told.index("missing, and no record erased it")


def test_the_story_names_the_subagent_that_a_hook_reports(site):
    who = {"agent_type": "Explore", "agent_id": "a7", "tool_use_id": "c1"}
    hook(site, "claude", before(site, "claude", "Read", {"file_path": "a.txt"}, **who))
    for pid in gateway_pids(site):
        os.kill(pid, signal.SIGTERM)
    assert "subagent   Explore a7" in site.twogate("audit", "show", "c1").stdout
