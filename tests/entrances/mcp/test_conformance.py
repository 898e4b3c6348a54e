"""The official conformance suite, through Twogate to the SDK's reference server."""

import asyncio
import contextlib
import json
import re
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import yaml

from support.harness import ROOT, eventually

TOOLS = ROOT / ".tools/conformance"
NODE = TOOLS / "node_modules/node/bin/node"
SUITE = TOOLS / "node_modules/@modelcontextprotocol/conformance"
REFERENCE = TOOLS / "mcp/examples/servers/everything-server/mcp_everything_server/server.py"
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
# The reference server has these in one era only.
ONLY_HANDSHAKE = {
    *("tools-call-sampling", "tools-call-elicitation"),
    *("elicitation-sep1034-defaults", "elicitation-sep1330-enums"),
}
ONLY_STATELESS = {
    "server-stateless",
    *(
        f"input-required-result-{name}"
        for name in [
            "basic-elicitation",
            "basic-sampling",
            "basic-list-roots",
            "request-state",
            "multi-round",
            "multiple-input-requests",
            "missing-input-response",
            "non-tool-request",
            "result-type",
            "tampered-state",
            "capability-check",
        ]
    ),
}

pytestmark = pytest.mark.skipif(
    not all(path.exists() for path in (NODE, SUITE, REFERENCE)),
    reason="needs the MCP conformance suite, which .ci/run installs",
)


@pytest.fixture
def reference(site):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = site.out / "reference.log"
    argv = [sys.executable, REFERENCE, "--port", str(port)]
    with log.open("w") as file, subprocess.Popen(argv, stdout=file, stderr=file) as process:
        try:
            eventually(lambda: "Uvicorn running" in log.read_text(), 60)
            yield port
        finally:
            process.kill()


@contextlib.asynccontextmanager
async def forwarding(port, token):
    """The suite sends no token, so this adds one. Host, Origin and all else pass unchanged."""
    line = f"\r\nauthorization: Bearer {token}\r\n".encode()

    async def requests(source, sink):
        while head := await source.readuntil(b"\r\n\r\n"):
            length = re.search(rb"(?im)^content-length: *(\d+)", head)
            sink.write(
                head.replace(b"\r\n", line, 1)
                + await source.readexactly(int(length[1]) if length else 0)
            )

    async def responses(source, sink):
        while data := await source.read(65536):
            sink.write(data)

    async def pump(copy, source, sink):
        with contextlib.closing(sink), contextlib.suppress(EOFError, OSError):
            await copy(source, sink)

    async def connected(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            pump(requests, reader, far_writer), pump(responses, far_reader, writer)
        )

    with contextlib.closing(await asyncio.start_server(connected, "127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"


@pytest.mark.anyio
@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("client", "era", "scenarios", "impossible"),
    [
        (HANDSHAKE, "auto", 30, set()),
        (STATELESS, "auto", 37, set()),
        (HANDSHAKE, "stateless", 30, ONLY_HANDSHAKE),
        (STATELESS, "handshake", 37, ONLY_STATELESS),
    ],
    ids=["handshake", "stateless", "handshake-to-stateless", "stateless-to-handshake"],
)
async def test_the_suite(proxy, reference, client, era, scenarios, impossible):
    results = proxy.site.out / "results"
    behind = {"url": f"http://127.0.0.1:{reference}/mcp", "era": era}
    proxy.configure(mcpServers={"reference": behind}, builtin_tools=[])
    proxy.serve()
    async with forwarding(urlsplit(proxy.url).port, proxy.token()) as url:
        options = ["--url", url, "--requirements", client, "--output-dir", results]
        argv = [NODE, SUITE / "dist/index.js", "server", *options]
        done = await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True)
    required = yaml.safe_load((SUITE / f"requirements/{client}.yaml").read_text())["server"]
    faults = {}
    for name in required:
        [report] = results.glob(f"server-{name}-20*/checks.json")
        checks = json.loads(report.read_text())
        if bad := [each for each in checks if each["status"] in ("FAILURE", "WARNING")]:
            faults[name] = [f"{each['id']}: {each.get('errorMessage')}" for each in bad]
    print(done.stderr, json.dumps(faults, indent=1))
    assert (len(required), set(faults)) == (scenarios, impossible)
    assert ("test_simple_text", "ok") in proxy.calls()
