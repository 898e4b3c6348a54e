import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from twogate_audit.errors import StorageError
from twogate_audit.log.log import Log
from twogate_audit.stores.sqlite.store import SqliteStore

FIRST = "CREATE TABLE notes (text TEXT); INSERT INTO notes VALUES ('one'), ('three')"
SECOND = "ALTER TABLE notes ADD COLUMN size INTEGER"


def measure(transaction):
    for (text,) in list(transaction.rows("SELECT text FROM notes")):
        transaction.run("UPDATE notes SET size = ? WHERE text = ?", len(text), text)


def contents(path):
    with closing(apsw.Connection(str(path))) as db:
        return db.execute("PRAGMA user_version").get, list(db.execute("SELECT * FROM notes"))


@pytest.fixture
def old(tmp_path):
    SqliteStore.create(tmp_path / "scratch.sqlite", [FIRST]).close()
    return tmp_path / "scratch.sqlite"


@pytest.mark.parametrize("opening", [SqliteStore.create, SqliteStore.existing])
def test_the_missing_steps_run_in_order_and_once(old, opening):
    for _ in range(2):
        opening(old, [FIRST, SECOND, measure]).close()
        assert contents(old) == (3, [("one", 3), ("three", 5)])


def test_a_step_that_fails_undoes_them_all(old):
    with pytest.raises(StorageError, match="no such table: missing"):
        SqliteStore.create(old, [FIRST, SECOND, measure, "DELETE FROM missing"])
    assert contents(old) == (1, [("one",), ("three",)])


def test_of_several_processes_one_runs_the_steps(old):
    script = f"""
import pathlib, sys, time
from twogate_audit.stores.sqlite.store import SqliteStore
steps = [{FIRST!r}, "UPDATE notes SET text = text || '!'", lambda _: time.sleep(0.3)]
print(flush=True), sys.stdin.read()
getattr(SqliteStore, sys.argv[2])(pathlib.Path(sys.argv[1]), steps).close()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [
        subprocess.Popen([sys.executable, "-c", script, old, how], **pipes)
        for how in ("create", "existing") * 2
    ]
    for process in processes:
        with process.stdout:
            process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 4
    assert contents(old) == (3, [("one!",), ("three!",)])


def test_a_running_older_release_stops_writing_after_an_upgrade(old):
    with closing(SqliteStore.create(old, [FIRST])) as running:
        SqliteStore.create(old, [FIRST, SECOND]).close()
        with pytest.raises(StorageError, match=r"version 2.*upgrade Twogate"), running.writing():
            pass


@pytest.mark.parametrize("command", ["list", "verify", "checkpoint"])
def test_a_newer_schema_is_refused_and_left_alone(site, command):
    Log.open(site.state).close()
    with closing(apsw.Connection(str(site.state / "log.sqlite"))) as db:
        db.execute("PRAGMA user_version = 99")
    before = (site.state / "log.sqlite").read_bytes()
    done = site.twogate("audit", command)
    assert done.returncode != 0
    assert "schema version 99" in done.stdout + done.stderr
    assert (site.state / "log.sqlite").read_bytes() == before
