"""A server whose tool adds a line to the file `effects`, so that each run can be counted."""

import json
import os
import sys
import threading
import time

speaking = threading.Lock()
effects = os.open("effects", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
TOOL = {"name": "enter", "inputSchema": {"type": "object", "additionalProperties": True}}


def enter(name, fails=False, until=None):
    os.write(effects, f"{name}\n".encode())
    texts = [name]
    if until:
        while not os.path.exists(until):
            time.sleep(0.02)
        texts.append(os.urandom(1 << 16).hex(" ", 2))  # fits in no gap of a full disk
    return {"content": [{"type": "text", "text": text} for text in texts], "isError": fails}


def answer(request):
    match request["method"]:
        case "initialize":
            reply = {
                "result": {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "ledger", "version": "1"},
                }
            }
        case "tools/list":
            reply = {"result": {"tools": [TOOL]}}
        case "tools/call":
            reply = {"result": enter(**request["params"]["arguments"])}
        case _:
            reply = {"error": {"code": -32601, "message": "no"}}
    with speaking:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        threading.Thread(target=answer, args=(request,), daemon=True).start()
