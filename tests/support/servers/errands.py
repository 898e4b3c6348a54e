"""An MCP server that does what it is asked, so that its sandbox can be watched.

It needs nothing but Python, and so can be packed into a wheel as it is.
"""

import json
import sys
import threading
import time
from pathlib import Path


def read(path):
    return Path(path).expanduser().read_text()


def write(path, text):
    return str(Path(path).expanduser().write_text(text))


def remember(text):
    return write("~/.memory", text)


def wait_for(path, mark):
    Path(mark).touch()
    while not Path(path).exists():
        time.sleep(0.02)
    return "there"


def hoard(mebibytes):
    held = b"x" * (mebibytes << 20)
    time.sleep(5)
    return str(len(held))


TOOLS = {tool.__name__: tool for tool in (read, write, remember, wait_for, hoard)}
SENDING = threading.Lock()


def result_of(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "errands", "version": "1"}}
        return {"protocolVersion": "2025-06-18", **about}
    if method == "tools/list":
        schema = {"type": "object", "additionalProperties": True}
        return {"tools": [{"name": name, "inputSchema": schema} for name in TOOLS]}
    try:
        text, failed = TOOLS[params["name"]](**params["arguments"]), False
    except OSError as error:
        text, failed = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def answer(request):
    result = result_of(request["method"], request.get("params"))
    with SENDING:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


def main():
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            threading.Thread(target=answer, args=(request,), daemon=True).start()


if __name__ == "__main__":
    main()
