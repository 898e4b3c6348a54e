"""Run as a program, it starts or resumes a thread that is kept in SQLite."""

import asyncio
import json
import sys

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from support.frameworks.script import LONG, Seen, mark
from twogate import Gateway
from twogate.frameworks.langchain import Governor

GO = {"messages": [("user", "go")]}


@tool
def fail() -> str:
    """Fail at length."""
    raise ToolException(LONG)


fail.handle_tool_error = True


class Scripted(BaseChatModel):
    script: list
    seen: dict = {}  # noqa: RUF012 - pydantic copies it

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        for each in messages:
            if isinstance(each, ToolMessage):
                images = tuple(b["base64"] for b in each.content_blocks if b["type"] == "image")
                self.seen[each.tool_call_id] = Seen(each.text, each.status == "error", images)
        turn = [*self.script, []][sum(isinstance(each, AIMessage) for each in messages)]
        calls = [{"id": key, "name": name, "args": args} for key, name, args in turn]
        reply = AIMessage("" if calls else "done", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def agent(governor, model, tools, checkpointer=None):
    tools = [*tools, *governor.gateway_tools()]
    return create_agent(model, tools, middleware=[governor], checkpointer=checkpointer)


def graph(governor, model, tools, checkpointer=None):
    """Here the calls of a step share one node, which a resume enters again from its start."""
    node = ToolNode(
        [*tools, *governor.gateway_tools()],
        wrap_tool_call=governor.wrap_tool_call,
        awrap_tool_call=governor.awrap_tool_call,
    )
    built = StateGraph(MessagesState)
    built.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    built.add_node("tools", node)
    built.add_edge(START, "model")
    built.add_conditional_edges("model", tools_condition)
    built.add_edge("tools", "model")
    return built.compile(checkpointer)


async def run(gateway, script, tools, stream=False, thread=None, **options):
    model, config = Scripted(script=script), {"configurable": {"thread_id": thread}}
    built = agent(Governor(gateway, **options), model, tools)
    if stream:
        async for _ in built.astream(GO, config, stream_mode="messages"):
            pass
    else:
        await asyncio.to_thread(built.invoke, GO, config)
    return model.seen


def main(shape, mode, step, script):
    sent = {"start": GO, "resume": None, "say yes": Command(resume=True)}[step]
    model, config = Scripted(script=json.loads(script)), {"configurable": {"thread_id": 7}}
    build, governor = {"agent": agent, "graph": graph}[shape], Governor(Gateway())

    async def arun():
        async with AsyncSqliteSaver.from_conn_string("threads.db") as saver:
            return await build(governor, model, [mark], saver).ainvoke(sent, config)

    if mode == "async":
        state = asyncio.run(arun())
    else:
        with SqliteSaver.from_conn_string("threads.db") as saver:
            state = build(governor, model, [mark], saver).invoke(sent, config)
    pending = [each.value for each in state.get("__interrupt__", [])]
    print(json.dumps({"pending": pending, "seen": {k: v[:2] for k, v in model.seen.items()}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
