from llama_index.core.agent.workflow import FunctionAgent, ToolCallResult
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM
from workflows import Context

from support.frameworks.script import LONG, Seen
from twogate.frameworks.llama_index import Governor


def fail() -> str:
    """Fail at length."""
    raise ValueError(LONG)


def scripted(script, texts):
    def reply(messages, **options):
        results = (each for each in messages if each.role == "tool")
        texts.update({each.additional_kwargs["tool_call_id"]: each.content for each in results})
        turn = [*script, [], []][sum(each.role == "assistant" for each in messages)]
        calls = [ToolCallBlock(tool_call_id=key, tool_name=n, tool_kwargs=a) for key, n, a in turn]
        return ChatMessage(role="assistant", blocks=calls) if calls else DONE.model_copy()

    return MockFunctionCallingLLM(response_generator=reply, is_chat_model=True)


DONE = ChatMessage(role="assistant", content="done")


async def run(gateway, script, tools, stream=False, thread=None, **options):
    governor, texts = Governor(gateway, **options), {}
    tools = governor.govern([*tools, *governor.gateway_tools()])
    agent = FunctionAgent(llm=scripted(script, texts), tools=tools, streaming=stream)
    context = Context(agent)
    if thread:
        await context.store.set("twogate_session_id", thread)
    handler = agent.run("go", ctx=context)
    events = [e async for e in handler.stream_events() if isinstance(e, ToolCallResult)]
    await handler
    return {e.tool_id: _seen(texts[e.tool_id], e.tool_output) for e in events}


def _seen(text, output):
    images = (block.resolve_image(as_base64=True).read().decode() for block in output.blocks[1:])
    return Seen(text, output.is_error, tuple(images))
