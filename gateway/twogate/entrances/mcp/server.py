"""The gateway as an MCP server of tools, for both protocol eras."""

from dataclasses import replace
from typing import Any

import structlog
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from mcp_types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    SERVER_INFO_META_KEY,
    ServerCapabilities,
    ToolsCapability,
)
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from twogate import __version__
from twogate.config.settings import Settings
from twogate.entrances.mcp import render
from twogate.entrances.mcp.transport import Malformed, StdioTransport
from twogate.entrances.shapes import read_mcp_call
from twogate.entrances.stdio import Input, Output
from twogate.errors import GatewayError
from twogate.holding import APPROVAL_WAIT
from twogate.model import Caller, JsonObject
from twogate.pipeline import Gateway
from twogate.state import joins
from twogate.text import visible

log = structlog.get_logger()

_MAX_AGENT_NAME = 200
_LIST_ENVELOPE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


async def serve_stdio(settings: Settings, caller: Caller, source: Input, output: Output) -> None:
    async with Gateway.open(settings, default_wait=APPROVAL_WAIT) as gateway:
        transport = StdioTransport(source, output, settings.limits, gateway.stop_holding)
        await transport.serve(ToolServer(gateway, caller))


class ToolServer(Server[Any]):
    """Tools are served from middleware, since the SDK's typed handlers drop unknown fields."""

    def __init__(self, gateway: Gateway, caller: Caller) -> None:
        super().__init__("twogate", version=__version__)
        self._gateway, self._caller = gateway, caller
        self.middleware = [self._route]

    def get_capabilities(self, *args: Any, **kwargs: Any) -> ServerCapabilities:
        return ServerCapabilities(tools=ToolsCapability(list_changed=False))

    async def _route(self, ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
        # Notifications come this way too, and must not run a tool.
        if ctx.request_id is None or ctx.method not in ("tools/list", "tools/call"):
            return await call_next(ctx)
        stateless, client = (
            ctx.protocol_version in MODERN_PROTOCOL_VERSIONS,
            ctx.session.client_params,
        )
        if client is None and not stateless:
            raise MCPError(INVALID_PARAMS, "Send 'initialize' before any other request.")
        agent = client.client_info.name[:_MAX_AGENT_NAME] if client else ""
        caller = replace(self._caller, agent=agent)
        if ctx.method == "tools/list":
            reply, envelope = await self._list(caller, ctx.protocol_version), _LIST_ENVELOPE
        else:
            malformed = ctx.request.cause if isinstance(ctx.request, Malformed) else None
            call = read_mcp_call(dict(ctx.params or {}), caller, malformed)
            call = joins.joined(self._gateway.settings.state_dir, call)
            result = await self._gateway.call(call)
            reply, envelope = render.tool_result(result), {"resultType": "complete"}
        if not stateless:
            return reply
        meta = {**reply.get("_meta", {}), SERVER_INFO_META_KEY: self.server_info_stamp}
        return {**reply, **envelope, "_meta": meta}

    async def _list(self, caller: Caller, version: str) -> JsonObject:
        try:
            tools = await self._gateway.offer(caller)
        except GatewayError as error:
            raise MCPError(INTERNAL_ERROR, f"Twogate cannot list its tools: {error}") from error
        definitions = map(render.tool_definition, tools)
        return {"tools": [tool for tool in definitions if _acceptable(tool, version)]}


def _acceptable(tool: JsonObject, version: str) -> bool:
    """Clients reject a whole list for one definition that breaks the protocol."""
    try:
        validate_server_result("tools/list", version, {"tools": [tool], **_LIST_ENVELOPE})
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"][2:]))
        log.warning(
            "left out a tool that is not valid MCP", tool=tool["name"], field=visible(field)
        )
        return False
    return True
