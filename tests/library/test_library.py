"""Every test here runs in process, and against a real `twogate serve`."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from twogate import RefusedError, TwogateError

ECHO = """\
import json, sys
for ask in map(json.loads, sys.stdin):
    text = json.dumps(ask.get("params", {{}}).get("arguments"))
    result = {{
        "initialize": {{"protocolVersion": "2025-06-18", "capabilities": {{"tools": {{}}}}}},
        "tools/list": {{"tools": [{tool!r}]}},
    }}.get(ask["method"], {{"content": [{{"type": "text", "text": text}}]}})
    if "id" in ask:
        print(json.dumps({{"jsonrpc": "2.0", "id": ask["id"], "result": result}}), flush=True)
"""


def statuses(site):
    return [call["status"] for call in site.listing("audit", "list")]


class ToolUse(BaseModel):
    type: str = "tool_use"
    id: str
    name: str
    input: dict
    caller: str | None = None


def test_each_shape_is_answered_in_its_own(site, gateway):
    site.write("a", "hello")

    @gateway.tool(name="notes.read")
    def read(path: str):
        return Path(path).read_text()

    offered = [tool["name"] for tool in gateway.tools("anthropic")]
    assert "read_file" in offered
    args, text = {"path": "a"}, [{"type": "text", "text": "hello"}]
    for name in ("read_file", offered[-1]):
        body = {"name": name, "arguments": json.dumps(args)}
        used = {"type": "tool_result", "tool_use_id": "1", "content": text, "is_error": False}
        response = {"name": name, "response": {"output": "hello"}}
        for call, reply in (
            (ToolUse(id="1", name=name, input=args), {"role": "user", "content": [used]}),
            (
                {"type": "function", "id": "2", "function": body},
                {"role": "tool", "tool_call_id": "2", "content": "hello"},
            ),
            (
                {"type": "function_call", "id": "fc", "call_id": "3", **body},
                {"type": "function_call_output", "call_id": "3", "output": "hello"},
            ),
            (
                {"functionCall": {"name": name, "args": args}},
                {"role": "user", "parts": [{"functionResponse": response}]},
            ),
        ):
            result = gateway.call(call, session_id=name)
            assert (result.text, result.reply, result.session_id) == ("hello", reply, name)
        assert gateway.call({"name": name, "arguments": args}).reply["content"] == text
    printed = site.call("read_file", {"call_id": "c", "session_id": "s"}, path="a")
    result = gateway.call({"call_id": "c", "session_id": "s", "name": "read_file", "args": args})
    assert result.to_json() == printed


def test_bad_calls_are_results_and_run_nothing(site, gateway):
    ran = []

    @gateway.tool
    def count(n: int):
        ran.append(n)

    for call, cause in (
        (3, "JSON object"),
        ({"name": "nothing"}, "nothing"),
        ({"name": "count", "arguments": {"n": "1"}}, "integer"),
        ({"name": "count", "arguments": {"n": 1, "m": 2}}, "m"),
        ({"name": "count", "arguments": '{"n": 1, "n": 2}'}, "duplicate key"),
        ({"name": "count", "arguments": {"n": float("nan")}}, "NaN"),
        ({"name": "count", "arguments": {"n": object()}}, "cannot be written as JSON"),
        ({"name": "count", "arguments": {"n": "x" * 17 * 2**20}}, "bytes"),
    ):
        result = gateway.call(call)
        assert (result.status, result.ran) == ("invalid_input", False), result
        assert cause in result.text
    barred = gateway.call({"name": "count", "input": {"n": 1}}, context={"customer": "barred"})
    assert (barred.status, ran) == ("permission_denied", [])
    with pytest.raises(TwogateError, match="not one of anthropic"):
        gateway.tools("claude")


def test_an_id_runs_once_also_after_a_restart(site, connect):
    ran = []

    def govern(gateway, n=1):
        return gateway.govern("own", {"n": n}, lambda: ran.append(n) or {"rows": n}, call_id="c")

    first, value = govern(connect(session_id="s"))
    assert (first.text, value, first.isolation["enforced"]) == ('{"rows":1}', {"rows": 1}, False)
    assert "without isolation" in first.message
    gateway = connect(session_id="s")
    assert govern(gateway) == (first, None)
    assert (govern(gateway, 2)[0].status, ran) == ("invalid_input", [1])
    gateway.close()
    assert site.twogate("audit", "verify").returncode == 0
    with pytest.raises(TwogateError, match="closed"):
        govern(gateway)


def test_a_pending_approval_is_seen_at_once_and_then_runs_once(site, gateway):
    ran = []

    def govern():
        arguments = {"text": "release"}
        return gateway.govern("own", arguments, lambda: ran.append(1), call_id="c", wait=0)[0]

    pending = govern()
    assert (pending.status, ran) == ("approval_pending", [])
    assert site.twogate("approvals", "approve", pending.approval_id).returncode == 0
    assert (govern().permission["by"], govern().ok, ran) == ("reviewer", True, [1])


def test_how_a_function_ends_is_recorded(site, gateway):
    def interrupted():
        raise KeyboardInterrupt

    async def cancelled():
        started = asyncio.Event()

        async def forever():
            started.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(gateway.agovern("own", {}, forever))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    failed, value = gateway.govern("own", {}, lambda: 1 / 0)
    assert (value, "ZeroDivisionError: division by zero" in failed.text) == (None, True)
    with pytest.raises(KeyboardInterrupt):
        gateway.govern("own", {}, interrupted)
    asyncio.run(cancelled())
    large, value = gateway.govern("own", {}, lambda: "\ud800" + "x" * 20 * 2**20)
    assert len(large.text) < 70_000 < len(value)
    assert statuses(site) == ["tool_error", "unresolved", "unresolved", "ok"]


class Options(BaseModel):
    log: str = "frozen"


def test_policies_see_a_functions_real_actions(site, gateway):
    @gateway.tool(roles={"path": "write", "then": "command", "hook": "url", "options.log": "write"})
    def save(
        path: Path = Path("frozen"),
        then: str = "true",
        hook: str | None = None,
        options: Options | None = None,
    ):
        path.write_text("saved")
        return path

    for arguments, reason in (
        ({}, "it is frozen"),
        ({"path": "a/../frozen"}, "it is frozen"),
        ({"path": "a", "options": {}}, "it is frozen"),
        ({"path": "a", "then": "true && rm b"}, "no removing"),
        ({"path": "a", "hook": "https://blocked.invalid/"}, "not that host"),
    ):
        assert reason in gateway.call({"name": "save", "arguments": arguments}).text
        with pytest.raises(RefusedError, match=reason) as refused:
            save(**arguments)
        assert refused.value.result.status == "permission_denied"
    assert not list(site.ws.glob("[af]*"))
    assert save(Path("a")) == Path("a")
    assert gateway.call({"name": "save", "arguments": {"path": "b"}}).ok
    assert [(site.ws / name).read_text() for name in "ab"] == ["saved", "saved"]


def test_a_schema_comes_from_hints_and_docstring(gateway):
    @gateway.tool
    def book(
        day: date, /, schema: Annotated[int, Field(ge=1, description="Seats.")] = 1, *, _x=None
    ):
        """Book a room.

        Args:
            day: When it is
                needed.
        """
        return day.year / (schema - 1)

    tool = gateway.tools()[-1]
    fields = tool["inputSchema"]["properties"]
    assert (tool["description"], tool["inputSchema"]["required"]) == ("Book a room.", ["day"])
    assert list(fields) == ["day", "schema", "_x"]
    assert fields["day"]["description"] == "When it is needed."
    assert (fields["schema"]["minimum"], fields["schema"]["description"]) == (1, "Seats.")
    assert (
        gateway.call({"name": "book", "args": {"day": "2030-01-02", "schema": 3}}).text == "1015.0"
    )
    assert "day: Input should be" in gateway.call({"name": "book", "args": {"day": "soon"}}).text
    with pytest.raises(ZeroDivisionError):
        book(date(2030, 1, 2))


def test_threads_and_loops_share_one_gateway(site, gateway):
    @gateway.tool
    def double(n: int):
        return 2 * n

    @gateway.tool
    async def quadruple(n: int):
        await asyncio.sleep(0)
        return double(double(n))

    async def mixed(n):
        calls = [{"name": name, "arguments": {"n": n}} for name in ("double", "quadruple")]
        write = {"name": "write_file", "arguments": {"path": f"{n}.txt", "content": str(n)}}
        *results, _ = await asyncio.gather(*map(gateway.acall, [*calls, write]))
        assert await gateway.atools() == gateway.tools()
        return [int(r.text) for r in (*results, *map(gateway.call, calls))] + [await quadruple(n)]

    async def main():
        async with gateway:
            with ThreadPoolExecutor(4) as pool:
                return list(pool.map(lambda n: asyncio.run(mixed(n)), range(4)))

    assert asyncio.run(main()) == [[2 * n, 4 * n, 2 * n, 4 * n, 4 * n] for n in range(4)]
    assert [(site.ws / f"{n}.txt").read_text() for n in range(4)] == list("0123")
    assert set(statuses(site)) == {"ok"}


def test_parallel_calls_get_one_turn_and_their_real_names(site, connect):
    schema = {"type": "object", "properties": {"filter[id]": {"type": "string"}}}
    schema["oneOf"] = [{"required": ["filter[id]"]}, {"required": ["all"]}]
    site.write("echo.py", ECHO.format(tool={"name": "a.b", "inputSchema": schema}))
    site.configure(mcpServers={"s": {"command": "python", "args": ["echo.py"], "profile": "none"}})
    [tool] = connect().tools("gemini")[0]["functionDeclarations"]
    argument, _ = tool["parametersJsonSchema"]["properties"]
    gateway = connect()  # which has listed nothing
    results = [
        gateway.call(
            {"functionCall": {"name": tool["name"], "args": args}, "thoughtSignature": b"\xff"}
        )
        for args in ({argument: "7"}, {argument: "7", "all": True})
    ]
    assert [each.status for each in results] == ["ok", "invalid_input"]
    assert json.loads(results[0].text) == {"filter[id]": "7"}
    parts = [each.reply["parts"][0] for each in results]
    assert gateway.replies(results) == [{"role": "user", "parts": parts}]
    assert len(results[0].reply["parts"]) == 1
    for kind, count in (("tool_use", 1), ("function_call", 2)):
        calls = ({"type": kind, "id": kind + n, "name": "a.b", "input": {"all": n}} for n in "12")
        assert len(gateway.replies(map(gateway.call, calls))) == count
