"""Snapshots around calls, `session diff` and `session undo`."""

import mmap
import os
import time
from contextlib import closing
from hashlib import sha256

import pytest

from support.harness import eventually
from support.snapshots import (
    DONE,
    TOOL,
    changed,
    changes_of,
    on_disk,
    own_call,
    picture,
    sh,
    stored,
    undo,
)
from twogate.config.load import load_settings
from twogate.config.settings import Settings
from twogate.isolation.inside import inotify
from twogate.pipeline.gateway import Gateway
from twogate.sessions.snapshots import store as stores
from twogate.sessions.snapshots import tracker, trees
from twogate.sessions.snapshots.spans import Spans
from twogate.sessions.snapshots.store import SnapshotStore, Span
from twogate.sessions.snapshots.stores import forget
from twogate.state import State
from twogate_audit.log.record_types import EventRecord
from twogate_audit.read import lookup


def test_undo_restores_every_byte_and_mode_and_can_be_undone(site):
    site.outside(r"""
        git init -q; git init -q nested; echo n > nested/n; echo '* text eol=lf' > .gitattributes
        printf 'a\r\n' > crlf; printf '\0\1\377' > bin; echo x > run; chmod 4751 run
        mkdir -m 2750 empty; mkdir -p was/deep; echo f > was/deep/f; echo f > file; ln -s crlf link
        echo odd > $'odd\n\e[2J\xff'; chmod 555 was/deep
    """)
    before = picture(site.ws)
    sh(site, r"printf 'b\e[2J\r\n' > crlf; printf '\0' > bin; chmod 600 run", "one")
    sh(site, "python -c \"import glob, os; os.remove(*glob.glob('odd*'))\"")
    sh(site, "rmdir empty; chmod 755 was/deep; rm -r was file link; echo > was; mkdir file", "two")
    sh(site, "echo > file/in; ln -s $OUT link; echo m > nested/n; mkdir new", "three")
    site.stop()
    after = picture(site.ws)
    assert changed(site)["three"] == {
        "file/in": "added",
        "link": "added",
        "nested/n": "modified",
        "new": "added",
    }
    shown = site.twogate("session", "diff", "s").stdout
    assert "\x1b" not in shown
    for part in ("-a\\r\n+b\\x1b[2J\\r\n", "modified bin (binary)", "mode 4751 to 0600"):
        assert part in shown
    assert site.twogate("session", "undo", "s", stdin="n\n").returncode == 1
    assert picture(site.ws) == after
    done = undo(site)
    assert done.returncode == 0, done.stderr
    assert picture(site.ws) == before
    assert "remote effects" in done.stdout
    assert undo(site, "--to", done.stdout.split()[-1]).returncode == 0
    assert picture(site.ws) == after
    with closing(State.open(site.state)) as state, state.reading() as transaction:
        events = lookup.select(transaction, EventRecord, "type = 'event' AND session IS NOT NULL")
    assert [event.event for event in events] == ["undone", "undone"]
    assert os.listdir(site.out) == ["data.txt"]


def test_a_persons_edits_are_not_the_calls_and_are_never_overwritten(site):
    sh(site, "echo 1 > a; echo 1 > b", "one")
    site.write("mine", "mine")
    site.write("a", "edited")
    sh(site, "cat a", "look")
    sh(site, "echo 2 >> a; echo 2 > b", "two")
    assert changed(site)["two"] == {"a": "modified", "b": "modified"}
    before, refused = picture(site.ws), undo(site)
    assert (refused.returncode, picture(site.ws)) == (1, before)
    assert "will not overwrite a" in refused.stdout
    assert undo(site, "--to", "nothing").returncode == 2
    assert undo(site, "--to", "look").returncode == 0
    assert [(site.ws / n).read_text() for n in ("a", "b", "mine")] == ["edited", "1\n", "mine"]


def test_secret_and_ignored_files_are_never_stored_and_gitignore_hides_nothing(site):
    site.configure(secrets=["*.vault"])
    for name in (".env", "a.vault", "build/out"):
        site.write(name, "never-stored")
    site.write(".gitignore", "build/\r\n[\r\n")
    site.write("src/a", "a")
    sh(site, "echo '*' > .gitignore; echo b > src/a", "one")
    site.stop()
    sh(site, "echo c > src/new; echo more >> build/out", "two")
    site.stop()
    assert changed(site) == {
        "one": {".gitignore": "modified", "src/a": "modified"},
        "two": {"src/new": "added"},
    }
    del site.env["TWOGATE_CONFIG"]
    assert "secret: .env, a.vault" in undo(site).stdout
    assert os.listdir(site.ws / "src") == ["a"]
    assert b"never-stored" not in stored(site)


def test_undo_does_not_write_through_a_link_that_took_a_folders_place(site):
    site.write("d/data.txt", "inside")
    sh(site, "rm -r d; ln -s $OUT d; mkfifo pipe")
    assert undo(site).returncode == 0
    assert (site.out / "data.txt").read_text() == "outside\n"
    assert (site.ws / "d/data.txt").read_text() == "inside"
    assert not (site.ws / "pipe").exists()


def test_a_call_whose_gateway_was_killed_is_uncertain_and_can_be_undone(site):
    site.send("run_shell_command", {"command": "echo x > made; sleep 60"}, session_id="s")
    eventually((site.ws / "made").exists)
    assert "still running" in undo(site).stderr
    site.process.kill()
    site.process.wait()
    assert [call["uncertain"] for call in site.listing("session", "diff", "s")] == ["unfinished"]
    assert undo(site).returncode == 0
    assert not (site.ws / "made").exists()


@pytest.mark.anyio
async def test_calls_that_their_caller_runs_may_overlap_and_end_in_another_gateway(site):
    site.configure(workspace=".")
    settings = load_settings(site.config)
    assert settings.workspace == site.ws
    async with Gateway.open(settings) as first, Gateway.open(settings) as second:
        await first.admit(own_call("one"), TOOL)
        two = await second.admit(own_call("two"), TOOL)
        site.write("a", "1")
        await second.finish(two, DONE)
        site.write("a", "2")
        await second.finish(second.state.handed(own_call("").caller, "one"), DONE)
    assert [c["uncertain"] for c in site.listing("session", "diff", "s")] == ["overlapped"] * 2
    assert undo(site).returncode == 0
    assert not (site.ws / "a").exists()


def test_a_reading_call_takes_no_snapshot_and_a_broken_store_stops_a_writing_one(site):
    assert site.call("read_file", path="twogate.yaml")["status"] == "ok"
    sh(site, "ls")
    assert not SnapshotStore.file(site.state).exists()
    SnapshotStore.file(site.state).mkdir()
    result = site.call("write_file", path="a", content="a")
    assert (result["status"], (site.ws / "a").exists()) == ("gateway_error", False)
    site.configure(session={"snapshots": False})
    assert site.call("write_file", path="a", content="a")["status"] == "ok"


def test_what_a_formatter_makes_of_an_edit_is_undone_with_it(site):
    handler = {"when": "after_edit", "command": "sh -c 'echo tidy > a'", "profile": "workspace"}
    site.configure(handlers={"format": handler})
    site.write("a", "first")
    site.call("write_file", {"session_id": "s"}, path="a", content="messy")
    assert (site.ws / "a").read_text() == "tidy\n"
    assert undo(site).returncode == 0
    assert (site.ws / "a").read_text() == "first"


def test_an_agent_may_not_undo(site):
    assert site.sh("twogate session undo s --yes")["status"] == "permission_denied"


@pytest.fixture
def during(site):
    """Tells what changed while a function ran."""
    site.state.mkdir(exist_ok=True)
    store = SnapshotStore(site.state)
    spans = Spans(Settings(site.ws, site.state), store)

    def run(work, session="s"):
        span = Span(str(time.time_ns()), session, bytes(site.ws), time.time(), "[null, []]", None)
        spans.begin(span)
        work()
        return {c.path: c.left_out or c.word for c in changes_of(store, spans.end(span.id))}

    with closing(store), closing(spans):
        yield run


@pytest.mark.parametrize("local", [inotify._LOCAL, ()], ids=["inotify", "walk"])
def test_writes_that_give_little_notice_are_seen(site, during, monkeypatch, local):
    monkeypatch.setattr(inotify, "_LOCAL", local)
    mapped, linked = site.write("mapped", "0000"), site.write("d/e/linked", "0")
    os.link(linked, site.out / "other")
    assert during(lambda: (site.out / "other").write_text("1")) == {"d/e/linked": "modified"}
    with mapped.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        assert during(lambda: memory.write(b"1")) == {"mapped": "modified"}
    assert during(lambda: site.outside("ln mapped twin; echo >> twin")) == {
        "mapped": "modified",
        "twin": "added",
    }
    assert len(during(lambda: site.outside("mv d c"))) == 6
    assert during(lambda: site.write("c/e/new", "")) == {"c/e/new": "added"}

    def flood():
        for _ in range(10_000):
            mapped.read_bytes()
        site.write("c/e/new", "late")

    assert during(flood) == {"c/e/new": "modified"}


def test_what_is_too_much_is_left_out(site, during, monkeypatch):
    monkeypatch.setattr(tracker, "LARGEST_FILE", 1000)
    monkeypatch.setattr(tracker, "MOST_BYTES", 500)
    site.write("many/more", "not-kept" * 100)
    assert during(lambda: site.write("many/more", "not-kept" * 101)) == {"many/more": "excess"}
    assert during(lambda: site.write("big", "not-kept" * 200)) == {"big": "large"}
    assert during(lambda: site.write("small", "")) == {"small": "added"}
    assert b"not-kept" not in stored(site)


@pytest.mark.slow
def test_a_change_is_found_behind_any_number_of_names(site, during):
    site.write(".gitignore", "*.o\n")
    deep = site.write("many/below/file", "old")
    for number in range(60_000):  # ignored links are the quickest names to make and to list
        os.link(site.out / "data.txt", site.ws / f"many/{number}.o")
    assert during(lambda: deep.write_text("new")) == {"many/below/file": "modified"}


def test_forgotten_and_old_snapshots_leave_the_disk(site, during, monkeypatch):
    site.write("shared", "still-needed")
    during(lambda: site.write("a", "first-words"), "erased")
    during((site.ws / "a").unlink, "erased")
    during(lambda: site.write("b", "second-words"), "other")
    with closing(SnapshotStore(site.state)) as store:
        digest = sha256(b"first-words").hexdigest()
        ((sealed,),) = store.run("SELECT body FROM contents WHERE digest = ?", digest)
    assert (b"first-words" in on_disk(site), sealed in on_disk(site)) == (False, True)
    forget(site.state, sessions=["erased"])
    assert sealed not in on_disk(site)
    assert (b"first-words" in stored(site), b"still-needed" in stored(site)) == (False, True)
    (site.ws / "b").unlink()
    monkeypatch.setattr(stores, "KEPT_DAYS", -2)
    assert during(lambda: site.write("shared", "new")) == {"shared": "modified"}
    with closing(SnapshotStore(site.state)) as store:
        (span,) = store.spans("1")
        kept = dict(trees.walk(store.read, span.before))
        assert store.read(kept["shared"].ref) == b"still-needed"
        assert not store.has(sha256(b"second-words").hexdigest())
