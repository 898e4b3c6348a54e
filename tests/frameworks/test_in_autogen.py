import asyncio

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.tools import AgentTool
from autogen_core import CancellationToken
from autogen_core.tools import FunctionTool, StaticWorkbench

from support.frameworks.script import log, mark, marking, runs
from support.frameworks.with_autogen import Governor, Scripted
from support.harness import eventually

pytestmark = pytest.mark.anyio


async def test_a_streaming_tools_events_pass_through(gateway, site):
    governor = Governor(gateway)
    inner = AssistantAgent(
        "inner", Scripted([[marking("i", "free")]]), workbench=governor.govern([mark])
    )
    model = Scripted([[("a", "inner", {"task": "go"})]])
    outer = AssistantAgent("outer", model, workbench=governor.govern([AgentTool(inner)]))
    events = [event async for event in outer.run_stream(task="go")]
    assert "inner" in {getattr(event, "source", None) for event in events}
    assert log(site) == [("a", "ok"), ("i", "ok")]


async def test_any_workbench_can_be_governed(gateway):
    bench = Governor(gateway).govern(StaticWorkbench([FunctionTool(mark, "")]))
    assert (await bench.call_tool("mark", {"path": "frozen"})).is_error
    assert (await bench.call_tool("mark", {"path": "free"})).to_text() == "marked free"
    [streamed] = [each async for each in bench.call_tool_stream("mark", {"path": "free"})]
    assert (streamed.is_error, runs("free"), runs("frozen")) == (False, 2, 0)
    # Loaded again, it would be a plain workbench.
    with pytest.raises(NotImplementedError, match="cannot be saved"):
        bench.dump_component()


async def test_a_cancelled_call_is_unresolved(gateway, site):
    token = CancellationToken()

    async def hang() -> str:
        token.cancel()
        await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        await Governor(gateway).govern([hang]).call_tool("hang", {}, token, "a")
    eventually(lambda: log(site) == [("a", "unresolved")])
