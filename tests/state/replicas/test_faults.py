"""Faults under load. Each strikes while callers are at work and each replica holds a call."""

import errno
import os
import subprocess
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from support import harness
from support.harness import eventually, needs
from support.opa_server import OpaServer
from support.postgres import Database, Server, programs
from support.traffic import Traffic


class Disk:
    """A tmpfs on `folder`, in a mount namespace of its own. Outside that, it is at `path`."""

    def __init__(self, folder, size, **user):
        script = f"mount -t tmpfs -o size={size},mode=700 none {folder} && echo && read _"
        argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
        self._keeper = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **user)
        assert self._keeper.stdout.readline(), "the tmpfs could not be mounted"
        pid, self._size = self._keeper.pid, size
        self.path = Path(f"/proc/{pid}/root{folder}")
        self.inside = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]
        self._user = user

    @contextmanager
    def full(self):
        room = os.statvfs(self.path)
        assert room.f_blocks * room.f_frsize == self._size
        argv = ["dd", "if=/dev/zero", f"of={self.path}/filler", "bs=64K"]
        done = subprocess.run(argv, capture_output=True, env={"PATH": os.defpath}, **self._user)
        assert os.strerror(errno.ENOSPC).encode() in done.stderr
        yield
        subprocess.run(["rm", self.path / "filler"], check=True, **self._user)

    def close(self):
        self._keeper.communicate()


def test_a_replica_is_killed_and_started_again(cluster):
    victim = cluster.replicas[0]
    with Traffic(cluster) as traffic:
        traffic.flows()
        eventually(lambda: traffic.results("ok-0"))
        cut_off, spared = traffic.hold()
        victim.url = None
        victim.process.kill()
        victim.process.wait()
        eventually(lambda: "never" in [result["retry"] for result in traffic.results(cut_off)])
        traffic.sees("ok", replicas=[1])
        traffic.release()
        assert "Traceback" not in victim.errors()
        victim.start()
        traffic.flows()

    assert traffic.results(cut_off)[0]["status"] is None
    assert traffic.results(cut_off)[-1]["status"] == "unresolved"
    evidence = traffic.evidence()
    assert evidence.violations() == []
    assert (evidence.statuses(cut_off), evidence.statuses(spared)) == (["unresolved"], ["ok"])
    assert_planted_violations_are_found(evidence)


@pytest.mark.parametrize("crash", [True, False], ids=["crash", "clean"])
def test_postgres_is_restarted(cluster, crash):
    with Traffic(cluster) as traffic:
        traffic.flows()
        held = traffic.hold()
        cluster.database.stop(crash=crash)
        traffic.sees("gateway_error")
        eventually(lambda: traffic.readiness() == [["log"]] * 2)
        before = traffic.effects()
        traffic.release()
        traffic.sees("gateway_error")
        assert traffic.effects() == before
        assert not any(map(traffic.results, held)), "answered before its outcome was on record"
        cluster.database.start()
        traffic.flows()

    evidence = traffic.evidence()
    assert evidence.violations() == []
    assert [evidence.statuses(name) for name in held] == [["ok"]] * 2


def test_opa_is_restarted_and_comes_back_empty(cluster):
    opa = OpaServer(cluster.site.folder / "opa").start()
    policy = {"packs": [], "paths": ["policies"], "opa": {"url": opa.url, "token": opa.token}}
    try:
        with Traffic(cluster, policy=policy) as traffic:
            traffic.flows()
            held, pushed = traffic.hold(), opa.policies()
            opa.stop()
            traffic.sees("gateway_error")
            eventually(lambda: traffic.readiness() == [["policy"]] * 2)
            before = traffic.effects()
            traffic.release()
            eventually(lambda: all(map(traffic.results, held)))
            traffic.sees("gateway_error")
            assert traffic.effects() == before
            opa.start()
            traffic.flows()
        assert opa.policies() == pushed != {}
    finally:
        opa.stop()

    evidence = traffic.evidence()
    assert evidence.violations() == []
    assert [evidence.statuses(name) for name in held] == [["ok"]] * 2
    # The log was never away, so it has the errors too, and no call was cut off.
    answered = sorted((name, result["status"]) for name, _, result in evidence.answers)
    assert answered == sorted((row["call_id"], row["status"]) for row in evidence.listed)


def fill_under_load(traffic, disk):
    with traffic:
        traffic.flows()
        held = traffic.hold()
        with disk.full():
            traffic.sees("gateway_error")
            traffic.release()
            eventually(lambda: all(map(traffic.results, held)))
            eventually(lambda: traffic.readiness() == [["log"]] * 2)
        traffic.flows()

    evidence = traffic.evidence()
    assert evidence.violations() == []
    for name in held:
        first, *_, last = traffic.results(name)
        assert (first["status"], first["ran"], first["content"]) == ("gateway_error", True, [])
        assert (last["status"], evidence.statuses(name)) == ("unresolved", ["unresolved"])


@needs("unshare", "nsenter")
def test_the_disk_of_sqlite_fills_up(bare_cluster, monkeypatch):
    """Here the two gateways share a state folder."""
    site, folder = bare_cluster.site, bare_cluster.site.folder / "disk"
    folder.mkdir()
    for each in (site, *(replica.site for replica in bare_cluster.replicas)):
        each.state = folder / "state"
        each.env["TWOGATE_STATE_DIR"] = str(each.state)
    with closing(Disk(folder, 64 << 20)) as disk:
        inside = [*disk.inside, "env", f"--chdir={site.ws}", *harness.TWOGATE]
        monkeypatch.setattr(harness, "TWOGATE", inside)
        fill_under_load(Traffic(bare_cluster, state={}), disk)


@needs("unshare")
class TestOnASmallDisk:
    @pytest.fixture
    def postgres(self):
        """A server of this test's own, with its tables and its write-ahead log on that disk."""
        if programs() is None:
            pytest.skip("PostgreSQL is not installed")
        with closing(Server()) as server:
            server.stop()
            data = server.folder / "data"
            (server.folder / "disk").mkdir()
            with closing(Disk(server.folder / "disk", 128 << 20, **server.user)) as disk:
                subprocess.run(["mv", data, disk.path], check=True, **server.user)
                data.symlink_to(disk.path / "data")
                server.start()
                database = Database(server)
                database.disk = disk
                yield database

    def test_the_disk_of_postgres_fills_up(self, cluster):
        fill_under_load(Traffic(cluster), cluster.database.disk)


def assert_planted_violations_are_found(sound):
    def found(**planted):
        return {each.removeprefix("ok-0: ") for each in replace(sound, **planted).violations()}

    def edited(rows, kind, **fields):
        mine = [row for row in rows if (row.get("call_id"), row.get("type")) == ("ok-0", kind)]
        return [row | fields if row in mine else row for row in rows]

    assert found(effects=[*sound.effects, "ok-0"]) == {"ran more than once"}
    assert found(effects=[*sound.effects, "stray"]) == {"stray: ran without a decision"}
    assert found(effects=set(sound.effects) - {"ok-0"}) == {"said to have run, with no effect"}
    assert found(verified=sound.verified + 1) == {"the log has a gap"}
    assert found(listed=edited(sound.listed, None, status="running")) == {
        "listed otherwise than it ended"
    }
    for change in ({"status": "tool_error"}, {"type": "event"}):
        assert "its answer is not in the log" in found(
            records=edited(sound.records, "outcome", **change)
        )
    assert "ran without a decision" in found(
        records=edited(sound.records, "decision", type="event")
    )
