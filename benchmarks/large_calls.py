"""How long one principal's small calls wait under `twogate serve` while another's is large or slow.

    .venv/bin/python benchmarks/large_calls.py [--megabytes N] [CASE ...]

Each line gives the longest small call as a share of the other call's time, which is near 1 if
that call holds the gateway, and how many bytes the log grew by for each byte that was sent.
Exit status 1 if a share is past its target.
"""

import argparse
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import apsw

POLICY = """package twogate.benchmark

allow := true

ask contains "held" if input.args.held

deny contains "never" if {
	input.args.slow
	some a in numbers.range(1, 9000)
	some b in numbers.range(1, 9000)
	a + b == 0
}
"""
SERVER = r"""
import json, sys
word = {"type": "string", "pattern": "^(?=a)(a+)+$"}
schema = {"type": "object", "properties": {"word": word}, "additionalProperties": True}
for line in sys.stdin.buffer:
    request, result = json.loads(line), {"content": []}
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "take", "inputSchema": schema}]}
    elif size := request["params"]["arguments"].get("text_result"):
        text = "a line of a long answer\n" * (size // 50)
        result = {"content": [{"type": "text", "text": text}], "structuredContent": {"a": text}}
    elif size := request["params"]["arguments"].get("rows_result"):
        result["structuredContent"] = {"rows": [{"id": n} for n in range(size // 16)]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
CASES = {
    "text": lambda n: ("write_file", {"path": "a", "content": "a line of text\n" * (n // 16)}),
    "held": lambda n: ("take", {"held": True, "v": "a line of text\n" * (n // 16)}),
    "non-ascii": lambda n: ("write_file", {"path": "a", "content": "жёлтый 漢字\n" * (n // 21)}),
    "numbers": lambda n: ("take", {"v": list(range(10**6, 10**6 + n // 8))}),
    "strings": lambda n: ("take", {"v": [f"{i:x}" for i in range(n // 8)]}),
    "objects": lambda n: ("take", {"v": [{"a": [i]} for i in range(n // 14)]}),
    "command": lambda n: ("run_shell_command", {"command": f": <<'E'\n{'word ' * (n // 5)}\nE"}),
    "text-result": lambda n: ("take", {"text_result": n}),
    "rows-result": lambda n: ("take", {"rows_result": n}),
    "policy": lambda n: ("take", {"slow": True}),
    "pattern": lambda n: ("take", {"word": "a" * 27 + "!"}),
}
TARGET = 0.5
USUAL = [
    "text",
    "held",
    "non-ascii",
    "chunked:text",
    "command",
    "mcp:numbers",
    "mcp:text-result",
    "policy",
    "pattern",
]
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def request(token, tool, arguments, over_mcp=False):
    body, headers = {"name": tool, "arguments": arguments}, {"authorization": f"Bearer {token}"}
    if over_mcp:
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": body | {"_meta": META}}
        headers |= {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call"}
        headers |= {"mcp-name": tool}
    data = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
    return "POST", "/mcp" if over_mcp else "/v1/calls", data, headers


def in_chunks(prepared, size):
    """The same request, as a client sends it that flushes every few bytes."""
    method, path, data, headers = prepared
    chunks = (data[at : at + size] for at in range(0, len(data), size))
    body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (*chunks, b""))
    return method, path, body, headers | {"transfer-encoding": "chunked"}


def send(port, prepared):
    connection, start = http.client.HTTPConnection("127.0.0.1", port), time.perf_counter()
    connection.request(*prepared)
    answer = connection.getresponse().read()
    connection.close()
    return time.perf_counter() - start, answer


def stored(folder):
    database = apsw.Connection(str(folder / "state" / "log.sqlite"))
    size = database.pragma("page_count") * database.pragma("page_size")
    database.close()
    return size


def measure(folder, port, tokens, cases, size):
    small = request(tokens[1], "take", {})
    send(port, request(tokens[0], "take", {}))
    alone = statistics.median(send(port, small)[0] for _ in range(50))
    print(f"a small call alone: {alone * 1000:.1f} ms")
    shares = []
    for case in cases:
        entrance, _, name = case.rpartition(":")
        large, before = request(tokens[0], *CASES[name](size), entrance == "mcp"), stored(folder)
        sent = in_chunks(large, 16) if entrance == "chunked" else large
        with ThreadPoolExecutor(1) as pool:
            other, waits = pool.submit(send, port, sent), []
            while not (waits and other.done()):
                seconds, answer = send(port, small)
                assert b'"status":"ok"' in answer, answer
                waits.append(seconds)
                time.sleep(0.05)
        seconds, answer = other.result()
        shares.append(max(waits) / seconds)
        status = re.search(rb'"status":"(\w+)"|$', answer)[1] or answer[:200]
        line = f"{case:16} {status.decode():17} {seconds:5.2f} s; longest small call"
        line += f" {max(waits):.2f} s, a share of {shares[-1]:.2f}"
        if len(large[2]) > size // 2:
            line += f"; stored {(stored(folder) - before) / len(large[2]):.2f} times"
        print(line, flush=True)
    return max(shares) <= TARGET


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=14)
    parser.add_argument("cases", nargs="*", default=USUAL, help=f"[mcp:|chunked:]{'|'.join(CASES)}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, twogate = Path(name), [sys.executable, "-m", "twogate"]
        (workspace := folder / "workspace").mkdir()
        (folder / "rules").mkdir()
        (folder / "rules" / "benchmark.rego").write_text(POLICY)
        (folder / "server.py").write_text(SERVER)
        server = {"command": sys.executable, "args": ["server.py"], "profile": "none"}
        config = {
            "policy": {"paths": ["rules"]},
            "builtin_tools": ["write_file", "run_shell_command"],
            "mcpServers": {"takes": server | {"era": "handshake"}},
        }
        (folder / "twogate.yaml").write_text(json.dumps(config))
        named = {"TWOGATE_STATE_DIR": "state", "TWOGATE_CONFIG": "twogate.yaml"}
        env = os.environ | {key: str(folder / value) for key, value in named.items()}
        place = {"cwd": workspace, "env": env, "text": True}
        create = [*twogate, "token", "create", "--role", "agent"]
        tokens = [subprocess.check_output([*create, who], **place).strip() for who in "ab"]
        with (folder / "serve.log").open("w+") as said:
            serving = subprocess.Popen([*twogate, "serve", "--port", "0"], stderr=said, **place)
            try:
                while not (
                    found := re.search(r"listening on \S+:(\d+)", Path(said.name).read_text())
                ):
                    assert serving.poll() is None, Path(said.name).read_text()
                    time.sleep(0.1)
                size = int(options.megabytes * 1e6)
                return 0 if measure(folder, int(found[1]), tokens, options.cases, size) else 1
            finally:
                serving.terminate()
                serving.wait()


if __name__ == "__main__":
    sys.exit(main())
