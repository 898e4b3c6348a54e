"""What a login adds to a call, and what many logins add to masking. There is no target.

It needs Node and oidc-provider, which .ci/run installs.
"""

import asyncio
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import httpx2

from twogate.config.load import read_settings
from twogate.masking import masked
from twogate.masking.finder import learn_renewed
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway

sys.path.append(str(TESTS := Path(__file__).parents[1] / "tests"))
from support.harness import Site
from support.oauth import PROVIDER, Protected

CALLER = Caller(Principal("someone"), "session")


async def calls(site, protected):
    """The gateway's processor time for a call with a fixed header, and with a login."""
    site.configure(profile="none", mcpServers={"crm": {"url": protected.url}})
    assert protected.login(site, "alice")[0] == 0
    form = {"grant_type": "client_credentials", "resource": protected.url, "scope": "read"}
    client = ("service", "service-secret-7f3a9c")
    async with AsyncExitStack() as stack:
        web = await stack.enter_async_context(httpx2.AsyncClient(trust_env=False))
        issued = (await web.post(f"{protected.issuer}/token", data=form, auth=client)).json()
        fixed = {"headers": {"Authorization": f"Bearer {issued['access_token']}"}, "prefix": "a_"}
        servers = {"crm": {"url": protected.url}, "fixed": {"url": protected.url, **fixed}}
        site.configure(profile="none", mcpServers=servers)
        settings = replace(read_settings(site.config), state_dir=site.state)
        gateway, times = await stack.enter_async_context(Gateway.open(settings)), {}
        for turn in range(200):
            for tool in ("a_whoami", "whoami"):
                start = time.process_time()
                result = await gateway.call(ToolCall(CALLER, f"{tool}{turn}", tool, {}))
                times.setdefault(tool, []).append(time.process_time() - start)
                assert result.status == "ok", result
    header, login = (statistics.median(each) * 1000 for each in times.values())
    print(f"a call: {header:.2f} ms with a header, {login:.2f} with a login: {login / header:.2f}")


def masking():
    text, held = {"text": Path(__file__).read_text() * 30}, 0

    def milliseconds(*, refreshes):
        start = time.process_time()
        if refreshes:
            learn_renewed("0", "oauth-token", [secrets.token_urlsafe(32).encode() for _ in "ar"])
        masked(text)
        return (time.process_time() - start) * 1000

    for logins in (1, 100, 1000):
        while held < logins:
            tokens = [secrets.token_urlsafe(32).encode() for _ in "ar"]
            learn_renewed(str(held := held + 1), "oauth-token", tokens)
        first = statistics.median(milliseconds(refreshes=True) for _ in range(3))
        later = statistics.median(milliseconds(refreshes=False) for _ in range(5))
        print(f"{logins} logins: masking 100 kB takes {later:.2f} ms, {first:.1f} with a refresh")


def main():
    argv = ["node", TESTS / "support/servers/protected.mjs", PROVIDER]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as node,
    ):
        site = Site(Path(folder), Path(folder, "state"))
        try:
            ready = next(line for line in node.stdout if line.startswith("ready "))
            asyncio.run(calls(site, Protected(*ready.split()[1:])))
        finally:
            site.stop()
            node.kill()
    masking()


if __name__ == "__main__":
    main()
