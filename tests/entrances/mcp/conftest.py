import contextlib
import json
import re
import sys

import httpx2
import pytest
from mcp.client.streamable_http import streamable_http_client

from mcp import Client, StdioServerParameters
from support import warm
from support.harness import ROOT, TWOGATE, eventually

COUNTER = ROOT / "tests/support/servers/counter.py"
POLICY = """package twogate.test

allow := true

deny contains "Sundays are private." if input.args.uri == "till://day/sunday"

deny contains "Nobody thanks Eve." if input.args.arguments.name == "Eve"

ask contains "It is a release." if input.args.path == "release"

ask contains {"reason": "Pay.", "approvers": "finance"} if input.args.path == "pay"

ask contains {"reason": "Four eyes.", "self_approval": false} if input.args.path == "four"
"""


class Proxy:
    """Twogate before the counter server, and ways to be its client."""

    def __init__(self, site):
        self.site, self.process, self._tokens = site, None, {}
        self.log = site.out / "serve.log"
        site.policy(POLICY)
        self.configure()

    def configure(self, era="stateless", **settings):
        counter = {"command": sys.executable, "args": [str(COUNTER)], "profile": "none", "era": era}
        self.site.configure(**{"profile": "none", "mcpServers": {"counter": counter}, **settings})

    def token(self, name="ada", role="agent"):
        if name not in self._tokens:
            made = self.site.twogate("token", "create", name, "--role", role)
            self._tokens[name] = made.stdout.strip()
        return self._tokens[name]

    def serve(self, *constants):
        """Each of `constants` is like `http.mcp_endpoint.IDLE = 1`, so that no test waits long."""
        modules = [line.partition(" ")[0].rpartition(".")[0] for line in constants]
        script = [f"import twogate.entrances.{module}" for module in modules]
        script += [f"twogate.entrances.{line}" for line in constants]
        script += ["import runpy", "runpy.run_module('twogate', run_name='__main__')"]
        argv = [sys.executable, "-c", "\n".join(script), "serve", "--port", "0"]
        with self.log.open("w") as log:
            self.process = warm.start(argv, cwd=self.site.ws, env=self.site.env, stderr=log)
        found = eventually(lambda: re.search(r"listening on (\S+)\n", self.log.read_text()), 90)
        self.url = f"{found[1]}/mcp"

    def http(self, name="ada", kind=httpx2.Client):
        if self.process is None:
            self.serve()
        headers = {"authorization": f"Bearer {self.token(name)}"}
        return kind(headers=headers, trust_env=False, timeout=60)

    @contextlib.asynccontextmanager
    async def client(self, way, name="ada", **callbacks):
        transport, era = way.split("-")
        async with contextlib.AsyncExitStack() as stack:
            if transport == "http":
                http = await stack.enter_async_context(self.http(name, httpx2.AsyncClient))
                server = streamable_http_client(self.url, http_client=http)
            else:
                command, *args = *TWOGATE, "mcp"
                server = StdioServerParameters(
                    command=command, args=args, env=self.site.env, cwd=self.site.ws
                )
            mode = "auto" if era == "stateless" else "legacy"
            client = await stack.enter_async_context(Client(server, mode=mode, **callbacks))
            assert (client.protocol_version == "2026-07-28") == (era == "stateless")
            yield client

    def stateless(self, method, params, capabilities=None, meta=None):
        """The arguments for a raw request of the stateless era."""
        envelope = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": capabilities or {},
        }
        headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": method}
        headers |= {"mcp-name": params["name"]} if "name" in params else {}
        params = {**params, "_meta": envelope | (meta or {})}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return {"method": "POST", "url": self.url, "headers": headers, "content": json.dumps(body)}

    def calls(self):
        return [(call["tool"], call["status"]) for call in self.site.listing("audit", "list")]


@pytest.fixture
def proxy(site):
    proxy = Proxy(site)
    yield proxy
    if proxy.process:
        with proxy.process:
            proxy.process.terminate()
        assert "Traceback" not in proxy.log.read_text()


@pytest.fixture(params=["stdio-handshake", "stdio-stateless", "http-handshake", "http-stateless"])
def way(request):
    return request.param
