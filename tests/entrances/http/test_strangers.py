"""Requests without a valid token are limited, and cost those who have one nothing."""

import asyncio
import contextlib
import select
import socket

import httpx2

from support.harness import eventually
from twogate.entrances.http import limits


def test_strangers_are_limited_and_lock_nobody_out(site, service):
    site.configure(profile="none", serve={"rate_limit": "20/h"})
    approver = service.token("lead", "approver")
    service.start()
    with httpx2.Client(base_url=service.url, trust_env=False) as client:

        def sign_in(token):
            origin = {"origin": service.url}
            return client.post("/console/sign-in", data={"token": token}, headers=origin)

        assert [client.get("/v1/tools").status_code for _ in range(21)] == [401] * 20 + [429]
        wrong = {"authorization": "Bearer tg_0"}
        over = [client.post(path, headers=wrong) for path in ("/v1/calls", "/mcp")]
        assert all("invalid_token" in each.headers["www-authenticate"] for each in over)
        over += [sign_in("tg_0"), client.get("/console/approvals")]
        assert {(each.status_code, "retry-after" in each.headers) for each in over} == {(429, True)}
        assert 'name="token"' in over[-1].text
        for path in ("/healthz", "/readyz", "/.well-known/oauth-protected-resource"):
            assert client.get(path).status_code == 200
        assert sign_in(approver).status_code == client.get("/console/approvals").status_code == 200
        assert client.get("/console/absent").status_code == 404
    assert service.get("agent", "/v1/tools")["tools"]
    assert 'reason="no_token"} 5.0' in service.send("auditor", "GET", "/metrics").text


def test_many_addresses_share_one_limit():
    strangers = limits.TokenlessLimits((5, 3600))
    same_machine = [strangers.refusal(f"2001:db8::{number}") for number in range(1, 8)]
    assert same_machine.count(None) == 5
    others = [strangers.refusal(f"10.0.{n // 256}.{n % 256}") for n in range(2000)]
    assert 590 < others.count(None) < 1000


def test_only_so_many_strangers_wait_for_their_turn(monkeypatch):
    monkeypatch.setattr(limits.time, "monotonic", lambda: 0.0)
    monkeypatch.setattr(limits, "_LONGEST_WAIT", 0)
    strangers = limits.TokenlessLimits(None)
    assert [asyncio.run(strangers.turn()) for _ in range(2)] == [True, False]


def test_strangers_keep_few_connections_and_write_few_lines(site, service):
    service.get("approver", "/v1/approvals")
    host, _, port = service.url.removeprefix("http://").partition(":")
    with contextlib.ExitStack() as stack:
        links = (
            stack.enter_context(socket.create_connection((host, int(port)), 30)) for _ in range(301)
        )
        known = next(links)
        head = f"GET /v1/approvals?wait=60 HTTP/1.1\r\nhost: {host}\r\nauthorization: Bearer"
        known.sendall(f"{head} {service.tokens['approver']}\r\n\r\n".encode())
        # Only after that, or on a slow machine its time to show a token would be over.
        idle, watched = list(links), select.poll()
        for link in (known, *idle):
            watched.register(link, select.POLLIN)
        eventually(lambda: len(watched.poll(0)) >= 44)
        assert {number for number, _ in watched.poll(0)} == {link.fileno() for link in idle[:44]}
        for link in idle[-30:]:
            link.sendall(b"nonsense\r\n\r\n")
            assert link.recv(12) == b"HTTP/1.1 400"
    assert (site.out / "serve.log").read_text().count("Invalid HTTP request") == 10
