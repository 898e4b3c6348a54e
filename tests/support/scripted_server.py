"""A remote MCP server in a thread, whose answers a test writes and rewrites."""

import contextlib
import http.server
import json
import queue
import threading

TOOL = {"name": "count", "inputSchema": {"type": "object"}}
DONE = {"content": [{"type": "text", "text": "done"}]}


class ScriptedServer(http.server.ThreadingHTTPServer):
    """`way` is `handshake`, `stateless` or `sse`. It refuses connections until `start`."""

    def __init__(self, way="handshake"):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()
        self.way, self.url = way, f"http://127.0.0.1:{self.server_port}/mcp"
        hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "scripted", "version": "1"}}
        self.hello = hello | {"protocolVersion": "2025-06-18", "supportedVersions": ["2026-07-28"]}
        self.results = {"tools/list": {"tools": [TOOL]}, "tools/call": DONE}
        """By method: a result, or a function of the params that gives one, or None for an error."""
        self.refusals = {}
        """By method: the status, headers and body of an HTTP error."""
        self.spell = json.dumps
        self.endpoint = "/messages"
        self.asked, self.streams, self._serving = [], [], False

    @property
    def entry(self):
        return {"url": self.url, "type": "sse" if self.way == "sse" else "http"}

    def start(self):
        self.server_activate()
        self._serving = True
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def end_streams(self):
        for stream in self.streams:
            stream.put(None)

    def server_close(self):
        self.end_streams()
        if self._serving:
            self.shutdown()
        super().server_close()

    def answer(self, request):
        opening = "server/discover" if self.way == "stateless" else "initialize"
        result = {opening: self.hello, **self.results}.get(request["method"])
        result = result(request.get("params", {})) if callable(result) else result
        error = {"error": {"code": -32601, "message": "unknown"}}
        answer = error if result is None else {"result": result}
        return self.spell({"jsonrpc": "2.0", "id": request["id"], **answer})


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, status, headers=None, body=""):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        server = self.server
        if server.way != "sse" or "GET" in server.refusals:
            self._reply(*server.refusals.get("GET", (405,)))
            return
        server.streams.append(stream := queue.Queue())
        first = f"event: endpoint\ndata: {server.endpoint}?{len(server.streams) - 1}\n\n"
        self._reply(200, {"content-type": "text/event-stream"}, first)
        with contextlib.suppress(OSError):
            for data in iter(stream.get, None):
                self.wfile.write(f"data: {data}\n\n".encode())

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.asked.append(method := request.get("method"))
        if server.way == "sse" and self.path == "/mcp":
            self._reply(405)
        elif method in server.refusals:
            status, headers, body = server.refusals[method]
            self._reply(status, headers, body.replace("$ID", str(request.get("id"))))
        elif "id" not in request or method is None:
            self._reply(202)
        elif server.way == "sse":
            self._reply(202)
            server.streams[int(self.path.partition("?")[2])].put(server.answer(request))
        else:
            self._reply(200, body=server.answer(request))
