import json
import shutil
import subprocess
import sys
from contextlib import closing

import apsw
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from twogate_audit.errors import IntegrityError
from twogate_audit.log.checkpoints import Signer, Verifier
from twogate_audit.log.folder import Folder
from twogate_audit.log.keys import Handover, Keyring
from twogate_audit.log.log import Log
from twogate_audit.verify import verify

ROOT = bytes(32)
A, B, C, STRANGER = (
    Signer("example.com/log", Ed25519PrivateKey.from_private_bytes(bytes([n]) * 32))
    for n in range(4)
)
CHAIN = [Handover.sign(A, B, 5, ROOT), Handover.sign(B, C, 9, ROOT)]
TEXT = "".join(one.note for one in CHAIN)


def append(log, count=3):
    with log.appending() as appender:
        for _ in range(count):
            appender.append("event", {"event": "note"})
        return appender.frontier


@pytest.mark.parametrize("trusted", [A, B, C])
def test_any_key_gives_each_key_its_own_sizes_and_no_others(trusted):
    keys = Keyring.parse(trusted.verifier, "\ufeff" + TEXT.replace("\n", "\r\n"), "file")
    assert (keys.text, keys.newest) == (TEXT, C.verifier)
    turns = {A: range(6), B: range(6, 10), C: range(10, 13), STRANGER: ()}
    for signer, sizes in turns.items():
        for size in range(13):
            note = signer.sign(size, ROOT).note
            if size in sizes:
                assert keys.open(note, "note").size == size
            else:
                with pytest.raises(IntegrityError):
                    keys.open(note, "note")
    with pytest.raises(IntegrityError, match="covers 6 records, but its key was retired at 5"):
        keys.open(A.sign(6, ROOT).note, "note")
    with pytest.raises(IntegrityError, match="since been retired"):
        keys.open_newest(B.sign(9, ROOT).note, "note")


def without_line(note, index):
    lines = note.splitlines(keepends=True)
    del lines[index]
    return "".join(lines)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (without_line(CHAIN[0].note, -1), "not signed by"),
        (without_line(CHAIN[0].note, -2), "not signed by"),
        (TEXT.replace("\n5\n", "\n6\n"), "bad signature"),
        (CHAIN[1].note, "nor handed over"),
        (CHAIN[1].note + CHAIN[0].note, "does not follow"),
        (TEXT + Handover.sign(A, STRANGER, 20, ROOT).note, "does not follow"),
        (TEXT + Handover.sign(C, A, 20, ROOT).note, "brings back"),
        (A.sign(5, ROOT).note, "not a key hand-over"),
    ],
)
def test_a_broken_chain_is_refused(text, fault):
    with pytest.raises(IntegrityError, match=fault):
        Keyring.parse(A.verifier, text, "file")


def test_a_running_gateway_follows_and_every_key_and_checkpoint_still_verifies(site):
    assert site.twogate("audit", "rotate-key").returncode == 2
    assert not site.state.exists()
    keys, notes, retired = [], {}, []
    for turn in range(3):
        if turn:
            retired.append((site.state / "signing.key").read_bytes())
            with (site.state / "signing.key").open("rb") as held:
                assert site.twogate("audit", "rotate-key").returncode == 0
                assert set(held.read()) == {0}
        assert site.call("write_file", path=f"{turn}.txt", content="x")["status"] == "ok"
        notes[str(turn)] = site.twogate("audit", "checkpoint").stdout
        keys.append(Verifier.parse((site.state / "verifier.key").read_text(), "key"))
    site.call("read_file", path="0.txt")
    site.process.stdin.close()
    assert site.process.wait() == 0
    assert (len(set(keys)), len({key.name for key in keys})) == (3, 1)
    for key in keys:
        verified = verify(site.state, key=key, checkpoint=notes)
        assert verified.signed == verified.size > verified.witnessed
    files = [file.read_bytes() for file in site.state.rglob("*") if file.is_file()]
    assert not [old for old in retired for content in files if old in content]


@pytest.mark.parametrize("hides", [False, True])
def test_a_retired_key_cannot_vouch_for_later_records(private_state, hides):
    with closing(Log.open(private_state)) as log:
        append(log)
        stolen = log.folder.signer(None)
        log.rotate_key({})
        tree = append(log)
    note = stolen.sign(tree.size, tree.root).note
    with closing(apsw.Connection(str(private_state / "log.sqlite"))) as db:
        db.execute("DROP TRIGGER checkpoints_delete; DELETE FROM checkpoints WHERE size > 3")
        db.execute("INSERT INTO checkpoints VALUES (?, ?)", (tree.size, note))
        if hides:
            db.execute("DROP TRIGGER handovers_delete; DELETE FROM handovers")
    (private_state / "checkpoint").write_bytes(note.encode())
    with pytest.raises(IntegrityError, match="retire"):
        verify(private_state, key=stolen.verifier)


DIES = """
import os, sys
from pathlib import Path
from twogate_audit.log.log import Log

log, left = Log.open(Path(sys.argv[1])), int(sys.argv[2])

def die_at_a_step(frame, event, function):
    global left
    durable = event == "c_return" and function.__name__ in ("fsync", "replace")
    if durable or (event == "return" and frame.f_locals.get("sql") == "COMMIT"):
        if not left:
            os._exit(9)
        left -= 1

sys.setprofile(die_at_a_step)
log.rotate_key({})
"""


@pytest.mark.slow
def test_a_crash_at_any_step_of_a_rotation_loses_nothing(tmp_path):
    rotated = []
    for step in range(40):
        path = tmp_path / str(step)
        with closing(Log.open(path)) as running:
            append(running)
            first, note = running.verifier, running.checkpoint().note
            done = subprocess.run([sys.executable, "-c", DIES, path, str(step)])
            assert done.returncode in (0, 9)
            assert verify(path, checkpoint=note).size >= 3
            if step % 2:
                Log.open(path).close()
            size = append(running).size
            running.checkpoint()
            rotated.append(running.verifier != first)
            assert Folder(path).verifier() == running.verifier
        assert verify(path, key=first, checkpoint=note).signed == size == 6 + rotated[-1]
        assert not Folder(path).next_key.exists()
        if done.returncode == 0:
            break
    assert done.returncode == 0
    assert rotated == sorted(rotated)
    assert min(rotated.count(False), rotated.count(True)) >= 3


@pytest.mark.parametrize(
    ("restored", "fault"),
    [("log.sqlite", "before the key was rotated"), ("signing.key", "not the key that record 0")],
)
def test_half_a_backup_from_before_a_rotation_is_refused(tmp_path, restored, fault):
    Log.open(tmp_path / "log").close()
    shutil.copy(tmp_path / "log" / restored, tmp_path / "backup")
    with closing(Log.open(tmp_path / "log")) as log:
        log.rotate_key({})
    shutil.copy(tmp_path / "backup", tmp_path / "log" / restored)
    with pytest.raises(IntegrityError, match=fault):
        Log.open(tmp_path / "log")


def test_an_agent_may_neither_rotate_nor_erase(site):
    site.configure(profile="none")
    calls = [
        {"name": "run_shell_command", "arguments": {"command": f"{start} audit {command}"}}
        for start in ("twogate", "python -m twogate", "uvx twogate")
        for command in ("rotate-key", "erase --session s1", "checkpoint --publish here")
    ]
    done = site.twogate("check", stdin="\n".join(map(json.dumps, calls)))
    assert [json.loads(line)["decision"] for line in done.stdout.splitlines()] == ["deny"] * 9
