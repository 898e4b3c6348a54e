import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.tools.calling import call_tool
from workflows import Context
from workflows.events import HumanResponseEvent, InputRequiredEvent

from support.frameworks.script import answer, log, mark, marking, runs
from support.frameworks.with_llama_index import Governor, run, scripted

pytestmark = pytest.mark.anyio


async def test_a_pending_approval_waits_and_a_response_does_not_approve(gateway, site):
    texts, tools = {}, Governor(gateway, pause=True).govern([mark])
    llm = scripted([[marking("a", "release"), marking("b", "free")]], texts)
    handler, asked = FunctionAgent(llm=llm, tools=tools).run("go"), 0
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            asked += 1
            assert (event.tool, runs("release")) == ("mark", 0)
            if asked == 3:
                answer(site, "approve", event.approval_id)
            handler.ctx.send_event(HumanResponseEvent(request_id=event.request_id))
    await handler
    assert (asked, runs("release"), runs("free"), texts["a"]) == (3, 1, 1, "marked release")


async def test_a_tool_gets_its_context_and_its_own_wait_is_resumed(gateway, site):
    async def consult(ctx: Context, question: str) -> str:
        """Ask."""
        asking = InputRequiredEvent(prefix=question)
        return (await ctx.wait_for_event(HumanResponseEvent, asking)).response

    texts, tools = {}, Governor(gateway).govern([consult])
    llm = scripted([[("a", "consult", {"question": "why?"})]], texts)
    handler = AgentWorkflow([FunctionAgent(llm=llm, tools=tools)]).run("go")
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            handler.ctx.send_event(HumanResponseEvent(response="because"))
    await handler
    assert texts == {"a": "because"}
    assert log(site) == [("a", "ok"), ("a#2", "ok")]


async def test_a_tools_name_is_not_taken_for_a_call_id(gateway):
    await run(gateway, [[marking("mark", "free")], [marking("mark", "free")]], [mark])
    assert runs("free") == 2


async def test_each_context_is_a_session(gateway, site):
    for _ in range(2):
        await run(gateway, [[marking("a", "free")]], [mark])
    assert len({call["session_id"] for call in site.listing("audit", "list")}) == runs("free") == 2


def test_a_call_outside_a_workflow_is_governed(gateway):
    governor = Governor(gateway)
    [tool] = governor.govern([mark])
    assert call_tool(tool, {"path": "frozen"}).is_error
    assert call_tool(tool, {"path": "free"}).content == "marked free"
    read = next(each for each in governor.gateway_tools() if each.metadata.name == "read_file")
    assert call_tool(read, {"path": "free"}).content == "ran\n"
    assert runs("frozen") == 0
