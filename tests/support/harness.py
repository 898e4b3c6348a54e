"""A scratch machine for one test: a workspace, a home, a folder outside both, and a gateway."""

import http.server
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from support import warm

ROOT = Path(__file__).parents[2]
ALLOW_ALL = "package twogate.test\n\nallow := true\n"
TWOGATE = [sys.executable, "-m", "twogate"]


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def running(marker):
    """The live processes whose command line holds `marker`."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if marker.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def output(result):
    return "".join(block["text"] for block in result["content"])


def blocks(result):
    return [(b["resource"], b["target"], b["rule"]) for b in result["isolation"]["blocked"]]


def records(site):
    with closing(sqlite3.connect(site.state / "log.sqlite")) as db:
        return [json.loads(body) for (body,) in db.execute("SELECT body FROM records")]


NO_FUSE = "_NO_FUSE_FOR_TESTS"
"""Set, it has the observer trace every look-up, as where there is no /dev/fuse."""


class Site:
    def __init__(self, folder, state):
        self.folder, self.state = folder.resolve(), state
        self.ws, self.out, self.home = (self.folder / name for name in ("ws", "out", "home"))
        for place in (self.ws / "policies", self.out, self.home):
            place.mkdir(parents=True)
        (self.out / "data.txt").write_text("outside\n")
        self.config = self.ws / "twogate.yaml"
        self.env = {
            "PATH": os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"])),
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "OUT": str(self.out),
            "WS": str(self.ws),
            "TWOGATE_STATE_DIR": str(state),
            "TWOGATE_CONFIG": str(self.config),
            **({NO_FUSE: "1"} if os.environ.get(NO_FUSE) else {}),
        }
        self.process, self._started = None, []
        self.policy(ALLOW_ALL)
        self.configure()

    def configure(self, grants=None, **settings):
        """`grants` are the keys of the profile that the built-in tools run under."""
        self.stop()
        defaults = {
            "policy": {"packs": [], "paths": ["policies"]},
            "profile": "test",
            "profiles": {"test": {"env": ["OUT", "WS", "PORT_OK", "PORT_NO"], **(grants or {})}},
        }
        self.config.write_text(json.dumps(defaults | settings, default=str))

    def policy(self, source):
        self.stop()
        (self.ws / "policies" / "test.rego").write_text(source)

    def write(self, name, content):
        path = self.ws / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def outside(self, script):
        """Run a shell script in the workspace, with no sandbox."""
        argv = ["bash", "-ec", script]
        done = subprocess.run(argv, cwd=self.ws, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def twogate(self, *args, stdin=""):
        argv = [*TWOGATE, *args]
        return warm.run(
            argv, cwd=self.ws, env=self.env, input=stdin, capture_output=True, text=True
        )

    def listing(self, *args):
        done = self.twogate(*args, "--json")
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def start(self, *args, wrapper=(), **options):
        pipe = subprocess.PIPE
        options = {"stdin": pipe, "stdout": pipe, "text": True} | options
        process = warm.start([*wrapper, *TWOGATE, *args], cwd=self.ws, env=self.env, **options)
        self._started.append(process)
        return process

    def send(self, tool, arguments, **beside):
        self.process = self.process or self.start("call")
        print(
            json.dumps({"name": tool, "arguments": arguments, **beside}, default=str),
            file=self.process.stdin,
            flush=True,
        )

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def call(self, tool, /, beside=None, **arguments):
        self.send(tool, arguments, **(beside or {}))
        return self.receive()

    def sh(self, command, **beside):
        return self.call("run_shell_command", beside, command=command)

    def stop(self):
        self.process = None
        while self._started:
            with self._started.pop() as process:
                process.terminate()


class Web(http.server.ThreadingHTTPServer):
    """Each page is its body, or a status, headers and a body."""

    def __init__(self, pages):
        super().__init__(("127.0.0.1", 0), _Page)
        self.pages, self.seen = pages, []
        self.port = self.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class _Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        page = self.server.pages.get(self.path.strip("/") or "index", (404, {}, b"no such page"))
        status, headers, body = (200, {}, page) if isinstance(page, bytes) else page
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
