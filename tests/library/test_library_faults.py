import shutil
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from support.harness import ROOT, needs
from twogate import Gateway, TwogateError

APPEND = {"name": "run_shell_command", "arguments": {"command": "echo x >> tally"}}


def python(site, *args):
    argv = [sys.executable, *args]
    done = subprocess.run(argv, cwd=site.ws, env=site.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@contextmanager
def losing_answers(server, token, count):
    """A relay that passes each request on, and hangs up in place of the first answers."""
    losses = iter(range(count))

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            path = self.rfile.readline().split()[1].decode()
            lines = iter(lambda: self.rfile.readline().strip().lower(), b"")
            headers = dict(line.split(b": ", 1) for line in lines)
            body = self.rfile.read(int(headers[b"content-length"]))
            answer = server.send(token, "POST", path, content=body)
            if next(losses, None) is None:
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + answer.content)

    with socketserver.TCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        with Gateway(url=f"http://127.0.0.1:{relay.server_address[1]}", token=token) as gateway:
            yield gateway
        relay.shutdown()


def test_a_lost_answer_never_runs_a_call_twice(site, server):
    token = server.token("bot", "agent")
    with losing_answers(server, token, 1) as gateway:
        assert gateway.call(APPEND).ok
    with losing_answers(server, token, 3) as gateway:
        lost = gateway.call(APPEND)
        assert (lost.status, lost.ran, lost.retry) == ("unresolved", None, "later")
        assert gateway.call({**APPEND, "call_id": lost.call_id}).ok
    assert (site.ws / "tally").read_text() == "x\nx\n"


def test_with_no_server_nothing_runs():
    ran = []
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with Gateway(url=f"http://127.0.0.1:{unheard.getsockname()[1]}", token="t") as gateway:
            results = gateway.call(APPEND), gateway.govern("own", {}, lambda: ran.append(1))[0]
            with pytest.raises(TwogateError, match="no answer came"):
                gateway.tools()
    assert ([(r.status, r.ran) for r in results], ran) == ([("gateway_error", False)] * 2, [])


def test_a_bad_token_and_a_server_that_dies_meanwhile(server):
    def kill_server():
        server.process.kill()
        server.process.wait()
        return "private"

    server.start()
    with Gateway(url=server.url, token="wrong") as gateway:
        result, _ = gateway.govern("own", {}, kill_server)
    assert (result.status, result.ran, "401" in result.text) == ("gateway_error", False, True)
    with Gateway(url=server.url, token=server.token("bot", "agent")) as gateway:
        result, value = gateway.govern("own", {}, kill_server)
    assert (result.status, result.ran, value) == ("gateway_error", True, "private")
    assert "private" not in result.text


def test_a_found_config_must_be_trusted_and_a_broken_policy_can_be_mended(site, server):
    with pytest.raises(TwogateError, match="twogate trust"):
        Gateway()
    assert site.twogate("trust", str(site.config)).returncode == 0
    site.policy("package twogate.test\n\nallow if {")
    gateway = Gateway()
    with pytest.raises(TwogateError, match=r"test\.rego"):
        gateway.call(APPEND)
    site.policy("package twogate.test\n\nallow := true\n")
    with gateway:
        assert gateway.call(APPEND).ok
    assert (site.ws / "tally").read_text() == "x\n"


def test_misuse_is_named(site):
    def spread(*paths: str): ...
    def opaque(lock: threading.Event): ...
    def one(path: str): ...
    def lazy():
        yield

    gateway = Gateway(site.config)
    for misuse, cause in (
        (lambda: Gateway(site.config, url="http://127.0.0.1"), "not both"),
        (lambda: Gateway(url="http://127.0.0.1"), "needs a token"),
        (lambda: Gateway(url="localhost:8765", token="t"), "expected an address"),
        (lambda: Gateway(token="t"), "needs the url"),
        (lambda: Gateway(site.config, session_id=""), "session_id"),
        (lambda: gateway.tool(spread), r"\*paths"),
        (lambda: gateway.tool(opaque), "Event"),
        (lambda: gateway.tool(lazy), "generator"),
        (lambda: gateway.tool(one, roles={"pth": "read"}), "did you mean 'path'"),
        (lambda: gateway.tool(one, roles={"path": "file"}), "must be among"),
    ):
        with pytest.raises(TwogateError, match=cause):
            misuse()


def test_a_script_that_never_closes_it_ends_cleanly(site):
    site.configure(profile="none", mode="observe")
    script = f"""
import os, sys, structlog, twogate
assert [name for name in sys.modules if name.startswith("twogate.")] == []
gateway = twogate.Gateway()
print(gateway.call({APPEND}).status, flush=True)
if not os.fork():
    try:
        gateway.tools()
    except twogate.TwogateError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
structlog.get_logger().info("the application's")
"""
    done = python(site, "-c", script)
    status, forked, logged = done.stdout.splitlines()
    assert (status, "fork" in forked, "the application's" in logged) == ("ok", True, True)
    assert ("mode: observe" in done.stderr, "Traceback" in done.stderr) == (True, False)
    assert "imports from the workspace" in done.stderr
    assert "side by side" in done.stderr
    assert site.twogate("audit", "verify").returncode == 0


@needs("bwrap")
def test_the_example_loop_writes_runs_and_fixes_a_script(site):
    loop = shutil.copytree(ROOT / "examples" / "loop", site.out / "loop")
    (loop / "workspace" / "summarize.py").unlink(missing_ok=True)
    assert len((loop / "agent/loop.py").read_text().splitlines()) <= 30
    assert python(site, str(loop / "agent/loop.py")).stdout.endswith("INFO 3\nERROR 2\nWARN 1\n")
    assert "if line.strip()" in (loop / "workspace" / "summarize.py").read_text()
    assert [(call["tool"], call["status"]) for call in site.listing("audit", "list")] == [
        ("write_file", "ok"),
        ("run_shell_command", "tool_error"),
        ("edit_file", "ok"),
        ("run_shell_command", "ok"),
    ]
