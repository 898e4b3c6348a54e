"""A remote MCP server behind a real authorization server, and a person's browser."""

import html
import re
import shutil
import subprocess

import httpx2
import pytest

from support import quick
from support.harness import ROOT

PROVIDER = ROOT / ".tools/npm/node_modules/oidc-provider/lib/index.js"


class Protected:
    """See servers/protected.mjs."""

    def __init__(self, issuer, origin):
        self.issuer, self.origin, self.url = issuer, origin, f"{origin}/mcp"

    def steer(self, **wanted):
        """Also returns what it has seen since the test began."""
        with browser() as client:
            return client.post(f"{self.origin}/test", json=wanted).json()

    def consent(self, address, user, *, declines=False):
        """Sign in on the provider's own pages, and return where it then sends the browser."""
        with browser() as client:
            while address.startswith(self.issuer):
                page = client.get(address + "/abort" * (declines and "/interaction/" in address))
                if not page.is_redirect:
                    prompt = re.search(r'name="prompt" value="(\w+)"', page.text)
                    assert prompt, page.text
                    form = {"prompt": prompt[1], "login": user, "password": "any"}
                    page = client.post(address, data=form)
                address = str(page.url.join(page.headers["location"]))
        return address

    def login(self, site, user, server="crm", *, pastes=False, declines=False):
        """Run `twogate login` to its end, and return its exit status and all that it printed."""
        process = site.start("login", server, stderr=subprocess.STDOUT)
        said = ""
        while not (found := re.search(r"^http\S+\n", said, re.M)):
            if not (line := process.stdout.readline()):
                return process.wait(), said
            said += line
        back = self.consent(found[0].strip(), user, declines=declines)
        if pastes:
            print("nonsense", back, sep="\n", file=process.stdin, flush=True)
        else:
            with browser() as client:
                client.get(back)
        said += process.stdout.read()
        return process.wait(), said

    def follow(self, link, token, user):
        """Open the link of a refusal, with a token of Twogate's, and return the last page."""
        with browser() as client:
            page = client.post(link, data={"token": token})
            return client.get(self.consent(onward(page), user))


def browser():
    return httpx2.Client(trust_env=False, timeout=60, verify=False)


def onward(page):
    assert page.status_code == 200, page.text
    return html.unescape(re.search(r'<a href="(http[^"]+)"', page.text)[1])


def link_in(result):
    assert (result["status"], result["ran"]) == ("gateway_error", False), result
    return re.search(r"http://\S+/login/\S+", result["message"])[0]


@pytest.fixture(scope="session")
def protected_server():
    quick.leave_out("an authorization server")
    if not (shutil.which("node") and PROVIDER.exists()):
        pytest.skip("needs Node and oidc-provider, which .ci/run installs")
    argv = ["node", ROOT / "tests/support/servers/protected.mjs", PROVIDER]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            ready = next(line for line in process.stdout if line.startswith("ready "))
            yield Protected(*ready.split()[1:])
        finally:
            process.kill()


@pytest.fixture
def protected(protected_server):
    protected_server.steer(reset=True)
    return protected_server
