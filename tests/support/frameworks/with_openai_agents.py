from agents.testing import ScriptedModel, assistant_message, function_call

from agents import Agent, FunctionTool, RunConfig, Runner, function_tool
from support.frameworks.script import LONG, Seen
from twogate.frameworks.openai_agents import Governor


@function_tool(failure_error_function=lambda context, error: str(error))
def fail() -> str:
    """Fail at length."""
    raise ValueError(LONG)


def scripted(script):
    turns = [[function_call(n, args, call_id=key) for key, n, args in turn] for turn in script]
    return ScriptedModel([*turns, [assistant_message("done")]])


def seen(model):
    outputs = (i for i in model.last_call.input if i.get("type") == "function_call_output")
    return {item["call_id"]: _seen(item["output"]) for item in outputs}


def _seen(output):
    if isinstance(output, str):
        return Seen(output, None)
    text, *images = output
    return Seen(text["text"], None, tuple(each["image_url"].partition(",")[2] for each in images))


async def run(gateway, script, tools, stream=False, thread=None, **options):
    governor, model = Governor(gateway, **options), scripted(script)
    own = [each if isinstance(each, FunctionTool) else function_tool(each) for each in tools]
    agent = Agent("test", model=model, tools=governor.govern(own + governor.gateway_tools()))
    config = RunConfig(group_id=thread, tracing_disabled=True)
    if stream:
        async for _ in Runner.run_streamed(agent, "go", run_config=config).stream_events():
            pass
    else:
        await Runner.run(agent, "go", run_config=config)
    return seen(model)
