"""The stores: their cap, their locks, and those of an earlier release."""

import shutil
import time
from contextlib import closing

import apsw
import pytest

from support.harness import ROOT
from support.snapshots import stored
from twogate import Gateway
from twogate.sessions.snapshots import store as stores
from twogate.sessions.snapshots.store import SnapshotStore

CAP = 1 << 20


@pytest.fixture
def small(project, site, monkeypatch):
    monkeypatch.setattr(stores, "MOST_BYTES", CAP)
    site.configure(profile="none")
    return project


def write(project, path, content, session_id="s"):
    project.call("write_file", session_id, path=path, content=content)
    size = 0
    for file in SnapshotStore.files(project.site.state):
        with closing(apsw.Connection(str(file))) as db:
            size += db.pragma("page_count") * db.pragma("page_size")
    assert size <= CAP


@pytest.mark.slow
def test_the_cap_holds_and_the_start_outlasts_the_middle(small, site):
    site.outside("seq 15000 > big; echo old | tee early late")
    start = small.files()
    write(small, "earlier-session", "kept", "t")
    write(small, "early", "agent")
    for number in range(16):
        write(small, "big", start["big"] + str(number))
    write(small, "late", "agent")
    assert "A version was removed" in small.cli("session", "diff", "s").stdout
    small.undo()
    assert small.cli("session", "undo", "t", "--yes").exit_code == 0
    assert small.files() == start


def test_one_sessions_own_files_cannot_pass_the_cap(small, site):
    site.write("a", "old")
    write(small, "a", "agent")
    for number in range(8):
        write(small, f"new-{number}", f"{number:03}" * 50_000)
    assert "it is too large" in small.undo()
    assert (site.ws / "a").read_text() == "old"


def test_the_cap_is_for_all_projects_together(small, site, monkeypatch):
    monkeypatch.chdir(site.out)
    (site.out / "big").write_text("0" * (CAP // 2))
    with Gateway(site.config, session_id="other") as gateway:
        assert gateway.call({"name": "write_file", "arguments": {"path": "a", "content": ""}}).ok
    monkeypatch.chdir(site.ws)
    site.write("big", "1" * (CAP // 2))
    write(small, "a", "agent")
    small.undo()
    assert not (site.ws / "a").exists()


def test_a_process_that_stops_while_writing_holds_up_no_other_project(project, site, monkeypatch):
    monkeypatch.setattr(stores, "_BUSY_MS", 100)
    monkeypatch.chdir(site.out)
    with Gateway(site.config, session_id="other") as gateway:
        assert gateway.call({"name": "write_file", "arguments": {"path": "a", "content": ""}}).ok
    monkeypatch.chdir(site.ws)
    files = list(site.state.glob("snapshots*.sqlite"))
    paused = [apsw.Connection(str(file)) for file in files]
    for db in paused:
        db.execute("BEGIN IMMEDIATE")
    project.call("write_file", path="a", content="agent")
    project.undo()
    assert project.files() == {}
    for db in paused:
        db.close()


def test_a_store_of_version_1_is_divided_and_stays_undoable(project, site):
    """In the fixture, a session changed `a`, removed `d/b` and made `c`, in two calls.

    Another session left `second-project` in another workspace.
    """
    shutil.copytree(ROOT / "tests/cases/snapshots/v1", site.state)
    project.call("read_file", path="twogate.yaml")
    with closing(apsw.Connection(str(site.state / "log.sqlite"))) as log:
        key = log.execute("SELECT session FROM records WHERE type = 'decision'").get
    with closing(apsw.Connection(str(SnapshotStore.file(site.state)))) as db:
        assert db.pragma("user_version") == 1
        db.execute("UPDATE spans SET time = ? + rowid", (time.time() - 60,))
        here = "UPDATE spans SET workspace = ?, session = ? WHERE workspace = ?"
        db.execute(here, (bytes(site.ws), key, b"/first"))
    site.outside("echo second > a; echo made > c")
    project.undo()
    assert project.files() == {"a": "old\n", "d/b": "old\n"}
    assert (len(SnapshotStore.files(site.state)), b"second-project" in stored(site)) == (3, True)
    assert project.cli("audit", "erase", "--older-than", "0s", "--yes").exit_code == 0
    assert stored(site) == b""
