"""`subscriptions/listen`, by which a stateless client is notified of changes."""

import contextlib

from twogate.entrances.mcp.exchange import Exchange
from twogate.errors import TwogateError
from twogate.mcp.messages import RpcError, notice
from twogate.mcp.methods import ACKNOWLEDGED
from twogate.mcp.protocol import INTERNAL_ERROR, INVALID_PARAMS, SUBSCRIPTION_ID_META_KEY
from twogate.model import JsonObject
from twogate.pipeline.gateway import Gateway

_MOST_LISTENERS = 100
_LISTS = {
    f"notifications/{kind}/list_changed": f"{kind}ListChanged"
    for kind in ("tools", "prompts", "resources")
}


async def listen(gateway: Gateway, exchange: Exchange) -> JsonObject:
    """Send the notifications that the request asks for, until the client leaves."""
    client, wanted = exchange.client, exchange.message.params.get("notifications")
    uris = wanted.get("resourceSubscriptions") or [] if isinstance(wanted, dict) else None
    if not isinstance(wanted, dict) or not isinstance(uris, list):
        raise RpcError(INVALID_PARAMS, "'notifications' must be an object that says what to hear")
    if len(client.listeners) >= _MOST_LISTENERS:
        raise RpcError(INTERNAL_ERROR, f"this client already listens {_MOST_LISTENERS} times")
    stamp = {"_meta": {SUBSCRIPTION_ID_META_KEY: exchange.message.id}}
    agreed: JsonObject = {key: True for key in _LISTS.values() if wanted.get(key) is True}
    followed: list[str] = []

    async def receive(message: JsonObject) -> None:
        method, params = message["method"], message["params"]
        updated = method == "notifications/resources/updated" and params.get("uri") in followed
        if updated or _LISTS.get(method) in agreed:
            await exchange.send(notice(method, {**params, **stamp}))

    async def relay(method: str, uri: str) -> None:
        await gateway.tools.relay(exchange.caller, method, {"uri": uri}, exchange)

    async def unfollow(uri: str) -> None:
        client.subscribed[uri] -= 1
        if client.subscribed[uri] == 0:
            del client.subscribed[uri]
            if not client.ending.is_set():
                with contextlib.suppress(TwogateError):
                    await relay("resources/unsubscribe", uri)

    async with contextlib.AsyncExitStack() as stack:
        for uri in dict.fromkeys(uri for uri in uris if isinstance(uri, str)):
            client.subscribed[uri] += 1
            stack.push_async_callback(unfollow, uri)
            with contextlib.suppress(RpcError):  # the acknowledgement leaves it out
                await relay("resources/subscribe", uri)
                followed.append(uri)
        if followed:
            agreed["resourceSubscriptions"] = followed
        client.listeners.append(receive)
        stack.callback(client.listeners.remove, receive)
        await exchange.send(notice(ACKNOWLEDGED, {"notifications": agreed, **stamp}))
        await client.ending.wait()
    return stamp
