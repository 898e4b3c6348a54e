import json
import os
import random
import shutil
import stat
import tracemalloc
from contextlib import closing
from dataclasses import replace
from hashlib import sha256
from types import SimpleNamespace

import pytest

from twogate_audit.bundle.manifest import Scope
from twogate_audit.bundle.reader import Bundle
from twogate_audit.bundle.verify import verify_bundle
from twogate_audit.bundle.writer import write_bundle
from twogate_audit.errors import AuditError, IntegrityError
from twogate_audit.log import erasures, proofs
from twogate_audit.log import log as log_module
from twogate_audit.log.keys import stored_handovers
from twogate_audit.log.log import Log
from twogate_audit.log.records import timestamp
from twogate_audit.verify import verify

SOURCES = {"files": {"a.rego": "package twogate"}, "options": None}
WHOLE, SESSION = Scope(), Scope(session_id="mine")
PERIOD = Scope(timestamp(3), timestamp(8))
each_scope = pytest.mark.parametrize(
    "scope", [WHOLE, PERIOD, SESSION], ids=["whole", "period", "session"]
)


def add(log, session, kind="decision", at=None, **fields):
    """A record's time is its seq in seconds, unless given."""
    with pytest.MonkeyPatch.context() as patch, log.appending() as appender:
        now = appender.frontier.size if at is None else at
        patch.setattr(log_module, "time", SimpleNamespace(time=lambda: now))
        names = {"session_id": session, "principal": f"of-{session}", "policy": "p1"}
        appender.append(kind, names | fields, {"text": f"words of {session}"})


def erase(log, seqs, session):
    with log.appending() as appender:
        fields = {"by": "keeper", "of": {"principal": f"of-{session}", "session_id": session}}
        erasures.erase_some(appender, iter(seqs), fields, "a private reason")


@pytest.fixture
def log(private_state):
    """`mine` has records 3, 5, 6 and 7. Erasing `stranger` took 6 too, which quoted it."""
    with closing(Log.open(private_state)) as log:
        with pytest.MonkeyPatch.context() as patch, log.appending() as appender:
            patch.setattr(log_module, "time", SimpleNamespace(time=lambda: 0))
            appender.append("policy", {"policy": "p1"}, SOURCES)
            appender.append("policy", {"policy": "unused"}, {"files": {"unused.rego": ""}})
        add(log, "stranger", "approval", approval="denied", approval_id="apr_1")
        add(log, "mine")
        add(log, "neighbour")
        add(log, "mine")
        add(log, "mine", approval="reported", approval_id="apr_1")
        add(log, "mine")
        add(log, "stranger")
        erase(log, [2, 6, 8], "stranger")
        yield log


@pytest.fixture
def export(log, tmp_path_factory):
    def make(scope):
        write_bundle(log, path := tmp_path_factory.mktemp("bundle"), scope)
        return path

    return make


def edit(file, change):
    file.write_bytes(b"".join(change(file.read_bytes().splitlines(keepends=True))))


def sign_again(log, path, **changes):
    """What the key's holder could do, after changing any file."""
    manifest = replace(changes.pop("manifest"), **changes)
    digests = {n: sha256((path / n).read_bytes()).hexdigest() for n in manifest.scope.files}
    note = replace(manifest, sha256=digests).signed(log.folder.signer(None))
    (path / "manifest").write_bytes(note.encode())


@pytest.mark.parametrize(
    ("scope", "seqs", "erased"),
    [(WHOLE, range(10), [2, 6, 8]), (PERIOD, range(3, 8), [6]), (SESSION, [3, 5, 6, 7], [6])],
)
def test_a_bundle_gives_back_its_records_payloads_and_policies(log, export, scope, seqs, erased):
    bundle = Bundle(path := export(scope), log.verifier)
    entries = list(bundle.entries())
    assert [entry.record["seq"] for entry in entries] == list(seqs)
    assert [entry.record["seq"] for entry in entries if entry.erased] == erased
    assert entries[list(seqs).index(3)].payload == {"text": "words of mine"}
    assert (bundle.policy("p1"), bundle.policy("unknown")) == (SOURCES, None)
    assert (path / "proofs.jsonl").exists() != scope.whole
    assert {stat.S_IMODE(file.stat().st_mode) for file in path.iterdir()} == {0o600}
    for file in path.glob("*.jsonl"):
        assert all(json.loads(line) for line in file.read_bytes().splitlines())


@pytest.mark.parametrize("scope", [PERIOD, SESSION])
def test_a_part_reveals_no_other_record(log, export, scope, private_state):
    path = export(scope)
    everything = b"".join(file.read_bytes() for file in path.iterdir())
    for word in (b"stranger", b"unused", b"private reason"):
        assert word not in everything
    assert (b"neighbour" in everything) == (scope is PERIOD)
    findings = verify_bundle(path)
    assert (findings.erased, findings.answered_outside) == (1, 1)
    assert verify_bundle(export(scope)).size == verify(private_state).size == 11


def test_a_session_s_own_erasure_is_shown_as_it_is(log, export):
    findings = verify_bundle(export(Scope(session_id="stranger")))
    assert (findings.count, findings.erased, findings.size) == (2, 2, 10)


def test_a_principal_tells_apart_sessions_that_share_an_id(log, export):
    add(log, "mine", principal="bob")
    assert verify_bundle(export(SESSION)).count == 5
    assert verify_bundle(export(replace(SESSION, principal="bob"))).count == 1


def test_a_period_reveals_no_other_record_though_the_clock_was_set_back(log, export):
    add(log, "mine", at=4)
    findings = verify_bundle(path := export(PERIOD))
    assert [entry.record["seq"] for entry in Bundle(path).entries()] == [3, 4, 5, 6, 7, 10]
    assert b"stranger" not in b"".join(file.read_bytes() for file in path.iterdir())
    assert (findings.withheld, findings.to_json()["proves"]) == (2, "inclusion")
    assert "leaves out 2 records" in next(findings.contents())
    manifest = Bundle(path).manifest
    for withheld, fault in ((1, "lacks 2 records"), (0, "record 8 is missing")):
        sign_again(log, path, manifest=manifest, withheld=withheld)
        with pytest.raises(IntegrityError, match=fault):
            verify_bundle(path)


def test_one_leap_ahead_does_not_put_all_later_records_in_a_period(log, export):
    add(log, "early", at=20)
    add(log, "mine", at=40)
    path = export(Scope(timestamp(30), timestamp(50)))
    assert [entry.record["seq"] for entry in Bundle(path).entries()] == [11]
    assert verify_bundle(path).to_json()["proves"] == "no_gap"
    path = export(Scope(since=timestamp(30)))
    assert [entry.record["seq"] for entry in Bundle(path).entries()] == [9, 11]


def test_a_lost_record_is_not_passed_off_as_withheld(log, export):
    log.checkpoint()
    with log.store.writing() as transaction:
        for (name,) in list(
            transaction.rows("SELECT name FROM sqlite_master WHERE type = 'trigger'")
        ):
            transaction.run(f"DROP TRIGGER {name}")
        transaction.run("DELETE FROM payloads WHERE seq = 5")
        transaction.run("DELETE FROM records WHERE seq = 5")
    for scope in (WHOLE, PERIOD):
        with pytest.raises(IntegrityError, match="record 5 is missing"):
            export(scope)


def test_an_empty_period_says_what_it_rests_on(export):
    findings = verify_bundle(export(Scope(since="9999")))
    assert findings.count == 0
    assert "signer's word" in next(findings.contents())


def mutations(data, draw):
    yield data + b"\n"
    yield data + b"{}\n"
    lines = data.splitlines(keepends=True)
    for place in range(len(lines)):
        yield b"".join(lines[:place])
        yield b"".join(lines[:place] + lines[place + 1 :])
        yield b"".join(lines[: place + 1] + lines[place:])
        yield b"".join(lines[:place] + lines[place : place + 2][::-1] + lines[place + 2 :])
    for at in [*draw.sample(range(len(data)), 15), 0, len(data) - 3, len(data) - 1] * bool(data):
        yield data[:at]
        yield data[:at] + data[at + 1 :]
        yield data[:at] + bytes([draw.choice(b' \n\r\0\xff"0aA=')]) + data[at:]
        yield data[:at] + bytes([data[at] ^ 1 << draw.randrange(8)]) + data[at + 1 :]


@each_scope
@pytest.mark.slow
def test_any_change_to_any_file_is_caught(log, export, scope):
    log.rotate_key({})
    path, draw = export(scope), random.Random(8)
    for file in sorted(path.iterdir()):
        data = file.read_bytes()
        for changed in set(mutations(data, draw)) - {data}:
            file.write_bytes(changed)
            with pytest.raises(IntegrityError):
                verify_bundle(path, key=log.verifier)
        file.unlink()
        with pytest.raises(IntegrityError, match="missing"):
            verify_bundle(path)
        file.write_bytes(data)
    assert verify_bundle(path).count


@each_scope
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("records.jsonl", lambda line: line.replace(b"mine", b"nine")),
        ("records.jsonl", lambda line: b""),
        ("records.jsonl", lambda line: line[:20] + b"\n"),
        ("payloads.jsonl", lambda line: line.replace(b"words", b"Words")),
        ("payloads.jsonl", lambda line: b""),
    ],
)
def test_the_first_bad_record_is_named(export, scope, name, change):
    path = export(scope)
    bad = (b'"seq":5,', b'"seq":7,')
    edit(path / name, lambda lines: [change(x) if any(b in x for b in bad) else x for x in lines])
    with pytest.raises(IntegrityError, match=r"^record 5 "):
        verify_bundle(path)


def test_a_whole_bundle_cannot_be_cut_or_passed_off_as_a_part(log, export):
    part, whole = export(PERIOD), export(WHOLE)
    manifest = Bundle(whole).manifest
    shutil.copy(part / "proofs.jsonl", whole)
    with pytest.raises(IntegrityError, match="no part of the bundle"):
        verify_bundle(whole)
    (whole / "proofs.jsonl").unlink()
    edit(whole / "records.jsonl", lambda lines: lines[:-1])
    with pytest.raises(IntegrityError, match="record 10 is missing"):
        verify_bundle(whole)
    sign_again(log, whole, manifest=manifest, count=10)
    with pytest.raises(IntegrityError, match="claims the whole log"):
        verify_bundle(whole)
    edit(part / "manifest", lambda lines: [x.replace(b"00:08", b"00:09") for x in lines])
    with pytest.raises(IntegrityError, match="manifest has a bad signature"):
        verify_bundle(part)


@pytest.mark.parametrize(
    ("seq", "files", "changes", "fault"),
    [
        (5, ("records", "proofs", "payloads"), {"count": 4}, "record 5 is missing"),
        (5, ("payloads",), {}, "record 5 has lost its payload"),
        (10, ("erasures",), {}, "record 6 has lost its payload"),
        (5, (), {"scope": SESSION}, "record 4 is outside the scope"),
    ],
)
def test_the_key_s_holder_cannot_sign_a_fault_away(log, export, seq, files, changes, fault):
    manifest = Bundle(path := export(PERIOD)).manifest
    for name in files:
        edit(
            path / f"{name}.jsonl", lambda lines: [x for x in lines if json.loads(x)["seq"] != seq]
        )
    sign_again(log, path, manifest=manifest, **changes)
    with pytest.raises(IntegrityError, match=fault):
        verify_bundle(path)


@each_scope
def test_a_checkpoint_of_any_size_is_checked_or_refused(log, export, scope):
    own = Bundle(path := export(scope)).checkpoint
    add(log, "later")
    signer = log.folder.signer(None)
    shown = {WHOLE: range(own.size), PERIOD: range(3, 9), SESSION: range(3, 9)}[scope]
    for size in range(1, own.size + 2):
        with log.store.reading() as transaction:
            true = signer.sign(size, proofs.stored_subtrees(transaction)(0, size))
            links = proofs.parse_links(proofs.link(transaction, own, true), "proof")
        kept, forked = {"kept": true.note}, {"kept": signer.sign(size, bytes(32)).note}
        assert verify_bundle(path, checkpoints=kept, links=links).witnessed == size
        if size in (*shown, own.size):
            assert verify_bundle(path, checkpoints=kept).witnessed == size
        else:
            with pytest.raises(AuditError, match="audit prove"):
                verify_bundle(path, checkpoints=kept)
        for given in (links, None):
            with pytest.raises(AuditError):
                verify_bundle(path, checkpoints=forked, links=given)


@each_scope
def test_any_key_of_the_log_will_do_and_no_other(log, export, scope, tmp_path):
    first, before = log.verifier, export(scope)
    log.rotate_key({})
    path = export(scope)
    assert all(verify_bundle(path, key=key).key_given for key in (first, log.verifier))
    assert verify_bundle(before, key=first).count
    with log.store.reading() as transaction:
        assert (path / "handovers").read_text("utf-8") == stored_handovers(transaction)[0].note
    with closing(Log.open(tmp_path / "other")) as other:
        for bundle in (before, path):
            with pytest.raises(IntegrityError, match="not signed by"):
                verify_bundle(bundle, key=other.verifier)


def test_a_pipe_or_changed_line_ends_are_explained(export):
    edit((path := export(WHOLE)) / "records.jsonl", lambda ls: [x[:-1] + b"\r\n" for x in ls])
    with pytest.raises(IntegrityError, match="line ends"):
        verify_bundle(path)
    (path / "records.jsonl").unlink()
    os.mkfifo(path / "records.jsonl")
    with pytest.raises(IntegrityError, match="not a plain file"):
        verify_bundle(path)


def test_a_damaged_log_leaves_no_bundle(log, tmp_path):
    with log.store.writing() as transaction:
        transaction.run("DELETE FROM payloads WHERE seq = 5")
    with pytest.raises(IntegrityError, match="record 5 has lost"):
        write_bundle(log, tmp_path / "bundle", WHOLE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scope", [WHOLE, Scope(since="1970")])
@pytest.mark.slow
def test_memory_is_flat(log, export, scope):
    peaks = []
    for more in (1000, 3000):
        with log.appending() as appender:
            for _ in range(more):
                appender.append("event", {}, {"text": "x" * 100})
        log.checkpoint()
        tracemalloc.start()
        export(scope)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] * 1.3


def test_a_reviewer_checks_real_calls_with_no_config_or_state(site):
    def audit(*words):
        done = site.twogate("audit", *map(str, words))
        return done.returncode, done.stdout + done.stderr

    bundle, kept, proof, key = (site.out / name for name in ("b", "kept", "proof", "key"))
    export = ("export", "--format", "bundle", "--output", bundle)
    assert audit(*export)[0] == 2
    assert not site.state.exists()
    site.write("a.txt", "hello")
    site.call("read_file", path="a.txt")
    site.stop()
    session = site.listing("audit", "list")[0]["session_id"]
    assert "no record of that session" in audit(*export, "--session", "nobody")[1]
    assert "in the state folder" in audit(*export[:-1], site.state / "b")[1]
    assert "no other filter" in audit(*export, "--tool", "read_file")[1]
    assert audit(*export, "--session", session)[0] == 0
    assert "exists" in audit(*export)[1]
    with closing(Log.open(site.state)) as log:
        add(log, "later")
        kept.write_text(log.checkpoint().note, "utf-16")
        key.write_text(f"{log.verifier}\r\n")
    proof.write_text(audit("prove", bundle / "checkpoint", kept)[1])
    shutil.rmtree(site.state)
    site.config.unlink()

    code, text = audit("verify", "--bundle", bundle)
    assert code == 0
    assert "inclusion, not completeness" in text
    assert "only self-consistent" in text
    checked = ("verify", "--bundle", bundle, "--key", key, "--checkpoint", kept)
    assert audit(*checked)[0] == 1
    code, text = audit(*checked, "--proof", proof, "--json")
    assert (code, json.loads(text)["proves"]) == (0, "inclusion")
    assert not site.state.exists()
