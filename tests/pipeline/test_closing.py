import asyncio
import secrets
import sys

import pytest

from support.harness import ROOT, running
from twogate.config.load import load_settings
from twogate.pipeline.gateway import Gateway

pytestmark = pytest.mark.anyio


async def test_a_gateway_that_is_cancelled_while_it_closes_still_ends_its_servers(site):
    """So it goes when the end of the input and a signal come together."""
    marker, server = secrets.token_hex(8), str(ROOT / "tests/support/servers/counter.py")
    counter = {"command": sys.executable, "args": ["-X", marker, server], "profile": "none"}
    site.configure(mcpServers={"counter": counter})

    async def use():
        async with Gateway.open(load_settings(site.config)):
            assert running(marker)
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(use())
    assert not running(marker)
