"""The summary, against what `audit list` finds by reading the records."""

import asyncio
import subprocess
import sys
import tracemalloc
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime
from random import Random

import pytest

from support.histories import History
from support.postgres import only_postgres, only_sqlite
from twogate.state import State
from twogate_audit.errors import IntegrityError, StorageError
from twogate_audit.log.log import Log
from twogate_audit.log.record_types import Record
from twogate_audit.log.records import label, timestamp
from twogate_audit.read import lookup
from twogate_audit.read.approvals import list_approvals, pending_approvals
from twogate_audit.read.listing import list_calls
from twogate_audit.read.selection import Selection
from twogate_audit.report.facts import gather
from twogate_audit.stores.store import SUMMARY_TABLES
from twogate_audit.summary import changes, reader, tables
from twogate_audit.summary.changes import NO_RULE
from twogate_audit.summary.reader import SummaryReader
from twogate_audit.verify import examine

ODD = "odd\u202e\n" + "x" * 300
NAMES = {"id": "1", "call_id": "1", "principal": "p", "session_id": "s", "decision": "allow"}
NAMES |= {"workspace": "/project", "tool": "read_file"}


@pytest.fixture
def log(place):
    with closing(Log.open(place)) as log:
        yield log


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (changes, reader, tables):
        monkeypatch.setattr(module, "BLOCK", 200)


def reader_of(history):
    return SummaryReader(history.log.store)


def listed(history, selection=None, **paging):
    return list(list_calls(history.log.store, selection, **paging))


def rows(log):
    with log.store.reading() as transaction:
        return [sorted(transaction.rows(f"SELECT * FROM {table}")) for table in SUMMARY_TABLES]


def watermark(log):
    with log.store.reading() as transaction:
        return tables.watermark(transaction)


def change(log, sql):
    with log.store.writing() as transaction:
        transaction.run(sql)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("seed", [1, 2])
def test_it_agrees_with_the_listing_as_the_log_grows(log, place, seed):
    random = Random(seed)
    history = History(log, random, rules=("reads", "writes", ODD))
    history.now -= 2 * 86400
    summaries = reader_of(history)
    for size in (0, 1, 2, 3, 300, 1, 1, 5, 0, 400, 2, 0):
        if random.random() < 0.6:  # otherwise the reader has more to add by itself
            tables.update(log.store)
        history.write(size, seconds_apart=200)
        if not size:  # their gateway died, and left no record
            history.running.clear()
        calls = listed(history)
        with summaries.snapshot() as summary:
            assert (summary.fault, summary.covered) == (None, summary.log_size)
            for since in ("", timestamp(history.now)[:10], timestamp(history.now - 7200)[:13]):
                assert_counts(summary, since, [call for call in calls if call.time >= since])
            by_rule, statuses = summary.calls_by_rule(), summary.counts().statuses
            for rule, decisions in by_rule.items():
                decided = [call for call in calls if rule in call.rules]
                assert decisions == Counter(call.decision for call in decided)
                last = next(summary.calls(Selection(rule=rule), newest_first=True))
                assert last.time == decided[-1].time
            assert_sessions(summary, calls)
    assert len(statuses) >= 7
    assert by_rule.keys() == {"reads", "writes", label(ODD)}
    tables.update(log.store)
    assert examine(place).fault is None
    in_batches = rows(log)
    tables.rebuild(log.store)
    assert rows(log) == in_batches


def assert_counts(summary, since, calls):
    found = summary.counts(since)
    assert found.statuses == Counter(call.status for call in calls)
    assert found.statuses == sum(summary.statuses_by_period(since).values(), Counter())
    assert found.stops == Counter(
        (call.rules[0], call.status)
        for call in calls
        if call.status in ("permission_denied", "approval_pending")
    )
    assert found.blocks == Counter((kind, "workspace") for call in calls for kind in call.blocked)


def assert_sessions(summary, calls):
    paged, expected = [], {}
    while page := summary.sessions(7, paged[-1].last_seq if paged else None):
        paged += page
    for call in sorted(calls, key=lambda call: -call.records[-1].seq):
        expected.setdefault((call.first.principal, call.first.session_id), []).append(call)
    assert [(one.principal, one.id) for one in paged] == list(expected)
    assert summary.session_count() == len(paged)
    for one, own in zip(paged, expected.values(), strict=True):
        assert summary.session_statuses(one.key) == Counter(call.status for call in own)
        assert summary.session_calls(one.key) == sorted(call.seq for call in own)
        lost = sorted(call.seq for call in own if call.status == "unresolved")
        assert summary.session_calls(one.key, "unresolved") == lost


@pytest.mark.usefixtures("small_blocks")
def test_a_filter_finds_every_match_and_reads_no_other_call(log, monkeypatch):
    tools = ("read_file",) * 100 + (ODD, *(f"made-up-{n}" for n in range(200)))
    history = History(log, Random(3), tools=tools, rules=("reads", "writes"))
    history.write(2500, seconds_apart=1)
    tables.update(log.store)
    history.write(30)  # past the watermark
    middle = next(call for call in listed(history)[600:] if call.first.tool != "read_file")
    rare = [
        Selection(tool=ODD),
        Selection(tool=label(ODD)),
        Selection(tool=middle.first.tool, principal=middle.first.principal, since=middle.time),
        Selection(status="running"),
        Selection(status="unresolved"),
        Selection(approver="reviewer-2", status="approval_pending"),
        Selection(session_id="session-3", decision="deny"),
    ]
    common = [Selection(), Selection(rule="reads", until=middle.time), Selection(status="ok")]
    read, call_at = [], reader.Summary.call_at
    monkeypatch.setattr(
        reader.Summary, "call_at", lambda s, seq: read.append(seq) or call_at(s, seq)
    )

    def found(selection, **paging):
        read.clear()
        with reader_of(history).snapshot() as summary:
            return [call.to_json() for call in summary.calls(selection, **paging)]

    for selection in rare + common:
        matches = [call.to_json() for call in listed(history, selection)]
        assert matches
        assert found(selection) == matches
        assert read == [call["seq"] for call in matches]
        assert found(selection, newest_first=True) == matches[::-1]
        between = [call for call in matches if 700 < call["seq"] < 1700]
        assert found(selection, after=700, before=1700) == between
    pending = listed(history, Selection(status="approval_pending"))[0].to_json()
    for behind in (0, 200):
        history.write(behind)
        status = f"status-{behind}"
        with log.appending() as appender:
            appender.append("outcome", pending | {"status": status})
        assert [call["seq"] for call in found(Selection(status=status))] == [pending["seq"]]
    assert (found(Selection(decision="deny", status="ok")), read) == ([], [])


def test_waits_are_measured_from_request_to_answer(log):
    history = History(log, Random(4))
    history.write(400, seconds_apart=20)
    tables.update(log.store)
    history.write(200, seconds_apart=20)
    with reader_of(history).snapshot() as summary:
        steps = lookup.select(summary.transaction, Record, "approval IS NOT NULL")
        found = summary.counts()
    when = {(one.approval_id, one.approval): one.time for one in steps}
    waits = [
        (datetime.fromisoformat(moment) - datetime.fromisoformat(when[approval, "requested"]))
        for (approval, step), moment in when.items()
        if step in ("approved", "denied")
    ]
    waits = [wait.total_seconds() for wait in waits]
    kinds = Counter(step for _, step in when)
    assert found.approvals == {step: kinds[step] for step in ("requested", "approved", "denied")}
    assert (found.waited, found.longest_wait) == (pytest.approx(sum(waits)), max(waits))
    assert found.waits[1] == sum(10 <= wait < 60 for wait in waits) > 0


def test_the_index_finds_just_the_approvals_that_are_pending(log):
    def add(kind, name, step, expires="9999"):
        fields = {"approval_id": name, "approval": step, "expires": expires, "binding": name}
        with log.appending() as appender:
            return appender.append(kind, NAMES | fields | {"id": name, "approver": "r"}, {})["seq"]

    add("decision", "lapsed", "requested", "2000")
    erased = add("decision", "erased", "requested")
    for step in ("waiting", "approved", "denied", "withdrawn", "superseded"):
        add("decision", step, "requested")
        add({"waiting": "decision", "superseded": "event"}.get(step, "approval"), step, step)
    change(log, f"DELETE FROM payloads WHERE seq = {erased}")
    pending = [one.id for one, _ in list_approvals(log.store) if one.status == "pending"]
    with log.store.reading() as transaction:
        assert [one.id for one in pending_approvals(transaction)] == pending == ["waiting"]


@only_sqlite
def test_neither_the_report_nor_the_console_blames_a_rule_that_allowed_the_call(log):
    with log.appending() as appender:
        appender.append("decision", NAMES | {"started": True, "rules": ["reads"]})
        appender.append("outcome", NAMES | {"status": "permission_denied", "by": "agent"})
        denied = {"id": "2", "decision": "deny", "status": "permission_denied", "rules": ["no"]}
        appender.append("decision", NAMES | denied)
    with SummaryReader(log.store).snapshot() as summary:
        assert {rule for rule, _ in summary.counts().stops} == {"no", NO_RULE}
    facts = gather(log.store, Selection(), None)
    assert facts.rankings["rule"].counts == {"no": 1}
    assert [list(row["rules"]) for row in facts.calls["permission"].rows] == [[], ["no"]]


def with_peak(work):
    """The lower of two, since other threads count too, and so do Python's own growing tables."""
    peaks = []
    for _ in range(2):
        tracemalloc.start()
        result = work()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return result, min(peaks)


@only_sqlite
@pytest.mark.usefixtures("small_blocks")
def test_made_up_names_cost_little_memory(log, place, monkeypatch):
    monkeypatch.setattr(reader, "MOST_NAMES", 20)
    names = [f"{n:0200}" for n in range(5000)]
    history, peaks = History(log, Random(5), tools=names, rules=names, sessions=10**9), []
    for size in (600, 2400):
        history.write(size)
        tables.update(log.store)
        fault, peak = with_peak(lambda: examine(place).fault)
        assert fault is None
        peaks.append(peak)
    assert peaks[1] < 1.2 * peaks[0]

    def count():
        with reader_of(history).snapshot() as summary:
            return summary.session_count(), summary.calls_by_rule()

    (sessions, by_rule), peak = with_peak(count)
    assert sessions > 1400
    assert peak < 300 * sessions  # each has 400 bytes of names
    assert sum(one.total() for one in by_rule.values()) == len(listed(history))
    assert len(by_rule) <= 21


def test_a_call_that_ends_while_it_is_counted_is_not_lost(log):
    def ends_just_now(_):
        with log.appending() as appender:
            appender.append("outcome", NAMES | {"status": "ok"})
        return False

    with log.appending() as appender:
        appender.append("decision", NAMES | {"started": True})
    log.store.running.includes = ends_just_now
    with SummaryReader(log.store).snapshot() as summary:
        assert summary.counts().statuses == {"ok": 1}


@only_sqlite
@pytest.mark.parametrize("body", [b"nonsense", b'{"seq":200}', b'{"v":1,"seq":200,"time":"soon"}'])
def test_counting_stops_at_a_damaged_record(log, body):
    history = History(log, Random(7))
    history.write(100)
    tables.update(log.store)
    history.write(200)
    newest = listed(history, newest_first=True)[0]
    change(
        log,
        f"DROP TRIGGER records_update; UPDATE records SET body = x'{body.hex()}' WHERE seq = 200",
    )
    before = rows(log)
    with pytest.raises(IntegrityError, match="record 200"):
        tables.update(log.store)
    assert rows(log) == before
    with reader_of(history).snapshot() as summary:
        assert "record 200" in summary.fault
        assert (summary.covered, summary.log_size) == (100, 300)
        assert summary.counts().statuses
        assert next(summary.calls(Selection(tool="read_file"), newest_first=True)).id == newest.id
        with (
            pytest.raises(IntegrityError, match="record 200")
            if b"soon" not in body
            else nullcontext()
        ):
            assert not list(summary.calls(Selection(tool="other")))


@only_sqlite
@pytest.mark.parametrize(
    "damage",
    [
        "DROP TRIGGER records_delete; DELETE FROM records WHERE seq = 1",
        "DROP TRIGGER records_update; UPDATE records SET body = x'00' WHERE seq = 1",
    ],
)
def test_it_still_counts_when_the_record_of_an_open_call_is_lost(log, damage):
    with log.appending() as appender:
        appender.append("decision", NAMES | {"status": "invalid_input"})
        appender.append("decision", NAMES | {"id": "2", "started": True})
    tables.update(log.store)
    change(log, damage)
    with SummaryReader(log.store).snapshot() as summary:
        assert summary.counts().statuses == {"invalid_input": 1, "unresolved": 1}
        assert ("cut short" in (summary.fault or "")) == ("DELETE" in damage)


def test_the_report_counts_an_odd_name_once_though_some_payloads_lack_it(log):
    refused = NAMES | {"tool": label(ODD), "status": "invalid_input"}
    with log.appending() as appender:
        appender.append("decision", refused, {"names": {"tool": ODD}})
        appender.append("decision", refused | {"id": "2"})  # as after an erasure
    facts = gather(log.store, Selection(), None)
    assert facts.rankings["tool"].counts == {label(ODD): 2}


def test_an_inferred_approver_is_spelled_alike_for_the_call_and_the_approval(log):
    asked, names = NAMES | {"principal": label(ODD), "decision": "ask"}, {"principal": ODD}
    answer = {"approval": "approved", "approver": label(ODD), "inferred": True}
    with log.appending() as appender:
        appender.append("decision", asked | {"started": True}, {"names": names})
        appender.append("approval", asked | answer, {"names": names})
    (call,), ((_, row),) = list_calls(log.store), list_approvals(log.store)
    assert call.to_json()["approver"] == row["approver"] == ODD


TAMPERINGS = [
    "UPDATE summary_counts SET amount = amount + 1 WHERE kind = 'stop' AND grain = 0",
    "UPDATE summary_counts SET name = 'fine' WHERE name = 'sandbox_denied' AND grain = 10",
    "UPDATE summary_counts SET amount = amount - 10 WHERE kind = 'records'",
    "UPDATE summary_counts SET amount = amount + 10 WHERE kind = 'records'",
    "UPDATE summary_counts SET amount = -1 WHERE kind = 'records'",
    "DELETE FROM summary_counts WHERE kind = 'records'",
    "DELETE FROM summary_counts WHERE kind = 'block' AND grain = 13",
    "INSERT INTO summary_counts VALUES ('status', 0, '', 'invented', '', 1)",
    "INSERT INTO summary_counts VALUES ('status', 0, '', 'invented', '', 0)",
    "UPDATE summary_bitmaps SET bits = substr(bits, 2) WHERE name = 'permission_denied'",
    "DELETE FROM summary_bitmaps WHERE field = 'approver' AND name = 'reviewer-1'",
    "INSERT INTO summary_bitmaps SELECT 'tool', 'x', block, bits FROM summary_bitmaps LIMIT 1",
    "UPDATE summary_sessions SET last_seq = 0 WHERE last_seq = 299",
    "DELETE FROM summary_sessions WHERE last_seq = 299",
    "INSERT INTO summary_sessions VALUES ('invented', 0)",
    "INSERT INTO summary_counts VALUES ('wait_band', 0, '', 'x', '', 1)",
    "INSERT INTO summary_counts VALUES ('wait', 0, '', 'x', '', 1)",
]


def test_verify_catches_a_row_that_is_changed_missing_or_added(log, place):
    history = History(log, Random(8))
    history.write(300)
    assert not tables.repair(log.store)
    sound = rows(log)
    for sql in TAMPERINGS:
        change(log, sql)
        assert rows(log) != sound, sql
        assert "summary that the console reads does not match" in examine(place).fault, sql
        with reader_of(history).snapshot() as summary:  # it may be wrong, but it does not fail
            summary.counts(), summary.sessions(5), list(summary.calls(Selection(status="ok")))
        assert tables.repair(log.store)
        assert rows(log) == sound
    assert examine(place).fault is None


def test_a_wrong_summary_changes_no_decision_and_state_init_rebuilds_it(site, place):
    if place.database:
        site.configure(state={"database": place.database})
    assert site.call("no_such_tool")["status"] == "invalid_input"
    site.stop()
    place = replace(place, folder=site.state)
    with closing(Log.open(place)) as log:
        assert watermark(log) > 0
        change(log, "UPDATE summary_counts SET amount = 9223372036854775807 WHERE kind = 'status'")
    assert site.call("no_such_tool_either")["status"] == "invalid_input"
    site.stop()
    failed = site.twogate("audit", "verify")
    assert failed.returncode == 1
    assert "rebuild it with `twogate state init`" in " ".join(failed.stdout.split())
    assert "has been rebuilt" in site.twogate("state", "init").stdout
    assert site.twogate("audit", "verify").returncode == 0
    assert "has been rebuilt" not in site.twogate("state", "init").stdout


@pytest.mark.parametrize("table", ["summary_counts", "summary_sessions"])
def test_state_init_makes_a_dropped_table_again(site, place, table):
    if place.database:
        site.configure(state={"database": place.database})
    assert site.call("no_such_tool")["status"] == "invalid_input"
    site.stop()
    place = replace(place, folder=site.state)
    with closing(Log.open(place)) as log:
        sound = rows(log)
        change(log, f"DROP TABLE {table}")
    assert site.twogate("audit", "verify").returncode == 1
    assert site.twogate("state", "init").returncode == 0
    assert site.twogate("audit", "verify").returncode == 0
    with closing(Log.open(place)) as log:
        assert rows(log) == sound


def test_a_gateway_fills_it_when_it_starts(log, place):
    State.open(place).close()
    History(log, Random(9)).write(50)
    with closing(State.open(place)):
        assert watermark(log) == 50


@pytest.mark.anyio
async def test_a_gateway_catches_up_in_batches_between_its_commits(log, place):
    State.open(place).close()
    with closing(State.open(place)) as state:
        History(log, Random(9)).write(1500)  # as if it were being rebuilt
        await state.record_event("noted", None, place.folder, {})
        while watermark(log) < 1501:
            await asyncio.sleep(0.05)
    assert examine(place).fault is None


@pytest.mark.usefixtures("small_blocks")
def test_a_write_that_fails_leaves_it_right_for_fewer_records(log, place, monkeypatch):
    history = History(log, Random(10))
    history.write(500)
    writing, room = log.store.writing, [True]

    @contextmanager
    def until_the_disk_is_full():
        with writing() as transaction:
            yield transaction
            if not room:
                raise StorageError("the disk is full")
            room.pop()

    monkeypatch.setattr(log.store, "writing", until_the_disk_is_full)
    with pytest.raises(StorageError):
        tables.update(log.store)
    assert (watermark(log), examine(place).fault) == (200, None)
    with reader_of(history).snapshot() as summary:
        assert_counts(summary, "", listed(history))
    assert watermark(log) == 200  # reading wrote nothing


UPDATER = """
import pathlib, sys
from twogate_audit.log.place import Place
from twogate_audit.summary import tables
tables.BLOCK, save = 7, tables._save
def save_and_tell(*arguments):
    save(*arguments)
    print(flush=True)
tables._save = save_and_tell
store = Place(pathlib.Path(sys.argv[1]), sys.argv[2] or None).create()
print(flush=True), sys.stdin.read()
tables.update(store)
"""


def test_processes_that_race_or_are_killed_count_each_record_once(log, place):
    History(log, Random(11)).write(1000)
    command = [sys.executable, "-c", UPDATER, place.folder, place.database or ""]
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        killed, *others = [
            stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)
        ]
        for process in (killed, *others):
            process.stdout.readline()
        killed.stdin.close()
        for _ in range(5):
            killed.stdout.readline()
        killed.kill()
        for process in others:
            process.stdin.close()
        assert [process.wait() for process in others] == [0, 0]
    assert (watermark(log), examine(place).fault) == (1000, None)


@only_postgres
def test_a_gateways_role_may_keep_it_up(log, place, postgres):
    History(log, Random(12)).write(100)
    role, url = postgres.role()
    log.store.grant(role)
    with closing(replace(place, database=url).create()) as store:
        tables.rebuild(store)
    assert (watermark(log), examine(place).fault) == (100, None)
