"""FastMCP's proxy, in its own environment. Arguments: `stdio` or a port, then the server's."""

import asyncio
import sys

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main() -> None:
    where, command, *arguments = sys.argv[1:]
    # Given a client that is already connected, the proxy keeps that one session for all calls.
    async with Client(StdioTransport(command, arguments)) as upstream:
        proxy = create_proxy(upstream)
        if where == "stdio":
            await proxy.run_async(transport="stdio", show_banner=False)
        else:
            await proxy.run_http_async(
                host="127.0.0.1",
                port=int(where),
                json_response=True,
                show_banner=False,
                uvicorn_config={"access_log": False},
            )


if __name__ == "__main__":
    asyncio.run(main())
