"""`twogate state move`."""

import shutil
from contextlib import closing, contextmanager

import apsw
import pytest

from support.harness import eventually
from support.serving import Service
from twogate.state import State
from twogate_audit import transfer
from twogate_audit.errors import IntegrityError, StorageError
from twogate_audit.log.log import Log
from twogate_audit.log.place import Place, postgres_store
from twogate_audit.verify import verify

RELEASE = "echo release >> marks"


def run(site, *args, status=0):
    done = site.twogate(*args)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def append(place, count=1):
    with closing(Log.open(place)) as log, log.appending() as appender:
        for n in range(count):
            appender.append("event", {"event": "noted"}, {"n": n})


def move(place):
    return transfer.move(place, lambda done, total: None)


@pytest.fixture
def place(private_state, postgres, tmp_path):
    """Of a log that is still in SQLite, and is longer than one batch."""
    append(private_state, 450)
    return Place(private_state, postgres.url, tmp_path / "keys")


def test_a_move_keeps_everything_and_shuts_out_a_gateway_that_still_runs(bare_cluster):
    cluster, site = bare_cluster, bare_cluster.site
    site.configure(profile="none")
    token = Service(site).token("bot", "agent")
    call = {"name": "run_shell_command", "arguments": {"command": RELEASE}}
    old = Service(site)
    old.post(
        token, "/v1/calls", {"name": "read_file", "arguments": {"path": "x"}, "session_id": "gone"}
    )
    (site.out / "old").write_text(run(site, "audit", "checkpoint"))
    run(site, "audit", "rotate-key")
    run(site, "audit", "erase", "--session", "gone", "--yes")
    once = {"name": "run_shell_command", "arguments": {"command": "echo once >> marks"}}
    old.post(token, "/v1/calls", once | {"call_id": "once"})
    approval = old.post(token, "/v1/calls", call)["permission"]["approval_id"]
    before = site.twogate("audit", "export", "--payloads").stdout

    # The old gateway is left running.
    site._started.remove(old.process)
    try:
        cluster.configure()
        cluster.init()
        assert "twogate state move" in run(site, "audit", "list", status=1)
        assert "Moved" in run(site, "state", "move")
        assert old.post(token, "/v1/calls", once)["status"] == "gateway_error"
    finally:
        with old.process:
            old.process.terminate()

    assert site.twogate("audit", "export", "--payloads").stdout == before
    assert not {"log.sqlite", "signing.key"} & {file.name for file in site.state.iterdir()}
    replica = cluster.replicas[0]
    run(replica.site, "approvals", "approve", approval)
    assert replica.post(token, "/v1/calls", call)["status"] == "ok"
    assert replica.post(token, "/v1/calls", once | {"call_id": "once"})["status"] == "ok"
    assert (site.ws / "marks").read_text().split() == ["once", "release"]
    assert cluster.verify(f"--checkpoint={site.out / 'old'}")["erased"] > 0
    run(site, "state", "move")


def test_erasing_reaches_the_file_that_a_move_left(site, postgres):
    site.configure(profile="none")
    for session, word in (("gone", "okapi"), ("stays", "quagga")):
        for content in (word, word * 1000):
            site.call("write_file", {"session_id": session}, path=site.out / "x", content=content)
    site.configure(profile="none", state={"database": postgres.url})
    run(site, "state", "move")
    run(site, "audit", "erase", "--session", "gone", "--yes")
    left = b"".join(file.read_bytes() for file in site.state.glob("log.moved.sqlite*"))
    assert (b"okapi" in left, b"quagga" * 100 in left) == (False, True)


def test_a_move_is_refused_while_a_call_runs(site, postgres):
    site.configure(profile="none")
    site.send("run_shell_command", {"command": "touch began; until [ -e go ]; do sleep 0.05; done"})
    try:
        eventually((site.ws / "began").exists)
        with pytest.raises(StorageError, match="is running"):
            move(Place(site.state, postgres.url))
    finally:
        site.write("go", "")
    assert site.receive()["status"] == "ok"
    assert move(Place(site.state, postgres.url)).size >= 2


def test_a_database_that_holds_a_log_is_refused(place, tmp_path):
    other = Place(tmp_path / "other", place.database)
    append(other)
    with pytest.raises(StorageError, match="holds a log already"):
        move(place)
    append(place.folder)
    assert (verify(place.folder).size, verify(other).size) == (451, 1)


def test_a_database_that_was_set_up_for_a_new_log_says_how_to_go_on(place, postgres, tmp_path):
    State.open(Place(tmp_path / "other", place.database, place.keys)).close()
    with pytest.raises(StorageError, match="DROP SCHEMA twogate CASCADE"):
        move(place)
    postgres.run("DROP SCHEMA twogate CASCADE")
    shutil.rmtree(place.keys)
    assert move(place).size == 450


@pytest.mark.parametrize("fault", ["has lost its payload", "is not this log's key"])
def test_a_faulty_log_or_another_logs_key_is_refused(place, tmp_path, fault):
    if "key" in fault:
        append(tmp_path / "other")
        shutil.copytree(tmp_path / "other", place.keys)
    else:
        with closing(apsw.Connection(str(place.files.database))) as file:
            file.execute("DELETE FROM payloads WHERE seq = 300")
    with pytest.raises(IntegrityError, match=fault):
        move(place)
    append(place.folder)
    with closing(postgres_store().create(place.database)) as store, store.reading() as there:
        assert there.first("SELECT count(*) FROM records") == (0,)


@pytest.mark.parametrize("moment", ["copying", "before the commit", "after the commit"])
def test_a_move_that_was_cut_short_leaves_one_log_and_can_be_run_again(place, monkeypatch, moment):
    def interrupt(*_):
        raise KeyboardInterrupt

    writing = postgres_store().writing

    @contextmanager
    def lost_before_the_commit(store):
        with writing(store) as there:
            yield there
            if there.first("SELECT 1 FROM records LIMIT 1"):
                interrupt()

    with monkeypatch.context() as patch:
        match moment:
            case "copying":
                patch.setattr(transfer, "zip_longest", interrupt)
            case "before the commit":
                patch.setattr(postgres_store(), "writing", lost_before_the_commit)
            case "after the commit":
                patch.setattr(transfer, "_retire", interrupt)
        with pytest.raises(KeyboardInterrupt):
            move(place)

    if moment == "copying":
        append(place.folder)
    else:
        with pytest.raises(StorageError, match="run it again"):
            append(place.folder)
    assert move(place).size == 450 + (moment == "copying")
    append(place)
    with pytest.raises(StorageError, match=r"state\.database"):
        append(place.folder)
