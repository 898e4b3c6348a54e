"""`/mcp` when the service is full, or stopping."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp import types
from support.harness import ROOT, eventually

AWKWARD = ROOT / "tests/support/servers/awkward.py"
HELLO = {"protocolVersion": "2025-11-25", "clientInfo": {"name": "test"}}


def request(method, request_id=1, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def session_of(proxy, http):
    hello = request("initialize", capabilities={"roots": {}}, **HELLO)
    return {"mcp-session-id": http.post(proxy.url, json=hello).headers["mcp-session-id"]}


@pytest.fixture
def one_slot(proxy):
    server = {"command": sys.executable, "args": [str(AWKWARD)], "profile": "none"}
    proxy.configure(mcpServers={"awkward": server}, serve={"max_in_flight": 1})


@pytest.mark.usefixtures("one_slot")
def test_streams_take_no_slot_and_a_cancellation_gets_through(proxy):
    proxy.serve()
    listen = proxy.stateless("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    with proxy.http() as http, ThreadPoolExecutor() as pool:
        session = session_of(proxy, http)

        def post(message):
            return http.post(proxy.url, json=message, headers=session)

        with http.stream("GET", proxy.url, headers=session), http.stream(**listen):
            hold = request("tools/call", 7, name="hold", arguments={"mark": "held"})
            running = pool.submit(post, hold)
            eventually((proxy.site.ws / "held").exists)
            refused = post(request("tools/call", 8, name="echo", requestState="made up"))
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert refused.json()["id"] == 8
            assert post(request("notifications/cancelled", None, requestId=7)).status_code == 202
            assert "cancelled" in running.result().text
            eventually(lambda: post(request("ping")).status_code == 200)
    assert proxy.calls() == [("hold", "unresolved")]


@pytest.mark.usefixtures("one_slot")
def test_a_call_keeps_its_slot_when_its_client_leaves(proxy):
    proxy.serve("http.mcp_reply.KEEP_ALIVE = 0.05")
    with proxy.http() as http:
        session = session_of(proxy, http)
        hold = request("tools/call", 7, name="hold", arguments={"mark": "held"})
        with http.stream("POST", proxy.url, json=hold, headers=session):
            eventually((proxy.site.ws / "held").exists)
        assert proxy.calls() == [("hold", "running")]
        assert http.post(proxy.url, json=request("ping"), headers=session).status_code == 429
        assert http.delete(proxy.url, headers=session).status_code == 200


@pytest.mark.anyio
@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_a_servers_question_is_answered_while_full_and_stopping(proxy, era):
    server = {"command": sys.executable, "args": [str(AWKWARD)], "profile": "none"}
    proxy.configure(mcpServers={"awkward": server}, serve={"max_in_flight": 1})

    async def roots(_):
        with proxy.http() as http:
            assert http.request(**proxy.stateless("tools/list", {})).status_code == 429
            proxy.process.terminate()
            ready = proxy.url.replace("/mcp", "/readyz")
            eventually(lambda: http.get(ready).status_code == 503)
        return types.ListRootsResult(roots=[types.Root(uri="file:///given")])

    async with proxy.client(f"http-{era}", list_roots_callback=roots) as client:
        await client.list_tools()
        result = await client.call_tool("ask", {"method": "roots/list"})
    assert "file:///given" in result.content[0].text
    assert proxy.process.wait(60) == 0
    assert proxy.calls() == [("ask", "ok")]
