"""`twogate mcp` as a real process, with the official client and with raw lines."""

import asyncio
import json
import os
import signal
import sys

import pytest

from mcp import Client, StdioServerParameters
from support.harness import ROOT

ORDERS = ROOT / "examples" / "orders" / "orders.py"
CLIENT = {"name": "tester", "version": "1"}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": CLIENT,
}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": CLIENT}


class Wire:
    """Writes the requests of one era."""

    def __init__(self, stateless):
        self.stateless = stateless
        self.opening = self.request(0, "server/discover" if stateless else "initialize", **HELLO)

    def request(self, request_id, method, meta=None, **params):
        params["_meta"] = {**(ENVELOPE if self.stateless else {}), **(meta or {})}
        # The id comes last, as in the TypeScript SDK.
        fields = {"method": method, "params": params, "jsonrpc": "2.0", "id": request_id}
        return json.dumps(fields).encode() + b"\n"

    def call(self, request_id, name, meta=None, **arguments):
        return self.request(request_id, "tools/call", meta, name=name, arguments=arguments)


@pytest.fixture(params=[False, True], ids=["handshake", "stateless"])
def wire(request):
    return Wire(request.param)


def client(project, *rest, mode="auto"):
    command, *args = project.argv("mcp", *rest)
    server = StdioServerParameters(command=command, args=args, env=dict(os.environ))
    return Client(server, mode=mode)


def summary(answer):
    return answer["result"]["_meta"]["twogate/result"]


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client(project, mode):
    (project.workspace / "a.txt").write_text("hello")
    async with client(project, mode=mode) as session:
        assert (session.protocol_version == "2026-07-28") == (mode == "auto")
        assert {"echo", "read_file"} <= {tool.name for tool in (await session.list_tools()).tools}
        read = await session.call_tool("read_file", {"path": "a.txt"})
        missing = await session.call_tool("read_file", {"path": "b.txt"})
        denied = await session.call_tool("die", {})
    assert (read.is_error, read.content[0].text) == (False, "hello")
    for refusal, status in ((missing, "tool_error"), (denied, "permission_denied")):
        about = refusal.meta["twogate/result"]
        assert (refusal.is_error, refusal.structured_content, about["status"]) == (
            True,
            None,
            status,
        )
        assert refusal.content[0].text == about["message"]
        assert about["session_id"] == read.meta["twogate/result"]["session_id"]


@pytest.mark.anyio
async def test_one_server_from_the_command_line(project):
    async with client(project, "--", sys.executable, str(ORDERS)) as session:
        names = {tool.name for tool in (await session.list_tools()).tools}
        found = await session.call_tool("lookup_order", {"order_id": "A-1042"})
        absent = await session.call_tool("lookup_order", {"order_id": "Z-0000"})
    assert names - {"read_file"} == {"lookup_order", "update_order", "refund_order"}
    assert found.structured_content["item"] == "Desk lamp"
    assert absent.is_error
    assert "no order Z-0000" in absent.content[0].text


@pytest.mark.anyio
async def test_calls_run_in_parallel_and_can_be_cancelled(project):
    async with client(project) as session:
        holding = session.call_tool("hold", {"mark": str(project.workspace / "ran")})
        held = asyncio.create_task(holding)
        await asyncio.to_thread(project.wait_for, "ran")
        assert "cancelled" not in (await session.call_tool("seen", {})).content[0].text
        held.cancel()
        async with asyncio.timeout(30):
            while "cancelled" not in (await session.call_tool("seen", {})).content[0].text:
                await asyncio.sleep(0.05)
    assert list(project.logged().values()).count("unresolved") == 1


def test_a_servers_own_fields_pass_through_but_it_cannot_forge_ours(project, wire):
    own = {"content": [{"type": "text", "text": "hi", "x": 1}], "structuredContent": {"a": None}}
    forged = {**own, "extra": 2, "_meta": {"twogate/result": "forged", "vendor/key": 3}}
    data = wire.request(1, "tools/list") + wire.call(2, "reply", {"callId": "c1"}, result=forged)
    answers = {row["id"]: row for row in project.answers("mcp", data=wire.opening + data)}
    assert list(answers[0]["result"]["capabilities"]) == ["tools"]
    [echo] = [tool for tool in answers[1]["result"]["tools"] if tool["name"] == "echo"]
    assert (echo["x-vendor"], "execution" in echo) == ({"a": None}, False)
    result = answers[2]["result"]
    assert {key: result[key] for key in own} == own
    assert (result["extra"], result["_meta"]["vendor/key"]) == (2, 3)
    assert ("resultType" in result) == wire.stateless
    assert (summary(answers[2])["call_id"], summary(answers[2])["status"]) == ("c1", "ok")
    assert not {"content", "structured_content"} & summary(answers[2]).keys()


def test_a_policy_sees_the_clients_name(project, wire):
    rule = 'package twogate.who\n\ndeny contains "known" if input.agent == "tester"\n'
    (project.folder / "policies" / "who.rego").write_text(rule)
    *_, answer = sorted(
        project.answers("mcp", data=wire.opening + wire.call(1, "echo")), key=lambda row: row["id"]
    )
    assert summary(answer)["status"] == "permission_denied"


def test_a_bad_tool_call_is_invalid_input_and_recorded(project, wire):
    bad = {
        "duplicate key": wire.call("duplicate key", "echo", a=1, b=2).replace(b'"b"', b'"a"'),
        "NaN": wire.call("NaN", "echo", a=float("nan")),
        "surrogate": wire.call("surrogate", "echo", a="\ud800"),
        "nested": wire.call("nested", "echo", a=json.loads("[" * 99 + "]" * 99)),
        "limits.request": wire.call("limits.request", "echo", a="x" * 3_000_000),
        "an array": wire.request("an array", "tools/call", name="echo", arguments=[]),
        "names no tool": wire.request("names no tool", "tools/call"),
    }
    data = wire.opening + b"".join(bad.values()) + wire.call(1, "echo")
    answers = {row["id"]: row for row in project.answers("mcp", data=data)}
    logged = project.logged()
    for cause in bad:
        assert cause in answers[cause]["result"]["content"][0]["text"]
        assert logged[summary(answers[cause])["call_id"]] == "invalid_input"
    assert summary(answers[1])["status"] == "ok"
    assert summary(answers[1])["call_id"].startswith("call_")


def test_any_other_bad_line_gets_a_json_rpc_error(project, wire):
    bad = [
        (b"hello", None, -32700),
        (b"[]", None, -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"a":NaN}}', 1, -32700),
        (b'{"jsonrpc":"1.0","id":2,"method":"tools/list"}', 2, -32600),
        (b'{"jsonrpc":"2.0","id":3}', 3, -32600),
        (b'{"jsonrpc":"2.0","id":true,"method":"tools/list"}', None, -32600),
        (b'{"jsonrpc":"2.0","method":"tools/call","params":{"name":"echo"}}', None, -32600),
        (wire.request(4, "resources/list").strip(), 4, -32601),
    ]
    lines = b"".join(line + b"\r\n" for line, _, _ in bad)
    answers = project.answers("mcp", data=b"{\n" + wire.opening + lines + wire.call(9, "echo"))
    errors = [(row["id"], row["error"]["code"]) for row in answers if "error" in row]
    assert sorted(errors, key=str) == sorted([(None, -32700), *(row[1:] for row in bad)], key=str)
    assert sorted(project.logged().values()) == ["invalid_input", "ok"]


def test_a_call_that_never_ends_does_not_outlast_the_input(project):
    wire = Wire(stateless=False)
    _, answer = project.answers("mcp", data=wire.opening + wire.call(1, "hold", {"callId": "c"}))
    assert (answer["id"], answer["error"]["message"]) == (1, "Connection closed")
    assert project.logged() == {"c": "unresolved"}


def test_a_signal_ends_a_call_in_flight(project):
    wire, process = Wire(stateless=True), project.start("mcp")
    process.stdin.write(wire.call(1, "hold", {"callId": "c"}, mark=str(project.workspace / "ran")))
    project.wait_for("ran")
    process.terminate()
    assert process.wait(30) == 128 + signal.SIGTERM
    # The server shares this pipe, so it ends only when no process is left.
    assert b"Traceback" not in process.stderr.read()
    assert project.logged() == {"c": "unresolved"}


def test_a_closed_stdout_ends_the_server(project):
    process = project.start("mcp")
    process.stdout.close()
    process.stdin.write(Wire(stateless=False).opening)
    assert process.wait(60) == 141
    assert b"Traceback" not in process.stderr.read()


def test_a_call_held_for_approval_is_answered_when_the_input_ends(project):
    (project.folder / "policies" / "test.rego").write_text("package twogate.test\n\nask := true\n")
    client = {"protocolVersion": "2025-11-25", "capabilities": {}}
    client["clientInfo"] = {"name": "test", "version": "1"}
    messages = [
        {"id": 1, "method": "initialize", "params": client},
        {"method": "notifications/initialized"},
        {
            "id": 2,
            "method": "tools/call",
            "params": {"name": "read_file", "arguments": {"path": "a"}},
        },
    ]
    data = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
    answer = project.answers("mcp", data=data.encode())[-1]
    assert answer["result"]["_meta"]["twogate/result"]["status"] == "approval_pending"
