"""Wherever the gateway works on one caller's large call, another's small call gets through."""

import sys
from concurrent.futures import ThreadPoolExecutor

from support import harness
from support.harness import ROOT, eventually

# Stops each step that reads, writes or masks much JSON, until the test takes the file `held` away.
PAUSING = """
import json, os, runpy, time
from twogate.masking.finder import Finder

def pausing(owner, name, size):
    real = getattr(owner, name)
    def step(self, given):
        answer = real(self, given)
        if size(given, answer) > 1 << 20:
            open(held := os.path.join(os.environ["OUT"], "held"), "w").close()
            while os.path.exists(held):
                time.sleep(0.005)
        return answer
    setattr(owner, name, step)

pausing(json.JSONEncoder, "encode", lambda value, text: len(text))
pausing(json.JSONDecoder, "decode", lambda text, value: len(text))
pausing(Finder, "may_find", lambda data, found: len(data))
runpy.run_module("twogate", run_name="__main__")
"""
LARGE = "a long line\n" * 100_000
STATELESS = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def test_a_small_call_ends_while_a_large_one_is_held_at_any_step(site, service, monkeypatch):
    ledger = {"command": sys.executable, "args": [ROOT / "tests/support/servers/ledger.py"]}
    site.configure(
        profile="none",
        builtin_tools=["write_file"],
        mcpServers={"ledger": ledger | {"profile": "none"}},
        session={"snapshots": False},
    )
    other, held = service.token("other", "agent"), site.out / "held"
    service.tokens |= {role: service.token(role, role) for role in ("agent", "approver")}
    monkeypatch.setattr(harness, "TWOGATE", [sys.executable, "-c", PAUSING])
    service.start()

    def beside_small_calls(who, path, body, **options):
        small, steps = {"name": "enter", "arguments": {"name": "small"}}, 0
        large = pool.submit(service.send, who, "POST", path, json=body, **options)
        while eventually(lambda: held.exists() or large.done()) and not large.done():
            assert service.post(other, "/v1/calls", small)["status"] == "ok"
            held.unlink()
            steps += 1
        assert steps
        return large.result().json()

    with ThreadPoolExecutor(1) as pool:
        write = {"name": "write_file", "arguments": {"path": "release", "content": LARGE}}
        approval = beside_small_calls("agent", "/v1/calls", write)["permission"]["approval_id"]
        beside_small_calls("approver", f"/v1/approvals/{approval}/approve", None)
        assert beside_small_calls("agent", "/v1/calls", write)["status"] == "ok"
        assert (site.ws / "release").stat().st_size == len(LARGE)

        own = {"id": "own", "name": "mine", "arguments": {"text": LARGE}}
        assert beside_small_calls("agent", "/v1/admissions", own)["admitted"]
        report = {"call_id": "own", "status": "ok"}
        assert beside_small_calls("agent", "/v1/outcomes", report)["status"] == "ok"

        params = {"name": "enter", "arguments": {"name": f"é{LARGE}"}, "_meta": STATELESS}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call"}
        headers["mcp-name"] = "enter"
        answer = beside_small_calls("agent", "/mcp", message, headers=headers)
        assert len(answer["result"]["content"][0]["text"]) == len(LARGE) + 1
