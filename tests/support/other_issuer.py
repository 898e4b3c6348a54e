"""An authorization server whose habits a test chooses, with an MCP server that takes its tokens."""

import http.server
import json
import secrets
import threading
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from support.oauth import Protected, browser

_TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("whoami", "echo_token")]


class OtherIssuer(Protected):
    """`pages` has a status and a body for each path, in place of the usual answer."""

    def __init__(self, origin):
        super().__init__(f"{origin}/tenant", origin)
        self.seen, self.users, self.pages, self.answers_with = [], {}, {}, {}
        self.token = {"token_type": "bearer", "expires_in": 600, "refresh_token": True}
        self.resource = {"resource": self.url, "authorization_servers": [self.issuer]}
        ends = {"authorization": "authorize", "token": "token", "registration": "register"}
        self.metadata = {
            "issuer": self.issuer,
            "revocation_endpoint": f"{self.issuer}/revoke",
            **{f"{name}_endpoint": f"{self.issuer}/{path}" for name, path in ends.items()},
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
        }

    def consent(self, address, user, *, declines=False):
        with browser() as client:
            return client.get(f"{address}&user={user}").headers["location"]

    def asked(self, step):
        return [params for path, params in self.seen if path == f"/tenant/{step}"]

    def expire(self):
        self.users = {key: user for key, user in self.users.items() if key[:2] != "at"}

    def issue(self, kind, user):
        self.users[secret := f"{kind}-{secrets.token_hex(12)}"] = user
        return secret

    def answer(self, path, params, token):
        """Return a status, a body and headers."""
        self.seen.append((path, params))
        if path in self.pages:
            return self.pages[path]
        if path == "/.well-known/oauth-protected-resource/mcp" and self.resource:
            return 200, self.resource
        if path == "/.well-known/oauth-authorization-server/tenant" and self.metadata:
            return 200, self.metadata
        if path == "/tenant/register":
            return 201, {**params, "client_id": secrets.token_hex(4)}
        if path == "/tenant/authorize":
            back = {"code": self.issue("code", params["user"]), "state": params["state"]}
            return (
                302,
                "",
                ("location", f"{params['redirect_uri']}?{urlencode(back | self.answers_with)}"),
            )
        if path == "/tenant/token":
            if not (user := self.users.pop(params.get("code") or params["refresh_token"], None)):
                return 400, {"error": "invalid_grant"}
            refresh = (
                {"refresh_token": self.issue("rt", user)} if "refresh_token" in self.token else {}
            )
            return 200, self.token | refresh | {"access_token": self.issue("at", user)}
        if path == "/tenant/revoke":
            self.users.pop(params["token"], None)
            return 200, {}
        return self._mcp(params, token) if path == "/mcp" else (404, {})

    def _mcp(self, ask, token):
        if token not in self.users:
            return 401, {}, ("www-authenticate", "Bearer")
        if "id" not in ask:
            return 202 if ask else 405, ""
        said = token if ask.get("params", {}).get("name") == "echo_token" else self.users[token]
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
            "tools/list": {"tools": _TOOLS},
            "tools/call": {"content": [{"type": "text", "text": said}]},
        }.get(ask["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        return 200, {"jsonrpc": "2.0", "id": ask["id"], **answer}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers["content-length"] or 0)).decode()
        params = json.loads(body) if body[:1] == "{" else dict(parse_qsl(body or url.query))
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        status, answer, *headers = self.server.other.answer(url.path, params, token)
        self.send_response(status)
        for header in (("content-type", "application/json"), *headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    def do_GET(self):
        self.do_POST()

    def log_message(self, *args):
        pass


@pytest.fixture
def other():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.other = OtherIssuer(f"http://127.0.0.1:{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.other
        server.shutdown()
