"""An MCP server on the bare wire that misbehaves on request. Its argument picks how it starts."""

import json
import os
import sys
from pathlib import Path

MODE = sys.argv[1] if len(sys.argv) > 1 else "handshake"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
NAMES = ["echo", "reply", "raw", "big", "hold", "release", "seen", "ask", "die"]
OPEN_SCHEMA = {"type": "object", "additionalProperties": True}
held, seen = [], []


def send(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def list_tools(cursor):
    if MODE == "endless":
        return {"tools": [], "nextCursor": f"{cursor}x"}
    tools = [{"name": name, "inputSchema": OPEN_SCHEMA} for name in NAMES]
    if cursor is None:
        first = {**tools[0], "x-vendor": {"a": None}, "execution": {"taskSupport": "optional"}}
        broken = [7, {"name": "no_schema"}, {"name": "nan", "inputSchema": {"a": float("nan")}}]
        return {"tools": [first, *broken], "nextCursor": "2"}
    return {"tools": tools[1:]}


def call(request_id, name, arguments):
    match name:
        case "echo":
            send(id=request_id, result=text(json.dumps(arguments)))
        case "reply":
            send(id=request_id, **arguments)
        case "raw":
            print(arguments["line"].replace("$ID", str(request_id)), flush=True)
        case "big":
            send(result=text("x" * arguments["size"]), id=request_id)
        case "hold":
            held.append(request_id)
            if "mark" in arguments:
                Path(arguments["mark"]).touch()
        case "release":
            while held:
                send(id=held.pop(), result=text("released"))
            send(id=request_id, result=text("done"))
        case "seen":
            send(id=request_id, result=text(json.dumps({"held": held, "seen": seen})))
        case "ask":
            send(id="mine", method=arguments["method"], params={})
            send(id=request_id, result=text(sys.stdin.readline()))
        case "die":
            os._exit(3)


def answer(request_id, method, params):
    if MODE == "stateless" and VERSION_KEY not in params.get("_meta", {}):
        send(id=request_id, error={"code": -32022, "message": "no handshake here"})
    elif MODE == "refusing":
        send(id=request_id, error={"code": -32603, "message": "token missing"})
    elif method == "server/discover":
        send(id=request_id, result={"supportedVersions": ["2026-07-28"], "capabilities": {}})
    elif method == "initialize":
        seen.append(params["capabilities"])
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "awkward", "version": "1"}}
        send(id=request_id, result={"protocolVersion": "2025-06-18", **about})
    elif method == "tools/list":
        send(id=request_id, result=list_tools(params.get("cursor")))
    else:
        call(request_id, params["name"], params["arguments"])


if __name__ == "__main__":
    print('Awkward server 1.0\n{"level": "info", "id": 1}\n{ port: 80 }', flush=True)
    while line := sys.stdin.readline():
        message = json.loads(line)
        if "id" not in message:
            seen.append(message)
        elif MODE != "silent":
            answer(message["id"], message["method"], message.get("params", {}))
