"""Presents the resources and prompts of all servers as those of one server."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from twogate.diagnostics import log
from twogate.errors import GatewayError, InputError, LoginRequiredError
from twogate.mcp.messages import RpcError, object_at
from twogate.mcp.methods import GET_PROMPT, LISTS, READ_RESOURCE
from twogate.mcp.peers import Peer
from twogate.mcp.protocol import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND
from twogate.mcp.uris import names_a_file, plain_spelling
from twogate.model import Caller, JsonObject, Tool, ToolCall
from twogate.tools.catalogue import check_against_own_schema
from twogate.tools.upstream.clients import Requester
from twogate.tools.upstream.link import SessionExpired, UpstreamError
from twogate.tools.upstream.results import plain_result, quoted
from twogate.tools.upstream.server import HostedServer, ServerSession

T = TypeVar("T")

_PROMPTS, _RESOURCES, _TEMPLATES = "prompts/list", "resources/list", "resources/templates/list"
_COMPLETE = "completion/complete"
_NAMED_BY = {_PROMPTS: "name", _RESOURCES: "uri", _TEMPLATES: "uriTemplate"}
_TEXT = {"type": "string", "minLength": 1, "maxLength": 8192}
_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
SCHEMAS = {
    READ_RESOURCE: {"type": "object", "properties": {"uri": _TEXT}, "required": ["uri"]},
    GET_PROMPT: {
        "type": "object",
        "properties": {"name": _TEXT, "arguments": _TEXTS},
        "required": ["name"],
    },
}


class Relay:
    """Merges the servers' lists, and finds the server that owns a resource or a prompt."""

    def __init__(self, servers: Mapping[str, HostedServer]) -> None:
        self._servers = list(servers.values())

    def capabilities(self) -> JsonObject:
        """Return the union of the servers' capabilities, less tasks and extensions."""
        union: JsonObject = {"tools": {"listChanged": bool(self._servers)}}
        for name in ("prompts", "resources", "logging", "completions"):
            if able := self._with_capability(name):
                union[name] = {
                    feature: True
                    for feature in ("listChanged", "subscribe")
                    if any(object_at(it.capabilities or {}, name).get(feature) for it in able)
                }
        if any(hosted.capabilities is None for hosted in self._servers):
            # A client asks only once, and a server that comes up late may bring these.
            for name in ("prompts", "resources"):
                union.setdefault(name, {})["listChanged"] = True
        return union

    async def tool_for(self, call: ToolCall, peer: Peer | None) -> Tool:
        """Check a request for a resource or a prompt, and return a `Tool` that stands for it."""
        gate = Tool(call.tool, {"inputSchema": SCHEMAS[call.tool]})
        check_against_own_schema(gate, call.arguments)
        requester = Requester(call.caller, peer)
        if call.tool == READ_RESOURCE:
            hosted = await self._resource_owner(requester, call.arguments["uri"])
            await _check_spelling(hosted, requester, call.arguments["uri"])
        else:
            hosted = await self._prompt_owner(requester, call.arguments["name"])
        return Tool(call.tool, {"name": call.tool}, hosted.server.name)

    async def request(
        self, caller: Caller, method: str, params: JsonObject, peer: Peer | None
    ) -> JsonObject:
        """Answer a request that no policy decides, such as a list. Raises RpcError.

        The entrance has already refused a list's cursor.
        """
        requester = Requester(caller, peer)
        try:
            if method in _NAMED_BY:
                is_offered = self._with_capability(method.partition("/")[0])
                try:
                    listed = await self._merged(requester, method) if is_offered else {}
                except LoginRequiredError:  # the list of tools shows the way to sign in
                    listed = {}
                return {LISTS[method]: [entry for _, entry in listed.values()]}
            if method == _COMPLETE:
                return await self._complete(requester, params)
            if peer and method in ("resources/subscribe", "resources/unsubscribe"):
                uri = _text(params, "uri")
                hosted = await self._resource_owner(requester, uri)
                change = hosted.subscribe if method == "resources/subscribe" else hosted.unsubscribe
                await _in_session(hosted, requester, lambda it: change(it, peer.client, uri))
                return {}
        except InputError as error:
            raise RpcError(INVALID_PARAMS, str(error)) from error
        except GatewayError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from error
        raise RpcError(METHOD_NOT_FOUND, "Method not found")

    def _with_capability(self, capability: str) -> list[HostedServer]:
        return [hosted for hosted in self._servers if capability in (hosted.capabilities or ())]

    async def _offering(self, capability: str) -> list[HostedServer]:
        """Return the servers with this capability. If none has it, retry those that failed."""
        if not self._with_capability(capability):
            for hosted in self._servers:
                if hosted.capabilities is None:
                    async with hosted.session(None):
                        pass
        return self._with_capability(capability)

    async def _merged(
        self, requester: Requester, method: str
    ) -> dict[str, tuple[HostedServer, JsonObject]]:
        """Return all servers' entries by name, each with its server.

        The first server in the config wins a clash. One that fails is left out, unless all do.
        """
        servers, key = await self._offering(method.partition("/")[0]), _NAMED_BY[method]
        answers = await asyncio.gather(
            *(_listed(hosted, requester, method) for hosted in servers), return_exceptions=True
        )
        merged: dict[str, tuple[HostedServer, JsonObject]] = {}
        for hosted, answer in zip(servers, answers, strict=True):
            if isinstance(answer, GatewayError) and any(isinstance(it, list) for it in answers):
                log.error(str(answer))
                continue
            if isinstance(answer, BaseException):
                raise answer
            prefix = hosted.server.prefix if method == _PROMPTS else ""
            for entry in answer:
                if isinstance(name := entry.get(key), str):
                    merged.setdefault(prefix + name, (hosted, {**entry, key: prefix + name}))
        return merged

    async def _prompt_owner(self, requester: Requester, name: str) -> HostedServer:
        able = [it for it in await self._offering("prompts") if name.startswith(it.server.prefix)]
        if len(able) == 1:
            return able[0]
        if able and (found := (await self._merged(requester, _PROMPTS)).get(name)):
            return found[0]
        raise InputError(f"no server has the prompt '{quoted(name)}'")

    async def _resource_owner(self, requester: Requester, uri: str) -> HostedServer:
        if len(able := await self._offering("resources")) == 1:
            return able[0]
        resources = await self._merged(requester, _RESOURCES)
        if uri in resources:
            return resources[uri][0]
        templates = await self._merged(requester, _TEMPLATES)
        if uri in templates:
            return templates[uri][0]
        for template, (hosted, _) in templates.items():
            if _fits(uri, template):
                return hosted
        # A tool's result may link to a resource that is in no list.
        scheme = uri.partition(":")[0] + ":"
        known = (resources | templates).items()
        if len(users := {hosted for name, (hosted, _) in known if name.startswith(scheme)}) == 1:
            return users.pop()
        raise InputError(f"no server has the resource '{quoted(uri)}'")

    async def _complete(self, requester: Requester, params: JsonObject) -> JsonObject:
        ref = object_at(params, "ref")
        if ref.get("type") == "ref/prompt":
            hosted = await self._prompt_owner(requester, _text(ref, "name"))
            ref = {**ref, "name": ref["name"].removeprefix(hosted.server.prefix)}
        elif "uri" in ref:
            hosted = await self._resource_owner(requester, _text(ref, "uri"))
        else:
            raise InputError("ref must be a ref/prompt with a name, or a ref/resource with a uri")
        if hosted not in self._with_capability("completions"):
            return {"completion": {"values": []}}
        asked: JsonObject = {key: params[key] for key in ("argument", "context") if key in params}

        def complete(session: ServerSession) -> Awaitable[JsonObject]:
            return session.upstream.request_briefly(_COMPLETE, {"ref": ref, **asked}, requester)

        return plain_result(await _in_session(hosted, requester, complete))


async def _check_spelling(hosted: HostedServer, requester: Requester, uri: str) -> None:
    """Refuse a URI that rules could misread.

    It is not rewritten, since some servers compare URIs letter by letter.
    """
    plain = plain_spelling(uri)
    if plain == uri or (hosted.server.is_local and names_a_file(uri)):  # judged as a path
        return
    if all(entry.get("uri") != uri for entry in await _listed(hosted, requester, _RESOURCES)):
        raise InputError(
            f"rules could mistake the resource '{quoted(uri)}'; write it as '{quoted(plain)}'"
        )


async def _listed(hosted: HostedServer, requester: Requester, method: str) -> list[JsonObject]:
    return await _in_session(hosted, requester, lambda it: it.upstream.list_all(method, requester))


async def _in_session(
    hosted: HostedServer, requester: Requester, work: Callable[[ServerSession], Awaitable[T]]
) -> T:
    """Run `work` in the requester's session, and once more if the server had ended that."""
    try:
        with contextlib.suppress(SessionExpired):
            async with hosted.session(requester) as session:
                return await work(session)
        async with hosted.session(requester) as session:
            return await work(session)
    except (UpstreamError, TimeoutError) as error:
        cause = str(error) or "it did not answer in time (limits.upstream_start)"
        raise GatewayError(f"the server {hosted.server.name!r} failed: {cause}") from error


def _text(fields: JsonObject, key: str) -> str:
    if not isinstance(value := fields.get(key), str):
        raise InputError(f"{key} must be text")
    return value


def _fits(uri: str, template: str) -> bool:
    """Tell whether the template's fixed parts are in the URI, in order and at its ends."""
    first, *rest = re.split(r"\{[^{}]*\}", template)
    if not rest or not uri.startswith(first):
        return False
    at = len(first)
    for part in rest[:-1]:
        if (at := uri.find(part, at)) < 0:
            return False
        at += len(part)
    return uri[at:].endswith(rest[-1])
