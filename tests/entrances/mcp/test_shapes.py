"""Whatever a server sends, both official clients accept what Twogate makes of it."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from mcp import Client, StdioServerParameters
from support.harness import ROOT, TWOGATE, needs
from support.scripted_server import TOOL, ScriptedServer
from twogate.entrances.mcp import shapes

OBJECT = {"type": "object"}
SOUND = OBJECT | {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "properties": {"id": {"$ref": "#/$defs/n"}, "day": {"type": "string", "nullable": True}},
    "$defs": {"n": {"type": "array", "items": {"$ref": "#/$defs/n"}, "x-vendor": 1}},
}
UNUSABLE = [
    {"type": "int"},
    {"$ref": "#/$defs/absent"},
    {"$ref": "https://json-schema.org/draft/2020-12/schema"},
    {"$ref": "#/properties/n"},
    {"pattern": r"\_"},
    {"pattern": r"\p{L}"},
    {"required": True},
    {"minimum": 0, "exclusiveMinimum": True},
    {"nullable": True},
    {"enum": []},
    {"id": "n"},
    {"$id": "n"},
    {"additionalItems": 1, "formatMinimum": "a"},
    7,
]
TOOLS = [
    ({"description": None, "title": 7, "annotations": None, "icons": None, "x": None}, {"x": None}),
    (
        {"annotations": {"readOnlyHint": "true", "title": None}},
        {"annotations": {"readOnlyHint": True}},
    ),
    ({"icons": [{"src": "a", "sizes": "48x48"}, {}]}, {"icons": [{"src": "a"}]}),
    (
        {"inputSchema": OBJECT | {"properties": {"a": True, "b": False}, "required": None}},
        {"inputSchema": OBJECT | {"properties": {"a": {}, "b": {"not": {}}}}},
    ),
    ({"outputSchema": None}, {}),
    ({"outputSchema": {"type": "array"}}, {}),
    ({"outputSchema": SOUND | {"$id": "same"}}, {"outputSchema": SOUND}),
    *(({"outputSchema": OBJECT | {"properties": {"n": rule}}}, {}) for rule in UNUSABLE),
]
TEXT, IMAGE = {"type": "text", "text": "a"}, {"type": "image", "mimeType": "image/png"}
NO_ZONE = {"lastModified": "2026-01-02T03:04:05", "priority": 5, "audience": ["user"]}
LINK = {"uri": "a:b", "name": "b"}
BLOCKS = [
    (TEXT | {"annotations": None, "_meta": None}, TEXT),
    (TEXT | {"annotations": NO_ZONE}, TEXT | {"annotations": {"audience": ["user"]}}),
    (IMAGE | {"data": "-_8"}, IMAGE | {"data": "+/8="}),
    (IMAGE | {"data": "data:image/png;base64,QQ=="}, IMAGE | {"data": "QQ=="}),
    (
        LINK | {"type": "resource_link", "size": "3", "title": None},
        LINK | {"type": "resource_link", "size": 3},
    ),
    (
        {"type": "resource", "resource": {"uri": "a:b", "text": None, "blob": "QQ=="}},
        {"type": "resource", "resource": {"uri": "a:b", "blob": "QQ=="}},
    ),
    ({"type": "json", "json": 1}, TEXT | {"text": '[Not valid MCP] {"type":"json","json":1}'}),
]
GIVEN, MENDED = ([pair[side] for pair in BLOCKS] for side in (0, 1))
FORM = OBJECT | {"properties": {"a": {"type": "string", "default": None}}, "required": None}
QUESTIONS = {
    "elicitation/create": {"mode": None, "message": "?", "requestedSchema": FORM},
    "sampling/createMessage": {
        "messages": [{"role": "user", "content": GIVEN[0]}],
        "maxTokens": 9.0,
        "systemPrompt": None,
    },
}


def called(params):
    if params["name"] == "t1" and "inputResponses" not in params:
        link = ("elicitation/create", {"mode": "url", "message": "?", "url": "https://a.test/"})
        asked = [{"method": name, "params": it} for name, it in (*QUESTIONS.items(), link)]
        return {"resultType": "input_required", "inputRequests": dict(enumerate(asked))}
    meta = {"progressToken": None, "io.modelcontextprotocol/related-task": 1}
    return {"content": GIVEN, "structuredContent": [1], "isError": None, "_meta": meta}


@pytest.fixture
def odd(site):
    with ScriptedServer("stateless") as server:
        server.hello["capabilities"] |= {"prompts": {}, "resources": {}, "completions": {}}
        server.hello["instructions"] = "Counts are in crates."
        tools = [TOOL | given | {"name": f"t{at}"} for at, (given, _) in enumerate(TOOLS)]
        argument = {"name": "a", "required": None}
        server.results = {
            "tools/list": {"tools": tools, "ttlMs": 1e6},
            "tools/call": called,
            "prompts/list": {"prompts": [{"name": "p", "title": None, "arguments": [argument]}]},
            "prompts/get": {
                "description": None,
                "messages": [{"role": "system", "content": GIVEN[0]}],
            },
            "resources/list": {"resources": [LINK | {"size": None}, {"uri": "a:nameless"}]},
            "resources/templates/list": {
                "resourceTemplates": [{"name": "t", "uriTemplate": "a:{b}", "mimeType": None}]
            },
            "resources/read": {"contents": [{"text": "a", "mimeType": None}]},
            "completion/complete": {"completion": {"values": ["a"] * 101, "total": None}},
        }
        site.configure(mcpServers={"odd": server.start().entry})
        yield server


@needs("node", "mcp-server-filesystem")
@pytest.mark.slow
def test_the_typescript_client_takes_it_all(site, odd):
    asked = {"ref": {"type": "ref/prompt", "name": "p"}, "argument": {"name": "a", "value": ""}}
    tools = [TOOL | mended | {"name": f"t{at}"} for at, (_, mended) in enumerate(TOOLS)]
    del tools[0]["x"]  # which the client does not keep
    steps = [
        ("listTools", {}, {"tools": tools}),
        ("callTool", {"name": "t0"}, {"content": MENDED, "isError": False}),
        ("callTool", {"name": "t1"}, {"content": MENDED, "isError": False}),
        ("listPrompts", {}, {"prompts": [{"name": "p", "arguments": [{"name": "a"}]}]}),
        ("getPrompt", {"name": "p"}, {"messages": [{"role": "user", "content": TEXT}]}),
        ("listResources", {}, {"resources": [LINK]}),
        (
            "listResourceTemplates",
            {},
            {"resourceTemplates": [{"name": "t", "uriTemplate": "a:{b}"}]},
        ),
        ("readResource", {"uri": "a:b"}, {"contents": [{"uri": "a:b", "text": "a"}]}),
        ("complete", asked, {"completion": {"values": ["a"] * 100, "hasMore": True}}),
    ]
    beside_the_sdk = Path(shutil.which("mcp-server-filesystem")).resolve()
    argv = ["node", ROOT / "tests/support/servers/client.mjs", beside_the_sdk, *TWOGATE, "mcp"]
    sent = json.dumps([step[:2] for step in steps]).encode()
    seen = json.loads(
        subprocess.check_output(argv, input=sent, env=site.env, cwd=site.ws, timeout=120)
    )
    for (method, _, expected), answer in zip(steps, seen["answers"], strict=True):
        answer.pop("_meta", None)
        assert answer == expected, method
    assert [("maxTokens" in it, it.get("mode"), it.get("error")) for it in seen["heard"]] == [
        (False, None, None),
        (True, None, None),
        (False, "url", None),
    ]
    assert seen["instructions"] == "Counts are in crates."


@pytest.mark.anyio
@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client_takes_it_all(site, odd, mode):
    argv = [*TWOGATE[1:], "mcp"]
    server = StdioServerParameters(command=TWOGATE[0], args=argv, env=site.env, cwd=site.ws)
    async with Client(server, mode=mode) as client:
        assert client.instructions == "Counts are in crates."
        tools = (await client.list_tools()).tools
        assert len(tools) == len(TOOLS)
        assert [tool.name for tool in tools if tool.output_schema] == ["t5", "t6"][mode != "auto" :]
        result = await client.call_tool("t5")
        assert (len(result.content), result.structured_content) == (
            len(BLOCKS),
            [1] if mode == "auto" else None,
        )
        assert len((await client.get_prompt("p")).messages) == 1
        assert (await client.read_resource("a:b")).contents[0].text == "a"


def test_notifications_lose_their_nulls():
    progress = {"progress": "1.5", "total": None, "message": None}
    assert shapes.params(progress, "notifications/progress") == {"progress": 1.5}
    logged = {"level": "info", "logger": None}
    assert shapes.params(logged, "notifications/message") == {"level": "info", "data": None}
