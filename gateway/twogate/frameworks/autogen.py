"""The adapter for AutoGen's workbenches. AutoGen names no thread, so the session is an option."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from typing import Any, NoReturn, Unpack, cast

from twogate import Gateway
from twogate.frameworks._gate import Answer, Call, Definition, Gate, Options, Output, extra

with extra("autogen"):
    from autogen_core import CancellationToken
    from autogen_core.tools import (
        BaseTool,
        FunctionTool,
        StaticStreamWorkbench,
        StaticWorkbench,
        TextResultContent,
        ToolResult,
        ToolSchema,
        Workbench,
    )

__all__ = ["Governor"]


class Governor:
    def __init__(self, gateway: Gateway, **options: Unpack[Options]) -> None:
        self._gate = Gate(gateway, options)

    def gateway_tools(self) -> Workbench:
        return _Offered(self._gate)

    def govern(
        self, tools: Workbench | Iterable[BaseTool[Any, Any] | Callable[..., Any]]
    ) -> Workbench:
        if isinstance(tools, _Offered | _Governed):
            return tools
        if isinstance(tools, Workbench):
            return _Governed(self._gate, tools)
        own = [t if isinstance(t, BaseTool) else FunctionTool(t, t.__doc__ or "") for t in tools]
        return _Governed(self._gate, StaticStreamWorkbench(own))


class _Offered(StaticWorkbench):
    def __init__(self, gate: Gate) -> None:
        super().__init__([])
        self._gate, self._definitions = gate, gate.definitions()

    async def list_tools(self) -> list[ToolSchema]:
        return [
            ToolSchema(
                name=name,
                description=description or "",
                parameters=cast(Any, {"properties": {}, **(schema or {})}),
            )
            for name, description, schema in self._definitions
        ]

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        cancellation_token: CancellationToken | None = None,
        call_id: str | None = None,
    ) -> ToolResult:
        call = Call(Definition(name, None, None), arguments or {}, call_id)
        work = asyncio.create_task(self._gate.acall(call))
        if cancellation_token:
            cancellation_token.link_future(work)
        return _reply(await work, name)

    def _to_config(self) -> NoReturn:
        raise NotImplementedError("a gateway cannot be saved as a component")


class _Governed(StaticStreamWorkbench):
    """A governed workbench. An agent streams a call's events only from this base class."""

    def __init__(self, gate: Gate, inner: Workbench) -> None:
        super().__init__([])
        self._gate, self._inner = gate, inner

    async def list_tools(self) -> list[ToolSchema]:
        return await self._inner.list_tools()

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        cancellation_token: CancellationToken | None = None,
        call_id: str | None = None,
    ) -> ToolResult:
        return await self._start(name, arguments, cancellation_token, call_id, None)

    async def call_tool_stream(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        cancellation_token: CancellationToken | None = None,
        call_id: str | None = None,
    ) -> AsyncGenerator[Any, None]:
        events: asyncio.Queue[object] = asyncio.Queue()
        work = self._start(name, arguments, cancellation_token, call_id, events.put_nowait)
        work.add_done_callback(events.put_nowait)
        try:
            while (event := await events.get()) is not work:
                yield event
            yield work.result()
        finally:
            work.cancel()

    def _start(
        self,
        name: str,
        arguments: Mapping[str, Any] | None,
        token: CancellationToken | None,
        call_id: str | None,
        emit: Callable[[object], None] | None,
    ) -> asyncio.Task[ToolResult]:
        async def run() -> Output:
            if emit is None or not isinstance(self._inner, StaticStreamWorkbench):
                return _output(await self._inner.call_tool(name, arguments, token, call_id))
            ending = ToolResult(name=name, result=[], is_error=True)
            async for event in self._inner.call_tool_stream(name, arguments, token, call_id):
                if isinstance(event, ToolResult):
                    ending = event
                else:
                    emit(event)
            return _output(ending)

        async def governed() -> ToolResult:
            shown: Any = next((t for t in await self.list_tools() if t["name"] == name), {})
            tool = Definition(name, shown.get("description"), shown.get("parameters"))
            return _reply(await self._gate.agovern(Call(tool, arguments or {}, call_id), run), name)

        work = asyncio.create_task(governed())
        if token:
            token.link_future(work)
        return work

    async def start(self) -> None:
        await self._inner.start()

    async def stop(self) -> None:
        await self._inner.stop()

    async def reset(self) -> None:
        await self._inner.reset()

    async def save_state(self) -> Mapping[str, Any]:
        return await self._inner.save_state()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        await self._inner.load_state(state)

    def _to_config(self) -> NoReturn:
        raise NotImplementedError("a gateway cannot be saved as a component")


def _output(value: ToolResult) -> Output:
    texts = (part.content for part in value.result if isinstance(part, TextResultContent))
    return Output(value, "\n".join(texts), failed=value.is_error)


def _reply(answer: Answer, name: str) -> ToolResult:
    result = answer.result
    parts = answer.value.result if answer.value and result.ok else []
    media = [part for part in parts if not isinstance(part, TextResultContent)]
    shown = [TextResultContent(content=result.text), *media]
    return ToolResult(name=name, result=shown, is_error=not result.ok)
