"""`/mcp` on the wire: sessions, parked calls, and clients that leave."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.harness import ROOT, eventually, needs, running

AWKWARD = ROOT / "tests/support/servers/awkward.py"
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test"}}
ABLE = {"elicitation": {}, "sampling": {}}
WHO = {"who": {"action": "accept", "content": {"name": "Ada"}}}
WORD = {"word": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi"}}}
HOLDING_CLIENT = """
import asyncio, sys, httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

async def main(url, token, mode):
    headers = {"authorization": f"Bearer {token}"}
    http = httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60)
    async with Client(streamable_http_client(url, http_client=http), mode=mode) as client:
        await client.call_tool("hold", {"mark": "held"})

asyncio.run(main(*sys.argv[1:]))
"""


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def shake_hands(proxy, http):
    answer = http.post(proxy.url, json=request("initialize", **HELLO))
    return {"mcp-session-id": answer.headers["mcp-session-id"]}


def ping(proxy, http, session):
    return http.post(proxy.url, json=request("ping"), headers=session).status_code


def test_a_session_is_its_principals_alone_and_they_are_bounded(proxy):
    proxy.configure(mcpServers={})
    proxy.serve("http.mcp_endpoint.MOST_FOR_ONE = 2")
    with proxy.http("ada") as ada, proxy.http("bob") as bob:
        bobs, first, second = (shake_hands(proxy, http) for http in (bob, ada, ada))
        assert ping(proxy, ada, {}) == 400
        for method in ("POST", "GET", "DELETE"):
            taken = bob.request(method, proxy.url, json=request("ping"), headers=first)
            assert taken.status_code == 404
        assert ping(proxy, ada, first) == 200
        third = shake_hands(proxy, ada)
        assert [ping(proxy, ada, each) for each in (first, second, third)] == [200, 404, 200]
        with (
            ada.stream("GET", proxy.url, headers=first),
            ada.stream("GET", proxy.url, headers=third),
        ):
            assert ada.post(proxy.url, json=request("initialize", **HELLO)).status_code == 429
        assert ada.delete(proxy.url, headers=first).status_code == 200
        assert (ping(proxy, ada, first), ping(proxy, bob, bobs)) == (404, 200)
        for header, status in (("origin", 403), ("host", 421)):
            assert ping(proxy, bob, {**bobs, header: "elsewhere.example"}) == status


def test_an_idle_session_expires(proxy):
    proxy.configure(mcpServers={})
    proxy.serve("http.mcp_endpoint.IDLE = 0")
    with proxy.http() as http:
        session = shake_hands(proxy, http)
        eventually(lambda: ping(proxy, http, session) == 404)


def test_plain_json_the_urls_session_and_bad_bodies(proxy):
    proxy.configure(mcpServers={})
    proxy.site.write("a", "hello")
    with proxy.http() as http:
        call = proxy.stateless("tools/call", {"name": "read_file", "arguments": {"path": "a"}})
        answer = http.request(**call, params={"session_id": "mine"})
        assert answer.headers["content-type"] == "application/json"
        assert answer.json()["result"]["_meta"]["twogate/result"]["session_id"] == "mine"
        twice = call["content"].replace('"path": "a"', '"path": "a", "path": "b"')
        result = http.request(**{**call, "content": twice}).json()["result"]
        assert "duplicate key" in result["content"][0]["text"]
        for body, code in (("", -32700), ("{", -32700), ("[]", -32600), ('{"id":1}', -32600)):
            for headers in ({}, call["headers"], shake_hands(proxy, http)):
                answer = http.post(proxy.url, content=body, headers=headers)
                assert (answer.status_code, answer.json()["error"]["code"]) == (400, code)
        other = {**call, "headers": {**call["headers"], "mcp-name": "write_file"}}
        assert http.request(**other).json()["error"]["code"] == -32020
    assert proxy.calls() == [("read_file", "ok"), ("read_file", "invalid_input")]


def greet(proxy, http, topic="tea", **more):
    params = {"name": "greet", "arguments": {"topic": topic}, **more}
    answer = http.request(**proxy.stateless("tools/call", params, ABLE)).json()
    return answer.get("result") or answer["error"]["code"]


def test_a_state_resumes_one_call_once_for_its_own_caller(proxy):
    with proxy.http("ada") as ada, proxy.http("bob") as bob:
        asked = greet(proxy, ada)
        assert (asked["resultType"], set(asked["inputRequests"])) == (
            "input_required",
            {*WHO, *WORD},
        )
        retry = {"requestState": asked["requestState"], "inputResponses": WHO}
        assert greet(proxy, bob, **retry) == greet(proxy, ada, "coffee", **retry) == -32602
        again = greet(proxy, ada, **retry)
        assert set(again["inputRequests"]) == set(WORD)
        assert greet(proxy, ada, **retry) == -32602
        done = greet(proxy, ada, requestState=again["requestState"], inputResponses=WORD)
    assert done["content"][0]["text"] == "Hi, Ada"
    assert proxy.calls() == [("greet", "ok")]


def test_a_parked_call_that_nobody_resumes_is_unresolved(proxy):
    proxy.serve("mcp.connection.SUSPENDED_FOR = 0.01")
    with proxy.http() as http:
        state = greet(proxy, http)["requestState"]
        eventually(lambda: proxy.calls() == [("greet", "unresolved")])
        assert greet(proxy, http, requestState=state, inputResponses=WHO | WORD) == -32602


def test_an_approval_cannot_be_answered_before_it_is_shown(proxy):
    proxy.configure(mcpServers={}, approvals={"elicit": True})
    params = {"name": "write_file", "arguments": {"path": "release", "content": "x"}}
    with proxy.http() as http:
        asked = http.request(**proxy.stateless("tools/call", params, ABLE)).json()["result"]
        yes = {"action": "accept", "content": {"answer": "Approve once"}}
        params["inputResponses"] = dict.fromkeys(asked["inputRequests"], yes)
        again = http.request(**proxy.stateless("tools/call", params, ABLE)).json()["result"]
    assert again["resultType"] == "input_required"
    assert [each["status"] for each in proxy.site.listing("approvals", "list")] == ["pending"]
    assert not (proxy.site.ws / "release").exists()


def test_a_held_call_keeps_its_client_alive(proxy):
    proxy.configure(mcpServers={}, approvals={"wait": "2m"})
    proxy.serve("http.mcp_reply.KEEP_ALIVE = 0.05")
    site = proxy.site
    watcher = site.start("approvals", "watch", "--json")
    params = {"name": "write_file", "arguments": {"path": "release", "content": "x"}}
    with proxy.http() as http:
        call = proxy.stateless("tools/call", params, meta={"progressToken": "p"})
        call["timeout"] = 30
        http.request(**proxy.stateless("tools/call", params | {"arguments": {"path": "release"}}))
        while True:  # a call is held only once the watcher is on record
            with http.stream(**call) as answer:
                lines = answer.iter_lines()
                if next(lines) != ": alive":
                    continue
                events = (json.loads(line[6:]) for line in lines if line.startswith("data: "))
                early = [next(events), next(events)]
                if "result" in early[1]:
                    continue
                site.twogate("approvals", "approve", json.loads(watcher.stdout.readline())["id"])
                *rest, last = events
                break
    progress = [event["params"]["progress"] for event in early + rest]
    assert progress == sorted(set(progress))
    assert last["result"]["_meta"]["twogate/result"]["status"] == "ok"


def test_a_stream_ends_with_its_token_and_with_the_service(proxy):
    proxy.configure(mcpServers={})
    proxy.serve("http.mcp_reply.KEEP_ALIVE = 0.05")
    listen = proxy.stateless("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    with proxy.http("ada") as ada, proxy.http("bob") as bob:
        session = shake_hands(proxy, ada)
        with ada.stream("GET", proxy.url, headers=session) as push, ada.stream(**listen) as heard:
            proxy.site.twogate("token", "revoke", "ada")
            assert b": open" in push.read()
            assert b"cancelled" in heard.read()
        with bob.stream(**listen) as heard:
            proxy.process.terminate()
            assert b'"result"' in heard.read()


@pytest.mark.anyio
@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_a_vanished_client_leaves_the_next_call_working_and_no_process(proxy, era):
    site, marker = proxy.site, str(proxy.site.out / "server.py")
    Path(marker).write_text(AWKWARD.read_text())
    server = {"command": sys.executable, "args": [marker], "profile": "none"}
    proxy.configure(mcpServers={"awkward": server})
    proxy.serve("http.mcp_endpoint.IDLE_AFTER_HANGING_UP = 0", "http.mcp_endpoint.IDLE = 2")
    mode = "auto" if era == "stateless" else "legacy"
    argv = [sys.executable, "-c", HOLDING_CLIENT, proxy.url, proxy.token("bob"), mode]
    with subprocess.Popen(argv) as vanishing:
        try:
            eventually((site.ws / "held").exists, 60)
            theirs = set(running(marker))
        finally:
            vanishing.kill()
    eventually(lambda: proxy.calls() == [("hold", "unresolved")])
    eventually(lambda: theirs - set(running(marker)))
    async with proxy.client(f"http-{era}") as client:
        assert not (await client.call_tool("echo", {})).is_error
    proxy.process.terminate()
    proxy.process.wait(60)
    assert running(marker) == []


@needs("bwrap")
def test_what_a_command_left_running_ends_when_its_last_client_leaves(proxy):
    proxy.configure(profile="workspace", mcpServers={})
    marker = f"707.{os.getpid()}"

    def run(session, command):
        call = request("tools/call", name="run_shell_command", arguments={"command": command})
        return http.post(proxy.url, json=call, headers=session).text

    with proxy.http() as http:
        first, second = shake_hands(proxy, http), shake_hands(proxy, http)
        assert "Left running" in run(first, f"sleep {marker} & echo $! > pid")
        assert "alive" in run(second, "kill -0 $(cat pid) && echo alive")
        http.delete(proxy.url, headers=first)
        assert running(marker)
        http.delete(proxy.url, headers=second)
        assert not running(marker)
