import base64

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, RunContext
from pydantic_ai.messages import BinaryContent, ToolReturn

from support.frameworks.script import LONG, PIXEL, answer, log, mark, marking, runs
from support.frameworks.with_pydantic_ai import Governor, run, scripted

pytestmark = pytest.mark.anyio


def pausing(gateway, script, tools, seen):
    governor = Governor(gateway, pause=True)
    return Agent(
        scripted(script, seen),
        tools=[*tools, *governor.gateway_tools()],
        capabilities=[governor],
        output_type=[str, DeferredToolRequests],
    )


async def resume(agent, paused):
    results = paused.output.build_results(approve_all=True)
    return await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)


async def test_a_pending_approval_defers_and_resuming_does_not_approve(gateway, site):
    write = ("c", "write_file", {"path": "release2", "content": "ran\n"})
    seen, script = {}, [[marking("a", "release"), marking("b", "free"), write]]
    agent = pausing(gateway, script, [mark], seen)
    paused = await resume(agent, await agent.run("go"))
    assert [runs(path) for path in ("release", "free", "release2")] == [0, 1, 0]
    answer(site, "approve", paused.output.metadata["a"]["approval_id"])
    answer(site, "deny", paused.output.metadata["c"]["approval_id"], "--reason", "too soon")
    assert (await resume(agent, paused)).output == "done"
    assert [runs(path) for path in ("release", "free", "release2")] == [1, 1, 0]
    assert seen["a"].text == "marked release"
    assert "too soon" in seen["c"].text


async def test_a_tools_own_approval_is_resumed(gateway, site):
    def careful(ctx: RunContext) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return mark("free")

    agent = pausing(gateway, [[("a", "careful", {})]], [careful], {})
    await resume(agent, await agent.run("go"))
    assert runs("free") == 1
    assert log(site) == [("a", "ok"), ("a#2", "ok")]


async def test_refusals_do_not_use_up_the_retries(gateway):
    seen = await run(gateway, [[marking(key, "frozen")] for key in "abc"], [mark])
    assert [each.is_error for each in seen.values()] == [True] * 3


async def test_the_policy_sees_the_fields_of_a_lone_model(gateway):
    class Order(BaseModel):
        path: str

    def place(order: Order) -> dict:
        return {"placed": order.path}

    script = [[("a", "place", {"path": "frozen"}), ("b", "place", {"path": "free"})]]
    seen = await run(gateway, script, [place])
    assert "it is frozen" in seen["a"].text
    assert seen["b"].text == '{"placed":"free"}'


async def test_a_rich_return_keeps_its_image_and_metadata(gateway):
    image = BinaryContent(base64.b64decode(PIXEL), media_type="image/png")

    def draw() -> ToolReturn:
        return ToolReturn("drawn", content=[LONG, image], metadata={"rows": 3})

    messages = (await pausing(gateway, [[("a", "draw", {})]], [draw], {}).run("go")).all_messages()
    [part] = messages[2].parts
    assert (part.metadata, part.files[0].data) == ({"rows": 3}, image.data)
    assert part.model_response_str().startswith("drawn\nstart")
    assert "HIDDEN" not in part.model_response_str()
