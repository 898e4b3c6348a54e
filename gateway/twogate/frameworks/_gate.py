"""What the adapters share. It calls only the library's public surface."""

import itertools
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

from twogate import Gateway, Result
from twogate.config.roles import ArgumentRole

Json = Mapping[str, Any]

_PAUSED = "The tool paused. If it is resumed, that is recorded as another call."
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


@contextmanager
def extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        message = f"{error}. This adapter needs: pip install 'twogate[{name}]'"
        raise ImportError(message, name=error.name) from error


class Options(TypedDict, total=False):
    session_id: str
    """The session to use in place of the framework's thread or run."""
    roles: Mapping[str, Mapping[str, ArgumentRole | Sequence[ArgumentRole]]]
    """By tool, the arguments that are paths, commands or URLs."""
    context: Json | Callable[[Any], Json]
    """Facts for policies, or a function from the framework's run to them."""
    wait: float


class Definition(NamedTuple):
    name: str
    description: str | None
    schema: dict[str, Any] | None


class Call(NamedTuple):
    tool: Definition
    arguments: Any
    call_id: str | None
    session_id: str | None = None
    run: object = None
    """The framework's object for the run, which a `context` function is given."""
    turn: int | None = None
    tokens: int | None = None


@dataclass(frozen=True)
class Output:
    """How one of the framework's own tools ended."""

    value: Any
    text: str = ""
    """All the text that the model would have read of `value`."""
    failed: bool = False
    paused: bool = False
    """It waits for something, and the framework will enter it again under the same id."""


class Answer(NamedTuple):
    result: Result
    output: Output | None = None
    """None unless one of the framework's own tools ran just now."""

    @property
    def value(self) -> Any:
        return self.output.value if self.output else None

    @property
    def is_paused(self) -> bool:
        return self.output is not None and self.output.paused and self.result.ok

    @property
    def is_unchanged(self) -> bool:
        """Whether the gateway's text is the tool's own, so the tool's value can keep its type."""
        return self.output is not None and self.result.ok and self.result.text == self.output.text

    @property
    def images(self) -> list[tuple[str, str]]:
        """The media type and base64 data of each image that an MCP server returned."""
        return [
            (block["mimeType"], block["data"])
            for block in self.result.content
            if block.get("type") == "image" and block.get("mimeType") in _IMAGES and "data" in block
        ]

    def pending(self, call: Call) -> dict[str, Any] | None:
        """Return what to tell the application, if the call waits for an approval."""
        result = self.result
        if result.status != "approval_pending":
            return None
        return {
            "approval_id": result.approval_id,
            "session_id": result.session_id,
            "call_id": result.call_id,
            "tool": call.tool.name,
            "arguments": call.arguments,
            "message": result.message,
        }


class Gate:
    """Puts an adapter's calls to the gateway, with the options of its `Governor`."""

    def __init__(self, gateway: Gateway, options: Options) -> None:
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"Governor() has no option {unknown[0]!r}")
        self._gateway, self._options = gateway, options

    def definitions(self) -> list[Definition]:
        """List the gateway's tools, under names that every model API accepts."""
        listed = self._gateway.tools("anthropic", session_id=self._options.get("session_id"))
        return [Definition(t["name"], t["description"], t["input_schema"]) for t in listed]

    def call(self, call: Call) -> Answer:
        """Run one of the gateway's tools."""
        return Answer(self._gateway.call(_as_json(call), **self._extras(call)))

    async def acall(self, call: Call) -> Answer:
        return Answer(await self._gateway.acall(_as_json(call), **self._extras(call)))

    def govern(self, call: Call, run: Callable[[], Output]) -> Answer:
        """Govern one of the framework's tools. If `run` raises, that is recorded and re-raised."""
        requests = self._requests(call)
        while True:
            tool_run = _ToolRun(run)
            result, _ = self._gateway.govern(
                call.tool.name, call.arguments, tool_run.run, **next(requests)
            )
            if answer := tool_run.answer(result):
                return answer

    async def agovern(self, call: Call, run: Callable[[], Awaitable[Output]]) -> Answer:
        requests, govern = self._requests(call), self._gateway.agovern
        while True:
            tool_run = _ToolRun(run)
            result, _ = await govern(
                call.tool.name, call.arguments, tool_run.arun, **next(requests)
            )
            if answer := tool_run.answer(result):
                return answer

    def _requests(self, call: Call) -> Iterator[dict[str, Any]]:
        """Yield each run's arguments. An id starts only once, so a resumed tool runs as `ID#2`."""
        roles = self._options.get("roles", {}).get(call.tool.name)
        about = {"schema": call.tool.schema, "description": call.tool.description, "roles": roles}
        about |= self._extras(call)
        yield {**about, "call_id": call.call_id or None}
        for number in itertools.count(2):
            yield {**about, "call_id": f"{call.call_id}#{number}"}

    def _extras(self, call: Call) -> dict[str, Any]:
        context = self._options.get("context")
        return {
            "session_id": self._options.get("session_id", call.session_id),
            "context": context(call.run) if callable(context) else context,
            "turn": call.turn,
            "tokens": call.tokens,
            "wait": self._options.get("wait"),
        }


class ToolError(Exception):
    """A failure that the framework has already put into words."""


class _ToolRun:
    """One run of a tool, up to its end or to a pause."""

    def __init__(self, run: Callable[[], Any]) -> None:
        self._run = run
        self._output: Output | None = None
        self._error: Exception | None = None

    def run(self) -> str:
        with self._keeping_error():
            output = self._run()
        return self._reported(output)

    async def arun(self) -> str:
        with self._keeping_error():
            output = await self._run()
        return self._reported(output)

    def answer(self, result: Result) -> Answer | None:
        """Return the answer, or None if this run ended in a pause earlier and the next is due."""
        if self._error:
            raise self._error
        paused = result.ok and any(block.get("text") == _PAUSED for block in result.content)
        return None if paused and self._output is None else Answer(result, self._output)

    @contextmanager
    def _keeping_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = error
            raise

    def _reported(self, output: Output) -> str:
        self._output = output
        if output.failed:
            raise ToolError(output.text)
        if output.paused:
            return _PAUSED
        # A tool that only echoes those words must not be entered again.
        return f'"{output.text}"' if output.text == _PAUSED else output.text


def _as_json(call: Call) -> dict[str, Any]:
    return {"name": call.tool.name, "arguments": call.arguments, "call_id": call.call_id or None}
