"""`twogate audit erase`, judged by the bytes that are left in the state folder."""

import json
import random
import subprocess
import time
from contextlib import closing

import pytest

from support.harness import ALLOW_ALL, TWOGATE, eventually, needs, output
from support.serving import Service
from twogate import Gateway
from twogate.sessions import erasure as erasing
from twogate.sessions.erasure import Target
from twogate.sessions.snapshots.store import SnapshotStore
from twogate_audit.log import erasures
from twogate_audit.log.log import Log
from twogate_audit.log.records import parse_fields, timestamp
from twogate_audit.read import lookup
from twogate_audit.read.payloads import payload_of

ASKS = ALLOW_ALL + 'ask contains "look first" if input.args.pattern\n'


def on_disk(state):
    """Every byte and name, and what the snapshots hold under their seal."""
    found = [bytes(path) for path in state.rglob("*")]
    found += [path.read_bytes() for path in state.rglob("*") if path.is_file()]
    for file in SnapshotStore.files(state):
        with closing(SnapshotStore(state, file)) as store:
            found += [store.read(each) for (each,) in store.run("SELECT digest FROM contents")]
    return b"\n".join(found).decode("latin-1")


def erase(site, *args):
    done = site.twogate("audit", "erase", "--yes", *args)
    assert done.returncode == 0, done.stderr
    verified = site.twogate("audit", "verify")
    assert verified.returncode == 0, verified.stdout
    return done.stdout


def erasure_records(state):
    with closing(Log.open(state)) as log, log.store.reading() as transaction:
        found = lookup.erasure_records(transaction)
        return [
            (
                parse_fields(one.seq, lookup.body_at(transaction, one.seq)),
                payload_of(transaction, one),
            )
            for one in found
        ]


def send(site, session, call_id, tool, **arguments):
    call = {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
    site.process = site.process or site.start("call")
    print(json.dumps(call | {"session_id": session}), file=site.process.stdin, flush=True)


def sh(site, session, command, call_id=None):
    send(site, session, call_id or f"c{time.time_ns()}", "run_shell_command", command=command)
    return site.receive()


def search(site, session, pattern):
    return site.call("search_codebase", {"session_id": session}, pattern=pattern)


def erase_until_now(site, later):
    """What `later` does is newer than the age."""
    time.sleep(0.005)
    target = Target(before=timestamp(time.time()))
    later()
    with closing(Log.open(site.state)) as log:
        assert erasing.erase(log, target, {"by": "ann"}, None)[1] == []
    assert site.twogate("audit", "verify").returncode == 0


def fill(log, sessions, count, chance):
    with log.appending() as appender:
        for _ in range(count):
            name = chance.choice(sessions)
            words = {"data": f"words-of-{name}. " * chance.choice([1, 1, 3, 10, 30, 100, 600])}
            appender.append("event", {"event": "x", "principal": "p", "session_id": name}, words)


@needs("bwrap")
def test_a_session_leaves_the_disk_under_a_running_gateway(site):
    marking = "echo okapi > /tmp/note; echo okapi | tee made; echo x >> $WS/count"
    assert sh(site, "a", marking, "first")["status"] == "ok"
    assert sh(site, "a", "rm made")["status"] == "ok"
    assert sh(site, "b", "echo walrus | tee /tmp/note other")["status"] == "ok"
    assert "okapi" in on_disk(site.state)

    assert "Calls: 2." in erase(site, "--session", "a", "--reason", "asked to")
    left = on_disk(site.state)
    assert "okapi" not in left
    assert "walrus" in left
    ((record, payload),) = erasure_records(site.state)
    assert record["of"]["session_id"] == "a"
    assert record["by"] == record["of"]["principal"]
    assert payload == {"reason": "asked to"}

    again = sh(site, "a", marking, "first")
    assert again["status"] == "unresolved"
    assert "result was erased" in again["message"]
    assert (site.ws / "count").read_text() == "x\n"
    assert "okapi" not in on_disk(site.state)
    for command in ("audit list", "audit show first", "session show a", "session diff a"):
        for form in ((), ("--json",)):
            done = site.twogate(*command.split(), *form)
            assert (done.returncode, "okapi" in done.stdout) == (0, False), done.stderr
    assert output(sh(site, "b", "cat /tmp/note")).startswith("walrus")
    assert site.twogate("session", "undo", "b", "--yes").returncode == 0
    assert not (site.ws / "other").exists()
    assert "No payload was left" in erase(site, "--session", "a")
    assert sh(site, "a", "touch /tmp/new")["status"] == "ok"


def test_nothing_goes_unasked(site):
    assert "no log" in site.twogate("audit", "erase", "--session", "a", "--yes").stderr
    assert not site.state.exists()
    search(site, "a", "okapi")
    for args, status, words in (
        ("--session a", 1, "add --yes"),
        ("--session a --yes --dry-run", 0, "dry run"),
        ("--yes", 2, "one of"),
        ("--session a --older-than 1d --yes", 2, "one of"),
        ("--older-than 6m --yes", 2, "such as 90d"),
        ("--older-than 1d --yes", 0, "No payload"),
        ("--session b --yes", 2, "no session"),
        ("--principal nobody --yes", 2, "no principal"),
    ):
        done = site.twogate("audit", "erase", *args.split())
        assert (done.returncode, words in done.stdout + done.stderr) == (status, True), args
    assert "okapi" in on_disk(site.state)
    assert not erasure_records(site.state)
    assert site.twogate("audit", "erase", "--older-than", "0s", stdin="y\n").returncode == 0
    left = on_disk(site.state)
    assert "okapi" not in left
    assert json.dumps(ALLOW_ALL) in left


def test_approvals_end_with_their_words(site):
    site.policy(ASKS)
    names = ("okapi-pending", "okapi-given", "okapi-standing", "denied")
    pending, given, standing, denied = (
        search(site, "a", name)["permission"]["approval_id"] for name in names
    )
    for answer in (
        ("approve", given),
        ("approve", standing, "--session"),
        ("deny", denied, "--reason", "okapi-reason"),
    ):
        done = site.twogate("approvals", *answer)
        assert done.returncode == 0, done.stderr
    assert search(site, "a", "okapi-standing")["status"] == "ok"
    assert "okapi-reason" in search(site, "b", "denied")["message"]

    assert "neither given nor used: 3." in erase(site, "--session", "a")
    assert "okapi" not in on_disk(site.state)
    assert site.listing("approvals", "list") == []
    assert site.twogate("approvals", "list", "--all").returncode == 0
    assert "erased" in site.twogate("approvals", "approve", pending).stderr
    for name in names[:3]:
        result = search(site, "a", name)
        assert result["status"] == "approval_pending"
        assert result["permission"]["approval_id"] not in (pending, given, standing)


def test_a_running_call_ends_without_its_words(site):
    site.configure(profile="none")
    command = "touch began; until [ -e go ]; do sleep 0.02; done; echo okapi"
    send(site, "a", "slow", "run_shell_command", command=command)
    eventually((site.ws / "began").exists)
    assert "have not ended: 1." in erase(site, "--session", "a")
    site.write("go", "")
    assert "okapi" in output(site.receive())
    assert "okapi" not in on_disk(site.state)
    assert [call["status"] for call in site.listing("audit", "list")] == ["ok"]
    assert site.twogate("audit", "verify").returncode == 0


def test_over_http_a_principal_goes_and_a_late_outcome_is_taken(site):
    site.policy(ASKS)
    service = Service(site)
    other = service.token("other", "agent")
    call = {"id": "c", "name": "mine", "arguments": {"note": "okapi"}}
    assert service.post("agent", "/v1/admissions?session_id=s", call)["admitted"]
    asking = {"name": "search_codebase", "arguments": {"pattern": "walrus"}}
    asked = service.post(other, "/v1/calls?session_id=s", asking)["permission"]["approval_id"]
    assert site.twogate("approvals", "deny", asked, "--reason", "tapir").returncode == 0
    assert "tapir" in service.post(other, "/v1/calls?session_id=s", asking)["message"]
    assert "--principal" in site.twogate("audit", "erase", "--session", "s", "--yes").stderr

    erase(site, "--principal", "an-agent")
    report = {"call_id": "c", "session_id": "s", "status": "ok", "output": "okapi"}
    for _ in range(2):
        assert service.post("agent", "/v1/outcomes", report)["status"] == "ok"
    left = on_disk(site.state)
    assert "okapi" not in left
    assert "tapir" in left
    calls = site.listing("audit", "list")
    assert calls[0]["status"] == "ok"

    erase(site, "--principal", calls[-1]["approver"])
    left = on_disk(site.state)
    assert "tapir" not in left
    assert "walrus" in left


def test_the_completion_check_neither_keeps_nor_needs_the_words(site):
    site.configure(
        workspace=site.ws, profile="none", completion={"tests": {"commands": ["pytest"]}}
    )
    with Gateway(site.config, session_id="a") as gateway:
        gateway.call({"name": "write_file", "arguments": {"path": "okapi", "content": ""}})
        told = []
        erase_until_now(site, lambda: told.append(gateway.check_completion()))
        assert "okapi" in str(told[0])
        assert not gateway.check_completion().holds
        assert "okapi" not in on_disk(site.state)


def test_age_takes_the_copies_in_later_calls(site):
    site.configure(session={"remember": ["search_codebase"]})

    def read(session, path, **beside):
        return site.call("read_file", {"session_id": session, **beside}, path=path)

    search(site, "history", "okapi")
    read("context", "x", context={"user": "okapi"})
    read("own", "okapi", context={"user": "ann"})

    def later():
        for session in ("history", "context"):
            read(session, "x")
        read("own", "walrus", context={"user": "ann"})

    erase_until_now(site, later)
    left = on_disk(site.state)
    assert "okapi" not in left
    assert "walrus" in left
    for session in ("history", "context"):
        result = read(session, "x")
        assert result["status"] == "gateway_error"
        assert "erased" in result["message"]
    assert read("own", "twogate.yaml")["status"] == "ok"


def test_age_takes_what_an_undo_quotes(site):
    site.configure(profile="none")
    sh(site, "a", "touch okapi")
    erase_until_now(site, lambda: site.twogate("session", "undo", "a", "--yes"))
    assert not (site.ws / "okapi").exists()
    assert "okapi" not in on_disk(site.state)


def test_labels_and_budgets_outlive_it(site):
    site.configure(session={"max_calls": 1, "labels": {"seen": ["search_*"]}})
    assert search(site, "a", "okapi")["status"] == "ok"
    (before,) = site.listing("session", "list")
    assert before["labels"] == ["seen"]
    erase(site, "--principal", before["principal"])
    assert site.listing("session", "list") == [before]
    assert "okapi" not in on_disk(site.state)
    assert search(site, "a", "more")["status"] == "budget_exhausted"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_rows_that_sqlite_has_moved_leave_no_trace(private_state, monkeypatch, seed):
    monkeypatch.setattr(erasures, "MOST_PAYLOADS", 150)
    monkeypatch.setattr(erasing, "PAUSE_SECONDS", 0)
    names = list("abcdefgh")
    with closing(Log.open(private_state)) as log:
        fill(log, names, 2000, random.Random(seed))
        for name in names:
            assert f"words-of-{name}" in on_disk(private_state)
            assert erasing.erase(log, Target("p", name), {"by": "ann"}, None)[1] == []
            assert f"words-of-{name}" not in on_disk(private_state)
    sizes = [record["payloads"] for record, _ in erasure_records(private_state)]
    assert sum(sizes) == 2000
    assert max(sizes) == 150


def test_a_reader_in_the_way_is_reported_and_a_rerun_finishes(site):
    search(site, "a", "okapi")
    with closing(Log.open(site.state)) as log, log.store.reading() as reader:
        reader.first("SELECT count(*) FROM payloads")
        erasure = site.start("audit", "erase", "--session", "a", "--yes", stderr=-1)
        eventually(lambda: erasure_records(site.state))
        assert search(site, "b", "walrus")["status"] == "ok"
        assert "again" in erasure.communicate()[1]
        assert erasure.returncode == 1
    erase(site, "--session", "a")
    left = on_disk(site.state)
    assert "okapi" not in left
    assert "walrus" in left


def test_a_damaged_record_is_an_error_and_no_deadlock(site):
    with closing(Log.open(site.state)) as log:
        fill(log, ["a"], 3, random.Random(0))
        log.checkpoint()
        with log.store.writing() as transaction:
            transaction.run("DROP TRIGGER records_update")
            transaction.run("UPDATE records SET body = ? WHERE seq = 1", b"{}")
    for target in (("--principal", "p"), ("--older-than", "0s")):
        erasure = site.start("audit", "erase", "--yes", *target, stderr=-1)
        assert "a record is damaged" in erasure.communicate(timeout=60)[1]
        assert erasure.returncode != 0


@needs("bwrap")
def test_no_folder_that_a_session_made_stands_in_the_way(site):
    nest = "import os\nfor _ in range(2100): os.mkdir('okapi'); os.chdir('okapi')"
    command = f'cd /tmp; python -c "{nest}"; ln -s $OUT okapi/link; chmod 0 okapi/okapi okapi'
    assert sh(site, "a", command)["status"] == "ok"
    powerless = ["bwrap", "--dev-bind", "/", "/", "--cap-drop", "ALL"]
    argv = [*powerless, *TWOGATE, "audit", "erase", "--session", "a", "--yes"]
    subprocess.run(argv, env=site.env, check=True)
    assert "okapi" not in on_disk(site.state)
    assert (site.out / "data.txt").exists()


def test_erasing_a_damaged_payload_keeps_word_of_the_damage(site):
    with closing(Log.open(site.state)) as log:
        fill(log, ["a"], 3, random.Random(0))
        log.checkpoint()
        with log.store.writing() as transaction:
            [(trigger,)] = transaction.rows(
                "SELECT sql FROM sqlite_schema WHERE name = 'payloads_update'"
            )
            transaction.run("DROP TRIGGER payloads_update")
            transaction.run("UPDATE payloads SET body = ? WHERE seq = 1", b'{"data": "okapi"}')
            transaction.run(trigger)
    assert "record 1 has a payload that does not" in site.twogate("audit", "verify").stdout
    planned = site.twogate("audit", "erase", "--principal", "p", "--dry-run")
    assert "do not match their hash: 1, from record 1 on" in planned.stderr
    erase(site, "--principal", "p")
    assert "okapi" not in on_disk(site.state)
    assert [record["damaged"] for record, _ in erasure_records(site.state)] == [[1]]
    assert "already damaged: 1" in site.twogate("audit", "verify").stdout
    bundle = str(site.out / "bundle")
    site.twogate("audit", "export", "--format", "bundle", "--output", bundle)
    assert "already damaged: 1" in site.twogate("audit", "verify", "--bundle", bundle).stdout


def test_a_restated_erasure_keeps_word_of_the_damage(site):
    with closing(Log.open(site.state)) as log:
        with log.appending() as appender:
            appender.append("event", {"event": "e", "principal": "p", "session_id": "s"}, {})
            appender.transaction.run("DELETE FROM payloads")
            erasure = {"by": "dev", "of": {"principal": "other"}, "payloads": 1}
            appender.append("erasure", {**erasure, "erased": [[0, 0]], "damaged": [0]})
        log.checkpoint()
    bundle = str(site.out / "bundle")
    site.twogate("audit", "export", "--format", "bundle", "--session", "s", "--output", bundle)
    assert "restates" in erasure_records(site.state)[-1][0]
    assert site.listing("audit", "verify", "--bundle", bundle)[0]["erased_damaged"] == 1
