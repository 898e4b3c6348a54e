"""An MCP server with one tool, as cheap as it can be. On stdio, or on HTTP if given a port.

Given a JSON file, it lists the tools in that instead.
"""

import json
import sys
from typing import Any

TOOL = {
    "name": "echo",
    "description": "Gives the text back, repeated",
    "inputSchema": {
        "type": "object",
        "properties": {"text": {"type": "string"}, "times": {"type": "integer", "minimum": 1}},
        "required": ["text", "times"],
        "additionalProperties": False,
    },
}
TOOLS = [TOOL]


def answer(line: bytes) -> bytes | None:
    request = json.loads(line)
    if "id" not in request:
        return None
    reply: dict[str, Any] = {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "tools/call":
            arguments = request["params"]["arguments"]
            text = arguments["text"] * arguments["times"]
            reply["result"] = {"content": [{"type": "text", "text": text}], "isError": False}
        case "initialize":
            reply["result"] = {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "echo", "version": "1"},
            }
        case "tools/list":
            reply["result"] = {"tools": TOOLS}
        case "ping":
            reply["result"] = {}
        case _:
            reply["error"] = {"code": -32601, "message": "Method not found"}
    return json.dumps(reply).encode()


def serve_stdio() -> None:
    for line in sys.stdin.buffer:
        if reply := answer(line):
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()


def serve_http(port: int) -> None:
    import asyncio  # here, so that the stdio server stays small

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                length = head.partition(b"\r\ncontent-length:")[2].partition(b"\r\n")[0]
                body = await reader.readexactly(int(length or 0))
                if not head.startswith(b"post "):
                    status, reply = b"405 Method Not Allowed", b""
                else:
                    reply = answer(body) or b""
                    status = b"200 OK" if reply else b"202 Accepted"
                writer.write(
                    b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
                    % (status, len(reply), reply)
                )
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def serve() -> None:
        await (await asyncio.start_server(converse, "127.0.0.1", port)).serve_forever()

    asyncio.run(serve())


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].isdigit():
        serve_http(int(sys.argv[1]))
    else:
        for name in sys.argv[1:]:
            with open(name) as file:
                TOOLS = json.load(file)
        serve_stdio()
