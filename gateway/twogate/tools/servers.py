"""An MCP server in its sandbox: started when needed, and watched during each call."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

from twogate.config.settings import Limits, Server
from twogate.errors import GatewayError
from twogate.feedback.blocks import advice, described
from twogate.isolation.evidence import Ending
from twogate.isolation.isolator import Isolator
from twogate.isolation.resident import Resident
from twogate.model import JsonObject, Outcome, Status, Tool
from twogate.tools.upstream import Upstream, UpstreamError, UpstreamLost


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value[:4096]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


class HostedServer:
    def __init__(self, server: Server, isolator: Isolator, limits: Limits) -> None:
        self.server, self._isolator, self._limits = server, isolator, limits
        self._running: tuple[Resident, Upstream] | None = None
        self._starting = asyncio.Lock()
        self.own_names: list[str] = []
        """Of all the tools that it last listed, offered or not."""

    async def ensure_running(self) -> tuple[Resident, Upstream]:
        async with self._starting:
            if self._running and not self._running[1].alive:
                await self.aclose()
            self._running = self._running or await self._start()
            return self._running

    async def _start(self) -> tuple[Resident, Upstream]:
        server = self.server
        argv = (server.command, *server.args)
        try:
            cell = await self._isolator.server_cell(server)
            with cell.watch("\n".join(argv)) as witness:
                resident = await Resident.start(cell, argv, str(server.cwd))
                return resident, await Upstream.connect(resident, self._limits)
        except GatewayError as error:
            raise GatewayError(f"the server {server.name!r} did not start: {error}") from error
        except UpstreamError as error:
            said = resident.complaints()
            isolation = witness.judge(said, failed=True, ending=resident.ending.result()).isolation
            code = resident.ending.result().code
            cause = {126: "it cannot be run", 127: "a program is missing"}.get(code or 0, error)
            parts = [f"the server {server.name!r} did not start: {cause}."]
            if isolation.blocked:
                parts += [f"Its {described(isolation)}.", advice(isolation)]
            parts += [f"It said: {said}"] if said else []
            raise GatewayError(" ".join(parts)) from error

    async def list_tools(self) -> list[Tool]:
        _, upstream = await self.ensure_running()
        try:
            definitions = await upstream.list_tools()
        except UpstreamError as error:
            raise GatewayError(f"the server {self.server.name!r} gave no tools: {error}") from error
        self.own_names = [name for one in definitions if isinstance(name := one.get("name"), str)]
        return [
            Tool(self.server.prefix + name, definition, self.server.name)
            for definition in definitions
            if isinstance(name := definition.get("name"), str) and self.server.offers(name)
        ]

    async def aclose(self) -> None:
        running, self._running = self._running, None
        if running:
            await running[1].aclose()


async def call_server(
    resident: Resident, upstream: Upstream, tool: Tool, arguments: JsonObject
) -> Outcome:
    with resident.cell.watch("\n".join(_strings(arguments))) as witness:
        try:
            async with asyncio.timeout(resident.cell.profile.limits.call_time):
                answer = await upstream.call(tool.definition["name"], arguments)
        except TimeoutError:
            # Only ending the server is sure to end the work. The next call starts it again.
            await upstream.aclose()
            return witness.judge("", failed=True, ending=Ending(137, "time"))
        except UpstreamLost as lost:
            answer, cause = None, lost.cause
            if not upstream.alive:
                await upstream.aclose()
    if answer is None:
        ending = resident.ending.result() if resident.ending.done() else None
        outcome = witness.judge(resident.complaints(), failed=True, ending=ending)
        notes = (f"The cause: {cause}.", *outcome.notes)
        stopped = ending is not None and ending.limit is not None
        return replace(
            outcome, status=outcome.status if stopped else Status.UNRESOLVED, notes=notes
        )
    failed, content = answer.get("isError", False), tuple(answer["content"])
    said = "\n".join(str(block.get("text", "")) for block in content) if failed else ""
    return replace(witness.judge(said, failed=failed), content=content, upstream=answer)
