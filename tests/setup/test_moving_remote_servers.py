"""Moving an agent's remote MCP servers behind the gateway."""

import http.server
import json
import threading

import pytest
import tomlkit

from support.harness import output
from twogate.config.load import load_settings

FILES = {
    "claude": ".mcp.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "cursor": ".cursor/mcp.json",
}
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "find", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "found"}]},
}


class Keyed(http.server.BaseHTTPRequestHandler):
    """Wants the key hunter2. At /oauth it asks for a sign-in."""

    def do_POST(self):
        ask = json.loads(self.rfile.read(int(self.headers["content-length"])))
        is_known = self.headers["authorization"] == "Bearer hunter2"
        result, error = RESULTS.get(ask["method"]), {"code": -32601, "message": "no"}
        answer = {"result": result} if result else {"error": error}
        body = json.dumps({"jsonrpc": "2.0", "id": ask["id"], **answer}) if "id" in ask else ""
        self.send_response((200 if body else 202) if is_known else 401)
        if self.path == "/oauth":
            self.send_header("www-authenticate", "Bearer")
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode() * is_known)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def url():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Keyed) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def declare(project, agent, **servers):
    if agent == "codex":
        return project.write(FILES[agent], tomlkit.dumps({"mcp_servers": servers}))
    return project.merge(FILES[agent], mcpServers=servers)


@pytest.mark.parametrize(
    ("agent", "key", "more"),
    [
        ("claude", "url", {"type": "http", "headers": {"Authorization": "Bearer hunter2"}}),
        ("gemini", "httpUrl", {"headers": {"Authorization": "Bearer $KEY"}}),
        ("cursor", "url", {"headers": {"Authorization": "Bearer ${env:KEY}"}}),
        ("codex", "url", {"bearer_token_env_var": "KEY", "default_tools_approval_mode": "approve"}),
    ],
)
def test_a_server_moves_with_its_key_and_comes_back(project, monkeypatch, url, agent, key, more):
    monkeypatch.setenv("KEY", project.env.setdefault("KEY", "hunter2"))
    declare(project, agent, docs={key: url, **more})
    before = project.snapshot()
    shown = project.init(agent)
    [(name, gateway)] = (
        project.settings(FILES[agent])
        .get("mcp_servers" if agent == "codex" else "mcpServers")
        .items()
    )
    assert (name, "KEY" in str(gateway)) == ("twogate", agent != "claude")
    assert load_settings(None).servers["docs"].headers == {"Authorization": "Bearer hunter2"}
    assert "hunter2" not in str([shown, project.to_commit()])
    assert "twogate login" not in shown
    if agent == "codex":
        assert output(project.call("find")) == "found"
    project.init(agent, "--remove")
    assert project.snapshot() == before


def test_one_that_wants_a_sign_in_moves_with_its_rules(project, url):
    oauth = {"clientId": "app", "clientSecret": "hunter3", "callbackPort": 7777}
    keyed = {"url": url, "headers": {"Authorization": "Bearer hunter2"}}
    file = declare(project, "claude", crm={"url": f"{url}/oauth", "oauth": oauth}, docs=keyed)
    project.track(file)
    rules = {"deny": ["mcp__crm__drop", "Bash(rm:*)"], "allow": ["mcp__crm__find"]}
    own = {"permissions": rules, "enableAllProjectMcpServers": True}
    project.merge(project.home / ".claude/settings.json", **own)
    before = project.snapshot()
    shown = project.init("claude")
    assert "Run: twogate login crm" in shown
    server = load_settings(None).servers["crm"]
    assert (server.excluded_tools, server.prefix) == (("drop",), "crm_")
    assert (server.oauth.client_id, server.oauth.client_secret) == ("app", "hunter3")
    assert '\t"crm_find",' in (project.ws / "policies/mcp_crm.rego").read_text()
    assert "hunter3" not in shown + (project.ws / "twogate.yaml").read_text()
    project.init("claude", "--remove")
    assert project.snapshot() == before


def test_those_that_would_lose_something_stay(project, url):
    servers = {
        "wild": {"url": f"{url}/oauth"},
        "wrong": {"url": f"{url}/oauth", "headers": {"Authorization": "Bearer old"}},
        "helped": {"url": url, "headersHelper": "print-headers"},
    }
    original = declare(project, "claude", **servers).read_bytes()
    project.merge(".claude/settings.json", permissions={"deny": ["mcp__wild__drop_*"]})
    shown = project.init("claude")
    assert [name for name in servers if f"{name!r} stays where it is" not in shown] == []
    assert (project.ws / ".mcp.json").read_bytes() == original
