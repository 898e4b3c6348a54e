"""What only a server has: roles, replicas and outages."""

import asyncio
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest

from support.harness import TWOGATE, eventually, needs
from support.postgres import only_postgres
from support.state import (
    REVIEWER,
    admit,
    attempt,
    finish,
    listed,
    records,
    request,
    result,
)
from twogate.approvals.answers import Approvals
from twogate.console.verification import Verification
from twogate.errors import GatewayError
from twogate.stages import Admitted
from twogate.state import State, key_values, presence
from twogate_audit.errors import StorageError
from twogate_audit.log.log import Log
from twogate_audit.log.place import Place
from twogate_audit.stores.postgres import connection as postgres_wire
from twogate_audit.stores.postgres import url as postgres_url
from twogate_audit.stores.postgres.connection import Connection
from twogate_audit.verify import examine, verify

pytestmark = [pytest.mark.anyio, only_postgres]


def replica(place, folder):
    return replace(place, folder=folder, keys=place.folder)


async def test_a_gateways_role_serves_calls_and_changes_nothing(state, place, postgres):
    role, url = postgres.role()
    with pytest.raises(GatewayError, match="twogate state init --grant"):
        State.open(replace(place, database=url))
    state.store.grant(role)
    with closing(State.open(replace(place, database=url))) as gateway:
        await presence.note_watcher(gateway, "watcher")
        await admit(gateway, one := attempt())
        await finish(gateway, one, result())
    columns = {"records": "seq", "payloads": "seq", "checkpoints": "size", "handovers": "size"}
    with psycopg.connect(url, autocommit=True) as connection:
        for table, key in columns.items():
            for change in (
                *(f"UPDATE {{}} SET {key} = 9", "DELETE FROM {}", "TRUNCATE {}", "DROP TABLE {}"),
                "ALTER TABLE {} DISABLE TRIGGER USER",
            ):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(change.format(f"twogate.{table}"))
    with pytest.raises(psycopg.Error, match="append-only"):
        postgres.run("TRUNCATE twogate.records")
    assert verify(replace(place, database=url)).size == 2


def test_a_role_that_could_change_records_is_not_called_safe(state, postgres):
    role, _ = postgres.role()
    postgres.run("GRANT DELETE ON twogate.records TO PUBLIC")
    for name, fault in {role: "through PUBLIC", "admin": "owns the log", "x": "no role"}.items():
        with pytest.raises(StorageError, match=fault):
            state.store.grant(name)


@pytest.mark.parametrize(
    ("sql", "fault", "opens"),
    [
        ("ALTER TABLE records DISABLE TRIGGER records_update", "'records_update' is missing", True),
        ("DROP TRIGGER handovers_delete ON handovers", "'handovers_delete' is missing", True),
        ("ALTER TABLE records SET UNLOGGED", "table 'records'", False),
        ("ALTER TABLE records ENABLE ROW LEVEL SECURITY", "table 'records'", False),
        ("CREATE RULE lost AS ON INSERT TO payloads DO INSTEAD NOTHING", "table 'payloads'", False),
        ("DROP INDEX by_id", "index 'by_id'", False),
        ("CREATE TRIGGER more AFTER INSERT ON payloads EXECUTE FUNCTION refuse()", "'more'", False),
        ("UPDATE version SET steps = 99", "upgrade Twogate", False),
    ],
)
def test_an_altered_schema_is_found(place, postgres, sql, fault, opens):
    Log.open(place).close()
    postgres.run(f"SET search_path = twogate; {sql}")
    assert fault in examine(place).fault
    if opens:
        Log.open(place).close()
    else:
        with pytest.raises(StorageError, match=fault):
            Log.open(place)


def test_commits_are_durable_whatever_the_database_prefers(place, postgres):
    postgres.run(f"ALTER DATABASE {postgres.name} SET synchronous_commit = off")
    with closing(place.create()) as store, store.writing() as transaction:
        assert transaction.first("SELECT current_setting('synchronous_commit')") == ("on",)
        key_values.put(transaction, "kind", "\ud800\0", 1)
        assert key_values.every(transaction, "kind") == {"\ud800\0": 1}


async def test_replicas_share_approvals_and_follow_a_new_key(state, place, tmp_path):
    approval = await request(state, attempt("c1", "ask"))
    with closing(State.open(replica(place, tmp_path / "fresh"))) as other:
        with closing(Log.open(place)) as log:
            log.rotate_key({})
        await Approvals(other).answer(approval, True, REVIEWER, None)
        one = attempt("c1", "ask")
        assert isinstance(await admit(other, one), Admitted)
        assert state.is_running(one.id)
    eventually(lambda: not state.is_running(one.id))
    assert [record["event"] for record in records() if "event" in record] == ["key_rotated"]
    (tmp_path / "fresh" / "checkpoint").unlink()
    State.open(replica(place, tmp_path / "fresh")).close()
    assert records()[-1]["event"] == "checkpoint_missing"


@pytest.mark.parametrize("names", [["signing.key", "verifier.key"], ["fingerprint.key"]])
@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_replica_needs_the_logs_keys(state, place, tmp_path, names, is_wrong):
    State.open(tmp_path / "stranger").close()
    keys = shutil.copytree(place.folder, tmp_path / "keys")
    for name in names:
        (keys / name).unlink()
        if is_wrong:
            shutil.copy(tmp_path / "stranger" / name, keys)
    with pytest.raises(GatewayError, match=rf"{names[0]} is (missing|not).*`state.keys`"):
        State.open(Place(tmp_path / "fresh", place.database, keys))
    assert is_wrong or not (keys / names[0]).exists()


@needs("bwrap")
def test_keys_may_be_mounted_read_only(state, place, tmp_path, monkeypatch):
    config, keys = tmp_path / "twogate.yaml", str(place.folder)
    config.write_text(f"state: {{database: '{place.database}', keys: '{keys}'}}")
    monkeypatch.setenv("TWOGATE_CONFIG", str(config))
    monkeypatch.setenv("TWOGATE_STATE_DIR", str(tmp_path / "fresh"))
    mounted = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", keys, keys, *TWOGATE, "audit"]
    signed, rotated = (
        subprocess.run([*mounted, word], capture_output=True, text=True)
        for word in ("checkpoint", "rotate-key")
    )
    assert (signed.returncode, signed.stdout) == (0, (place.folder / "checkpoint").read_text())
    assert rotated.returncode
    assert "with a writable copy" in rotated.stderr


async def test_the_consoles_child_verifies_the_database(state, place, tmp_path):
    await admit(state, attempt())
    verification = Verification(replica(place, tmp_path / "fresh"))
    verification.refresh()
    assert verification.checks(None).last.verified.size == 1


def test_a_gateway_masks_the_password_and_only_the_owner_erases(site, place, postgres):
    role, url = postgres.role()
    with closing(place.create()) as store:
        store.grant(role)
    site.write("note.txt", f"it is {postgres.password}.")
    site.configure(state={"database": url})
    told = site.call("read_file", path="note.txt")
    assert (told["status"], postgres.password in str(told)) == ("ok", False)
    erase = ("audit", "erase", "--session", told["session_id"], "--yes")
    assert "the role that owns the log" in site.twogate(*erase).stderr
    site.configure(state={"database": place.database})
    done = site.twogate(*erase)
    assert (done.returncode, "WAL" in done.stdout) == (0, True)
    assert verify(place).erased == 2


def test_a_folder_never_starts_a_second_log(state, place, postgres, tmp_path):
    for use in (State.open, State.exists):
        with pytest.raises(GatewayError, match=rf"{postgres.name}\. Give the config") as caught:
            use(place.folder)
        assert postgres.password not in str(caught.value)
    State.open(tmp_path / "local").close()
    with pytest.raises(GatewayError, match="twogate state move"):
        State.open(replica(place, tmp_path / "local"))


def test_no_message_has_the_password(place, postgres):
    for password in ("wrong-secret", "secret%zz", "secret%ff"):
        wrong = replace(place, database=postgres.url.replace(postgres.password, password))
        with pytest.raises(GatewayError) as caught:
            State.open(wrong)
        assert "secret" not in f"{caught.value} {wrong} {wrong!r}"
    for url in ("postgres://u:se@cret@h/d", "postgres://u:se/cret@h/d", "postgres://u:1/2@h/d"):
        assert not postgres_url.is_url(url)
    assert postgres_url.shown("postgres://u:p@[::1]:5,b/d?password=x") == "postgres://[::1]:5,b/d"


async def test_a_restart_costs_no_call_and_running_ones_are_taken_up(state, postgres):
    await admit(state, first := attempt("first"))
    await admit(state, attempt("second"))
    assert await state.earlier(first.call)
    postgres.restart(crash=True)
    assert await state.earlier(first.call)
    eventually(lambda: listed() == ["running", "running"])
    postgres.stop()
    finishing = asyncio.create_task(finish(state, first, result()))
    with pytest.raises(GatewayError, match="cannot be written"):
        await admit(state, attempt("refused"))
    postgres.start()
    await finishing
    await admit(state, attempt("third"))
    assert listed() == ["ok", "running", "running"]


async def test_a_commit_whose_answer_is_lost_is_not_written_twice(state, monkeypatch):
    await admit(state, first := attempt("first"))
    commit, sizes = Connection.commit, {1}

    def unanswered(connection):
        (size,) = connection.first("SELECT count(*) FROM records")
        commit(connection)
        if size not in sizes:
            sizes.add(size)
            raise connection._lost("the answer was lost")

    monkeypatch.setattr(Connection, "commit", unanswered)
    events = [state.record_event(str(n), None, first.workspace, {}) for n in range(5)]
    writes = [finish(state, first, result()), admit(state, attempt("second")), *events]
    finished, *others = await asyncio.gather(*writes, return_exceptions=True)
    assert finished == result()
    assert {type(error) for error in others} == {GatewayError}
    assert len(records()) == 8
    eventually(lambda: listed() == ["ok", "unresolved"])


async def test_a_server_that_hangs_fails_calls_until_it_is_back(state, postgres, monkeypatch):
    monkeypatch.setattr(postgres_wire, "QUIET_SECONDS", 0.2)
    with state.reading() as transaction:  # one that is only slow is waited for
        assert transaction.first("SELECT 1 FROM pg_sleep(0.5)") == (1,)
    with postgres.frozen():
        with pytest.raises(GatewayError, match="does not answer"):
            Approvals(state).list()
        with pytest.raises(GatewayError, match="does not answer"):
            await admit(state, attempt())
    eventually(lambda: state.store._server._outage is None)
    assert isinstance(await admit(state, attempt()), Admitted)


def test_one_read_waits_for_a_locked_table_and_the_next_do_not(state, postgres):
    with psycopg.connect(postgres.url) as other:
        other.execute("LOCK TABLE twogate.records")
        with pytest.raises(GatewayError, match="holds a lock: canceling statement"):
            Approvals(state).list()
        with pytest.raises(GatewayError, match=r"holds a lock$"):
            Approvals(state).list()
    state.store._resting_until = 0
    assert Approvals(state).list() == []


async def test_no_step_of_a_call_scans_a_long_log(state, postgres):
    def fill(log):
        for n in range(3000):
            names = {"id": f"i{n}", "call_id": f"c{n}", "principal": "p", "session_id": "long"}
            log.append("event", {"event": "note", **names}, {})

    async def call(name):
        await admit(state, one := attempt(name, session=name))
        await finish(state, one, result())
        await state.earlier(one.call)
        await Approvals(state).wait_for_answer(
            await request(state, attempt("c", "ask", session=name)), 0
        )
        assert state.stories(one.id)
        assert Approvals(state).list()

    def rows_read():
        read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables"
        for side in (state.store.reading, state.store.writing):
            with side() as transaction:
                transaction.run("SELECT pg_stat_force_next_flush()")
            with side() as transaction:
                transaction.run("SELECT 1")
        return postgres.run(read)[0][0]

    await call("first")  # so that the plans are made while the log is short
    await state.write(fill)
    await state.write(lambda log: log.append("event", {"event": "note"}))
    eventually(lambda: postgres.run("SELECT max(size) FROM twogate.checkpoints")[0][0] > 3000)
    summarised = (
        "SELECT coalesce(max(amount), 0) FROM twogate.summary_counts WHERE kind = 'records'"
    )
    eventually(lambda: postgres.run(summarised)[0][0] > 3000)
    for name in ("second", "third"):
        before = rows_read()
        await call(name)
        assert 0 < rows_read() - before < 500
        postgres.run("ANALYZE")
