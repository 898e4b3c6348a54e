"""Spans, as a collector receives them from the real SDK."""

import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

import twogate
from support.harness import ROOT, eventually
from support.hooks import before, gateway_pids, hook

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
KEY = "collector-key-of-the-team"
WRITE = {"name": "write_file", "arguments": {"path": "a", "content": "private words"}}


class Collector(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Export)
        self.url, self.bodies, self.keys = f"http://127.0.0.1:{self.server_address[1]}", [], set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def spans(self, count):
        """In the order in which they ended."""

        def so_far():
            sent = (ExportTraceServiceRequest.FromString(body) for body in self.bodies)
            scopes = (s for each in sent for r in each.resource_spans for s in r.scope_spans)
            return [span for scope in scopes for span in scope.spans]

        eventually(lambda: len(so_far()) >= count)
        return so_far()


class _Export(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.keys.add(self.headers["x-team"])
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def collector(site):
    with Collector() as collector:
        site.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        site.env["OTEL_EXPORTER_OTLP_HEADERS"] = f"x-team={KEY}"
        site.env["OTEL_BSP_SCHEDULE_DELAY"] = "20"
        yield collector
        site.stop()
        collector.shutdown()


def attributes(span):
    return {each.key: each.value.string_value for each in span.attributes}


def parent(span):
    return span.trace_id.hex(), span.parent_span_id.hex()


def test_calls_continue_the_callers_trace_and_hand_it_on(site, service, collector):
    server = {"command": sys.executable, "args": [ROOT / "tests/support/servers/traced.py"]}
    servers = {"traced": server | {"profile": "none", "era": "handshake"}}
    site.configure(profile="none", mcpServers=servers, builtin_tools=["write_file"])

    def post(path, body, **headers):
        return service.send("agent", "POST", path, json=body, headers=headers).json()

    result = post("/v1/calls", {"name": "meta", "call_id": "c"}, traceparent=TRACEPARENT)
    sent, call = collector.spans(2)
    assert (call.name, parent(call)) == ("execute_tool meta", (TRACE, PARENT))
    assert (sent.name, parent(sent)) == ("tools/call meta", (TRACE, call.span_id.hex()))
    onward = json.loads(result["content"][0]["text"])["traceparent"]
    assert onward.startswith(f"00-{TRACE}-{sent.span_id.hex()}-")
    [logged] = site.listing("audit", "list")
    expected = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "meta",
        "gen_ai.tool.call.id": "c",
        "twogate.id": logged["id"],
        "twogate.decision": "allow",
        "twogate.status": "ok",
    }
    assert expected.items() <= attributes(call).items()

    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "traceparent": TRACEPARENT,
    }
    params = {"name": "meta", "_meta": meta}
    message = {"jsonrpc": "2.0", "id": 5, "method": "tools/call", "params": params}
    routing = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "meta"}
    answer = post("/mcp", message, traceparent=f"00-{'1' * 32}-{'2' * 16}-01", **routing)
    sent, call = collector.spans(4)[2:]
    assert (call.name, call.kind) == ("tools/call meta", call.SPAN_KIND_SERVER)
    assert (parent(call), attributes(call)["jsonrpc.request.id"]) == ((TRACE, PARENT), "5")
    assert sent.span_id.hex() in answer["result"]["content"][0]["text"]

    post("/v1/calls", WRITE)
    post("/v1/calls", {"name": "write_file", "arguments": {"path": "frozen", "content": ""}})
    post("/v1/calls", {"name": "made_up"}, traceparent="nonsense")
    assert [(s.name, attributes(s).get("error.type")) for s in collector.spans(7)[4:]] == [
        ("execute_tool write_file", None),
        ("execute_tool write_file", "permission_denied"),
        ("execute_tool", "invalid_input"),
    ]
    assert not any(span.parent_span_id for span in collector.spans(7)[4:])
    assert not any(b"private words" in body or b"frozen" in body for body in collector.bodies)

    client = twogate.Gateway(url=service.url, token=service.tokens["agent"])
    with client, TracerProvider().get_tracer("agent").start_as_current_span("turn") as turn:
        client.govern("own", {}, lambda: "done")
    halves = collector.spans(9)[7:]
    assert [(span.name, attributes(span)["twogate.status"]) for span in halves] == [
        ("execute_tool own", "admitted"),
        ("report_outcome own", "ok"),
    ]
    assert {int.from_bytes(s.parent_span_id) for s in halves} == {turn.get_span_context().span_id}


def test_the_library_continues_the_current_span(site, collector, monkeypatch):
    site.configure(profile="none", workspace=site.ws)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    tracer = TracerProvider().get_tracer("agent")
    with twogate.Gateway(site.config) as gateway, tracer.start_as_current_span("turn") as turn:
        assert gateway.call(WRITE).ok
    [span] = collector.spans(1)
    assert int.from_bytes(span.parent_span_id) == turn.get_span_context().span_id


def test_a_hook_continues_the_trace_of_its_environment(site, collector):
    site.env["TRACEPARENT"] = TRACEPARENT
    try:
        hook(site, "claude", before(site, "claude", "Read", {"file_path": "a"}))
        assert parent(collector.spans(1)[0]) == (TRACE, PARENT)
    finally:
        for pid in gateway_pids(site):
            os.kill(pid, signal.SIGTERM)


def test_exporter_headers_are_secrets(site, collector):
    site.configure(profile="none")
    site.env |= {"TRACEPARENT": TRACEPARENT, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    site.env["OTEL_EXPORTER_OTLP_HEADERS"] += ",Authorization: Bearer mistyped"
    site.write("key", KEY)
    call = {"name": "run_shell_command", "arguments": {"command": "cat key; echo; env | grep OTEL"}}
    done = site.twogate("call", stdin=json.dumps(call))
    assert "OTLP_ENDPOINT" in done.stdout
    assert "OTLP_HEADERS=" not in done.stdout
    assert "is not name=value" in done.stderr
    assert not any(secret in done.stdout + done.stderr for secret in (KEY, "mistyped"))
    assert (parent(collector.spans(1)[0]), collector.keys) == ((TRACE, PARENT), {KEY})


def test_a_silent_collector_holds_up_neither_calls_nor_the_exit(site):
    site.configure(profile="none")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        site.env |= {"OTEL_EXPORTER_OTLP_TIMEOUT": "600000", "OTEL_BSP_SCHEDULE_DELAY": "1"}
        assert site.call("write_file", path="a", content="")["status"] == "ok"
        with silent.accept()[0]:
            assert site.call("write_file", path="b", content="")["status"] == "ok"
            site.process.stdin.close()
            assert site.process.wait(25) == 0


@pytest.mark.parametrize("is_set", [False, True])
def test_calls_need_neither_library(site, collector, is_set):
    site.configure(profile="none")
    script = (
        "import sys, runpy; sys.modules['opentelemetry.sdk'] = None; "
        "sys.modules['prometheus_client'] = None; runpy.run_module('twogate', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "call"],
        input=json.dumps(WRITE),
        env=site.env | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url if is_set else ""},
        cwd=site.ws,
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout)["status"] == "ok"
    assert ("pip install 'twogate[otel]'" in done.stderr) == is_set
