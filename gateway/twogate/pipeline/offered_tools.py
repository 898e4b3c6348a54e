"""The tools that a gateway offers, and the MCP requests that are not calls."""

from dataclasses import replace

from twogate.masking import masked
from twogate.mcp.peers import Client, Peer, masked_answer
from twogate.model import Caller, JsonObject, Tool
from twogate.pipeline.recorder import Recorder
from twogate.pipeline.steps import Pipeline


class OfferedTools:
    """`gateway.tools`."""

    def __init__(self, pipeline: Pipeline, recorder: Recorder) -> None:
        self._toolbox, self._pins, self._tasks = pipeline.toolbox, pipeline.pins, pipeline.tasks
        self._recorder = recorder

    @property
    def known(self) -> list[Tool]:
        """The tools that have been listed so far. No server is asked."""
        return self._toolbox.tools

    async def pinned(self) -> list[Tool]:
        """Every tool as a model may see it: with its pinned definition, and without secrets."""
        tools, state = await self._toolbox.on_offer(), await self._recorder.open()
        await self._pins.note(state, tools)
        pinned = await state.read(lambda: [self._pins.pinned(state, tool) for tool in tools])
        return [replace(tool, definition=masked(tool.definition)) for tool in pinned]

    async def offer(self, caller: Caller) -> list[Tool]:
        """As `pinned`, and the log records what this caller was shown."""
        tools = await self.pinned()
        offered = [{"name": t.name, "server": t.server, "definition": t.definition} for t in tools]
        await self._recorder.event("tools_offered", caller, {"tools": offered})
        return tools

    async def relay(
        self, caller: Caller, method: str, params: JsonObject, peer: Peer | None
    ) -> JsonObject:
        """Pass on an MCP request that runs nothing and reads no content. May raise `RpcError`."""
        return await masked_answer(self._toolbox.relay.request(caller, method, params, peer))

    def capabilities(self) -> JsonObject:
        """The MCP capabilities of all the servers together."""
        return self._toolbox.relay.capabilities()

    def attach(self, client: Client) -> None:
        """Tell this MCP client from now on when a server's lists change."""
        self._toolbox.attach(client)

    async def detach(self, client: Client) -> None:
        """Forget a client that has gone, and close the sessions with servers that were its own."""
        await self._tasks.run(self._toolbox.detach(client))
