"""Overload, rate limits, the drain and readiness."""

import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import twogate
from support.harness import eventually
from support.opa_server import OpaServer
from twogate.config.load import load_settings
from twogate.entrances.http import limits
from twogate.errors import ConfigError
from twogate.library import remote
from twogate.telemetry.slots import Pool, Slot

RELEASE = {"name": "write_file", "arguments": {"path": "release", "content": ""}}
WRITE = {"name": "write_file", "arguments": {"path": "new", "content": ""}}


@pytest.fixture
def pool(site):
    with ThreadPoolExecutor(8) as pool:
        yield pool
        site.write("go", "")


def slow_call(service, pool, name):
    """It runs until the file `go` is there."""
    command = f"touch {name}; until [ -e go ]; do sleep 0.05; done; echo done"
    call = {"name": "run_shell_command", "arguments": {"command": command}}
    running = pool.submit(service.post, "agent", "/v1/calls", call)
    eventually((service.site.ws / name).exists)
    return running


def held_call(service, pool):
    service.get("approver", "/v1/approvals?wait=0.01")
    held = pool.submit(service.post, "agent", "/v1/calls", RELEASE)
    [approval] = service.get("approver", "/v1/approvals?wait=30")["approvals"]
    return held, approval["id"]


def status_without_a_body(service, path):
    host, _, port = service.url.removeprefix("http://").partition(":")
    head = f"POST {path} HTTP/1.1\r\nhost: {host}\r\ncontent-length: 100\r\n"
    with socket.create_connection((host, int(port)), 30) as link:
        link.sendall(f"{head}authorization: Bearer {service.tokens['agent']}\r\n\r\n".encode())
        return int(link.recv(100).split()[1])


def test_overload_spares_other_principals_and_whatever_ends_work(site, service, pool):
    site.configure(profile="none", serve={"max_in_flight": 4})
    other = service.token("other", "agent")
    service.post("agent", "/v1/admissions", {"call_id": "own", "name": "own"})
    held, approval = held_call(service, pool)
    running = [slow_call(service, pool, name) for name in "abc"]

    refused = service.send("agent", "POST", "/v1/calls", json=WRITE)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert [status_without_a_body(service, path) for path in ("/v1/calls", "/mcp")] == [429, 429]
    assert not (site.ws / "new").exists()
    assert service.post(other, "/v1/calls", WRITE)["status"] == "ok"
    for path in ("/healthz", "/readyz", "/console/sign-in"):
        assert service.send(None, "GET", path).status_code == 200
    report = {"call_id": "own", "status": "ok"}
    assert service.post("agent", "/v1/outcomes", report)["status"] == "ok"
    metrics = service.send("auditor", "GET", "/metrics").text
    assert 'twogate_requests_refused_total{reason="overload"} 3.0' in metrics
    assert "twogate_calls_in_flight 4.0" in metrics
    service.post("approver", f"/v1/approvals/{approval}/approve")
    assert held.result()["status"] == "ok"

    site.write("go", "")
    assert [each.result()["status"] for each in running] == ["ok"] * 3
    assert service.post("agent", "/v1/calls", WRITE)["status"] == "ok"


def test_a_rate_limit_is_each_principals_own(site, service):
    site.configure(profile="none", serve={"rate_limit": "2/h"})
    answers = [service.send("agent", "GET", "/v1/tools") for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]
    assert 1700 < int(answers[2].headers["retry-after"]) <= 1800
    assert service.get(service.token("other", "agent"), "/v1/tools")["tools"]
    with twogate.Gateway(url=service.url, token=service.tokens["agent"]) as gateway:
        result = gateway.call(WRITE)
    assert (result.status, result.ran, result.retry) == ("gateway_error", False, "later")
    assert "serve.rate_limit" in result.message
    assert not (site.ws / "new").exists()


def test_the_library_waits_out_a_short_refusal(site, service, monkeypatch):
    site.configure(profile="none", serve={"rate_limit": "1/s"})
    service.get("agent", "/v1/tools")
    monkeypatch.setattr(remote, "_PAUSES", (0,))
    with twogate.Gateway(url=service.url, token=service.tokens["agent"]) as gateway:
        assert [gateway.call(WRITE).status for _ in range(2)] == ["ok", "ok"]


def test_a_bucket_refills_and_buckets_are_bounded(monkeypatch):
    monkeypatch.setattr(limits, "_MOST_PRINCIPALS", 3)
    rate = limits.Rate(2, 8)
    assert [rate.take("a", now) for now in (0, 0, 0, 3, 4, 4)] == [0, 0, 4, 1, 0, 4]
    assert [rate.take("a", 1000) for _ in range(3)] == [0, 0, 4]
    for name in "bcdefg":
        rate.take(name, 1000)
    assert len(rate._buckets) == 3


def test_greedy_principals_leave_room_and_nothing_behind():
    pool, shares = Pool(256), dict.fromkeys("abc", 0)
    for name in shares:
        while pool.has_room(name):
            pool.add(name, 1)
            shares[name] += 1
    assert (shares, pool.has_room("d")) == ({"a": 192, "b": 48, "c": 12}, True)
    for name, count in shares.items():
        pool.add(name, -count)
    assert (pool.taken, pool._held) == (0, {})


def test_a_call_is_not_held_in_a_full_waiting_room():
    work, room = Pool(2), Pool(1)
    first, second = Slot("a", work, room), Slot("b", work, room)
    with first, second:
        with first.waiting() as one, second.waiting() as other:
            assert (one, other, work.taken, room.taken) == (True, False, 1, 1)
        assert (work.taken, room.taken) == (2, 0)
    assert work.taken == 0


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("rate_limit", rate) for rate in ("0/s", "600", "5/week", "-1/s")),
        ("metrics_port", 65536),
        ("max_in_flight", 0),
        ("drain", "soon"),
    ],
)
def test_a_bad_limit_is_a_clear_error(site, key, value):
    site.configure(serve={key: value})
    with pytest.raises(ConfigError, match=f"serve.{key}: expected"):
        load_settings(site.config)


def test_a_stop_drains(site, service, pool):
    service.post("agent", "/v1/admissions", {"call_id": "own", "name": "own"})
    held, _ = held_call(service, pool)
    running = slow_call(service, pool, "a")
    service.process.terminate()
    assert held.result()["status"] == "approval_pending"
    ready = service.send(None, "GET", "/readyz")
    assert (ready.status_code, ready.json()["failing"]) == (503, ["stopping"])
    assert service.get(None, "/healthz") == {"status": "ok"}
    assert service.send("agent", "POST", "/v1/calls", json=WRITE).status_code == 503
    service.post("agent", "/v1/outcomes", {"call_id": "own", "status": "ok"})
    site.write("go", "")
    assert running.result()["content"][0]["text"] == "done\n"
    assert service.process.wait() == 0
    assert not (site.ws / "new").exists()
    with closing(sqlite3.connect(site.state / "log.sqlite")) as log:
        [(records,)] = log.execute("SELECT count(*) FROM records")
    assert (site.state / "checkpoint").read_text().splitlines()[1] == str(records)


def test_calls_past_the_drain_are_answered_as_unresolved(site, service, pool):
    site.configure(profile="none", serve={"drain": "50ms"})
    service.get("agent", "/v1/tools")
    running = slow_call(service, pool, "a")
    service.process.terminate()
    assert running.result()["status"] == "unresolved"
    assert "stopping" in running.result()["message"]
    assert service.process.wait() == 1
    assert "(serve.drain): 1" in (site.out / "serve.log").read_text()
    assert [call["status"] for call in site.listing("audit", "list")] == ["unresolved"]


def test_readiness_follows_opa_and_the_log(site, service, tmp_path):
    def failing():
        return service.send(None, "GET", "/readyz").json().get("failing", [])

    opa = OpaServer(tmp_path / "opa")
    site.configure(profile="none", policy={"opa": {"url": opa.url, "token": opa.token}})
    try:
        assert failing() == ["policy"]
        opa.start()
        eventually(lambda: not failing())
        with closing(sqlite3.connect(site.state / "log.sqlite")) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            eventually(lambda: failing() == ["log"])
            assert service.get(None, "/healthz") == {"status": "ok"}
        eventually(lambda: not failing())
    finally:
        opa.stop()
    eventually(lambda: failing() == ["policy"])
