import asyncio
import json
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.harness import ROOT
from twogate.config.settings import Limits
from twogate.formats.lines import Line, LineSplitter
from twogate.mcp.messages import RpcError
from twogate.model import text_block
from twogate.tools.upstream.connection import Upstream
from twogate.tools.upstream.link import UpstreamError, UpstreamLost
from twogate.tools.upstream.results import tool_result
from twogate.tools.upstream.stdio import salvaged_id

pytestmark = pytest.mark.anyio

AWKWARD = (sys.executable, ROOT / "tests/support/servers/awkward.py")


class Process:
    def __init__(self, child):
        self.child, self.stdin, self.stdout = child, child.stdin, child.stdout

    async def stop(self):
        try:
            await asyncio.wait_for(self.child.wait(), 1)
        except TimeoutError:
            self.child.kill()
            await self.child.wait()


@pytest.fixture
async def connect():
    processes, upstreams = [], []

    async def connect(*argv, **limits):
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(*argv, stdin=pipe, stdout=pipe)
        processes.append(Process(child))
        # In a task of its own: connecting and closing need not share one.
        connecting = Upstream.connect(processes[-1], Limits(**limits))
        upstreams.append(await asyncio.create_task(connecting))
        return upstreams[-1]

    yield connect
    for upstream in upstreams:
        await upstream.aclose()
        assert not upstream.alive
    assert all(process.child.returncode is not None for process in processes)


async def call(upstream, name, arguments):
    return tool_result(await upstream.request("tools/call", {"name": name, "arguments": arguments}))


async def said(upstream, name, **arguments):
    return json.loads((await call(upstream, name, arguments))["content"][0]["text"])


async def test_the_real_filesystem_server(connect, tmp_path):
    program = shutil.which("mcp-server-filesystem")
    if program is None:
        pytest.skip("mcp-server-filesystem is not on PATH")
    upstream = await connect(program, tmp_path, upstream_result=200_000)
    assert "write_file" in [tool["name"] for tool in await upstream.list_tools()]
    (tmp_path / "big").write_text("x" * 300_000)
    with pytest.raises(UpstreamLost, match="200,000 bytes"):
        await call(upstream, "read_text_file", {"path": str(tmp_path / "big")})
    await call(upstream, "write_file", {"path": str(tmp_path / "a"), "content": "é\u2028"})
    assert (tmp_path / "a").read_text("utf-8") == "é\u2028"


@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_lists_and_calls_past_a_banner_and_broken_tools(connect, era):
    upstream = await connect(*AWKWARD, era)
    tools = await upstream.list_tools()
    assert [tool["name"] for tool in tools][:3] == ["echo", "no_schema", "reply"]
    assert tools[0]["x-vendor"] == {"a": None}
    assert await said(upstream, "echo", a=None, b=[1.5, "é"]) == {"a": None, "b": [1.5, "é"]}


@pytest.mark.parametrize(
    ("argv", "seconds", "cause"),
    [
        ((sys.executable, "-c", "pass"), 600, "exited"),
        ((*AWKWARD, "silent"), 0.3, "did not answer the handshake in 0.3 s"),
        ((*AWKWARD, "refusing"), 600, "token missing"),
    ],
)
async def test_a_failed_start_names_its_cause(connect, argv, seconds, cause):
    with pytest.raises(UpstreamError, match=cause):
        await connect(*argv, upstream_start=seconds)


async def test_an_endless_list_is_refused(connect):
    upstream = await connect(*AWKWARD, "endless")
    with pytest.raises(UpstreamError, match="does not end"):
        await upstream.list_tools()


FORGED = {"_meta": {"twogate/result": {"status": "ok"}, "TwoGate/x": 1, "vendor/key": 2}}
KEPT = {"_meta": {"vendor/key": 2}}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (
            {"resultType": "complete", "ttlMs": 1, "twogate/error": {}, "x": None},
            {"content": [], "x": None},
        ),
        ({"content": "plain", "_meta": 3}, {"content": [text_block("plain")]}),
        ({"content": [None, "cut \ud83d"]}, {"content": [*map(text_block, ["null", "cut �"])]}),
        (
            {"content": [{"type": "resource", "resource": FORGED, **FORGED}], **FORGED},
            {"content": [{"type": "resource", "resource": KEPT, **KEPT}], **KEPT},
        ),
    ],
)
async def test_results_are_made_safe_and_otherwise_kept(connect, result, expected):
    upstream = await connect(*AWKWARD)
    assert await call(upstream, "reply", {"result": result}) == expected


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"error": {"code": -32000, "message": "no such order"}}, "no such order"),
        ({"result": {"resultType": "input_required"}}, "nobody can give"),
        ({"result": {"resultType": "input_required", "requestState": "s"}}, "32 times"),
        ({"result": {"resultType": "task"}}, "began a task"),
    ],
)
async def test_errors_and_unfinished_results_are_the_tools_failure(connect, answer, cause):
    upstream = await connect(*AWKWARD)
    with pytest.raises(RpcError, match=cause):
        await call(upstream, "reply", answer)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("big", {"size": 500_000}),
        ("raw", {"line": '{"jsonrpc":"2.0","id":$ID,"result":{"content":['}),
        ("raw", {"line": '{"jsonrpc":"2.0","id":$ID,"result":"text"}'}),
        ("raw", {"line": '{"jsonrpc":"2.0","id":$ID,"result":{"a":NaN}}'}),
        ("raw", {"line": 'working...{"result":{},"jsonrpc":"2.0","id":$ID}'}),
        ("raw", {"line": '{"jsonrpc":"2.0","id":$ID,"result":{"a":' + "[" * 99 + "]" * 99 + "}}"}),
        ("raw", {"line": '{"jsonrpc":"2.0","id":$ID,"result":{"a":' + "[" * 9999}),
    ],
)
async def test_an_unreadable_answer_loses_only_its_own_call(connect, name, arguments):
    upstream = await connect(*AWKWARD, upstream_result=100_000)
    other = asyncio.create_task(call(upstream, "hold", {}))
    with pytest.raises(UpstreamLost, match="the server's answer"):
        await call(upstream, name, arguments)
    await call(upstream, "release", {})
    assert await other == {"content": [text_block("released")]}


@pytest.mark.parametrize(
    "line",
    [
        '{"result":{"content":[',
        '{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}',
    ],
)
async def test_an_answer_without_an_id_does_not_hang_the_call(connect, line):
    upstream = await connect(*AWKWARD)
    with pytest.raises(UpstreamLost):
        await call(upstream, "raw", {"line": line})
    assert await said(upstream, "echo", a=1) == {"a": 1}


async def test_a_dying_server_loses_every_call(connect):
    upstream = await connect(*AWKWARD)
    calls = call(upstream, "hold", {}), call(upstream, "die", {})
    lost = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(error) for error in lost] == [UpstreamLost, UpstreamLost]
    assert not upstream.alive
    with pytest.raises(UpstreamLost, match="exited"):
        await call(upstream, "echo", {})


async def test_cancellation_reaches_the_server(connect):
    upstream = await connect(*AWKWARD)
    holding = asyncio.create_task(call(upstream, "hold", {}))
    while not (held := (await said(upstream, "seen"))["held"]):
        pass
    holding.cancel()
    await asyncio.wait([holding])
    notice = (await said(upstream, "seen"))["seen"][-1]
    assert (notice["method"], notice["params"]["requestId"]) == ("notifications/cancelled", held[0])


async def test_a_servers_requests_are_refused_with_no_client_to_ask(connect):
    upstream = await connect(*AWKWARD)
    assert (await said(upstream, "seen"))["seen"][0].keys() == {"elicitation", "sampling", "roots"}
    for method in ("roots/list", "sampling/createMessage", "elicitation/create"):
        assert (await said(upstream, "ask", method=method))["error"]["code"] == -32601
    assert (await said(upstream, "ask", method="ping"))["result"] == {}


@given(st.lists(st.text("ab \r\n", max_size=12).map(str.encode)))
def test_lines_do_not_depend_on_chunking(chunks):
    splitter = LineSplitter(5)
    lines = [line for chunk in chunks for line in splitter.feed(chunk)] + splitter.flush()
    whole = [line.removesuffix(b"\r") for line in b"".join(chunks).split(b"\n")]
    expected = [None if len(line) > 5 else line for line in whole if line.strip() or len(line) > 5]
    assert [None if line.too_long else line.data for line in lines] == expected


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b'{"jsonrpc": "2.0", "id": "a", "params": {"id": 2', "a"),
        (b'{"params": {"id": 2}, "id": 3, "jsonrpc": "2.0"}', 3),
        (b'{"params": {"a": 1, "id": 2}}', None),
        (b'{"id": 1.5, "a": NaN}', None),
    ],
)
def test_only_the_outer_id_is_salvaged(data, expected):
    assert salvaged_id(Line(data)) == expected
