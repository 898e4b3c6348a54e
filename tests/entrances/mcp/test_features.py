"""The official client, on each transport and in each era."""

import asyncio

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import CreateMessageResult, ElicitResult, PromptReference, TextContent

from support.harness import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:.*(deprecated|removed)")]


def person(name):
    async def elicit(_, params):
        return ElicitResult(
            action="accept", content={"name": f"{name} on {params.message.split()[-1]}"}
        )

    async def sample(_, params):
        text = TextContent(text=f"{name}'s {params.messages[0].content.text}")
        return CreateMessageResult(role="assistant", content=text, model="scripted")

    return {"elicitation_callback": elicit, "sampling_callback": sample}


async def echoed(client, text):
    steps = []

    async def note(progress, total, message):
        steps.append((progress, message))

    result = await client.call_tool("echo", {"text": text}, progress_callback=note)
    return result.content[0].text, steps


@pytest.mark.slow
async def test_resources_and_prompts_are_relayed_governed_and_recorded(proxy, way):
    async with proxy.client(way) as client:
        assert [each.uri for each in (await client.list_resources()).resources] == ["till://today"]
        [template] = (await client.list_resource_templates()).resource_templates
        assert template.uri_template == "till://day/{day}"
        assert [each.name for each in (await client.list_prompts()).prompts] == ["thank"]
        start = {"name": "name", "value": "A"}
        completed = await client.complete(PromptReference(name="thank"), start)
        assert completed.completion.values == ["Ada"]
        read = await client.read_resource("till://day/monday")
        assert read.contents[0].text == "sales of monday"
        assert read.meta["twogate/result"]["status"] == "ok"
        prompt = await client.get_prompt("thank", {"name": "Ada"})
        assert prompt.messages[0].content.text == "Thank Ada."
        with pytest.raises(MCPError, match=r"Permission denied.*Sundays are private"):
            await client.read_resource("till://day/sunday")
        with pytest.raises(MCPError, match=r"Permission denied.*Nobody thanks Eve"):
            await client.get_prompt("thank", {"name": "Eve"})
        with pytest.raises(MCPError, match="no such cursor"):
            await client.list_tools(cursor="2")
    assert proxy.calls() == [
        (tool, status)
        for status in ("ok", "permission_denied")
        for tool in ("resources/read", "prompts/get")
    ]


async def test_a_call_reports_asks_and_can_be_cancelled(proxy, way):
    logged = []

    async def log(params):
        logged.append(params.data)

    async with proxy.client(way, logging_callback=log, log_level="info", **person("Ada")) as client:
        assert await echoed(client, "hi") == ("hi", [(1, "hi"), (2, "hi")])
        greeting = await client.call_tool("greet", {"topic": "tea"})
        assert greeting.content[0].text == "Ada's tea, Ada on tea"
        held = asyncio.create_task(client.call_tool("hold", {}))
        await asyncio.to_thread(eventually, (proxy.site.ws / "held").exists)
        held.cancel()
        await asyncio.to_thread(eventually, (proxy.site.ws / "released").exists)
        calls = [("echo", "ok"), ("greet", "ok"), ("hold", "unresolved")]
        await asyncio.to_thread(eventually, lambda: proxy.calls() == calls)
        # The SDK's client raises if the cancelled request's response comes while it is closing.
        await client.list_tools()
    assert logged == ["hi"]


async def test_a_handshake_servers_own_requests_reach_the_client(proxy, way):
    proxy.configure(era="handshake")
    async with proxy.client(way, **person("Ada")) as client:
        greeting = await client.call_tool("greet_by_requests", {"topic": "tea"})
    assert greeting.content[0].text == "Ada's tea, Ada on tea"
    assert proxy.calls() == [("greet_by_requests", "ok")]


async def test_changes_are_heard(proxy, way):
    heard = asyncio.Queue()

    async def hear(message):
        heard.put_nowait(message.method)

    async with asyncio.timeout(60), proxy.client(way, message_handler=hear) as client:
        if way.endswith("stateless"):
            wanted = {"tools_list_changed": True, "resource_subscriptions": ["till://today"]}
            async with client.listen(**wanted) as changes:
                await client.call_tool("change", {})
                kinds = {type(await anext(changes)).__name__ for _ in range(2)}
            assert kinds == {"ToolsListChanged", "ResourceUpdated"}
        else:
            await client.subscribe_resource("till://today")
            await client.call_tool("change", {})
            assert {await heard.get(), await heard.get()} == {
                "notifications/tools/list_changed",
                "notifications/resources/updated",
            }
        assert "added" in {tool.name for tool in (await client.list_tools()).tools}


@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_parallel_calls_of_two_clients_never_cross(proxy, era):
    async def work(client, name, number):
        text = f"{name}{number}"
        assert await echoed(client, text) == (text, [(1, text), (2, text)])
        greeting = await client.call_tool("greet", {"topic": text})
        assert greeting.content[0].text == f"{name}'s {text}, {name} on {text}"

    async with (
        proxy.client(f"http-{era}", "ada", **person("ada")) as ada,
        proxy.client(f"http-{era}", "bob", **person("bob")) as bob,
    ):
        pairs = ((ada, "ada"), (bob, "bob"))
        await asyncio.gather(*(work(*pair, number) for number in range(10) for pair in pairs))
    rows = proxy.site.listing("audit", "list")
    assert sorted(row["principal"] for row in rows) == ["ada"] * 20 + ["bob"] * 20
    tokens = {token["id"] for token in proxy.site.listing("token", "list")}
    assert {row["session_id"] for row in rows} == tokens


class Approver:
    def __init__(self):
        self.shown, self.reply = [], None

    async def __call__(self, _, params):
        self.shown.append(params.message)
        return self.reply

    async def write(self, client, path, content, action="accept", **form):
        self.reply = ElicitResult(action=action, content=form or None)
        result = await client.call_tool("write_file", {"path": path, "content": content})
        return result.meta["twogate/result"]


async def test_approval_by_elicitation(proxy, way):
    proxy.configure(mcpServers={}, approvals={"elicit": True})
    site, approver = proxy.site, Approver()
    release = site.write("release", "old\n")
    async with proxy.client(way, elicitation_callback=approver) as client:

        async def status(*args, **form):
            return (await approver.write(client, *args, **form))["status"]

        assert await status("release", "1\x1b[2J\n", "cancel") == "approval_pending"
        assert await status("release", "1\x1b[2J\n", answer="yes") == "approval_pending"
        assert release.read_text() == "old\n"
        listed = site.twogate("approvals", "list").stdout.splitlines()
        assert approver.shown[0].splitlines()[1:] == listed[1:]
        assert {"-old", "+1\\x1b[2J"} <= set(approver.shown[0].split())
        assert await status("release", "1\x1b[2J\n", answer="Approve once") == "ok"
        denied = await approver.write(client, "release", "2", answer="Deny", reason="Not today")
        assert (denied["status"], "Not today" in denied["message"]) == ("permission_denied", True)
        assert await status("release", "2", "decline") == "permission_denied"
        assert release.read_text() == "1\x1b[2J\n"
        assert await status("release", "3", answer="Approve for this session") == "ok"
        approver.shown.clear()
        assert await status("release", "3", "decline") == "ok"
        for path in ("pay", "four"):
            assert await status(path, "x", answer="Approve once") == "approval_pending"
        assert approver.shown == []
    assert len(proxy.calls()) == 9
    ids = [call["id"] for call in site.listing("audit", "list")[:6]]
    stories = [story for each in ids for story in site.listing("audit", "show", each)]
    records = {row["record"]["seq"]: row["record"] for story in stories for row in story["records"]}
    answers = [row for _, row in sorted(records.items()) if "channel" in row]
    assert [(row["approval"], row["scope"]) for row in answers] == [
        *(("approved", "once"), ("denied", "once"), ("denied", "once"), ("approved", "session"))
    ]
    assert {row["channel"] for row in answers} == {"elicitation"}
    how = "token:" if way.startswith("http") else "os-uid:"
    assert all(row["authenticated"].startswith(how) for row in answers)


@pytest.mark.parametrize("elicit", [False, True])
async def test_no_prompt_unless_config_and_client_both_allow_it(proxy, elicit):
    proxy.configure(mcpServers={}, **({"approvals": {"elicit": True}} if elicit else {}))
    approver = Approver()
    callbacks = {} if elicit else {"elicitation_callback": approver}
    for way in ("http-handshake", "http-stateless"):
        async with proxy.client(way, **callbacks) as client:
            result = await approver.write(client, "release", "x", answer="Approve once")
        assert (result["status"], approver.shown) == ("approval_pending", [])
