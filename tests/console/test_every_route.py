"""What must hold for every route, checked over plain HTTP."""

import asyncio
import json
import re
import threading
import time
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from support.serving import Service
from twogate.console.audit import Download

READS = {
    "approvals": [],
    "approvals/one": ["id"],
    "overview": ["period"],
    "policy": [],
    "audit": ["since", "until", "tz", "workspace", "session", "rule", "status", "before", "after"],
    "audit/call": ["id", "whole"],
    "audit/export?kind=calls": ["since", "tz", "workspace", "principal", "payloads"],
    "sessions": ["before"],
    "sessions/one": ["id", "principal", "start"],
}
FORMS = {
    "approvals/news": ({}, ["id", "seen"]),
    "approvals/answer": ({"answer": "deny", "id": "none"}, ["id", "answer", "reason", "key"]),
    "policy": (
        {"tool": "read_file", "arguments": "{}"},
        ["tool", "arguments", "principal", "groups"],
    ),
    "overview/verify": ({}, ["key"]),
    "sign-out": ({}, ["key"]),
}
ODD = [b"\0", b"\xed\xa0\x80", b"9" * 5000, b"9" * 19 + b"d", b"../..", b"0001-01-01", b"~nobody-1"]


class Visitor(httpx2.Client):
    def __init__(self, service, role=None):
        super().__init__(base_url=f"{service.url}/console/", timeout=60, trust_env=False)
        self.headers["Origin"], self.key = service.url, ""
        if role:
            self.key = re.search(
                r'data-key="([^"]+)"', self.form("sign-in", token=service.token(role, role)).text
            )[1]

    def form(self, path, **fields):
        return self.post(path, content=urlencode({"key": self.key, **fields}))


@pytest.fixture
def service(site):
    site.policy(
        "package twogate.test\n\nallow := true\n"
        'ask contains "it is a release" if input.args.path == "release"\n'
    )
    site.configure(profile="none")
    service = Service(site)
    service.start()
    return service


@pytest.mark.slow
def test_odd_input_is_no_fault_and_each_answer_is_guarded(site, service):
    auditor, approver = Visitor(service, "auditor"), Visitor(service, "approver")
    answers = [
        auditor.get(path) for path in ("static/console.css", "static/%00", "%ff", "sign-out")
    ]
    answers.append(auditor.get("approvals", headers={"Cookie": b'\xff="\\777; ;='}))
    for path, names in READS.items():
        start = path + ("&" if "?" in path else "?")
        answers += [auditor.get(start + urlencode({n: odd})) for n in names for odd in ODD]
        is_auditors = path.startswith(("audit", "sessions"))
        assert (approver.get(path).status_code == 403) == is_auditors, path
    for path, (usual, names) in FORMS.items():
        answers += [approver.form(path, **{**usual, n: odd}) for n in names for odd in ODD]
    assert auditor.form("approvals/answer", id="none", answer="once").status_code == 403
    for answer in answers:
        assert answer.status_code < 500, answer.url
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert answer.headers["cache-control"] == "no-store"
    assert "Traceback" not in (site.out / "serve.log").read_text()


def test_turning_the_link_off_ends_the_sign_ins_that_it_began(site, service):
    linked = Visitor(service)
    linked.form("sign-in", code=service.link.partition("=")[2])
    assert linked.get("approvals").status_code == 200
    (cookie,) = linked.cookies.values()
    site.configure(profile="none", serve={"sign_in_link": False})
    service.process.terminate()
    service.process.wait()
    service.start()
    held = {"Cookie": f"twogate-{service.url.rpartition(':')[2]}={cookie}"}
    assert Visitor(service).get("approvals", headers=held).status_code == 401


def test_a_download_stops_reading_when_its_reader_leaves():
    reading, ended = threading.Event(), threading.Event()

    def finding_nothing(store):
        for _ in range(2000):
            with store.reading():
                reading.set()
                ended.wait(0.005)
        ended.set()
        yield b""

    async def leave():
        await asyncio.to_thread(reading.wait)
        return {"type": "http.disconnect"}

    async def send(message):
        raise AssertionError(message)

    download = Download(
        SimpleNamespace(reading=nullcontext, running=None), finding_nothing, "a.csv", "text/csv"
    )
    asyncio.run(download({"type": "http"}, leave, send))
    assert (reading.is_set(), ended.is_set()) == (True, False)


def test_the_inbox_follows_requests_answers_and_erasures(site, service):
    approver = Visitor(service, "approver")

    def ask(content):
        arguments = {"path": "release", "content": content}
        call = {"name": "write_file", "arguments": arguments}
        return service.post("agent", "/v1/calls?wait=0", call)["permission"]["approval_id"]

    def listed():
        return re.findall(r'<li>\s*<a href="[^"]*id=([^"]+)"', approver.form("approvals/news").text)

    first = ask("one")
    assert listed() == [first]
    second, third = ask("two"), ask("three")
    assert listed() == [first, second, third]
    assert approver.form("approvals/answer", id=first, answer="deny").status_code == 303
    assert listed() == [second, third]
    session = service.get("agent", f"/v1/approvals/{second}")["session_id"]
    assert site.twogate("audit", "erase", "--session", session, "--yes").returncode == 0
    assert listed() == []


def test_an_export_of_many_batches_arrives_whole(service):
    content = "word " * 20_000
    for name in "abc":
        call = {"name": "write_file", "arguments": {"path": name, "content": content}}
        service.post("agent", "/v1/calls", call)
    answer = Visitor(service, "auditor").get("audit/export?kind=jsonl&payloads=true")
    records = [json.loads(line) for line in answer.text.splitlines()]
    assert [record["seq"] for record in records] == list(range(len(records)))
    decisions = [record for record in records if record["type"] == "decision"]
    assert [one["payload_data"]["arguments"]["content"] for one in decisions] == [content] * 3
    assert answer.headers["content-disposition"].startswith("attachment;")


@pytest.fixture
def provider():
    """An OIDC issuer's address, and its signing key."""
    key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)

    class Publishing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"issuer": url, "jwks_uri": url, "keys": [public]}).encode()
            )

    with HTTPServer(("127.0.0.1", 0), Publishing) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield url, key
        server.shutdown()


def test_a_providers_token_signs_in_until_it_expires_or_the_provider_goes(site, provider):
    (issuer, key), service = provider, Service(site)
    oidc = {"issuer": issuer, "audience": "gate", "roles": {"auditor": ["*"]}}
    site.configure(profile="none", serve={"oidc": oidc})
    service.start()

    def sign_in(expiry):
        claims = {"iss": issuer, "aud": "gate", "sub": "reviewer-1", "exp": expiry}
        visitor = Visitor(service)
        return visitor, visitor.form("sign-in", token=jwt.encode(claims, key, "ES256"))

    soon = int(time.time()) + 2
    brief, lasting = sign_in(soon)[0], sign_in(10**400)[0]
    time.sleep(max(0, soon - time.time()))
    assert (brief.get("audit").status_code, lasting.get("audit").status_code) == (401, 200)
    assert "expired" in sign_in(soon)[1].text
    (cookie,) = lasting.cookies.values()
    site.configure(profile="none")
    service.process.terminate()
    service.process.wait()
    service.start()
    held = {"Cookie": f"twogate-{service.url.rpartition(':')[2]}={cookie}"}
    assert Visitor(service).get("audit", headers=held).status_code == 401


def test_a_sign_in_keeps_the_navigation_and_opens_the_reference_alone(service):
    visitor, stranger = Visitor(service, "approver"), Visitor(service)
    for path in ("nowhere", "static/nothing.css", "sign-out"):
        assert "<nav" in visitor.get(path).text
        assert "<nav" not in stranger.get(path).text
    assert "<h2>POST /v1/calls</h2>" in visitor.get(f"{service.url}/docs").text
    assert "/v1/calls" in visitor.get(f"{service.url}/openapi.json").json()["paths"]
    for path in ("v1/approvals", "metrics", "mcp"):
        assert visitor.get(f"{service.url}/{path}").status_code == 401
    cookies = dict(visitor.cookies)
    visitor.form("sign-out")
    stranger.cookies.update(cookies)
    refused = stranger.get(f"{service.url}/docs")
    assert (refused.status_code, "sign in at /console/" in refused.text) == (401, True)
