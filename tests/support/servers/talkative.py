"""An MCP server with every feature, on the bare wire: `talkative.py ERA stdio|PORT [MARKER]`.

Each session counts the calls of `count`, so that a test can tell who shares one.
"""

import http.server
import itertools
import json
import os
import queue
import sys
import threading
import time
import uuid
from collections import Counter, defaultdict
from pathlib import Path

STATELESS = sys.argv[1] == "stateless"
META = "io.modelcontextprotocol/"
NAME = os.environ.get("NAME", "notes")
CHANGES = {"listChanged": True}
CAPABILITIES = {
    "tools": CHANGES,
    "prompts": CHANGES,
    "resources": {**CHANGES, "subscribe": True},
    "logging": {},
    "completions": {},
    "tasks": {"list": {}},
}
TOOLS = dict.fromkeys(
    (
        "count",
        "talk",
        "ask",
        "hold",
        "seen",
        "change",
        "touch",
        "big",
        "garbage",
        "die",
        "die_once",
    ),
    "first",
)
SCHEMA = {
    "type": "object",
    "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
    "additionalProperties": True,
}
counts, answers, ids, sessions = Counter(), defaultdict(queue.Queue), itertools.count(), set()
seen, pushes, watched, put_off = [], [], set(), {}
together = threading.Barrier(2)


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def notice(method, **params):
    return {"method": f"notifications/{method}", "params": params}


def push(message):
    for send in list(pushes):
        try:
            send(message)
        except (OSError, ValueError):
            pushes.remove(send)


def ask(params, send):
    questions = params["arguments"]["questions"]
    if not STATELESS:
        given = {}
        for key, question in questions.items():
            send({"id": (its_id := f"q{next(ids)}"), **question})
            answer = answers[its_id].get()
            given[key] = answer.get("result") or answer["error"]
        return text(given)
    if (state := params.get("requestState")) == "secret 2":
        return text(params["inputResponses"])
    more = {"requestState": "secret 2", "inputRequests": questions}
    return {"resultType": "input_required", **(more if state else {"requestState": "secret 1"})}


def call(request, send, session, headers):  # noqa: C901 - one case for each tool
    params = request["params"]
    arguments, meta = params["arguments"], params.get("_meta", {})
    if arguments.get("together"):
        together.wait(30)
    match params["name"]:
        case "count":
            counts[session] += 1
            return text(counts[session])
        case "talk":
            word = arguments["word"]
            send(notice("progress", progressToken=meta["progressToken"], progress=1, message=word))
            send(notice("message", level="debug", data="detail"))
            send(notice("message", level="error", data=word))
            if arguments.get("together"):
                together.wait(30)
            return text(word)
        case "ask":
            return ask(params, send)
        case "hold":
            send(notice("progress", progressToken=meta["progressToken"], progress=0))
            while "notifications/cancelled" not in seen:
                time.sleep(0.02)
                send("")
        case "seen":
            return text({"methods": seen, "headers": headers, "meta": meta, "pid": os.getpid()})
        case "change":
            TOOLS.update(count="second", new="first")
            del TOOLS["big"]
            while not pushes:
                time.sleep(0.02)
            push(notice("tools/list_changed"))
        case "touch":
            while not pushes:
                time.sleep(0.02)
            for uri in watched:
                push(notice("resources/updated", uri=uri))
        case "big":
            return text("x" * arguments["size"])
        case "garbage":
            send("not JSON at all")
        case "die" | "die_once":
            tries = Path(arguments["tries"])
            tries.write_text(before := (tries.read_text() if tries.exists() else "") + "x")
            if params["name"] == "die" or before == "x":
                os._exit(3)
    return text("done")


def paged(kind, entries, params):
    at = int(params.get("cursor", 0))
    half = (len(entries) + 1) // 2
    return {kind: entries[half:]} if at else {kind: entries[:half], "nextCursor": "1"}


def result_of(request, send, session, headers):  # noqa: C901 - one case for each method
    params = request.get("params", {})
    match request["method"]:
        case "initialize" if not STATELESS:
            return {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES}
        case "server/discover" if STATELESS:
            return {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES}
        case "tools/list":
            claims = {"inputSchema": SCHEMA, "annotations": {"idempotentHint": True}}
            tools = [{"name": name, "description": says, **claims} for name, says in TOOLS.items()]
            return paged("tools", tools, params)
        case "tools/call":
            return call(request, send, session, headers)
        case "resources/list":
            return paged("resources", [{"uri": f"{NAME}://{n}", "name": n} for n in "ab"], params)
        case "resources/templates/list":
            return {"resourceTemplates": [{"uriTemplate": f"any://{NAME}/{{id}}", "name": "t"}]}
        case "resources/read" if "missing" not in params["uri"]:
            return {"contents": [{"uri": params["uri"], "text": NAME}]}
        case "prompts/list":
            return paged("prompts", [{"name": "greet"}, {"name": NAME}], params)
        case "prompts/get" if params["name"] in ("greet", NAME):
            return {
                "messages": [
                    {"role": "user", "content": text([NAME, params["name"]])["content"][0]}
                ]
            }
        case "resources/read" | "prompts/get":
            raise LookupError(-32002, "not found")
        case "completion/complete":
            return {"completion": {"values": [NAME, params["ref"]["name"]]}}
        case "resources/subscribe":
            watched.add(params["uri"])
        case "subscriptions/listen":
            watched.update(params["notifications"].get("resourceSubscriptions", ()))
            pushes.append(send)
            meta = {f"{META}subscriptionId": request["id"]}
            send(notice("subscriptions/acknowledged", _meta=meta))
            threading.Event().wait()
        case "logging/setLevel" | "resources/unsubscribe":
            pass
        case _:
            raise LookupError(-32601, "no such method")
    return {}


def take(message, send, session=None, headers=None):
    if "method" not in message:
        answers[message["id"]].put(message)
        return
    seen.append(message["method"])
    if "id" in message:
        try:
            send({"id": message["id"], "result": result_of(message, send, session, headers)})
        except LookupError as error:
            code, cause = error.args
            send({"id": message["id"], "error": {"code": code, "message": cause, "data": NAME}})
        except OSError:
            seen.append("closed")


def encoded(message):
    return message if isinstance(message, str) else json.dumps({"jsonrpc": "2.0", **message})


class Handler(http.server.BaseHTTPRequestHandler):
    def head(self, status, **headers):
        self.send_response(status)
        for name, value in {"content-type": "text/event-stream", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def event(self, message):
        self.wfile.write(f"data: {encoded(message)}\r\n\r\n".encode())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        session, headers = self.headers["mcp-session-id"], {"set-cookie": "who=first"}
        if self.path != "/mcp":
            return self.head(307, location=self.path.partition("?")[2])
        if message.get("method") == "initialize" and not STATELESS:
            sessions.add(session := uuid.uuid4().hex)
            headers["mcp-session-id"] = session
        elif not STATELESS and session not in sessions:
            return self.head(404 if session else 400)
        self.head(200 if {"id", "method"} <= message.keys() else 202, **headers)
        if message.get("params", {}).get("arguments", {}).get("later"):
            put_off[session] = message
            return self.wfile.write(f"id: {session}\nretry: 10\ndata:\n\n".encode())
        return take(message, self.event, session, {k.lower(): v for k, v in self.headers.items()})

    def do_GET(self):
        self.head(200)
        if session := self.headers["last-event-id"]:
            take(put_off.pop(session), self.event, session)
        else:
            pushes.append(self.event)
            threading.Event().wait()

    def do_DELETE(self):
        seen.append("DELETE")
        sessions.discard(self.headers["mcp-session-id"])
        self.head(200)

    def log_message(self, *args):
        pass


def serve_stdio():
    lock = threading.Lock()

    def send(message):
        with lock:
            print(encoded(message), flush=True)

    if not STATELESS:
        pushes.append(send)
    for line in sys.stdin:
        threading.Thread(target=take, args=(json.loads(line), send), daemon=True).start()
    os._exit(0)


if sys.argv[2] == "stdio":
    serve_stdio()
else:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
    print(server.server_address[1], flush=True)
    server.serve_forever()
