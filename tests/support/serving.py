"""`twogate serve`, as tests start and ask it."""

import re
import subprocess

import httpx2
import pytest


class Service:
    """`twogate serve` on a free port, started when it is first needed."""

    def __init__(self, site):
        self.site, self.process, self.tokens = site, None, {}

    def token(self, name, role, *options):
        done = self.site.twogate("token", "create", name, "--role", role, *options)
        assert done.returncode == 0, done.stderr
        return done.stdout.removesuffix("\n")

    def start(self):
        errors = self.site.out / "serve.log"
        with errors.open("w") as file:
            self.process = self.site.start("serve", "--port", "0", stderr=file)
        greeting = r"listening on (\S+)\n(?:.*\n)*?.*console.* (\S+)\n"
        while not (found := re.search(greeting, errors.read_text())):
            with pytest.raises(subprocess.TimeoutExpired):
                self.process.wait(0.05)
        self.url, self.link = found.groups()

    def send(self, who, method, path, **options):
        """`who` is a role, a token, or None."""
        if self.process is None or self.process.poll() is not None:
            self.start()
        if who in ("agent", "approver", "auditor"):
            self.tokens[who] = self.tokens.get(who) or self.token(f"an-{who}", who)
            who = self.tokens[who]
        headers = ({"authorization": f"Bearer {who}"} if who else {}) | options.pop("headers", {})
        with httpx2.Client(trust_env=False, timeout=60, verify=False) as client:
            return client.request(method, self.url + path, headers=headers, **options)

    def get(self, who, path):
        return self._body(self.send(who, "GET", path))

    def post(self, who, path, body=None):
        return self._body(self.send(who, "POST", path, json=body))

    @staticmethod
    def _body(response):
        assert response.status_code == 200, response.text
        return response.json()
