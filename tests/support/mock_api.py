"""An API on loopback that wants a token, and answers enough of GitHub's for `gh`."""

import base64
import gzip
import http.server
import json
import threading
from types import SimpleNamespace
from typing import NamedTuple

from twogate.credentials.request_actions import actions_of
from twogate.isolation.half_done import as_repeat
from twogate.isolation.network.authority import Authority
from twogate.isolation.network.exchange import Headers

TOKEN = "plain-words/that+only~the-api-knows"


def sample_request():
    """An action of kind `request` that has every field."""
    place = {"host": "a.test", "port": 443, "origin": "https://a.test", "path": "/"}
    request = SimpleNamespace(method="GET", query="query={a}", headers=Headers(), **place)
    return as_repeat(*actions_of(request, "name", b""))


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes
    connection: int

    @property
    def has_token(self):
        scheme, _, value = self.headers.get("authorization", "").partition(" ")
        value = base64.b64decode(value).decode() if scheme == "Basic" else value
        return TOKEN in value or TOKEN in self.headers.get("x-api-key", "")


class MockApi(http.server.ThreadingHTTPServer):
    """With `roots`, it speaks TLS, and adds its authority to that file."""

    def __init__(self, roots=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seen, self.address = [], f"127.0.0.1:{self.server_port}"
        self.url = f"http{'s' * bool(roots)}://{self.address}"
        if roots:
            authority = Authority()
            with roots.open("ab") as file:
                file.write(authority.certificate)
            context = authority.context_for("127.0.0.1", "localhost")
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def writes(self):
        return [f"{each.method} {each.path}" for each in self.seen if each.method != "GET"]

    def handle_error(self, *_):
        pass


def _graphql(query):
    if "createPullRequest" in query:
        return {"createPullRequest": {"pullRequest": {"id": "1", "url": "https://x.test/pull/7"}}}
    if "pullRequests(" in query:
        return {"repository": {"pullRequests": {"nodes": []}}}
    if "RepositoryInfo" in query:
        repository = {"id": "R", "name": "r", "owner": {"login": "o"}, "viewerPermission": "WRITE"}
        return {"repository": repository | {"defaultBranchRef": {"name": "main"}}}
    return {"viewer": {"login": "pat"}}


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.command, self.path, headers, body, self.client_address[1])
        self.server.seen.append(seen)
        if self.path.startswith("/echo"):
            self._echo(self.path.rpartition("/")[2])
        elif self.path.startswith("/to/"):
            self._reply(302, b"", Location=self.path.removeprefix("/to/"))
        elif not seen.has_token:
            self._reply(401, b'{"message": "Bad credentials"}')
        elif self.path.endswith("/graphql"):
            self._reply(200, json.dumps({"data": _graphql(body.decode())}).encode())
        else:
            self._reply(200, b'{"login": "pat"}')

    do_GET = do_POST = do_PUT = do_DELETE = do_TRACE = _serve  # noqa: N815

    def _echo(self, how):
        spelt = (TOKEN, base64.b64encode(f"u:{TOKEN}".encode()).decode(), TOKEN.replace("/", "\\/"))
        body = f"echo {' '.join(spelt)} end".encode()
        if how == "gzip":
            self._reply(200, gzip.compress(body), **{"Content-Encoding": "gzip"})
        elif how == "chunks":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.wfile.write(b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n")
        else:
            self._reply(200, body, **{"X-Echo": TOKEN, "Set-Cookie": "session=of-the-user"})

    def _reply(self, status, body, **headers):
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
