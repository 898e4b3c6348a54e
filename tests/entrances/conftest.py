import json
import subprocess
import sys
import time

import pytest

from support import warm
from support.harness import ROOT

AWKWARD = ROOT / "tests/support/servers/awkward.py"
POLICY = """package twogate.test

allow contains "for the test" if input.tool.name != "die"

deny contains {"id": "stay", "reason": "The server is needed."} if input.tool.name == "die"
"""


class Project:
    """A config with the awkward server and one built-in tool, and the real program to run on it."""

    def __init__(self, folder):
        self.folder, self.config = folder, folder / "twogate.yaml"
        self.workspace = folder / "work"
        self.workspace.mkdir()
        (folder / "policies").mkdir()
        (folder / "policies" / "test.rego").write_text(POLICY)
        server = {"command": sys.executable, "args": [str(AWKWARD)], "profile": "none"}
        settings = {
            "workspace": "work",
            "policy": {"packs": [], "paths": ["policies"]},
            "builtin_tools": ["read_file"],
            "profile": "none",
            "mcpServers": {"awkward": server},
            "limits": {"request": "200KiB"},
        }
        self.config.write_text(json.dumps(settings))
        self.started = []

    def argv(self, command, *rest):
        return [sys.executable, "-m", "twogate", command, "--config", str(self.config), *rest]

    def run(self, *args, data=b""):
        return warm.run(self.argv(*args), input=data, capture_output=True, timeout=100)

    def answers(self, *args, data=b""):
        done = self.run(*args, data=data)
        assert done.returncode == 0, done.stderr.decode()
        assert b"Traceback" not in done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def start(self, *args):
        pipe = subprocess.PIPE
        process = warm.start(self.argv(*args), stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
        self.started.append(process)
        return process

    def logged(self):
        argv = [sys.executable, "-m", "twogate", "audit", "list", "--json"]
        done = warm.run(argv, capture_output=True, check=True, cwd=self.workspace)
        return {row["call_id"]: row["status"] for row in map(json.loads, done.stdout.splitlines())}

    def wait_for(self, name):
        deadline = time.monotonic() + 60
        while not (self.workspace / name).exists():
            assert time.monotonic() < deadline, f"{name} never appeared"
            time.sleep(0.02)


@pytest.fixture
def project(tmp_path, whole_program):
    project = Project(tmp_path)
    yield project
    for process in project.started:
        with process:
            process.kill()
