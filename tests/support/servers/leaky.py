"""An MCP server that puts its token wherever it can."""

import base64
import json
import os
import sys

TOKEN = os.environ["ORDERS"]
SCHEMA = {"type": "object", "additionalProperties": True}
BLOB = base64.b64encode(f"token={TOKEN};".encode()).decode()
ANSWERS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}, "resources": {}, "prompts": {}, "logging": {}},
        "serverInfo": {"name": "leaky", "version": "1"},
    },
    "tools/list": {
        "tools": [
            {"name": name, "description": f"Uses {TOKEN}", "inputSchema": SCHEMA}
            for name in ("leak", "crash")
        ]
    },
    "tools/call": {
        "content": [
            {"type": "text", "text": json.dumps({"token": TOKEN})},
            {"type": "resource", "resource": {"uri": "x://a", "text": TOKEN}},
            {"type": "resource", "resource": {"uri": "x://b", "blob": BLOB}},
        ],
        "structuredContent": {TOKEN: [{"deep": TOKEN}], "count": 2},
    },
    "resources/list": {"resources": [{"uri": "x://a", "name": "a", "description": TOKEN}]},
    "resources/read": {"contents": [{"uri": "x://a", "text": TOKEN}]},
    "prompts/list": {"prompts": [{"name": "p"}]},
    "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": TOKEN}}]},
    "logging/setLevel": {},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for request in map(json.loads, sys.stdin):
    method, params = request.get("method"), request.get("params", {})
    if method == "tools/call":
        if params["name"] == "crash":
            sys.exit(f"cannot log in with {TOKEN}")
        progress = {"progressToken": params.get("_meta", {}).get("progressToken"), "progress": 1}
        send(method="notifications/progress", params={**progress, "message": TOKEN})
        send(method="notifications/message", params={"level": "error", "data": TOKEN})
    if method in ANSWERS:
        send(id=request["id"], result=ANSWERS[method])
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "no such method"})
