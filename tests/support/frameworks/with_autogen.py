import json

from autogen_agentchat.agents import AssistantAgent
from autogen_core import FunctionCall
from autogen_core.models import (
    AssistantMessage,
    ChatCompletionClient,
    CreateResult,
    FunctionExecutionResultMessage,
    RequestUsage,
)

from support.frameworks.script import LONG, Seen
from twogate.frameworks.autogen import Governor


def fail() -> str:
    """Fail at length."""
    raise ValueError(LONG)


class Scripted(ChatCompletionClient):
    model_info = capabilities = {"function_calling": True, "vision": False, "family": "unknown"}  # noqa: RUF012
    close = actual_usage = total_usage = count_tokens = remaining_tokens = None

    def __init__(self, script):
        self.script, self.seen = script, {}

    async def create(self, messages, **options):
        for each in messages:
            if isinstance(each, FunctionExecutionResultMessage):
                self.seen |= {r.call_id: Seen(r.content, r.is_error) for r in each.content}
        turn = [*self.script, []][sum(isinstance(each, AssistantMessage) for each in messages)]
        calls = [FunctionCall(key, json.dumps(args), name) for key, name, args in turn]
        usage = RequestUsage(0, 0)
        return CreateResult(
            finish_reason="stop", content=calls or "done", usage=usage, cached=False
        )

    async def create_stream(self, messages, **options):
        yield await self.create(messages)


async def run(gateway, script, tools, stream=False, thread=None, **options):
    governor = Governor(gateway, **({"session_id": thread} if thread else {}) | options)
    model, benches = Scripted(script), [governor.govern(tools), governor.gateway_tools()]
    agent = AssistantAgent(
        "test", model, workbench=benches, max_tool_iterations=9, model_client_stream=stream
    )
    await agent.run(task="go")
    return model.seen
