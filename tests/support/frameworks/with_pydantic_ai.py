import json

from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from support.frameworks.script import LONG, Seen
from twogate.frameworks.pydantic_ai import Governor


def fail() -> str:
    """Fail at length."""
    raise ModelRetry(LONG)


def scripted(script, seen):
    def turn(messages):
        for part in (part for each in messages for part in each.parts):
            if isinstance(part, ToolReturnPart):
                text = part.model_response_str(wrap_if_error=False)
                images = tuple(file.base64 for file in part.files)
                seen[part.tool_call_id] = Seen(text, part.outcome != "success", images)
        return [*script, []][sum(isinstance(each, ModelResponse) for each in messages)]

    def reply(messages, info):
        calls = [ToolCallPart(name, args, key) for key, name, args in turn(messages)]
        return ModelResponse(calls or [TextPart("done")])

    async def stream(messages, info):
        calls = [DeltaToolCall(n, json.dumps(a), tool_call_id=key) for key, n, a in turn(messages)]
        yield dict(enumerate(calls)) or "done"

    return FunctionModel(reply, stream_function=stream)


async def run(gateway, script, tools, stream=False, thread=None, **options):
    governor, seen = Governor(gateway, **options), {}
    tools = [*tools, *governor.gateway_tools()]
    agent = Agent(scripted(script, seen), tools=tools, capabilities=[governor])
    if stream:
        async with agent.run_stream("go", conversation_id=thread) as streamed:
            await streamed.get_output()
    else:
        await agent.run("go", conversation_id=thread)
    return seen
