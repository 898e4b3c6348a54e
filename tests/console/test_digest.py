"""The digest, against what the queries behind `audit list` find by reading the whole log."""

import gc
import threading
import tracemalloc
from collections import Counter
from contextlib import closing, contextmanager
from datetime import datetime
from random import Random

import apsw
import pytest

from support.histories import History
from twogate.console.digest import Digest, Progress, counts, stretches
from twogate_audit.errors import StorageError
from twogate_audit.log.log import Log
from twogate_audit.log.records import label, timestamp
from twogate_audit.read import query
from twogate_audit.read.selection import Selection

ODD = "odd\u202e\n" + "x" * 300


@pytest.fixture
def log(tmp_path):
    with closing(Log.open(tmp_path / "log")) as log:
        yield log


def digest_of(history):
    return Digest(history.log.store.reading, history.running.__contains__)


def listed(history, selection=None):
    return list(query.calls(history.log.store, history.running.__contains__, selection=selection))


@pytest.mark.parametrize("seed", [1, 2])
def test_it_agrees_with_the_listing_as_the_log_grows(log, seed):
    random = Random(seed)
    history = History(log, random, rules=("reads", "writes", ODD))
    history.now -= 2 * 86400
    digest = digest_of(history)
    for size in (0, 1, 2, 3, 300, 1, 1, 5, 0, 400, 2, 0):
        history.write(size, seconds_apart=200)
        if not size:  # their gateway died, and left no record
            history.running.clear()
        assert digest.catch_up(None).complete
        calls = listed(history)
        for since in ("", timestamp(history.now)[:10], timestamp(history.now - 7200)[:13]):
            within = [call for call in calls if call["time"] >= since]
            found = digest.counts(since)
            assert found.statuses == Counter(call["status"] for call in within)
            assert found.statuses == sum(digest.statuses(since).values(), Counter())
            assert found.stops == Counter(
                (call["rules"][0], call["status"])
                for call in within
                if call["status"] in ("permission_denied", "approval_pending")
            )
            assert found.blocks == Counter(
                (resource, "workspace") for call in within for resource in call["blocked"]
            )
        for rule, matches in digest.rules().items():
            decided = [call for call in calls if rule in call["rules"]]
            assert matches.decisions == Counter(call["decision"] for call in decided)
            assert matches.last == decided[-1]["time"]
        assert_sessions(digest, calls)
    assert len(digest.counts().statuses) >= 7
    assert digest.rules().keys() == {"reads", "writes", label(ODD)}


def assert_sessions(digest, calls):
    paged, expected = [], {}
    while page := digest.sessions(7, paged[-1].last_seq if paged else None):
        paged += page
    for call in sorted(calls, key=lambda call: -call["last_seq"]):
        expected.setdefault((call["principal"], call["session_id"]), []).append(call["status"])
    assert [(one.principal, one.session_id) for one in paged] == list(expected)
    for one, statuses in zip(paged, expected.values(), strict=True):
        assert one.calls == len(statuses)
        assert one.statuses == {status: statuses.count(status) for status in one.statuses}


def test_stretches_hold_every_match_and_little_else(log, monkeypatch):
    monkeypatch.setattr(stretches, "BLOCK", 500)
    tools = ("read_file",) * 100 + (ODD, *(f"made-up-{n}" for n in range(200)))
    history = History(log, Random(3), tools=tools, rules=("reads", "writes"))
    digest = digest_of(history)
    history.write(2500, seconds_apart=1)
    digest.catch_up(None)
    history.write(30)  # not counted yet
    middle = next(call for call in listed(history)[600:] if call["tool"] != "read_file")
    rare = [
        Selection(tool=ODD),
        Selection(tool=label(ODD)),
        Selection(tool=middle["tool"], principal=middle["principal"], since=middle["time"]),
        Selection(status="running"),
        Selection(status="unresolved"),
        Selection(approver="reviewer-2", status="approval_pending"),
        Selection(session_id="session-3", decision="deny"),
    ]
    common = [Selection(), Selection(rule="reads", until=middle["time"]), Selection(status="ok")]
    for selection in rare + common:
        runs = list(digest.stretches(selection))
        assert runs[::-1] == list(digest.stretches(selection, newest_first=False))
        covered = [seq for run in runs[::-1] for seq in run]
        assert covered == sorted(set(covered))
        matches = {call["seq"] for call in listed(history, selection)}
        assert matches
        assert matches <= set(covered)
        assert selection in common or len(covered) < 300
        between = digest.stretches(selection, 700, 1700)
        assert {seq for run in between for seq in run} & matches == matches & {*range(701, 1700)}
    pending = listed(history, Selection(status="approval_pending"))[0]
    for behind in (0, 200):
        history.write(behind)
        status = f"status-{behind}"
        with log.appending() as appender:
            appender.append("outcome", pending | {"status": status})
        assert any(pending["seq"] in run for run in digest.stretches(Selection(status=status)))
    digest.catch_up(None)
    assert not list(digest.stretches(Selection(decision="deny", status="ok")))


def test_waits_are_measured_from_request_to_answer(log):
    history = History(log, Random(4))
    history.write(600, seconds_apart=20)
    (digest := digest_of(history)).catch_up(None)
    with log.store.reading() as transaction:
        steps = query.select(transaction, "approval IS NOT NULL")
    when = {(one["approval_id"], one["approval"]): one["time"] for one in steps}
    waits = [
        (datetime.fromisoformat(moment) - datetime.fromisoformat(when[approval, "requested"]))
        for (approval, step), moment in when.items()
        if step in ("approved", "denied")
    ]
    waits, found = [wait.total_seconds() for wait in waits], digest.counts()
    kinds = Counter(step for _, step in when)
    assert found.approvals == {step: kinds[step] for step in ("requested", "approved", "denied")}
    assert (found.waited, found.longest_wait) == (pytest.approx(sum(waits)), max(waits))
    assert found.waits[1] == sum(10 <= wait < 60 for wait in waits) > 0


def test_made_up_names_cost_little_memory(log, monkeypatch):
    monkeypatch.setattr(counts, "MOST_NAMES", 20)
    names = [f"{n:0200}" for n in range(5000)]
    history = History(log, Random(5), tools=names, rules=names, sessions=10**9)
    history.write(3000)
    digest = digest_of(history)
    tracemalloc.start()
    digest.catch_up(None)
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert digest.session_count() > 1400
    assert kept < 300 * digest.session_count()  # each has 400 bytes of names
    assert sum(one.decisions.total() for one in digest.rules().values()) == len(listed(history))
    assert len(digest.rules()) <= 21


def test_it_reads_only_when_asked_and_says_when_it_is_behind(log):
    history, gate, failures, opened = History(log, Random(6)), threading.Event(), [1], []

    @contextmanager
    def reading():
        opened.append(threading.current_thread())
        gate.wait()
        if failures and failures.pop():
            raise StorageError("the disk is away")
        with log.store.reading() as transaction:
            yield transaction

    history.write(300)
    digest = Digest(reading, history.running.__contains__)
    assert not opened
    assert not digest.catch_up(0).complete
    threading.Timer(0.05, gate.set).start()
    digest.catch_up(None)
    assert not failures
    assert digest.catch_up(None) == Progress(300, 300)
    assert threading.current_thread() not in opened
    failures.append(1)
    assert digest.catch_up(None).fault == "the disk is away"


def test_a_call_that_ends_while_it_is_counted_is_not_lost(log):
    names = {"id": "1", "call_id": "1", "principal": "p", "session_id": "s", "decision": "allow"}
    names |= {"workspace": "/project", "tool": "read_file"}

    def ends_just_now(_):
        with log.appending() as appender:
            appender.append("outcome", names | {"status": "ok"})
        return False

    with log.appending() as appender:
        appender.append("decision", names | {"started": True})
    (digest := Digest(log.store.reading, ends_just_now)).catch_up(None)
    assert digest.counts().statuses == {"ok": 1}


@pytest.mark.parametrize("body", [b"nonsense", b'{"seq":200}', b'{"seq":200,"time":"soon"}'])
def test_counting_stops_at_a_damaged_record(log, body):
    history = History(log, Random(7))
    history.write(300)
    with closing(apsw.Connection(str(log.folder.database))) as db:
        db.execute("DROP TRIGGER records_update")
        db.execute("UPDATE records SET body = ? WHERE seq = 200", (body,))
    digest = digest_of(history)
    progress, counted = digest.catch_up(None), digest.counts()
    assert not progress.complete
    assert "record" in progress.fault
    assert (digest.catch_up(None), digest.counts()) == (progress, counted)
    assert 200 in next(digest.stretches(Selection(tool="other")))
