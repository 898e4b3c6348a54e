"""An MCP server on the official SDK, with one of each thing that a proxy has to pass on."""

import asyncio
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp_types import (
    Completion,
    CreateMessageRequest,
    CreateMessageRequestParams,
    ElicitRequest,
    ElicitRequestFormParams,
    InputRequiredResult,
    SamplingMessage,
    TextContent,
)
from pydantic import BaseModel

server = MCPServer("counter")
NAME = {"type": "object", "properties": {"name": {"type": "string"}}}


@server.tool()
async def echo(text: str, ctx: Context) -> str:
    for step in (1, 2):
        await ctx.report_progress(step, 2, text)
        await asyncio.sleep(0.01)
    await ctx.info(text)
    return text


@server.tool()
async def greet(topic: str, ctx: Context) -> str | InputRequiredResult:
    if answers := ctx.input_responses:
        return f"{answers['word'].content.text}, {answers['who'].content['name']}"
    prompt = SamplingMessage(role="user", content=TextContent(text=topic))
    who = ElicitRequest(params=ElicitRequestFormParams(message=topic, requested_schema=NAME))
    word = CreateMessageRequest(params=CreateMessageRequestParams(messages=[prompt], max_tokens=9))
    return InputRequiredResult(input_requests={"who": who, "word": word})


class Name(BaseModel):
    name: str


@server.tool()
async def greet_by_requests(topic: str, ctx: Context) -> str:
    """The handshake era's way to ask."""
    who = await ctx.elicit(topic, Name)
    prompt = SamplingMessage(role="user", content=TextContent(text=topic))
    word = await ctx.session.create_message([prompt], max_tokens=9)
    return f"{word.content.text}, {who.data.name}"


@server.tool()
async def hold() -> str:
    Path("held").touch()
    try:
        await asyncio.Event().wait()
    finally:
        Path("released").touch()


@server.tool()
async def change(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="added")
    await ctx.notify_tools_changed()
    await ctx.notify_resource_updated("till://today")
    return "changed"


@server.resource("till://today")
def today() -> str:
    return "12 sales"


@server.resource("till://day/{day}")
def day(day: str) -> str:
    return f"sales of {day}"


@server.prompt()
def thank(name: str) -> str:
    return f"Thank {name}."


@server.completion()
async def complete(ref, argument, context):
    return Completion(values=[f"{argument.value}da"])


if __name__ == "__main__":
    server.run()
