"""The official Python client: `python sdk_client.py JOB`, where JOB is JSON.

It makes the job's calls, and prints the text of each result and the names of all tools. It lists
them first too, so that the SDK checks each result against the tool's output schema.
"""

import asyncio
import json
import sys

import httpx2
from mcp.client.streamable_http import streamable_http_client

from mcp import Client


async def main(url, headers, steps):
    http, told = httpx2.AsyncClient(headers=headers, timeout=120), {}
    async with http, Client(streamable_http_client(url, http_client=http)) as client:
        await client.list_tools()
        for step in steps:
            result = await client.call_tool(step["tool"], step["input"])
            told[step["id"]] = "\n".join(getattr(block, "text", "") for block in result.content)
        listed = await client.list_tools()
    print(json.dumps([told, [tool.name for tool in listed.tools]]))


if __name__ == "__main__":
    asyncio.run(main(**json.loads(sys.argv[1])))
