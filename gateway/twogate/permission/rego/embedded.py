"""The embedded engine: Regorus, in a worker process."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import anyio

from twogate.errors import GatewayError
from twogate.model import JsonObject
from twogate.permission.rego.messages import explain
from twogate.permission.rego.names import Names
from twogate.permission.rego.process import RegoError, WorkerProcess
from twogate.permission.rego.rewrite import SUPPORT, rewrite
from twogate.permission.rego.syntax import Module, Source

_LOAD_TIME = 60.0
_LONG_NUMBER = re.compile(r"[0-9]{19}")


class EmbeddedEngine:
    def __init__(self, time_limit: float) -> None:
        self._time_limit = time_limit
        self._lock = anyio.Lock(fast_acquire=True)
        self._worker: WorkerProcess | None = None
        self._closed = False
        self._program: bytes | None = None
        """What a new worker must load."""
        self._sources: Mapping[str, Source] = {}
        self._lines: Mapping[str, Sequence[int]] = {}

    async def parse(self, sources: Sequence[Source]) -> list[Module]:
        texts = json.dumps({source.name: source.text for source in sources}).encode()
        try:
            trees = await self._request("parse", texts, _LOAD_TIME)
        except RegoError as error:
            raise explain(str(error), {source.name: source for source in sources}, {}) from None
        return [Module(source, tree) for source, tree in zip(sources, trees, strict=True)]

    async def load(self, modules: Sequence[Module], data: JsonObject) -> None:
        names = Names(modules)
        sources = {module.source.name: module.source for module in modules}
        rewritten = {module.source.name: rewrite(module, names) for module in modules}
        texts = {name: one.text for name, one in rewritten.items()} | {"support": SUPPORT}
        lines = {name: one.lines for name, one in rewritten.items()}
        program = json.dumps([texts, _encode(data)]).encode()
        try:
            await self._request("load", program, _LOAD_TIME)
        except RegoError as error:
            raise explain(str(error), sources, lines) from None
        self._program, self._sources, self._lines = program, sources, lines

    async def evaluate(self, rule: str, document: JsonObject) -> Any:
        try:
            request = _evaluation(rule, document)
        except (ValueError, TypeError, RecursionError) as error:
            raise GatewayError(f"the call cannot be shown to the policy: {error}") from None
        try:
            answer = await self._request("evaluate", request, self._time_limit)
        except RegoError as error:
            fault = explain(str(error), self._sources, self._lines)
            raise GatewayError(f"the policy failed: {fault}") from None
        if not answer.get("result"):
            raise GatewayError(f"the policy failed: {rule} is undefined")
        return answer["result"][0]["expressions"][0]["value"]

    async def aclose(self) -> None:
        self._closed = True
        if self._worker:
            await self._worker.aclose()

    async def _request(self, verb: str, body: bytes, seconds: float) -> Any:
        async with self._lock:
            if not self._closed and not (self._worker and self._worker.usable):
                await self._restart()
            if self._closed or not self._worker:
                await self.aclose()
                raise GatewayError("the policy engine has been shut down")
            return await self._worker.request(verb, body, seconds)

    async def _restart(self) -> None:
        self._worker = await WorkerProcess.start(max(self._time_limit, _LOAD_TIME) + 1)
        if self._program:
            try:
                await self._worker.request("load", self._program, _LOAD_TIME)
            except RegoError:
                await self._worker.aclose()
                raise


def _encode(document: JsonObject) -> str:
    return json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _evaluation(rule: str, document: JsonObject) -> bytes:
    """Regorus rounds long integers in JSON but not in Rego, so the query puts those back."""
    text = _encode(document)
    if _LONG_NUMBER.search(text) and (found := list(long_integers(document))):
        patch = [{"op": "replace", "path": path, "value": value} for path, value in found]
        rule = f"{rule} with input as json.patch(input, {json.dumps(patch, ensure_ascii=False)})"
    return f"{rule}\t{text}".encode()


def long_integers(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], int]]:
    """Each integer of more than 64 bits, and where it is."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from long_integers(item, (*path, key))
    elif isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        yield path, value
