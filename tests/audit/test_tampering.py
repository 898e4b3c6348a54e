import json
import shutil
import stat
from contextlib import closing

import apsw
import pytest
import rfc8785

from twogate_audit.errors import AuditError, IntegrityError, StorageError
from twogate_audit.log.checkpoints import Verifier
from twogate_audit.log.log import Log
from twogate_audit.verify import verify


def append(log, count, word="note"):
    with log.appending() as appender:
        for number in range(count):
            appender.append("event", {"event": word, "id": f"id{number}"}, {"text": "private"})


def fill(folder, count=10, word="note"):
    with closing(Log.open(folder)) as log:
        append(log, count, word)
        return log.checkpoint().note


def connect(folder):
    return closing(apsw.Connection(str(folder / "log.sqlite")))


def tamper(folder, sql):
    with connect(folder) as db:
        for (name,) in list(db.execute("SELECT name FROM sqlite_schema WHERE type = 'trigger'")):
            db.execute(f"DROP TRIGGER {name}")
        db.execute(sql).fetchall()


@pytest.fixture
def folder(private_state):
    fill(private_state)
    return private_state


def test_records_are_canonical_and_salted_and_the_folder_is_private(folder):
    verified = verify(folder)
    assert (verified.size, verified.signed) == (10, 10)
    with connect(folder) as db:
        bodies = db.execute("SELECT body FROM records").get
    assert bodies == [rfc8785.dumps(json.loads(body)) for body in bodies]
    assert len({json.loads(body)["payload"] for body in bodies}) == 10
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}


def test_a_folder_that_others_share_is_refused_and_left_alone(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(StorageError, match="shared"):
        Log.open(tmp_path)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o1777


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE records SET type = 'x'",
        "DELETE FROM records",
        "INSERT OR REPLACE INTO records SELECT * FROM records WHERE seq = 9",
        "INSERT INTO records (seq, body, node, type) VALUES (11, x'00', x'00', 'event')",
        "UPDATE payloads SET body = x'00'",
        "INSERT OR REPLACE INTO payloads VALUES (9, x'00', x'00')",
        "DELETE FROM checkpoints",
        "INSERT OR REPLACE INTO checkpoints VALUES (10, '')",
    ],
)
def test_the_database_is_append_only(folder, sql):
    with connect(folder) as db, pytest.raises(apsw.ConstraintError, match="append-only"):
        db.execute(sql)


EDIT = "UPDATE records SET body = CAST(replace(body, 'note', 'nope') AS BLOB) WHERE seq = {}"
CUT = "DELETE FROM records WHERE seq >= {0}; DELETE FROM payloads WHERE seq >= {0};"


@pytest.mark.parametrize(
    ("sql", "fault"),
    [
        *((EDIT.format(seq), f"record {seq} was changed") for seq in (0, 3, 9)),
        ("UPDATE records SET body = CAST(body AS TEXT) WHERE seq = 2", "record 2 is not"),
        ("UPDATE records SET body = x'ff' WHERE seq = 2", "record 2 is not"),
        ("UPDATE records SET node = x'00' WHERE seq = 7", "record 7 was changed"),
        ("DELETE FROM records WHERE seq = 4", "record 4 is missing"),
        (
            "UPDATE records SET seq = -1 WHERE seq = 2; UPDATE records SET seq = 2 WHERE seq = 5;"
            "UPDATE records SET seq = 5 WHERE seq = -1",
            "record 2 is out of place",
        ),
        (
            "INSERT INTO records (body, node, type) SELECT body, node, type FROM records LIMIT 1",
            "record 10 is out of place",
        ),
        (CUT.format(7), "record 7 is missing: the log was cut short"),
        (CUT.format(7) + "DELETE FROM checkpoints", "record 7 is missing"),
        (CUT.format(0) + "DELETE FROM checkpoints", "record 0 is missing"),
        ("UPDATE payloads SET body = x'7b7d' WHERE seq = 6", "record 6 has a payload that"),
        (
            "UPDATE payloads SET salt = CAST(salt || '{' AS BLOB), body = substr(body, 2)",
            "record 0 has a payload that",
        ),
        ("DELETE FROM payloads WHERE seq = 1", "record 1 has lost its payload"),
        ("INSERT INTO payloads VALUES (12, x'00', x'00')", "record 12 is missing"),
        ("UPDATE records SET id = NULL WHERE seq = 8", "record 8 does not match the index"),
        ("UPDATE records SET approval = 'approved' WHERE seq = 8", "record 8 does not match"),
        (
            "DROP INDEX by_id; CREATE INDEX by_id ON records (id) WHERE seq <> 3;"
            "PRAGMA writable_schema = ON; UPDATE sqlite_schema"
            " SET sql = 'CREATE INDEX by_id ON records (id)' WHERE name = 'by_id'",
            "database is damaged",
        ),
        ("UPDATE checkpoints SET note = replace(note, '\n10\n', '\n9\n')", "bad signature"),
        ("DROP TABLE records", "no such table"),
        ("PRAGMA user_version = 0", "the log is gone"),
        ("PRAGMA user_version = 99", "upgrade"),
    ],
)
def test_tampering_is_named(folder, sql, fault):
    tamper(folder, sql)
    with pytest.raises(AuditError, match=fault):
        verify(folder)


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 500], ids=range(3))
def test_a_lost_database_neither_verifies_nor_opens(folder, content):
    database = folder / "log.sqlite"
    database.unlink() if content is None else database.write_bytes(content)
    for use in (verify, Log.open, verify):
        with pytest.raises(AuditError):
            use(folder)


@pytest.mark.parametrize("rewrite", [False, True])
def test_a_checkpoint_kept_elsewhere_exposes_the_holder_of_the_key(folder, tmp_path, rewrite):
    shutil.copytree(folder, tmp_path / "old")
    kept = fill(folder, 5)
    if rewrite:
        fill(tmp_path / "old", 8, "forged")
    assert verify(folder, checkpoint=kept).witnessed == 15
    assert verify(tmp_path / "old").witnessed is None
    with pytest.raises(IntegrityError, match="rewritten" if rewrite else "cut short"):
        verify(tmp_path / "old", checkpoint=kept)

    shutil.copy(tmp_path / "old" / "log.sqlite", folder)
    with pytest.raises(IntegrityError, match="no longer extends"):
        Log.open(folder)
    assert (folder / "checkpoint").read_text("utf-8") == kept


def test_a_key_kept_elsewhere_exposes_a_log_made_anew(folder):
    key = Verifier.parse((folder / "verifier.key").read_text(), "key")
    assert verify(folder, key=key).size == 10
    shutil.rmtree(folder)
    with pytest.raises(IntegrityError, match="gone"):
        verify(folder, key=key)
    fill(folder)
    with pytest.raises(IntegrityError, match="is of the log"):
        verify(folder, key=key)


def test_a_live_log_stops_when_it_is_cut_short(folder):
    with closing(Log.open(folder)) as log:
        append(log, 3)
        tamper(folder, CUT.format(12))
        with pytest.raises(IntegrityError, match="no longer extends"):
            append(log, 1)


def test_an_edit_since_the_last_checkpoint_is_never_signed_and_stops_the_log(folder):
    with closing(Log.open(folder)) as log:
        append(log, 3)
        tamper(folder, EDIT.format(11))
        for use in (log.checkpoint, lambda: append(log, 1)):
            with pytest.raises(IntegrityError, match="no longer extends"):
                use()


def test_nothing_is_written_to_a_deleted_database(folder):
    with closing(Log.open(folder)) as log:
        (folder / "log.sqlite").unlink()
        with pytest.raises(StorageError, match="No such file"):
            append(log, 1)


def test_a_lost_key_is_not_replaced(folder):
    (folder / "signing.key").unlink()
    with pytest.raises(IntegrityError, match=r"signing\.key is missing"):
        Log.open(folder)
    assert verify(folder).size == 10


def test_a_lost_checkpoint_file_goes_on_record(folder):
    (folder / "checkpoint").unlink()
    assert not verify(folder).remembered
    Log.open(folder).close()
    with connect(folder) as db:
        assert b"checkpoint_missing" in db.execute("SELECT body FROM records WHERE seq = 10").get
