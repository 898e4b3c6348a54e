import json
import os
import subprocess
import sys
from contextlib import closing, suppress

import apsw
import pytest
from typer.testing import CliRunner

from support import postgres
from support.harness import TWOGATE, needs
from twogate.cli import audit
from twogate.config.load import load_settings
from twogate.errors import UsageError
from twogate_audit.errors import StorageError
from twogate_audit.log.checkpoints import Verifier
from twogate_audit.log.log import Log
from twogate_audit.verify import examine


@pytest.fixture
def log(place):
    with closing(Log.open(place)) as log:
        yield log


def add(log, count=1, kind="event", **fields):
    with log.appending() as appender:
        for _ in range(count):
            appender.append(kind, fields, {"text": "private"} if kind == "event" else None)
    return log.checkpoint().note


def tamper(log, sql):
    if url := load_settings(None).state.database:
        postgres.run(
            url, f"SET search_path = twogate; SET session_replication_role = replica; {sql}"
        )
        return
    with closing(apsw.Connection(str(log.folder.database))) as db:
        for (name,) in list(db.execute("SELECT name FROM sqlite_schema WHERE type = 'trigger'")):
            db.execute(f"DROP TRIGGER {name}")
        db.execute(sql).fetchall()


def run(*words, code=0):
    done = CliRunner().invoke(audit.app, ["verify", *map(str, words)], catch_exceptions=False)
    assert (done.exit_code, done.stderr) == (code, ""), done.output
    return json.loads(done.stdout) if "--json" in words else done.stdout


def test_a_payload_may_be_gone_only_if_an_erasure_covers_it(log, place):
    before = add(log, 6)
    after = add(log, kind="erasure", erased=[[1, 2], [4, 4], [7, 99]])
    add(log)
    tamper(log, "DELETE FROM payloads WHERE seq IN (1, 2, 4)")
    assert "Payloads erased, as the log records: 3." in run()
    for note, since in ((before, 3), (after, 0)):
        verified = examine(place, checkpoint=note)
        assert (verified.erased, verified.erased_since) == (3, since)
    for seq in (7, 3):  # an erasure cannot reach ahead
        tamper(log, f"DELETE FROM payloads WHERE seq = {seq}")
        assert run("--json", code=1) == {
            "ok": False,
            "fault": f"record {seq} has lost its payload, and no erasure record covers it",
            "first_bad": seq,
        }


def test_the_index_cannot_make_a_record_an_erasure(log, place):
    add(log, 2, erased=[[0, 0]])
    tamper(log, "DELETE FROM payloads WHERE seq = 0; UPDATE records SET type='erasure' WHERE seq=1")
    assert examine(place).first_bad == 0


@pytest.mark.parametrize("erased", [None, "all", [0, 1], [[0]], [["0", 1]]], ids=repr)
def test_an_erasure_that_names_no_runs_is_a_fault(log, erased):
    add(log)
    add(log, kind="erasure", erased=erased)
    assert "record 1 is an erasure that does not say" in run(code=1)


def test_a_record_that_a_period_would_pass_over_is_a_fault(log):
    add(log, 2)
    add(log, behind="2999-01-01T00:00:00.000Z")
    assert "record 2 has a time that queries would not find" in run(code=1)


def test_every_checkpoint_in_files_and_folders_is_checked(log, tmp_path):
    (published := tmp_path / "published").mkdir()
    with pytest.raises(UsageError, match="holds no"):
        run("--checkpoint", published)
    for name in "cba":
        (published / f"{name}.checkpoint").write_text(add(log, 2), "utf-16")
    (published / "README").write_text("not a checkpoint")
    (last := tmp_path / "last").write_text(add(log), "utf-8")
    assert run("--checkpoint", published, "--json")["witnessed"] == 6
    assert run("--checkpoint", last, "--checkpoint", published, "--json")["witnessed"] == 7

    forged = (published / "b.checkpoint").read_text("utf-16").replace("\n4\n", "\n3\n")
    (published / "b.checkpoint").write_text(forged, "utf-8")
    assert "b.checkpoint has a bad signature" in run("--checkpoint", published, code=1)


def test_stored_checkpoints_cost_no_signature_each_and_vouch_for_nothing(log, place, monkeypatch):
    for _ in range(20):
        add(log)
    opened, real = [], Verifier.open
    monkeypatch.setattr(Verifier, "open", lambda *given: opened.append(given) or real(*given))
    assert (examine(place).signed, len(opened)) == (20, 2)

    log.folder.checkpoint.unlink()
    tamper(log, "UPDATE checkpoints SET note = substr(note, 1, length(note) - 9) WHERE size > 9")
    assert "checkpoint 20" in examine(place).fault
    tamper(
        log, "DELETE FROM checkpoints WHERE size > 9; UPDATE checkpoints SET note='' WHERE size=5"
    )
    assert "checkpoint 5 is not" in examine(place).fault


def test_any_key_of_the_log_verifies_it_and_a_hand_over_cannot_be_dropped(log, place):
    first, kept = log.verifier, add(log, 3)
    log.rotate_key({})
    add(log, 2)
    assert log.verifier != first
    for key in (None, first, log.verifier):
        verified = examine(place, key=key, checkpoint=kept)
        assert (verified.fault, verified.signed) == (None, 6)
    tamper(log, "DELETE FROM handovers")
    for key in (None, first):
        assert examine(place, key=key).fault is not None


def test_a_terminal_gets_a_bar_on_stderr(log):
    pty = pytest.importorskip("pty")
    add(log, 3)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "twogate", "audit", "verify", "--json"]
    env, drawn = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=env) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as stream, suppress(OSError):
            while part := stream.read(4096):
                drawn += part
        assert json.loads(process.stdout.read())["size"] == 3
    assert b"Verifying" in drawn
    assert b"100%" in drawn


@pytest.mark.parametrize(
    ("sql", "fault"),
    [
        ("DROP INDEX by_session", "index 'by_session' is missing"),
        ("ALTER TABLE records RENAME TO r; CREATE VIEW records AS SELECT * FROM r", "'records'"),
        ("CREATE TRIGGER t BEFORE INSERT ON records BEGIN SELECT raise(IGNORE); END", "'t'"),
        (
            "CREATE TRIGGER records_insert BEFORE DELETE ON payloads"
            " BEGIN INSERT INTO kept VALUES ('copy', OLD.seq, OLD.body); END",
            "trigger 'records_insert' is not as",
        ),
    ],
)
@postgres.only_sqlite
def test_an_altered_schema_neither_verifies_nor_is_written_to(log, sql, fault):
    add(log, 3)
    tamper(log, "CREATE TABLE of_a_backup_tool (n); ANALYZE")
    assert run("--json")["ok"]
    tamper(log, sql)
    assert fault in run(code=1)
    with pytest.raises(StorageError, match=fault):
        Log.open(log.folder.path)


@pytest.mark.parametrize("seq", [0, 2, 4])
@pytest.mark.parametrize("table", ["records", "payloads"])
@postgres.only_sqlite
def test_a_record_that_cannot_be_read_is_named(log, table, seq):
    add(log, 5)
    tamper(log, f"UPDATE {table} SET body = CAST(x'ff' AS TEXT) WHERE seq = {seq}")
    assert run("--json", code=1)["first_bad"] == seq


def test_the_key_is_not_said_to_sign_what_it_did_not(log, tmp_path):
    add(log, 3)
    (key := tmp_path / "key").write_text(str(log.verifier))
    log.folder.checkpoint.unlink()
    tamper(log, "DELETE FROM checkpoints WHERE size > 0")
    assert "The given key signed 0 of the 3 records." in run("--key", key)
    tamper(log, "DELETE FROM checkpoints; DELETE FROM payloads; DELETE FROM records")
    assert "no checkpoint by the given key" in run("--key", key, code=1)


@pytest.mark.parametrize(
    "saved",
    [
        lambda note: note.encode(),
        lambda note: f"{note}\n".replace("\n", "\r\n").encode("utf-8-sig"),
        lambda note: note.replace("\n", " \n    ").encode(),
        lambda note: note.encode().decode("cp437").encode("utf-16"),
        lambda note: note.encode().decode("cp1252").encode(),
    ],
)
def test_each_checkpoint_in_a_file_counts_however_it_was_saved(log, tmp_path, saved):
    (kept := tmp_path / "kept").mkdir()
    (kept / "._all.checkpoint").write_bytes(b"\0\5\26\7")
    (kept / "ALL.CHECKPOINT").write_bytes(saved(add(log, 2)) + saved(add(log, 3)))
    assert run("--checkpoint", kept, "--json")["witnessed"] == 5
    (kept / "ALL.CHECKPOINT").write_bytes(
        saved(add(log)) + saved(add(log).replace("\n7\n", "\n6\n"))
    )
    assert "note 2 in" in run("--checkpoint", kept, code=1)


@needs("bwrap")
@postgres.only_sqlite
def test_a_read_only_copy_verifies_and_an_unreadable_witness_does_not(log, tmp_path):
    (hidden := tmp_path / "kept" / "hidden").mkdir(parents=True)
    (hidden.parent / "a.checkpoint").write_text(add(log, 3), encoding="utf-8")
    log.close()
    log.folder.signing_key.unlink()
    mounts = ["--dev-bind", "/", "/", "--ro-bind", log.folder.path, log.folder.path]
    verify = ["audit", "verify", "--checkpoint", hidden.parent]
    argv = ["bwrap", *mounts, "--cap-drop", "ALL", *TWOGATE, *verify]
    assert "OK: 3 records" in subprocess.run(argv, capture_output=True, text=True).stdout
    hidden.chmod(0)
    done = subprocess.run(argv, capture_output=True, text=True)
    hidden.chmod(0o700)
    assert (done.returncode, "hidden cannot be read" in done.stderr) == (2, True), done


def test_a_checkpoint_of_a_log_made_just_now_comes_with_a_warning(private_state):
    first, second = (CliRunner().invoke(audit.app, ["checkpoint"]) for _ in range(2))
    assert "there was no log" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")
