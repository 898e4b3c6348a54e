import pytest
from pydantic import BaseModel

from agents import Agent, Runner, ToolOutputImage, UserError, WebSearchTool, function_tool
from support.frameworks.script import LONG, PIXEL, log, mark, marking, runs
from support.frameworks.with_openai_agents import Governor, run, scripted, seen

pytestmark = pytest.mark.anyio


def crash() -> str:
    raise ValueError("private detail")


async def test_a_failure_is_handled_as_the_tool_chose(gateway, site):
    told = await run(gateway, [[("a", "crash", {})]], [crash])
    assert "An error occurred" in told["a"].text
    assert "private detail" not in told["a"].text
    with pytest.raises(UserError, match="private detail"):
        await run(
            gateway, [[("b", "crash", {})]], [function_tool(crash, failure_error_function=None)]
        )
    assert log(site) == [("a", "tool_error"), ("b", "tool_error")]


@pytest.mark.parametrize("arguments", ['{"path": ', '{"path": "frozen", "path": "free"}', "[]"])
async def test_arguments_that_are_not_plain_json_are_refused(gateway, site, arguments):
    await run(gateway, [[("a", "mark", arguments), ("b", "read_file", arguments)]], [mark])
    assert log(site) == [("a", "invalid_input"), ("b", "invalid_input")]
    assert runs("free") == runs("frozen") == 0


async def test_an_image_survives_with_the_gateways_text(gateway):
    url = f"data:image/png;base64,{PIXEL}"

    def draw():
        return [{"type": "text", "text": LONG}, ToolOutputImage(image_url=url)]

    text, _, images = (await run(gateway, [[("a", "draw", {})]], [draw]))["a"]
    assert images == (PIXEL,)
    assert text.startswith("start")
    assert "HIDDEN" not in text


async def test_a_tool_with_an_output_schema_can_be_refused(gateway):
    class Size(BaseModel):
        size: int

    @function_tool(allowed_callers=["direct", "programmatic"])
    def measure(path: str) -> Size:
        return Size(size=3)

    assert measure.output_json_schema
    script = [[("a", "measure", {"path": "free"}), ("b", "measure", {"path": "frozen"})]]
    told = await run(gateway, script, [measure])
    assert told["a"].text == '{"size":3}'
    assert "it is frozen" in told["b"].text


async def test_the_sdks_own_approval_inside_an_agent_tool_is_resumed(gateway):
    governor = Governor(gateway)
    careful = governor.govern([function_tool(mark, needs_approval=True)])
    inner = Agent("inner", model=scripted([[marking("i", "free")]]), tools=careful)
    model = scripted([[("a", "delegate", {"input": "go"})]])
    outer = Agent("outer", model=model, tools=governor.govern([inner.as_tool("delegate", "")]))
    paused = await Runner.run(outer, "go")
    assert runs("free") == 0
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    await Runner.run(outer, state)
    assert (seen(model)["a"].text, runs("free")) == ("done", 1)


async def test_the_sdk_still_asks_when_a_default_is_hidden_from_needs_approval(gateway):
    async def is_forced(context, arguments, call_id):
        return arguments.get("force", False)

    @function_tool(needs_approval=is_forced, strict_mode=False)
    def wipe(force: bool = True) -> str:
        return mark("wiped")

    for tools in ([wipe], Governor(gateway).govern([wipe])):
        agent = Agent("test", model=scripted([[("a", "wipe", {})]]), tools=tools)
        assert (await Runner.run(agent, "go")).interruptions
    assert runs("wiped") == 0


def test_a_tool_that_cannot_be_governed_is_an_error(gateway):
    with pytest.raises(TypeError, match="not a WebSearchTool"):
        Governor(gateway).govern([WebSearchTool()])
