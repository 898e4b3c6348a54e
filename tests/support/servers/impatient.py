"""A handshake-era server without an SDK, whose questions come at awkward moments."""

import json
import sys
from pathlib import Path

TOOLS = ("first", "second", "fickle", "change_mind")
ABOUT = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "impatient", "version": "1"},
}
calls = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(question):
    form = {"message": question, "requestedSchema": {"type": "object", "properties": {}}}
    send(id=question, method="elicitation/create", params=form)


def finish(tool, text):
    send(id=calls.pop(tool), result={"content": [{"type": "text", "text": text}]})


def call(tool):
    Path(tool).touch()
    if tool == "second":  # the question of `first` comes while both are in flight
        ask("first")
        finish("second", "done")
    elif tool == "fickle":
        ask("Keep it?")
    elif tool == "change_mind":
        send(method="notifications/cancelled", params={"requestId": "Keep it?"})
        finish("change_mind", "done")


for message in map(json.loads, sys.stdin):
    its_id = message.get("id")
    match message.get("method"), its_id:
        case "initialize", _:
            send(id=its_id, result=ABOUT)
        case "tools/list", _:
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
            send(id=its_id, result={"tools": tools})
        case "tools/call", _:
            calls[message["params"]["name"]] = its_id
            call(message["params"]["name"])
        case None, "Keep it?":
            ask("Delete it?")
        case None, _:
            action = message.get("result", {}).get("action", "no answer")
            finish("first" if its_id == "first" else "fickle", f"{its_id} {action}")
