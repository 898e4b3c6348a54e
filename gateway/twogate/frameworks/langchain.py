"""LangChain and LangGraph: the thread is the session, and a pending approval interrupts it."""

import asyncio
import copy
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Unpack, cast

from pydantic import PrivateAttr

from twogate import Gateway
from twogate.frameworks._gate import Answer, Call, Definition, Gate, Options, Output, extra

with extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
    from langchain_core.messages import ToolMessage
    from langchain_core.runnables import RunnableConfig, ensure_config
    from langchain_core.tools import BaseTool
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.constants import CONFIG_KEY_CHECKPOINTER
    from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
    from langgraph.types import Command, Send, interrupt

__all__ = ["Governor"]

_CALL = "__twogate_call"
_Reply = ToolMessage | Command[Any]


class Governor(AgentMiddleware[Any, Any]):
    """Middleware for `create_agent`. A `ToolNode` takes its two `wrap_tool_call` methods."""

    def __init__(self, gateway: Gateway, **options: Unpack[Options]) -> None:
        super().__init__()
        self._gate = Gate(gateway, options)
        self._running: dict[asyncio.Future[None], object] = {}

    def gateway_tools(self) -> list[BaseTool]:
        return [_GatewayTool.of(self._gate, each) for each in self._gate.definitions()]

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Reply]
    ) -> _Reply:
        if isinstance(request.tool, _GatewayTool):
            return handler(request)
        call = _own_call(request)

        def run() -> Output:
            try:
                return _output(handler(request), call)
            except GraphBubbleUp as signal:
                return _output(signal, call)

        return _reply(self._gate.govern(call, run), call)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Reply]]
    ) -> _Reply:
        loop, config = asyncio.get_running_loop(), request.runtime.config
        node = loop, config.get("configurable", {}).get("checkpoint_ns")
        done = loop.create_future()
        self._running[done] = node
        try:
            try:
                return await self._agoverned(request, handler)
            finally:
                del self._running[done]
                done.set_result(None)
        except GraphInterrupt:
            # A ToolNode would leave this call's siblings running, to end with no outcome.
            if siblings := [each for each, its in self._running.copy().items() if its == node]:
                await asyncio.wait(siblings)
            raise

    async def _agoverned(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Reply]]
    ) -> _Reply:
        if isinstance(request.tool, _GatewayTool):
            return await handler(request)
        call = _own_call(request)

        async def run() -> Output:
            try:
                return _output(await handler(request), call)
            except GraphBubbleUp as signal:
                return _output(signal, call)

        return _reply(await self._gate.agovern(call, run), call)


class _GatewayTool(BaseTool):
    _gate: Gate = PrivateAttr()

    @classmethod
    def of(cls, gate: Gate, about: Definition) -> BaseTool:
        tool = cls(name=about.name, description=about.description or "", args_schema=about.schema)
        tool._gate = gate
        return tool

    # LangChain spreads the arguments over `_run`'s parameters, where one could be named `config`.
    # So the call travels whole, in the config.
    def run(self, tool_input: str | dict[str, Any], *args: Any, **options: Any) -> Any:
        return super().run(_shown(tool_input), *args, **self._with_call(tool_input, options))

    async def arun(self, tool_input: str | dict[str, Any], *args: Any, **options: Any) -> Any:
        return await super().arun(_shown(tool_input), *args, **self._with_call(tool_input, options))

    def _with_call(self, arguments: object, options: dict[str, Any]) -> dict[str, Any]:
        config, tool = ensure_config(options.get("config")), Definition(self.name, None, None)
        call = _call(tool, arguments, options.get("tool_call_id"), config)
        configurable = {**config["configurable"], _CALL: call}
        return {**options, "config": {**config, "configurable": configurable}}

    def _run(self, /, *_: Any, twogate_config: RunnableConfig, **__: Any) -> object:
        call: Call = twogate_config["configurable"][_CALL]
        answer = self._gate.call(call)
        return _reply(answer, call) if call.call_id else answer.result.text

    async def _arun(self, /, *_: Any, twogate_config: RunnableConfig, **__: Any) -> object:
        call: Call = twogate_config["configurable"][_CALL]
        answer = await self._gate.acall(call)
        return _reply(answer, call) if call.call_id else answer.result.text


def _shown(arguments: str | dict[str, Any]) -> dict[str, Any]:
    """LangChain would raise for arguments that are text. The gateway refuses and records them."""
    return arguments if isinstance(arguments, dict) else {}


def _call(tool: Definition, arguments: object, call_id: str | None, config: RunnableConfig) -> Call:
    thread = config.get("configurable", {}).get("thread_id")
    return Call(tool, arguments, call_id, None if thread is None else str(thread), config)


def _own_call(request: ToolCallRequest) -> Call:
    sent = request.tool_call
    shown = convert_to_openai_tool(request.tool).get("function", {}) if request.tool else {}
    tool = Definition(sent["name"], shown.get("description"), shown.get("parameters"))
    return _call(tool, sent["args"], sent["id"], request.runtime.config)


def _output(value: object, call: Call) -> Output:
    if isinstance(value, GraphBubbleUp) and not isinstance(value, ParentCommand):
        return Output(value, paused=True)
    found: list[ToolMessage] = []

    def note(message: ToolMessage) -> ToolMessage:
        if message not in found:
            found.append(message)
        return message

    _rewritten(value, call, note)
    text = "\n".join(text for each in found for text in map(_text, _blocks(each)) if text)
    return Output(value, text, failed=any(each.status == "error" for each in found))


def _reply(answer: Answer, call: Call) -> _Reply:
    _interrupt_if_pending(answer, call)
    result, value = answer.result, answer.value
    status = "success" if result.ok else "error"

    def reworded(message: ToolMessage) -> ToolMessage:
        media = [block for block in _blocks(message) if _text(block) is None and result.ok]
        content = [{"type": "text", "text": result.text}, *media] if media else result.text
        return message.model_copy(update={"content": content, "status": status})

    is_tools_own = result.status in ("ok", "tool_error")
    if value is None or not is_tools_own:
        images = [{"type": "image", "mime_type": t, "base64": data} for t, data in answer.images]
        value = ToolMessage([*images], tool_call_id=call.call_id or "", name=call.tool.name)
    if not answer.is_unchanged:
        value = _rewritten(value, call, reworded)
    if isinstance(value, GraphBubbleUp):
        raise value
    return cast(_Reply, value)


def _interrupt_if_pending(answer: Answer, call: Call) -> None:
    config: Any = call.run
    pending = answer.pending(call)
    # With no checkpointer nothing could be resumed, so the model is told instead.
    while pending and config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER):
        interrupt(pending)  # it returns each value of a resume, and none of them is an approval


def _rewritten(value: Any, call: Call, change: Callable[[ToolMessage], ToolMessage]) -> Any:
    """Apply `change` to the messages that answer this call, wherever a Command has them."""

    def within(item: Any) -> Any:
        match item:
            case ToolMessage() if item.tool_call_id == (call.call_id or ""):
                return change(item)
            case ParentCommand():
                return ParentCommand(within(item.args[0]))
            case Command():
                return replace(item, update=within(item.update), goto=within(item.goto))
            case Send():
                sent = copy.copy(item)
                sent.arg = within(item.arg)
                return sent
            case {"role": "tool", "tool_call_id": call.call_id, "content": content}:
                return change(ToolMessage(content, tool_call_id=call.call_id))
        if type(item) is dict:
            return {key: within(each) for key, each in item.items()}
        return type(item)(map(within, item)) if type(item) in (list, tuple) else item

    return within(value)


def _blocks(message: ToolMessage) -> list[str | dict[str, Any]]:
    return [message.content] if isinstance(message.content, str) else message.content


def _text(block: str | dict[str, Any]) -> str | None:
    """Return a block's text, or None for media, which the gateway does not read."""
    if isinstance(block, str):
        return block
    if block.get("type") == "text":
        return str(block.get("text", ""))
    if block.get("type") in ("image", "image_url", "audio", "video", "file", "document"):
        return None
    return json.dumps(block, ensure_ascii=False, default=str)
