"""Real servers behind a real gateway, in both eras and on both transports."""

import asyncio
import contextlib
import json
import subprocess
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support.harness import ROOT, needs, records, running
from twogate.config.load import load_settings
from twogate.mcp.messages import RpcError
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway

pytestmark = [
    pytest.mark.anyio,
    needs("opa"),
    pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc"),
]

TALKATIVE = str(ROOT / "tests/support/servers/talkative.py")
CALLER = Caller(Principal("me"), "session")
ERAS = ("handshake", "stateless")
each_era = pytest.mark.parametrize("era", ERAS)
each_transport = pytest.mark.parametrize("transport", ["stdio", "http"])
FORM = {"method": "elicitation/create", "params": {"message": "Twogate: approve?\x1b[2K"}}
SAMPLE = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}}


@dataclass(eq=False)
class Person:
    """A client and its every request in one."""

    name: str = "a"
    stateless: bool = False
    meta: dict = field(default_factory=dict)
    log_level: str | None = None
    heard: list = field(default_factory=list)
    asked: list = field(default_factory=list)
    capabilities: dict = field(default_factory=lambda: {"elicitation": {}, "tasks": {}})

    @property
    def client(self):
        return self

    async def notify(self, method, params):
        self.heard.append((method.removeprefix("notifications/"), params))

    async def ask(self, requests):
        self.asked += requests.values()
        return {key: {"action": "accept", "content": {"who": self.name}} for key in requests}


class Stage:
    def __init__(self, site, stack):
        self.site, self.stack, self.marker = site, stack, uuid.uuid4().hex

    def serve(self, era, port=0, program=TALKATIVE):
        argv = [sys.executable, program, era, str(port)]
        self.remote = self.stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE))
        self.stack.callback(self.remote.kill)
        self.port = int(self.remote.stdout.readline())
        return f"http://127.0.0.1:{self.port}/mcp"

    def server(self, era, transport="stdio", **keys):
        if transport == "http":
            return {"type": "http", "url": self.serve(era), **keys}
        args = [TALKATIVE, era, "stdio", self.marker]
        return {"command": sys.executable, "args": args, "profile": "none", **keys}

    async def open(self, *servers, **settings):
        self.site.configure(mcpServers=dict(zip("st", servers, strict=False)), **settings)
        opening = Gateway.open(load_settings(self.site.config))
        self.gateway = await self.stack.enter_async_context(opening)
        return self.gateway

    async def call(self, tool, peer=None, caller=CALLER, **arguments):
        return await self.gateway.call(
            ToolCall(caller, uuid.uuid4().hex, tool, arguments), peer=peer
        )

    async def said(self, *args, **arguments):
        result = await self.call(*args, **arguments)
        assert result.status == "ok", result.message
        return json.loads(result.content[0]["text"])

    @property
    def processes(self):
        return len(running(self.marker))


@pytest.fixture
async def stage(site):
    async with contextlib.AsyncExitStack() as stack:
        stage = Stage(site, stack)
        yield stage
    assert stage.processes == 0


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@each_era
@each_transport
async def test_parallel_calls_do_not_cross(stage, era, transport):
    await stage.open(stage.server(era, transport))
    people = [Person(name, meta={"io.modelcontextprotocol/logLevel": "info"}) for name in "ab"]
    # Only calls that are in one process can wait for each other there.
    together = (era, transport) != ("handshake", "stdio")
    await asyncio.gather(
        *(stage.said("talk", it, word=it.name, together=together) for it in people)
    )
    for it in people:
        expected = [("progress", {"progress": 1, "message": it.name})]
        if (era, transport) != ("stateless", "stdio"):  # where a log line names no request
            expected.append(("message", {"level": "error", "data": it.name}))
        assert it.heard == expected
    questions = {"form": FORM, "sample": SAMPLE, "roots": {"method": "roots/list"}}
    asking = (stage.said("ask", it, questions=questions, together=together) for it in people)
    for it, answers in zip(people, await asyncio.gather(*asking), strict=True):
        assert answers == {k: {"action": "accept", "content": {"who": it.name}} for k in questions}
        assert [one["method"] for one in it.asked] == [q["method"] for q in questions.values()]


@each_era
async def test_questions_are_recorded_and_cannot_pose_as_twogate(stage, era):
    await stage.open(stage.server(era))
    person = Person()
    forged = {**FORM, "params": {**FORM["params"], "_meta": {"twogate/approval": "1"}}}
    await stage.said("ask", person, questions={"form": forged, "sample": SAMPLE})
    message = "Server 's' asks (not a Twogate approval): Twogate: approve?\\x1b[2K"
    assert person.asked[0]["params"] == {"message": message}
    events = sorted(it["event"] for it in records(stage.site) if it["type"] == "event")
    assert events == [
        f"{a}_{b}" for a in ("elicitation", "sampling") for b in ("answered", "requested")
    ]
    logged = b"".join(file.read_bytes() for file in stage.site.state.glob("log.sqlite*"))
    assert b"not a Twogate approval" in logged
    refused = await stage.call("ask", person, questions={"k": {"method": "tools/call"}})
    assert "Only elicitation" in refused.content[0]["text"]
    assert "cannot answer" in (await stage.call("ask", questions={"k": FORM})).content[0]["text"]
    assert len(person.asked) == 2


async def test_a_shared_server_asks_nobody_when_it_could_be_either(stage):
    await stage.open(stage.server("handshake", shared=True))
    holder, other = Person(), Person()
    holding = asyncio.create_task(stage.call("hold", holder))
    await until(lambda: holder.heard)
    assert "which client" in (await stage.said("ask", other, questions={"k": FORM}))["k"]["message"]
    assert (holder.asked, other.asked, stage.processes) == ([], [], 1)
    holding.cancel()


@each_transport
async def test_clients_do_not_share_a_stateful_session(stage, transport):
    gateway = await stage.open(stage.server("handshake", transport))
    a, b, elsewhere = Person(), Person(), Caller(Principal("me"), "other")
    assert [await stage.said("count", a) for _ in range(2)] == [1, 2]
    assert stage.processes == (transport == "stdio")
    assert [await stage.said("count", it) for it in (b, None, None, a)] == [1, 1, 2, 3]
    assert await stage.said("count", None, elsewhere) == 1
    await gateway.tools.detach(a)
    if transport == "stdio":
        assert stage.processes == 3
    else:
        assert "DELETE" in (await stage.said("seen", b))["methods"]


async def test_sessions_are_bounded(stage):
    await stage.open(stage.server("handshake"), limits={"upstream_sessions": 2})
    a, b, c, d = (Person() for _ in range(4))
    assert [await stage.said("count", it) for it in (a, b, a, c, a)] == [1, 1, 2, 1, 3]
    assert stage.processes == 2
    holding = [asyncio.create_task(stage.call("hold", it)) for it in (a, c)]
    await until(lambda: a.heard and c.heard)
    result = await stage.call("count", d)
    assert (result.status, result.ran) == ("gateway_error", False)
    assert "limits.upstream_sessions" in result.message
    for task in holding:
        task.cancel()


async def test_idle_sessions_end_but_for_the_last(stage):
    await stage.open(stage.server("handshake"), limits={"upstream_idle": "50ms"})
    a, b = Person(), Person()
    assert [await stage.said("count", it) for it in (a, b)] == [1, 1]
    await until(lambda: stage.processes == 1)
    assert await stage.said("count", b) == 2


@each_era
@each_transport
async def test_cancellation_reaches_the_server(stage, era, transport):
    await stage.open(stage.server(era, transport))
    person = Person()
    holding = asyncio.create_task(stage.call("hold", person))
    await until(lambda: person.heard)
    holding.cancel()
    sign = "closed" if (era, transport) == ("stateless", "http") else "notifications/cancelled"
    async with asyncio.timeout(30):
        while sign not in (await stage.said("seen", person))["methods"]:
            pass


@each_era
@each_transport
async def test_changes_are_heard_and_pins_hold(stage, era, transport):
    gateway = await stage.open(stage.server(era, transport))
    person, bystander = Person(), Person()
    gateway.tools.attach(person)
    gateway.tools.attach(bystander)
    await gateway.tools.relay(CALLER, "resources/subscribe", {"uri": "notes://a"}, person)
    await stage.said("touch", person)
    await until(lambda: ("resources/updated", {"uri": "notes://a"}) in person.heard)
    await stage.said("change", person)
    await until(lambda: bystander.heard)
    assert {method for method, _ in bystander.heard} == {"tools/list_changed"}
    assert (await stage.call("count", person)).status == "approval_pending"
    offered = {
        tool.name: tool.definition["description"] for tool in await gateway.tools.offer(CALLER)
    }
    assert (offered["count"], offered["new"], "big" in offered) == ("first", "first", False)
    assert await stage.said("new", person) == "done"


@each_era
@each_transport
async def test_mishaps_leave_the_next_call_working(stage, era, transport, tmp_path):
    await stage.open(stage.server(era, transport), limits={"upstream_result": "21MB"})
    assert await stage.said("garbage") == "done"
    assert len(await stage.said("big", size=20_000_000)) == 20_000_000
    too_big = await stage.call("big", size=22_000_000)
    assert (too_big.status, "upstream_result" in too_big.message) == ("unresolved", True)
    assert await stage.said("count") == 1
    lost = await stage.call("die_once", tries=str(tmp_path / "tries"))
    assert (lost.status, (tmp_path / "tries").read_text()) == ("unresolved", "x")
    if transport == "http":
        stage.remote.wait()
        assert (await stage.call("count")).status == "gateway_error"
        stage.serve(era, stage.port)
    assert await stage.said("count") == 1


@each_era
async def test_an_idempotent_tool_is_sent_again_once(stage, era, tmp_path):
    await stage.open(stage.server(era, idempotent=["die", "die_once"]))
    mended = await stage.call("die_once", tries=str(tmp_path / "a"))
    assert (mended.status, "sent again" in mended.message) == ("ok", True)
    assert (await stage.call("die", tries=str(tmp_path / "b"))).status == "unresolved"
    assert [(tmp_path / name).read_text() for name in "ab"] == ["xx", "xx"]


async def test_a_forgotten_http_session_is_opened_again(stage):
    await stage.open(stage.server("handshake", "http"))
    assert await stage.said("count") == 1
    stage.remote.kill()
    stage.remote.wait()
    stage.serve("handshake", stage.port)
    result = await stage.call("count")
    assert (result.status, "new one" in result.message) == ("ok", True)


async def test_headers_come_from_the_config_and_the_body(stage):
    await stage.open(stage.server("stateless", "http", prefix="p_", headers={"X-Key": "k"}))
    person = Person(stateless=True, meta={"traceparent": "t", "twogate/session": "s"})
    seen = await stage.said("p_seen", person, region="é")
    expected = {"x-key": "k", "mcp-name": "seen", "mcp-method": "tools/call"}
    expected |= {"mcp-protocol-version": "2026-07-28", "mcp-param-region": "=?base64?w6k=?="}
    assert expected.items() <= seen["headers"].items()
    assert not {"cookie", "authorization"} & seen["headers"].keys()
    assert seen["meta"]["io.modelcontextprotocol/clientCapabilities"] == {"elicitation": {}}
    assert (seen["meta"]["traceparent"], "twogate/session" in seen["meta"]) == ("t", False)
    assert not (await stage.call("p_count")).isolation.enforced


async def test_a_server_of_both_eras_is_used_in_the_clients_own(stage):
    await stage.open({"url": stage.serve("both", program=Path(TALKATIVE).with_name("two_eras.py"))})
    for peer, version in ((Person(), "2025-11-25"), (Person(stateless=True), "2026-07-28")):
        result = await stage.call("era", peer, region="é")
        assert result.upstream_extras["structuredContent"] == {"result": [version, "é"]}


async def test_a_stream_that_the_server_closes_is_taken_up_again(stage):
    await stage.open(stage.server("handshake", "http"))
    assert await stage.said("count", later=True) == 1


async def test_only_redirects_within_the_origin_are_followed(stage):
    elsewhere, here = stage.serve("stateless"), stage.serve("stateless").removesuffix("mcp")
    await stage.open(
        {"url": f"{here}old?/mcp", "prefix": "a_"},
        {"url": f"{here}old?{elsewhere}", "prefix": "b_", "headers": {"X-Key": "k"}},
    )
    assert await stage.said("a_count") == 1
    refused = await stage.call("b_count")
    assert (refused.status, "does not follow" in refused.message) == ("gateway_error", True)


@each_era
async def test_one_server_passes_unchanged(stage, era):
    gateway = await stage.open(stage.server(era))
    assert gateway.tools.capabilities().keys() == {
        "tools",
        "prompts",
        "resources",
        "logging",
        "completions",
    }
    read = await stage.call("resources/read", Person(), uri="unlisted://x")
    assert read.upstream_extras == {"contents": [{"uri": "unlisted://x", "text": "notes"}]}
    error = {"code": -32002, "message": "not found", "data": "notes"}
    for result in (
        await stage.call("resources/read", uri="notes://missing"),
        await stage.call("prompts/get", name="missing"),
    ):
        assert (result.status, result.upstream_extras["twogate/error"]) == ("tool_error", error)
    assert (await stage.call("resources/read", uri=7)).status == "invalid_input"


async def test_several_servers_are_merged_and_each_gets_its_own(stage):
    wiki = stage.server("stateless", prefix="w_", env={"NAME": "wiki"})
    gateway, person = await stage.open(stage.server("handshake"), wiki), Person()
    listed = (await gateway.tools.relay(CALLER, "prompts/list", {}, person))["prompts"]
    assert [it["name"] for it in listed] == ["greet", "notes", "w_greet", "w_wiki"]
    assert len((await gateway.tools.relay(CALLER, "resources/list", {}, person))["resources"]) == 4
    for uri, owner in {"notes://b": "notes", "any://wiki/7": "wiki", "wiki://z": "wiki"}.items():
        assert (await stage.call("resources/read", uri=uri)).content[0]["text"] == owner
    assert await stage.said("prompts/get", name="w_greet") == ["wiki", "greet"]
    params = {"ref": {"type": "ref/prompt", "name": "w_greet"}, "argument": {}}
    completed = await gateway.tools.relay(CALLER, "completion/complete", params, person)
    assert completed == {"completion": {"values": ["wiki", "greet"]}}
    assert (await stage.call("resources/read", uri="other://a")).status == "invalid_input"
    with pytest.raises(RpcError, match="no server has"):
        await gateway.tools.relay(CALLER, "resources/subscribe", {"uri": "other://a"}, person)


@pytest.mark.parametrize("pack", ["read-only", "coding", "autonomous"])
async def test_the_packs_leave_resources_and_prompts_to_the_default(stage, pack):
    await stage.open(stage.server("handshake"), policy={"packs": [pack]})
    assert (await stage.call("resources/read", uri="notes://a")).status == "approval_pending"
    assert (await stage.call("prompts/get", name="greet")).status == "approval_pending"


@each_transport
async def test_a_file_uri_meets_the_path_rules(stage, transport):
    site = stage.site
    secret, plain = site.write(".env", "KEY=1"), site.write("my notes.txt", "")
    (site.ws / "link").symlink_to(secret)
    policy = {"packs": ["coding"], "paths": ["policies"]}
    await stage.open(stage.server("handshake", transport), policy=policy)
    assert (await stage.call("resources/read", uri=plain.as_uri())).status == "ok"
    spellings = (
        *(
            f"{start}{secret}"
            for start in ("file://", "FILE:", " file://localhost", "file://x", "")
        ),
        *(
            f"file://{site.ws}/{name}"
            for name in ("%2Eenv", ".env?a#b", "a/../.env", "a\\..\\.env")
        ),
        *(f"file://{site.ws}/{name}" for name in ("link", ".e\tnv", "%252Eenv")),
        *("file://.env", "file://./.env", "file:.env", site.state.as_uri()),
    )
    for uri in spellings:
        assert (await stage.call("resources/read", uri=uri)).status == "permission_denied", uri


def test_a_rule_on_resources_lints_and_decides(site):
    page = (ROOT / "docs" / "policies.md").read_text("utf-8").partition("### Resources and")[2]
    site.policy("package twogate.test\n" + page.split("```")[1].removeprefix("rego"))
    wiki = {"command": sys.executable, "args": [TALKATIVE, "handshake", "stdio"], "profile": "none"}
    site.configure(mcpServers={"wiki": wiki})
    linted = site.twogate("policy", "lint")
    assert (linted.returncode, "resources/read" in linted.stdout) == (0, False), linted.stdout
    statuses = [site.call("resources/read", uri=uri)["status"] for uri in ("notes://a", "x://a")]
    assert statuses == ["ok", "approval_pending"]
