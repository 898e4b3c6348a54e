"""One MCP server, spoken to over the stdin and stdout of a process that the caller started."""

import asyncio
import json
import math
import re
from typing import TYPE_CHECKING, Any, Protocol, Self

import anyio
import structlog

from twogate.config.settings import Limits
from twogate.errors import TwogateError
from twogate.model import JsonObject, text_block
from twogate.text import shorten, visible

if TYPE_CHECKING:
    from twogate.tools.upstream_link import Link

log = structlog.get_logger()

MAX_PAGES = 1000
MAX_TOOLS = 10_000

_METHOD_NOT_FOUND = -32601
_ENVELOPE_FIELDS = frozenset({"resultType", "ttlMs", "cacheScope"})
_RESERVED_META = ("twogate/", "io.modelcontextprotocol/serverinfo")
_SURROGATE = re.compile("[\ud800-\udfff]")


class ServerProcess(Protocol):
    @property
    def stdin(self) -> asyncio.StreamWriter: ...

    @property
    def stdout(self) -> asyncio.StreamReader: ...

    async def stop(self) -> None: ...


class UpstreamError(TwogateError):
    """The server did not start, or did not list its tools."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


class UpstreamLost(UpstreamError):  # noqa: N818 - named for what became of the call
    """A call got no usable answer, so its effects are unknown."""


class Upstream:
    def __init__(self, process: ServerProcess, link: "Link", limits: Limits) -> None:
        self._process, self._link, self._limits = process, link, limits
        self._closed = False

    @classmethod
    async def connect(cls, process: ServerProcess, limits: Limits) -> Self:
        """Shake hands. The process is stopped if that fails, and otherwise by `aclose`."""
        from twogate.tools.upstream_link import Link  # the SDK takes a second to import

        upstream = cls(process, Link(process.stdin, process.stdout, limits.upstream_result), limits)
        try:
            await upstream._handshake()
        except BaseException:
            await upstream.aclose()
            raise
        return upstream

    @property
    def alive(self) -> bool:
        return self._link.alive

    async def list_tools(self) -> list[JsonObject]:
        """The server's definitions, less any that is not a sound JSON object."""
        try:
            with anyio.fail_after(self._limits.upstream_start):
                entries = await self._all_pages()
        except TimeoutError:
            raise self._too_slow("list its tools") from None
        except ConnectionError as error:
            raise UpstreamError(str(error)) from None
        return [tool for entry in entries if (tool := self._definition(entry)) is not None]

    async def call(self, name: str, arguments: JsonObject) -> JsonObject:
        """The server's result, whose `content` is always a list of objects."""
        try:
            reply = await self._link.request("tools/call", {"name": name, "arguments": arguments})
        except ConnectionError as error:
            raise UpstreamLost(str(error)) from None
        if not isinstance(reply, dict):
            reply = _failure(f"MCP error {reply.code}: {reply.message}")
        try:
            return _tool_result(_sound(reply, self._limits.depth))
        except ValueError as error:
            raise UpstreamLost(f"the server's answer {error}") from None

    async def aclose(self) -> None:
        if self._closed:
            return
        self._closed = True
        with anyio.CancelScope(shield=True):
            try:
                await self._link.aclose()
            finally:
                self._process.stdin.close()
                await self._process.stop()

    async def _handshake(self) -> None:
        try:
            with anyio.fail_after(self._limits.upstream_start):
                await self._link.handshake()
        except TimeoutError:
            raise self._too_slow("answer the handshake") from None
        except ConnectionError as error:
            raise UpstreamError(str(error)) from None

    async def _all_pages(self) -> list[object]:
        entries: list[object] = []
        cursors: list[str] = []
        while len(cursors) < MAX_PAGES and len(entries) <= MAX_TOOLS:
            page = await self._link.request(
                "tools/list", {"cursor": cursors[-1]} if cursors else {}
            )
            if not isinstance(page, dict):
                if page.code == _METHOD_NOT_FOUND and not cursors:
                    return []
                cause = visible(shorten(page.message, 200))
                raise UpstreamError(f"the server would not list its tools: {cause}")
            if not isinstance(tools := page.get("tools"), list):
                raise UpstreamError("the server's answer to tools/list holds no list of tools")
            entries += tools
            cursor = page.get("nextCursor")
            if not cursor or not isinstance(cursor, str):
                return entries
            if cursor in cursors:
                break
            cursors.append(cursor)
        raise UpstreamError("the server's list of tools does not end")

    def _definition(self, entry: object) -> JsonObject | None:
        if not isinstance(entry, dict):
            log.warning("skipped a tool whose definition is not an object")
            return None
        try:
            return _without_reserved_meta(_sound(entry, self._limits.depth))
        except ValueError as error:
            name = entry.get("name")
            shown = visible(shorten(name, 200)) if isinstance(name, str) else None
            log.warning("skipped a tool", tool=shown, cause=f"its definition {error}")
            return None

    def _too_slow(self, step: str) -> UpstreamError:
        seconds = self._limits.upstream_start
        return UpstreamError(f"the server did not {step} in {seconds:g} s (limits.upstream_start)")


def _sound(value: Any, depth: int) -> Any:
    """A copy that any JSON encoder can write, or ValueError.

    Half a surrogate pair is mended, since JavaScript servers leave them when they cut text short.
    """
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("holds a number that JSON does not allow")
    if not isinstance(value, dict | list):
        return value
    if depth == 0:
        raise ValueError("is nested too deeply (limits.depth)")
    if isinstance(value, list):
        return [_sound(item, depth - 1) for item in value]
    return {_sound(key, 0): _sound(item, depth - 1) for key, item in value.items()}


def _failure(text: str) -> JsonObject:
    return {"content": [text_block(text)], "isError": True}


def _tool_result(reply: JsonObject) -> JsonObject:
    if reply.get("resultType") not in (None, "complete"):
        return _failure("The tool asked for input or began a task, which Twogate does not relay.")
    result = {key: value for key, value in reply.items() if key not in _ENVELOPE_FIELDS}
    content = result.get("content")
    if not isinstance(content, list):
        content = [] if content is None else [content]
    result["content"] = [_block(item) for item in content]
    if "isError" in result:
        result["isError"] = bool(result["isError"])
    return _without_reserved_meta(result)


def _block(item: object) -> JsonObject:
    if not isinstance(item, dict):
        return text_block(item if isinstance(item, str) else json.dumps(item))
    block = _without_reserved_meta(item)
    if isinstance(block.get("resource"), dict):
        block["resource"] = _without_reserved_meta(block["resource"])
    return block


def _without_reserved_meta(fields: JsonObject) -> JsonObject:
    """A server must not be able to speak in Twogate's name."""
    rest = {key: value for key, value in fields.items() if key != "_meta"}
    meta = fields.get("_meta")
    if not isinstance(meta, dict):
        return rest
    kept = {key: value for key, value in meta.items() if not key.lower().startswith(_RESERVED_META)}
    return {**rest, "_meta": kept} if kept else rest
