"""Answers Claude Code's prompts as `--permission-prompt-tool`: person.py allow|deny NOTE_FILE"""

import json
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("person")


@server.tool(structured_output=False)
def answer(tool_name: str, input: dict) -> str:  # noqa: A002 - Claude Code chose the name
    Path(sys.argv[2]).write_text(json.dumps(input))
    return json.dumps({"behavior": sys.argv[1], "updatedInput": input, "message": "Not now."})


server.run()
