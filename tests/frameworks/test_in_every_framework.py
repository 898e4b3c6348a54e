"""The same promises, kept by each real framework with a scripted model."""

import asyncio
import importlib
import re
import sys
import threading

import pytest

from support.frameworks.script import PIXEL, answer, log, mark, marking, ramble, runs, shell
from support.harness import ROOT, eventually, needs
from twogate import Gateway

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["langchain", "openai_agents", "pydantic_ai", "autogen", "llama_index"])
def framework(request):
    return importlib.import_module(f"support.frameworks.with_{request.param}")


@pytest.fixture
def remote(configured):
    token = configured.twogate("token", "create", "tester", "--role", "agent").stdout
    errors = configured.out / "serve.log"
    with errors.open("w") as file:
        configured.start("serve", "--port", "0", stderr=file)
    url = eventually(lambda: re.search(r"listening on (\S+)\n", errors.read_text()))[1]
    with Gateway(url=url, token=token) as gateway:
        yield gateway


@pytest.fixture(params=["gateway", "remote"])
def either(request):
    return request.getfixturevalue(request.param)


@needs("bwrap")
@pytest.mark.parametrize("stream", [False, True])
async def test_each_call_is_decided_once_and_the_model_is_told(framework, either, site, stream):
    script = [
        [marking("a", "free"), marking("b", "frozen"), shell("c", "echo ran >> made; echo hello")],
        [
            shell("d", f"echo x > {site.out}/new"),
            ("e", "write_file", {"path": "frozen", "content": ""}),
        ],
        [marking("f", "release")],
    ]
    seen = await framework.run(either, script, [mark], stream, thread="t1")

    assert [runs(path) for path in ("free", "frozen", "made", "release")] == [1, 0, 1, 0]
    assert not (site.out / "new").exists()
    assert (seen["a"].text, seen["c"].text.strip()) == ("marked free", "hello")
    assert "it is frozen" in seen["b"].text
    assert "it is frozen" in seen["e"].text
    assert seen["d"].text.startswith("Sandbox denied")
    assert site.listing("approvals", "list")[0]["id"] in seen["f"].text
    assert all(seen[key].is_error in (None, key not in "ac") for key in "abcdef")
    assert log(site) == [
        ("a", "ok"),
        ("b", "permission_denied"),
        ("c", "ok"),
        ("d", "sandbox_denied"),
        ("e", "permission_denied"),
        ("f", "approval_pending"),
    ]
    assert {call["session_id"] for call in site.listing("audit", "list")} == {"t1"}


async def test_the_model_reads_the_gateways_words_not_the_tools(framework, gateway, site):
    script = [[("a", "ramble", {}), ("b", "fail", {})]]
    seen = await framework.run(gateway, script, [ramble, framework.fail])
    for text in (seen["a"].text, seen["b"].text):
        assert "start xxx" in text
        assert "xxx end" in text
        assert "HIDDEN" not in text
    assert not seen["a"].is_error
    assert seen["b"].is_error is not False
    assert log(site) == [("a", "ok"), ("b", "tool_error")]


async def test_parallel_calls_overlap_and_do_not_cross(framework, gateway, site):
    together = threading.Barrier(3, timeout=60)

    def meet(name: str) -> str:
        """Wait for the others."""
        together.wait()
        return name

    seen = await framework.run(gateway, [[(n, "meet", {"name": n}) for n in "abc"]], [meet], True)
    assert {key: each.text for key, each in seen.items()} == {n: n for n in "abc"}
    assert len({call["session_id"] for call in site.listing("audit", "list")}) == 1


async def test_an_id_runs_once_in_its_session(framework, gateway):
    for thread, total in (("t1", 1), ("t1", 1), ("t2", 2)):
        seen = await framework.run(gateway, [[marking("a", "free")]], [mark], thread=thread)
        assert (seen["a"].text, runs("free")) == ("marked free", total)


async def test_an_approved_call_runs_when_it_is_sent_again(framework, gateway, site):
    await framework.run(gateway, [[marking("a", "release")]], [mark], thread="t1")
    answer(site, "approve", site.listing("approvals", "list")[0]["id"])
    seen = await framework.run(gateway, [[marking("b", "release")]], [mark], thread="t1")
    assert (seen["b"].text, runs("release")) == ("marked release", 1)


async def test_options_reach_the_policy(framework, gateway, site):
    outside = str(site.out / "new")
    options = {"roles": {"mark": {"path": "write"}}, "session_id": "chosen", "thread": "t1"}
    seen = await framework.run(gateway, [[marking("a", outside)]], [mark], **options)
    assert "it is outside" in seen["a"].text
    assert site.listing("audit", "list")[0]["session_id"] == "chosen"
    for context in ({"customer": "barred"}, lambda run: {"customer": "barred"}):
        seen = await framework.run(gateway, [[marking("b", "free")]], [mark], context=context)
        assert "it is not theirs" in seen["b"].text
    assert runs(outside) == runs("free") == 0
    with pytest.raises(TypeError, match="no option 'role'"):
        framework.Governor(gateway, role={})


async def test_a_tool_never_gets_a_value_that_the_policy_saw_as_another_type(framework, gateway):
    def pay(amount: int) -> str:
        """Pay."""
        return mark("paid")

    seen = await framework.run(gateway, [[("a", "pay", {"amount": "900"})]], [pay])
    assert seen["a"].text.startswith("Invalid input")
    assert runs("paid") == 0


async def test_nothing_runs_while_the_policy_is_broken(framework, configured):
    configured.policy("package twogate.test\n\nallow := true\n\ndeny := input.args.path\n")
    with Gateway(configured.config) as gateway:
        seen = await framework.run(gateway, [[marking("a", "free")]], [mark])
    assert seen["a"].text.startswith("Gateway error")
    assert runs("free") == 0


async def test_servers_and_decorated_functions_are_offered(framework, configured):
    server = {"command": sys.executable, "args": [ROOT / "tests/support/servers/errands.py"]}
    configured.configure(mcpServers={"errands": server | {"profile": "none", "prefix": "e."}})
    configured.write("note", "remember")
    with Gateway(configured.config) as gateway:

        @gateway.tool
        def awkward(config: str, ctx: str, run_manager: str, context: str) -> str:
            return config + ctx + run_manager + context

        read = next(t["name"] for t in gateway.tools("anthropic") if "read" in t["name"])
        names = {"config": "1", "ctx": "2", "run_manager": "3", "context": "4"}
        script = [[("a", read, {"path": str(configured.ws / "note")}), ("b", "awkward", names)]]
        seen = await framework.run(gateway, script, [])
    assert (seen["a"].text, seen["b"].text) == ("remember", "1234")
    assert log(configured) == [("a", "ok"), ("b", "ok")]


PAINTER = f"""
import base64
from mcp.server.mcpserver import Image, MCPServer
server = MCPServer("painter")
server.tool("draw")(lambda: ["a dot", Image(data=base64.b64decode("{PIXEL}"), format="png")])
server.run()
"""


async def test_a_servers_image_reaches_the_model(framework, configured):
    server = {"command": sys.executable, "args": ["-c", PAINTER], "profile": "none"}
    configured.configure(mcpServers={"painter": server})
    with Gateway(configured.config) as gateway:
        seen = await framework.run(gateway, [[("a", "draw", {})]], [])
    assert seen["a"].text.startswith("a dot")
    # An AutoGen agent reads only text.
    assert seen["a"].images == (() if framework.__name__.endswith("autogen") else (PIXEL,))


async def test_an_async_tool_runs_on_the_agents_own_loop(framework, gateway):
    loop = asyncio.get_running_loop()

    async def where() -> str:
        """Say where."""
        return str(asyncio.get_running_loop() is loop)

    seen = await framework.run(gateway, [[("a", "where", {})]], [where], True)
    assert seen["a"].text == "True"


@pytest.mark.parametrize(
    ("name", "limit", "ran"),
    [
        ("pydantic_ai", {"max_turns": 2}, [1, 1, 0]),
        ("openai_agents", {"max_turns": 2}, [1, 1, 0]),
        ("pydantic_ai", {"max_tokens": 1}, [0, 0, 0]),
    ],
)
async def test_turns_and_tokens_are_reported(configured, name, limit, ran):
    configured.configure(session=limit)
    framework = importlib.import_module(f"support.frameworks.with_{name}")
    with Gateway(configured.config) as gateway:
        await framework.run(gateway, [[marking(key, key)] for key in "abc"], [mark], thread="t")
    assert [runs(key) for key in "abc"] == ran
