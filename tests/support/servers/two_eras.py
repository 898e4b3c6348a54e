"""The official SDK's server over HTTP, which speaks both eras and checks a request's headers."""

import socket
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("two-eras")


@server.tool()
def era(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})], ctx: Context
) -> list[str]:
    return [ctx.request_context.protocol_version, region]


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
config = uvicorn.Config(server.streamable_http_app(json_response=True), log_level="error")
uvicorn.Server(config).run([listener])
