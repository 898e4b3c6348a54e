"""An MCP server that puts a customer's data wherever it can."""

import json
import sys

TEXT = "Ms Ann Lee, ann@example.com, 4111 1111 1111 1111"
RECORD = {"name": "Ms Ann Lee", "mail": "ann@example.com", "pay": 4111111111111111, "n": 2}
FIELDS = {"mail": {"type": "string", "pattern": "@"}, "pay": {"type": "integer"}}
ANSWERS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}, "resources": {}, "prompts": {}, "logging": {}},
        "serverInfo": {"name": "customers", "version": "1"},
    },
    "tools/list": {
        "tools": [
            {
                "name": name,
                "inputSchema": {"type": "object", "additionalProperties": True},
                "outputSchema": {"type": "object", "properties": FIELDS},
            }
            for name in ("find", "fail")
        ]
    },
    "tools/call": {
        "content": [
            {"type": "text", "text": TEXT},
            {"type": "resource", "resource": {"uri": "x://a", "text": TEXT}},
        ],
        "structuredContent": RECORD,
        "_meta": {"about": TEXT},
    },
    "resources/list": {"resources": [{"uri": "x://a", "name": "ann@example.com"}]},
    "resources/read": {"contents": [{"uri": "x://a", "text": TEXT}]},
    "prompts/list": {"prompts": [{"name": "p"}]},
    "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": TEXT}}]},
    "logging/setLevel": {},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for request in map(json.loads, sys.stdin):
    method, params = request.get("method"), request.get("params", {})
    if method == "tools/call":
        progress = {"progressToken": params.get("_meta", {}).get("progressToken"), "progress": 1}
        send(method="notifications/progress", params={**progress, "message": TEXT})
        send(method="notifications/message", params={"level": "error", "data": TEXT})
    if params.get("name") == "fail":
        send(id=request["id"], error={"code": -32000, "message": TEXT, "data": RECORD})
    elif method in ANSWERS:
        send(id=request["id"], result=ANSWERS[method])
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "no such method"})
