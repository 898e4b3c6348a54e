"""Offers each operation of an OpenAPI file as an MCP tool, whose name starts with its method."""

import json
import os
import sys
from pathlib import Path

import httpx2
from fastmcp import FastMCP


def name_by_method(route, tool):
    tool.name = f"{route.method.lower()}_{tool.name}"


headers = {"Authorization": f"Bearer {os.environ['API_TOKEN']}"}
client = httpx2.AsyncClient(base_url=os.environ["API_URL"], headers=headers, timeout=60)
spec = json.loads(Path(sys.argv[1]).read_bytes())
FastMCP.from_openapi(spec, client, mcp_component_fn=name_by_method).run(show_banner=False)
