"""A real OPA on loopback, which demands a token in the way that docs/opa.md shows."""

import http.client
import json
import secrets
import shutil
import socket
import subprocess

import pytest

from support import quick
from support.harness import ROOT, eventually
from twogate.config.settings import OpaSettings


class OpaServer:
    def __init__(self, folder):
        quick.leave_out("an OPA server")
        self.program = shutil.which("opa") or pytest.skip("opa is not on PATH")
        self.folder, self.token, self.process = folder, secrets.token_hex(16), None
        guide = (ROOT / "docs/opa.md").read_text(encoding="utf-8")
        self.authz = folder / "authz" / "authz.rego"
        self.authz.parent.mkdir(parents=True)
        self.authz.write_text(guide.partition("```rego\n")[2].partition("```")[0])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def settings(self, **changes):
        return OpaSettings(**{"url": self.url, "token": self.token} | changes)

    def start(self, *arguments):
        """`arguments` must load `authz`, if there are any."""
        flags = "--authentication=token --authorization=basic --skip-version-check -l error"
        argv = [self.program, "run", "--server", f"--addr=127.0.0.1:{self.port}", *flags.split()]
        self.process = subprocess.Popen(
            [*argv, *(arguments or [self.authz])], env={"OPA_TOKEN": self.token}, cwd=self.folder
        )
        eventually(self._answers)
        return self

    def _answers(self):
        assert self.process.poll() is None, "OPA did not start"
        try:
            return self.request("GET", "/health")[0] == 200
        except OSError:
            return False

    def request(self, method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            text = body if body is None or isinstance(body, str) else json.dumps(body)
            headers = {"Authorization": f"Bearer {self.token}"}
            connection.request(method, path, text and text.encode(), headers)
            response = connection.getresponse()
            return response.status, json.loads(response.read() or "null")
        finally:
            connection.close()

    def write(self, method, path, body=None):
        status, reply = self.request(method, path, body)
        assert status in (200, 204), reply

    def policies(self):
        """The text of each that Twogate pushed, by id."""
        listed = self.request("GET", "/v1/policies")[1]["result"]
        return {one["id"]: one["raw"] for one in listed if one["id"].startswith("twogate")}

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
