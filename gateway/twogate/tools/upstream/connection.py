"""One connection to an MCP server, in the handshake era of the protocol or the stateless one."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import Self

from twogate.config.settings import Limits
from twogate.diagnostics import log
from twogate.errors import GatewayError
from twogate.isolation.sandbox.stdio_process import StdioProcess
from twogate.mcp import protocol
from twogate.mcp.messages import RpcError, object_at
from twogate.mcp.methods import IMPLEMENTATION, LISTEN, LISTS
from twogate.mcp.protocol import INTERNAL_ERROR, LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION
from twogate.mcp.spellings import as_number
from twogate.model import JsonObject
from twogate.threads import to_its_end
from twogate.tools.upstream.clients import ASKABLE, Requester
from twogate.tools.upstream.link import (
    GONE,
    NOT_ADMITTED,
    Link,
    TurnedAway,
    UpstreamError,
    UpstreamLost,
)
from twogate.tools.upstream.results import quoted, without_null_keywords, without_reserved_meta
from twogate.tools.upstream.stdio import PipeLink
from twogate.tools.upstream.tasks import BackgroundTasks

_MOST_PAGES = 1000
_MOST_ENTRIES = 10_000
_MOST_ROUNDS = 32
_TO_DISCOVER = 10.0
_TO_ACKNOWLEDGE = 5.0
_WHILE_LISTENING, _FOR_INSTRUCTIONS = 1.0, 60.0
"""Seconds that stand for a `ttlMs` of 0: for tools whose changes are heard, and for discovery."""


class Upstream:
    """The MCP client: it agrees on a version, and makes requests in that version's way."""

    def __init__(self, link: Link, askable: JsonObject = ASKABLE) -> None:
        self.stateless = False
        self.capabilities: JsonObject = {}
        self.instructions = ""
        self.tools_last = math.inf
        """Seconds for which the list of tools that was last fetched holds."""
        self._discovery_ends, self._hears_of_tools = math.inf, False
        self._link, self._limits, self._askable = link, link.limits, askable
        self._subscriptions: dict[str, asyncio.Task[None]] = {}
        self._background = BackgroundTasks()
        self._closing: asyncio.Task[None] | None = None

    @classmethod
    async def connect(cls, process: StdioProcess, limits: Limits) -> Self:
        """Open a connection to a process that is already running."""
        upstream = cls(PipeLink(process, limits))
        await upstream.open(("handshake", "stateless"))
        return upstream

    @property
    def alive(self) -> bool:
        return self._link.alive and self._closing is None

    async def open(self, eras: tuple[str, ...]) -> None:
        """Try each era in turn. If all fail, close the link and raise UpstreamError."""
        try:
            async with self._in_time("answer the handshake"):
                await self._negotiate(eras)
        except BaseException:
            await self.aclose()
            raise

    async def watch_changes(self, on_notice: Callable[[str, JsonObject], None]) -> None:
        """Call `on_notice` from now on when a list or a resource changes."""
        self._link.on_notice = on_notice
        kinds = [
            kind
            for kind in ("tools", "prompts", "resources")
            if object_at(self.capabilities, kind).get("listChanged")
        ]
        if self.stateless and kinds:
            missed = [f"notifications/{kind}/list_changed" for kind in kinds]
            task = await self._listen({f"{kind}ListChanged": True for kind in kinds}, missed)
            self._hears_of_tools = "tools" in kinds and not task.done()

    async def list_tools(self) -> list[JsonObject]:
        """Return the tools' definitions, and bring `instructions` up to date."""
        if time.monotonic() > self._discovery_ends:
            with contextlib.suppress(RpcError, TimeoutError):
                await self._discover(_TO_DISCOVER)
        return list(map(without_null_keywords, await self.list_all("tools/list")))

    async def list_all(self, method: str, requester: Requester | None = None) -> list[JsonObject]:
        """Return the entries of every page, except any that is not a valid JSON object."""
        async with self._in_time(f"list its {LISTS[method]}"):
            return await self._all_pages(method, requester)

    async def request(
        self,
        method: str,
        params: JsonObject,
        requester: Requester | None = None,
        schema: JsonObject | None = None,
        seconds: float | None = None,
    ) -> JsonObject:
        """Return the final result, after any rounds in which the server asks for input.

        Raises RpcError or UpstreamError, or TimeoutError if a round takes over `seconds`.
        """
        answers: JsonObject = {}
        for _ in range(_MOST_ROUNDS):
            async with asyncio.timeout(seconds):
                sent = self._with_meta({**params, **answers}, requester)
                try:
                    reply = await self._link.request(method, sent, requester, schema)
                except (TurnedAway, GatewayError) as error:
                    if answers:  # the earlier rounds did run
                        raise UpstreamLost(str(error)) from error
                    raise
            if (kind := reply.get("resultType")) in (None, "complete"):
                return reply
            if kind != "input_required":
                raise RpcError(INTERNAL_ERROR, "The server began a task, which is not relayed.")
            answers = {key: reply[key] for key in ("requestState",) if reply.get(key) is not None}
            questions = object_at(reply, "inputRequests")
            if questions and requester:
                answers["inputResponses"] = await requester.ask(questions)
            elif questions or not answers:
                raise RpcError(INTERNAL_ERROR, "The server asked for input that nobody can give.")
        raise RpcError(INTERNAL_ERROR, f"The server asked for input {_MOST_ROUNDS} times over.")

    async def request_briefly(
        self, method: str, params: JsonObject, requester: Requester | None = None
    ) -> JsonObject:
        """Make a request that runs no tool, and so has only `limits.upstream_start` seconds."""
        return await self.request(method, params, requester, seconds=self._limits.upstream_start)

    async def subscribe(self, uri: str) -> None:
        if not self.stateless:
            await self.request_briefly("resources/subscribe", {"uri": uri})
        elif uri not in self._subscriptions:
            task = await self._listen({"resourceSubscriptions": [uri]}, [])
            if self._subscriptions.setdefault(uri, task) is not task:
                task.cancel()

    async def unsubscribe(self, uri: str) -> None:
        if not self.stateless:
            await self.request_briefly("resources/unsubscribe", {"uri": uri})
        elif task := self._subscriptions.pop(uri, None):
            task.cancel()

    async def aclose(self) -> None:
        """Fail the requests in flight and close the link. Cancelling does not cut this short."""
        self._closing = self._closing or asyncio.create_task(self._close())
        await to_its_end(self._closing)  # or a process could outlive the gateway

    async def _close(self) -> None:
        self._link.lose(None, UpstreamLost(GONE))
        await self._background.aclose()
        await self._link.aclose()

    def _with_meta(self, params: JsonObject, requester: Requester | None) -> JsonObject:
        meta = requester.meta() if requester else {}
        if self.stateless:
            offered = requester.peer.capabilities if requester and requester.peer else {}
            meta[protocol.PROTOCOL_VERSION_META_KEY] = LATEST_MODERN_VERSION
            meta[protocol.CLIENT_INFO_META_KEY] = IMPLEMENTATION
            meta[protocol.CLIENT_CAPABILITIES_META_KEY] = {
                name: offered[name] for name in self._askable if name in offered
            }
            if requester and requester.wanted_level:
                meta[protocol.LOG_LEVEL_META_KEY] = requester.wanted_level
        return {**params, "_meta": meta} if meta else params

    async def _negotiate(self, eras: tuple[str, ...]) -> None:
        refusals = {}
        for era in eras:
            self.stateless = era == "stateless"
            try:
                if not self.stateless:
                    return await self._initialize()
                return await self._discover(_TO_DISCOVER if era != eras[-1] else None)
            except RpcError as error:
                refusals[era] = error.message
            except TurnedAway as error:
                if error.status == 429 or (era == eras[-1] and "handshake" not in refusals):
                    raise
                refusals[era] = str(error)
            except (UpstreamLost, TimeoutError):
                if not self.alive or era == eras[-1]:
                    raise
        cause = refusals.get("handshake") or refusals.get("stateless", "")
        raise UpstreamError(f"the server refused the handshake: {quoted(cause)}")

    async def _initialize(self) -> None:
        # The session may be opened before its client is known, so all is declared.
        hello = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": self._askable}
        welcome = await self.request("initialize", {**hello, "clientInfo": IMPLEMENTATION})
        self._take_description(welcome)
        version = welcome.get("protocolVersion", LATEST_HANDSHAKE_VERSION)
        self._link.set_version(quoted(str(version)), stateless=False)
        await self._link.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    async def _discover(self, seconds: float | None) -> None:
        found = await self.request("server/discover", {}, seconds=seconds)
        versions = found.get("supportedVersions")
        if not isinstance(versions, list) or LATEST_MODERN_VERSION not in versions:
            raise RpcError(INTERNAL_ERROR, f"it does not speak {LATEST_MODERN_VERSION}")
        self._take_description(found)
        self._discovery_ends = time.monotonic() + (self._lifetime(found) or _FOR_INSTRUCTIONS)
        self._link.set_version(LATEST_MODERN_VERSION, stateless=True)

    def _take_description(self, result: JsonObject) -> None:
        declared = object_at(result, "capabilities").items()
        self.capabilities = {name: features for name, features in declared if features is not None}
        said = result.get("instructions")
        self.instructions = said if isinstance(said, str) and said.strip() else ""

    def _lifetime(self, result: JsonObject) -> float:
        """Return the seconds for which a result holds. The stateless era's default is 0."""
        if isinstance(given := as_number(result.get("ttlMs")), int | float):
            return min(max(given, 0), 10**12) / 1000
        return 0 if self.stateless else math.inf

    async def _listen(self, wanted: JsonObject, missed: list[str]) -> asyncio.Task[None]:
        acknowledged = asyncio.Event()
        task = self._background.start(self._keep_listening(wanted, missed, acknowledged))
        task.add_done_callback(lambda _: acknowledged.set())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(acknowledged.wait(), _TO_ACKNOWLEDGE)
        return task

    async def _keep_listening(
        self, wanted: JsonObject, missed: list[str], acknowledged: asyncio.Event
    ) -> None:
        """Listen again whenever the stream ends, and assume that `missed` were sent meanwhile."""
        pause = 1.0
        while self.alive:
            params = self._with_meta({"notifications": wanted}, None)
            try:
                await self._link.request(LISTEN, params, acknowledged=acknowledged)
            except RpcError as error:
                log.warning("a server will not report changes", cause=quoted(error.message))
                return
            except TurnedAway as error:
                if error.status not in NOT_ADMITTED:
                    log.warning("a server will not report changes", cause=str(error))
                    return
                pause = max(pause, error.retry_after or 0)
            except (UpstreamLost, GatewayError):
                pass
            await asyncio.sleep(pause)
            pause = min(pause * 2, 60)
            for method in missed:
                self._link.on_notice(method, {})

    async def _all_pages(self, method: str, requester: Requester | None) -> list[JsonObject]:
        kind = LISTS[method]
        entries: list[JsonObject] = []
        cursors: list[str] = []
        names: set[str] = set()
        lifetime = math.inf
        while len(cursors) < _MOST_PAGES and len(entries) <= _MOST_ENTRIES:
            page = await self._page(method, cursors[-1] if cursors else None, requester)
            lifetime = min(lifetime, self._lifetime(page))
            found, cursor = page[kind], page.get("nextCursor")
            # An empty cursor may be a real one, or mean the end. Then it brings nothing new.
            if cursors[-1:] == [""] and names.issuperset(map(_name, found)):
                found, cursor = [], None if cursor in cursors else cursor
            entries += map(without_reserved_meta, found)
            names.update(map(_name, found))
            if not isinstance(cursor, str):
                if kind == "tools":
                    self.tools_last = lifetime or _WHILE_LISTENING * self._hears_of_tools
                return entries
            if cursor and cursor in cursors:
                break
            cursors.append(cursor)
        raise UpstreamError(f"the server's list of {kind} does not end")

    async def _page(
        self, method: str, cursor: str | None, requester: Requester | None
    ) -> JsonObject:
        kind = LISTS[method]
        none: JsonObject = {kind: [], "ttlMs": math.inf}
        params = self._with_meta({} if cursor is None else {"cursor": cursor}, requester)
        try:
            page = await self._link.request(method, params, requester, entries_under=kind)
        except RpcError as error:
            if cursor == "" or (error.code == protocol.METHOD_NOT_FOUND and cursor is None):
                return none
            cause = quoted(error.message)
            raise UpstreamError(f"the server would not list its {kind}: {cause}") from None
        except TurnedAway as error:
            if cursor == "" and error.status not in NOT_ADMITTED:
                return none
            raise
        if isinstance(page.get(kind), list):
            return page
        if cursor == "":
            return none
        raise UpstreamError(f"the server's answer to {method} holds no list of {kind}")

    @contextlib.asynccontextmanager
    async def _in_time(self, step: str) -> AsyncIterator[None]:
        seconds = self._limits.upstream_start
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            cause = f"the server did not {step} in {seconds:g} s (limits.upstream_start)"
            raise UpstreamError(cause) from None


def _name(entry: JsonObject) -> str:
    return repr([entry.get(key) for key in ("name", "uri", "uriTemplate")])
