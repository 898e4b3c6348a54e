import csv
import io
import json
import os
import pty
import subprocess
import time
import tracemalloc
from contextlib import closing, suppress
from dataclasses import replace
from itertools import product

import apsw
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from msgspec import structs
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from support import warm
from support.harness import TWOGATE, needs
from support.state import (
    REVIEWER,
    admit,
    attempt,
    finish,
    records,
    refuse,
    request,
    result,
    store,
)
from twogate.approvals.answers import Approvals
from twogate.model import Blocked, Isolation, Status
from twogate.stages import Handover
from twogate.state import State
from twogate_audit.export import formats, ocsf, tables
from twogate_audit.log.log import Log
from twogate_audit.log.records import timestamp
from twogate_audit.read.approvals import list_approvals
from twogate_audit.read.selection import Selection

pytestmark = pytest.mark.anyio
ODD = '=HYPERLINK("x")\r\n\u202e注文\udc80'


@pytest.fixture
async def state(private_state):
    """Seven calls, of which `retry` is released by the answer that `asked` got."""
    with closing(State.open(private_state)) as state:
        one = attempt("ok", arguments={"n": float("nan"), "note": "café"})
        await state.record_event("tools_offered", one.call.caller, one.workspace, {})
        await admit(state, one)
        await finish(state, one, result(exit_code=-9))
        denied = attempt("denied", "deny", tool=ODD, session="00123")
        await refuse(state, denied, result(Status.PERMISSION_DENIED))
        await admit(state, one := attempt("boxed"))
        isolation = Isolation("offline", True, True, (Blocked("network", "host:1", "proxy"),))
        await finish(state, one, result(Status.SANDBOX_DENIED, isolation=isolation))
        await Approvals(state).answer(
            await request(state, attempt("asked", "ask")), True, REVIEWER, "fine"
        )
        await admit(state, one := attempt("retry", "ask"))
        await finish(state, one, result())
        own = await request(state, attempt("own", "ask", {"order": "B"}))
        await Approvals(state).answer(own, True, replace(REVIEWER, id="ann"), None)
        one = structs.replace(
            attempt("prompted", "ask"), handover=Handover(wrapped=False, prompted=True)
        )
        await admit(state, one)
        await finish(state, one, result())
        yield state


def run(*words):
    return warm.run([*TWOGATE, "audit", "export", *map(str, words)], capture_output=True)


def exported(*words):
    done = run(*words)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def objects(data):
    return [json.loads(line, parse_constant=pytest.fail) for line in data.splitlines()]


def table(*words):
    data = exported("--format", "csv", *words)
    assert data.startswith(b"\xef\xbb\xbf")
    rows = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    return {row["call_id"]: row for row in rows}


def lines(**options):
    with store() as opened:
        return objects(b"".join(formats.Export(opened, **options).records()))


def tamper(folder, sql):
    with closing(apsw.Connection(str(folder / "log.sqlite"))) as database, database:
        triggers = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        for (name,) in database.execute(triggers).fetchall():
            database.execute(f"DROP TRIGGER {name}")
        database.execute(sql)


def grow(folder, count, size=10):
    with closing(Log.open(folder)) as log, log.appending() as appender:
        for _ in range(count):
            appender.append("event", {"event": "note"}, {"data": "x " * size})


async def test_a_line_is_a_record_and_payloads_come_only_when_asked(state):
    assert objects(exported()) == records()
    full = objects(exported("--payloads"))
    assert full[1]["payload_data"]["arguments"] == {"n": "NaN", "note": "café"}
    assert [{k: v for k, v in one.items() if k != "payload_data"} for one in full] == records()


async def test_filters_select_whole_calls_and_a_period_selects_records(state):
    held = records()
    session = [one for one in held if one["session_id"] == "s1"]
    assert objects(exported("--session", "s1")) == session
    assert session[0]["type"] == "event"
    chosen = objects(exported("--decision", "ask", "--status", "ok", "--approver", "rita"))
    assert [(one["call_id"], one["type"]) for one in chosen] == [
        ("asked", "approval"),
        ("retry", "decision"),
        ("retry", "outcome"),
    ]
    since, until = held[2]["time"], held[7]["time"]
    within = [one for one in held if since <= one["time"] < until]
    assert lines(selection=Selection(since, until)) == within
    assert lines(selection=Selection(principal="nobody")) == []


async def test_a_period_is_exact_where_the_clock_was_set_back(state, monkeypatch):
    for call, moment in [("a", 4e9), ("b", 4e9 + 7200), ("c", 4e9 + 60)]:
        monkeypatch.setattr(time, "time", lambda moment=moment: moment)
        await request(state, attempt(call, "ask", {"order": call}))
    period = Selection(timestamp(4e9), timestamp(4e9 + 3600))
    assert [one["call_id"] for one in lines(selection=period)] == ["a", "c"]
    with store() as opened:
        assert [row["call_id"] for _, row in list_approvals(opened, period)] == ["a", "c"]


async def test_an_erased_payload_is_marked_and_a_lost_one_fails(state, private_state, tmp_path):
    tamper(private_state, "DELETE FROM payloads WHERE seq = 1")
    kept = tmp_path / "kept"
    kept.write_text("earlier")
    for form in ("jsonl", "csv", "ocsf"):
        done = run("--format", form, "--payloads", "--output", kept, "--force")
        assert (done.returncode, b"record 1 has lost its payload" in done.stderr) == (1, True)
    assert (os.listdir(tmp_path), kept.read_text()) == (["kept"], "earlier")

    await state.write(lambda log: log.append("erasure", {"erased": [[1, 1]]}, None))
    line = lines(payloads=True)[1]
    assert line["payload_erased"] is True
    assert "payload_data" not in line
    assert table("--payloads")["ok"].items() >= {"arguments": "", "erased": "yes"}.items()


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("UPDATE payloads SET body = x'7b7d' WHERE seq = 2", b"record 2 has a payload that"),
        ("DELETE FROM records WHERE seq = 2", b"record 2 is missing"),
    ],
)
async def test_damage_stops_an_export(state, private_state, sql, cause):
    tamper(private_state, sql)
    done = run("--payloads")
    assert (done.returncode, cause in done.stderr) == (1, True)


async def test_a_row_tells_who_did_what_and_how_it_ended(state):
    rows = table("--payloads")
    assert list(rows) == ["ok", "denied", "boxed", "asked", "retry", "own", "prompted"]
    expected = {
        "ok": {"principal": "ann", "exit_code": "-9", "arguments": '{"n": "NaN", "note": "café"}'},
        "denied": {"tool": '\'=HYPERLINK("x")\\r\\n\\u202e注文\\udc80', "session_id": "'00123"},
        "boxed": {"decision": "allow", "status": "sandbox_denied", "blocked": "network"},
        "retry": {"rules": "orders", "answer": "approved", "approver": "rita", "inferred": "no"},
        "prompted": {"approver": "ann", "inferred": "yes"},
    }
    assert {call: {key: rows[call][key] for key in expected[call]} for call in expected} == expected
    assert "café".encode() not in exported("--format", "csv")


async def test_approvals_say_who_answered_and_how(state, monkeypatch):
    refused = await request(state, attempt("refused", "ask", {"order": "C"}))
    await Approvals(state).answer(refused, False, replace(REVIEWER, id="ann"), "no")
    await request(state, attempt("open", "ask", {"order": "D"}))
    rows = table("--rows", "approvals", "--payloads")
    keys = ("answer", "approver", "self_approved", "inferred", "uses", "reason")
    assert {call: tuple(map(row.get, keys)) for call, row in rows.items()} == {
        "asked": ("approved", "rita", "no", "no", "1", "fine"),
        "own": ("approved", "ann", "yes", "no", "0", ""),
        "prompted": ("approved", "ann", "no", "yes", "1", ""),
        "refused": ("denied", "ann", "no", "no", "0", "no"),
        "open": ("pending", "", "no", "no", "0", ""),
    }
    assert list(table("--rows", "approvals", "--approver", "rita")) == ["asked"]

    later = time.time() + 30
    monkeypatch.setattr(time, "time", lambda: later)
    await request(state, attempt("late", "ask", {"order": "E"}), expires=1)
    slow = await request(state, attempt("slow", "ask", {"order": "F"}), expires=600)
    later += 90
    await Approvals(state).answer(slow, True, REVIEWER, None)
    with store() as opened:
        found = list_approvals(opened, Selection(since=records()[-2]["time"]))
        assert [(row["answer"], row["waited"]) for _, row in found] == [
            ("expired", None),
            ("approved", 90),
        ]


@pytest.mark.parametrize(
    "value",
    [
        *("=1+1", "+a", "-a", "@SUM(A1)", "  =a", "\u00a0=a"),
        *("\u3000\uff1da", "\uff0ba", "\uff0da", "\uff20a", "\ufe66a"),
        *("007", "1e5", "12345678901234567890", "1-2", "3/4", "MAR1", "Sept 2", "1 pm", "12:30"),
        *(
            "(5)",
            "$5",
            "5%",
            ".5",
            "\uff11\uff12",
            "2026-03-01",
            "2026年3月1日",
            "TRUE",
            "#N/A",
            "'a",
        ),
    ],
)
def test_what_a_spreadsheet_would_evaluate_is_marked_as_text(value):
    assert tables.cell_text(value) == "'" + value


@pytest.mark.parametrize(
    "value", ["", "ok", "call_12", "a-1", "1a2e", "注文", "a; b", "2026-03-01T10:00:00.000Z"]
)
def test_plain_text_is_left_alone(value):
    assert tables.cell_text(value) == value


def test_a_semicolon_or_a_control_character_starts_no_formula():
    assert tables.cell_text('a;=1; "\uff0bb') == "a;'=1;' \"\uff0bb"
    assert tables.cell_text("\t=1\x00\x1b\u2066") == "\\t=1\\x00\\x1b\\u2066"


@pytest.mark.parametrize("unit", ["x", "😀", "\x00", "=", ";="])
def test_a_cell_fits_excel(unit):
    cell = tables.cell_text(unit * 40_000)
    assert 32_760 < len(cell.encode("utf-16-le")) // 2 <= 32_767
    assert cell.endswith("(cut short)")
    assert tables.cell_text("x" * 32_767) == "x" * 32_767


@given(st.text(st.characters() | st.sampled_from('=+-@;" \t\r\n\ud800')))
def test_no_text_gives_a_formula(value):
    cell = tables.cell_text(value)
    assert cell.encode().splitlines() in ([], [cell.encode()])
    assert not any(part.lstrip().startswith(tuple("=+-@")) for part in cell.split(";"))


@pytest.fixture(scope="module")
def schema():
    embedded = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.8.0"))
    return Draft202012Validator(embedded.get_class_schema("api_activity", ["security_control"]))


async def test_ocsf_keeps_the_two_denials_apart(state, schema):
    events = objects(exported("--format", "ocsf", "--payloads"))
    for event in events:
        schema.validate(event)
    keys = ("action_id", "disposition_id", "status_id")
    assert [(*map(event.get, keys), event["unmapped"].get("denied_by")) for event in events] == [
        (1, 1, 1, None),
        (2, 26, 2, "permission"),
        (2, 2, 2, "sandbox"),
        (99, 14, 0, None),
        (1, 8, 1, None),
        (99, 14, 0, None),
        (1, 8, 1, None),
    ]
    assert events[0]["api"]["request"]["data"]["note"] == "café"
    assert not schema.is_valid({**events[0], "disposition_id": 1234})


@needs("bwrap")
@pytest.mark.slow
def test_a_real_gateway_s_calls_export_before_and_after_an_erasure(site, schema):
    session = {"session_id": "s"}
    site.sh("echo private", **session)
    site.sh('echo x > "$OUT/data.txt"', **session)
    site.call("no_such_tool", session)
    site.policy("package twogate.test\n\ndeny := true\n")
    site.sh("echo again", **session)
    site.stop()
    statuses = ["ok", "sandbox_denied", "invalid_input", "permission_denied"]
    events = objects(exported("--format", "ocsf", "--payloads"))
    for event in events:
        schema.validate(event)
    assert [event["status_code"] for event in events] == statuses
    rows = list(table("--payloads", "--workspace", site.ws).values())
    assert [row["status"] for row in rows] == statuses
    assert (rows[0]["arguments"], rows[0]["enforced"]) == ('{"command": "echo private"}', "yes")

    assert site.twogate("audit", "erase", "--session", "s", "--yes").returncode == 0
    assert b"echo private" not in exported("--payloads")
    assert [row["erased"] for row in table("--payloads").values()] == ["yes"] * 4


async def test_ocsf_is_valid_for_every_status_and_decision(state, schema):
    attributes = get_ocsf_schema(version="1.8.0")["classes"]["api_activity"]["attributes"]
    with store() as opened:
        call = next(formats.Export(opened).calls())
    statuses = [*map(str, Status), "running", "not_started"]
    ways = [(True, "enforce"), (False, "enforce"), (True, "observe")]
    for status, decision, (started, mode) in product(
        statuses, ("allow", "ask", "deny", None), ways
    ):
        varied = {"status": status, "decision": decision, "started": started, "mode": mode}
        event = ocsf.event(call | varied | ({} if decision else {"policy": None, "ended": None}))
        schema.validate(event)
        assert event["type_uid"] == event["class_uid"] * 100 + event["activity_id"] == 600399
        for name in ("action", "disposition", "status", "severity"):
            caption = attributes[f"{name}_id"]["enum"][str(event[f"{name}_id"])]["caption"]
            assert caption in (event[name], "Other")
        assert started or event["action"] != "Allowed"


async def test_a_file_is_private_and_is_replaced_only_when_asked(state, private_state, tmp_path):
    file = tmp_path / "log.jsonl"
    assert exported("--output", file) == b""
    assert (objects(file.read_bytes()), file.stat().st_mode & 0o777) == (records(), 0o600)
    for words, cause in [
        (["--output", file, "--format", "csv"], b"--force"),
        (["--output", tmp_path, "--force"], b"not a regular file"),
        (["--output", tmp_path / "no" / "file"], b"No such file"),
        (["--output", private_state / "log.sqlite", "--force"], b"state folder"),
        (["--rows", "approvals"], b"--format csv"),
    ]:
        done = run(*words)
        assert (done.returncode, cause in done.stderr) == (2, True)
    assert objects(file.read_bytes()) == records()
    exported("--output", file, "--format", "csv", "--force")
    assert file.read_bytes() == exported("--format", "csv")


def test_exporting_makes_no_log(private_state):
    done = run()
    assert (done.returncode, b"there is no log" in done.stderr) == (2, True)
    assert not private_state.exists()


def test_a_closed_pipe_ends_quietly(private_state):
    grow(private_state, 3000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*TWOGATE, "audit", "export"], **pipes) as process:
        assert json.loads(process.stdout.readline())["seq"] == 0
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


async def test_a_terminal_gets_a_bar_that_stays_out_of_the_export(state):
    ours, theirs = pty.openpty()
    command, env = [*TWOGATE, "audit", "export"], os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=env)
    os.close(theirs)
    drawn = b""
    with suppress(OSError), open(ours, "rb", 0) as terminal:
        while chunk := terminal.read(4096):
            drawn += chunk
    assert (b"100%" in drawn, objects(done.stdout)) == (True, records())


def test_large_payloads_do_not_pile_up(private_state):
    grow(private_state, 100, size=100_000)
    with store() as opened:
        tracemalloc.start()
        total = sum(map(len, formats.Export(opened, payloads=True).records()))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 4_000_000 < 20_000_000 < total
