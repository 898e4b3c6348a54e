"""The gateway as an MCP server, for both eras. The transport is stdio.py or http/mcp_endpoint.py.

It dispatches by itself, since the SDK's typed handlers drop unknown fields and do not bridge eras.
"""

import contextlib
import functools

from twogate.diagnostics import log
from twogate.entrances.call_shapes import read_mcp_call
from twogate.entrances.mcp import render, shapes
from twogate.entrances.mcp.connection import Exchange, Terms, start_or_resume
from twogate.entrances.mcp.listings import UNCACHED, acceptable
from twogate.errors import GatewayError, TwogateError
from twogate.formats.text import shorten
from twogate.mcp import methods, protocol
from twogate.mcp.messages import Message, RpcError, notice, object_at, response
from twogate.mcp.methods import CALLS, IMPLEMENTATION, LISTS, LOG_LEVELS
from twogate.mcp.peers import Peer
from twogate.model import JsonObject
from twogate.state import session_links
from twogate.telemetry.monitors import ORIGIN, Origin
from twogate.threads import at_once_or_in_thread

_MAX_AGENT_NAME = 200
_ARGUMENTS = {methods.READ_RESOURCE: ("uri",), methods.GET_PROMPT: ("name", "arguments")}
_CAPABILITY = {
    "resources/list": "resources",
    "resources/templates/list": "resources",
    "prompts/list": "prompts",
    "completion/complete": "completions",
}
_HANDSHAKE_CAPABILITY = {
    **_CAPABILITY,
    "resources/subscribe": "resources",
    "resources/unsubscribe": "resources",
    "logging/setLevel": "logging",
}
_MOST_LISTENERS = 100
_CHANGES = {
    f"notifications/{kind}/list_changed": f"{kind}ListChanged"
    for kind in ("tools", "prompts", "resources")
}


def stateless_terms(message: Message, headers: dict[str, str] | None = None) -> Terms:
    """Read the terms that a stateless request states, or raise RpcError."""
    # Here, since this loads the whole SDK, which a client of the handshake era never needs.
    from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request

    body = {"method": message.method, "params": message.params}
    route = classify_inbound_request(body, headers=headers)
    if isinstance(route, InboundLadderRejection):
        raise RpcError(route.code, route.message, route.data)
    if not isinstance(route.client_capabilities, dict):
        cause = f"{protocol.CLIENT_CAPABILITIES_META_KEY!r} must be an object"
        raise RpcError(protocol.INVALID_PARAMS, cause)
    if message.meta.get(protocol.LOG_LEVEL_META_KEY) not in (None, *LOG_LEVELS):
        raise _no_such_level()
    agent = _name(object_at(message.meta, protocol.CLIENT_INFO_META_KEY))
    return Terms(route.protocol_version, True, agent, route.client_capabilities)


def is_stateless(message: Message) -> bool:
    """Tell whether a request is of the stateless era, which has no handshake."""
    return protocol.PROTOCOL_VERSION_META_KEY in message.meta or message.method == "server/discover"


def handshake_terms(message: Message) -> Terms:
    """Read the terms from an `initialize` request, or raise RpcError."""
    params = message.params
    for key, kind in (("protocolVersion", str), ("capabilities", dict), ("clientInfo", dict)):
        if not isinstance(params.get(key), kind):
            raise RpcError(protocol.INVALID_PARAMS, f"'initialize' needs {key!r}")
    known = params["protocolVersion"] in protocol.HANDSHAKE_PROTOCOL_VERSIONS
    version = params["protocolVersion"] if known else protocol.LATEST_HANDSHAKE_VERSION
    return Terms(version, False, _name(params["clientInfo"]), params["capabilities"])


async def respond(exchange: Exchange) -> JsonObject:
    """Return the response to a request. Any failure becomes an error response."""
    message = exchange.message
    try:
        result = await _result(exchange)
    except RpcError as error:
        return response(message.id, error)
    except Exception as error:
        if not isinstance(error, GatewayError):
            log.error("internal error", exc_info=error)
        cause = f"Twogate cannot answer {message.method}: {error}"
        return response(message.id, RpcError(protocol.INTERNAL_ERROR, cause))
    if exchange.stateless:
        meta = {**object_at(result, "_meta"), protocol.SERVER_INFO_META_KEY: IMPLEMENTATION}
        result = {"resultType": "complete", **result, "_meta": meta}
        if message.method in protocol.CACHEABLE_METHODS and result["resultType"] == "complete":
            result |= UNCACHED
    return response(message.id, result)


async def _result(exchange: Exchange) -> JsonObject:
    message, stateless = exchange.message, exchange.stateless
    if message.fault:
        if message.method in CALLS:  # a call is recorded even if it cannot be read
            result = await _call(exchange, exchange)
            if message.id is not None:
                return result
        raise message.fault
    if message.method in CALLS:
        work = functools.partial(_call, exchange)
        return await (start_or_resume(exchange, work).proceed() if stateless else work(exchange))
    if message.method != "ping":
        await exchange.client.gateway.tools.meet(exchange.caller, exchange.client)
    match message.method, stateless:
        case "initialize", False:
            about = {"protocolVersion": exchange.terms.version, "serverInfo": IMPLEMENTATION}
            return about | await _description(exchange)
        case "ping", False:
            return {}
        case "server/discover", True:
            versions = [protocol.LATEST_MODERN_VERSION]
            return {"supportedVersions": versions} | await _description(exchange)
        case method, True if method == methods.LISTEN:
            return await _listen(exchange)
        case method, _ if method in LISTS:
            return await _list(exchange, method)
    return await _relay(exchange, str(message.method))


async def _description(exchange: Exchange) -> JsonObject:
    """Return what a client learns of Twogate's servers when it connects."""
    gateway = exchange.client.gateway
    try:
        given = await gateway.tools.instructions(exchange.caller)
    except Exception as error:  # noqa: BLE001 - the client's calls will tell it of a broken log
        log.error("the servers' instructions are withheld", cause=str(error))
        given = {}
    text = render.instructions(given, gateway.settings.servers)
    return {"capabilities": _capabilities(exchange), **({"instructions": text} if text else {})}


def _capabilities(exchange: Exchange) -> JsonObject:
    behind = exchange.client.gateway.tools.capabilities(exchange.caller)
    relayed = {key: behind[key] for key in _HANDSHAKE_CAPABILITY.values() if key in behind}
    return {"tools": {"listChanged": True}, **relayed}


async def _call(exchange: Exchange, peer: Peer) -> JsonObject:
    gateway, message, stateless = exchange.client.gateway, exchange.message, exchange.stateless
    params = message.params
    if keys := _ARGUMENTS.get(str(message.method)):
        arguments = {key: params[key] for key in keys if params.get(key) is not None}
        params = {"name": message.method, "arguments": arguments}
    fault = message.fault.message if message.fault else None
    call = await at_once_or_in_thread(read_mcp_call, params, exchange.caller, fault)
    state_dir = gateway.settings.state_dir
    call = await at_once_or_in_thread(session_links.joined, state_dir, call)
    if gateway.monitors:
        ORIGIN.set(_origin(exchange))
    result = await gateway.call(call, peer=peer)
    if keys:
        error = render.read_failure(result, call.arguments.get("uri"), stateless)
    else:
        error = render.tool_failure(result)
    if error:
        raise error
    if keys:
        return await at_once_or_in_thread(render.read_result, result, call.arguments.get("uri"))
    return await at_once_or_in_thread(render.mended_tool_result, result, stateless)


async def _list(exchange: Exchange, method: str) -> JsonObject:
    """Return the whole list as one page, since not every client asks for a second."""
    if exchange.message.params.get("cursor"):
        cause = "Twogate gave no such cursor: its lists have one page"
        raise RpcError(protocol.INVALID_PARAMS, cause)
    if method == "tools/list":
        tools = await exchange.client.gateway.tools.offer(exchange.caller)
        items = list(map(render.tool_definition, tools))
    else:
        items = (await _relay(exchange, method))[LISTS[method]]
    version = exchange.terms.version
    return {LISTS[method]: await at_once_or_in_thread(acceptable, items, method, version)}


async def _relay(exchange: Exchange, method: str) -> JsonObject:
    gateway = exchange.client.gateway
    needs = _CAPABILITY if exchange.stateless else _HANDSHAKE_CAPABILITY
    if needs.get(method) not in _capabilities(exchange):
        raise RpcError(protocol.METHOD_NOT_FOUND, f"Method not found: {shorten(method, 100)}")
    params = {key: value for key, value in exchange.message.params.items() if key != "_meta"}
    if method == "logging/setLevel":
        if params.get("level") not in LOG_LEVELS:
            raise _no_such_level()
        exchange.client.log_level = params["level"]
        return {}  # each session with a server is told when it is next used
    if exchange.stateless:  # it can be asked only in the course of a call
        exchange.capabilities = {}
    answer = await gateway.tools.relay(exchange.caller, method, params, exchange)
    if method == "completion/complete":
        return shapes.completion(answer)
    return answer


def _origin(exchange: Exchange) -> Origin:
    """Return the trace context: the message's own, or else its transport's."""
    message, transport = exchange.message, ORIGIN.get() or Origin()
    trace = message.meta if "traceparent" in message.meta else transport.trace
    return Origin(trace, message.method, exchange.terms.version, message.id)


def _name(client_info: JsonObject) -> str:
    name = client_info.get("name")
    return name[:_MAX_AGENT_NAME] if isinstance(name, str) else ""


def _no_such_level() -> RpcError:
    cause = f"the log level must be one of {', '.join(LOG_LEVELS)}"
    return RpcError(protocol.INVALID_PARAMS, cause)


async def _listen(exchange: Exchange) -> JsonObject:
    """Send a stateless client the notifications that it asks for, until the client leaves."""
    client, wanted = exchange.client, exchange.message.params.get("notifications")
    uris = wanted.get("resourceSubscriptions") or [] if isinstance(wanted, dict) else None
    if not isinstance(wanted, dict) or not isinstance(uris, list):
        cause = "'notifications' must be an object that says what to hear"
        raise RpcError(protocol.INVALID_PARAMS, cause)
    if len(client.listeners) >= _MOST_LISTENERS:
        raise RpcError(
            protocol.INTERNAL_ERROR, f"this client already listens {_MOST_LISTENERS} times"
        )
    stamp = {"_meta": {protocol.SUBSCRIPTION_ID_META_KEY: exchange.message.id}}
    agreed: JsonObject = {key: True for key in _CHANGES.values() if wanted.get(key) is True}
    followed: list[str] = []

    async def receive(message: JsonObject) -> None:
        method, params = message["method"], message["params"]
        updated = method == "notifications/resources/updated" and params.get("uri") in followed
        if updated or _CHANGES.get(method) in agreed:
            await exchange.send(notice(method, {**params, **stamp}))

    async def relay(method: str, uri: str) -> None:
        await client.gateway.tools.relay(exchange.caller, method, {"uri": uri}, exchange)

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
        await exchange.send(notice(methods.ACKNOWLEDGED, {"notifications": agreed, **stamp}))
        await client.ending.wait()
    return stamp
