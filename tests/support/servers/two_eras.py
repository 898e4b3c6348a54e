"""The official SDK's server over HTTP, which speaks both eras and checks a request's headers."""

import socket
import sys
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
app = server.sse_app() if "sse" in sys.argv else server.streamable_http_app(json_response=True)
config = uvicorn.Config(app, log_level="error")
uvicorn.Server(config).run([listener])
