"""Opens the proxy's connections to servers. Every one of them is made here."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence

from twogate.isolation.network import egress
from twogate.isolation.network.peers import Stream, bad_gateway
from twogate.isolation.network.proxy_messages import Target

Addresses = Callable[[], Awaitable[Sequence[egress.Address]]]

_CONNECT_WITHIN = 10.0


async def connect(target: Target, find_addresses: Addresses) -> Stream:
    """Return a plain connection to `target`. Raises AnswerError.

    `find_addresses` looks the host up, and raises RefusedError if it is out of reach.
    """
    try:
        addresses = await find_addresses()
    except OSError as error:
        raise bad_gateway(f"{target.host} does not resolve") from error
    cause = ""
    for address in addresses:
        try:
            async with asyncio.timeout(_CONNECT_WITHIN):
                return await asyncio.open_connection(str(address), target.port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else "no answer in time"
    raise bad_gateway(f"cannot connect to {target} ({cause})")
