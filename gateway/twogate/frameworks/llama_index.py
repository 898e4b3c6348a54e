"""LlamaIndex: a workflow's `Context` is the session."""

import itertools
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Unpack

from twogate import Gateway
from twogate.frameworks._gate import Answer, Call, Definition, Gate, Options, Output, extra

with extra("llama-index"):
    from llama_index.core.agent.workflow import ToolCall
    from llama_index.core.llms import AudioBlock, DocumentBlock, ImageBlock, TextBlock, VideoBlock
    from llama_index.core.tools import (
        AsyncBaseTool,
        BaseTool,
        FunctionTool,
        ToolMetadata,
        ToolOutput,
        adapt_to_async_tool,
    )
    from workflows import Context
    from workflows.events import HumanResponseEvent, InputRequiredEvent
    from workflows.runtime.types.results import StepWorkerStateContextVar, WaitingForEvent

__all__ = ["Governor"]

_SESSION_KEY = "twogate_session_id"
_MEDIA = (AudioBlock, DocumentBlock, ImageBlock, VideoBlock)


class Governor:
    """With `pause`, a pending approval is an `InputRequiredEvent`, and the workflow waits."""

    def __init__(
        self, gateway: Gateway, *, pause: bool = False, **options: Unpack[Options]
    ) -> None:
        self._gate, self._pause = Gate(gateway, options), pause

    def gateway_tools(self) -> list[AsyncBaseTool]:
        listed = (
            _Declared(each.description or "", each.name, schema=each.schema or {})
            for each in self._gate.definitions()
        )
        return [_Tool(self._gate, self._pause, metadata, None) for metadata in listed]

    def govern(self, tools: Iterable[BaseTool | Callable[..., Any]]) -> list[AsyncBaseTool]:
        return [tool if isinstance(tool, _Tool) else self._governed(tool) for tool in tools]

    def _governed(self, tool: BaseTool | Callable[..., Any]) -> AsyncBaseTool:
        own = tool if isinstance(tool, BaseTool) else FunctionTool.from_defaults(tool)
        return _Tool(self._gate, self._pause, own.metadata, adapt_to_async_tool(own))


@dataclass
class _Declared(ToolMetadata):
    schema: dict[str, Any] = field(default_factory=dict)

    def get_parameters_dict(self) -> dict[str, Any]:
        return {"properties": {}, **self.schema}


class _Tool(AsyncBaseTool):
    def __init__(
        self, gate: Gate, pause: bool, metadata: ToolMetadata, own: AsyncBaseTool | None
    ) -> None:
        """`own` is None for one of the gateway's tools."""
        self._gate, self._pause, self._metadata, self._own = gate, pause, metadata, own
        self._context_name = own.ctx_param_name if isinstance(own, FunctionTool) else None

    @property
    def metadata(self) -> ToolMetadata:
        return self._metadata

    def __call__(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        return self.call(*args, **kwargs)

    def call(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        call, own = self._call(args, kwargs), self._own
        if own is None:
            return _reply(self._gate.call(call), call)

        def run() -> Output:
            try:
                return _output(own.call(*args, **kwargs))
            except Exception as error:  # noqa: BLE001 - the model would read it
                return _failure(error)

        return _reply(self._gate.govern(call, run), call)

    async def acall(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        call, own = self._call(args, kwargs), self._own
        step = StepWorkerStateContextVar.get(None)
        context = Context.get_step_context() if step else None
        if step and context:
            call_id, session_id = _call_id(step.event, call), await _session_id(context)
            call = call._replace(call_id=call_id, session_id=session_id, run=context)
            kwargs |= {self._context_name: context} if self._context_name else {}

        async def run() -> Output:
            assert own is not None
            try:
                return _output(await own.acall(*args, **kwargs))
            except Exception as error:  # noqa: BLE001 - the model would read it
                return _failure(error)

        answer = await (self._gate.acall(call) if own is None else self._gate.agovern(call, run))
        if self._pause and context and (pending := answer.pending(call)):
            await _pause(context, pending, call)
        return _reply(answer, call)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        about, schema = self._metadata, self._metadata.get_parameters_dict()
        names = list(schema.get("properties", ()))
        if len(args) > len(names):
            raise TypeError(f"{about.name} takes {len(names)} arguments, not {len(args)}")
        arguments = dict(zip(names, args, strict=False)) | kwargs
        arguments.pop(self._context_name, None)
        return Call(Definition(about.get_name(), about.description, schema), arguments, None)


def _call_id(event: object, call: Call) -> str | None:
    """Take the call's id from the event of its step, since an agent passes a tool none."""
    if not isinstance(event, ToolCall):
        return None
    is_this_call = (event.tool_name, event.tool_kwargs) == (call.tool.name, call.arguments)
    # For a model that makes no ids, LlamaIndex puts the tool's name there.
    return event.tool_id if is_this_call and event.tool_id != event.tool_name else None


async def _session_id(context: Context[Any]) -> str | None:
    if known := await context.store.get(_SESSION_KEY, default=None):
        return str(known)
    async with context.store.edit_state() as state:  # parallel calls must agree
        if not hasattr(state, "get"):  # a typed state has no room for it
            return None
        state[_SESSION_KEY] = state.get(_SESSION_KEY) or f"sess_{uuid.uuid4().hex}"
        return str(state[_SESSION_KEY])


async def _pause(context: Context[Any], pending: dict[str, Any], call: Call) -> None:
    """Suspend the workflow. A wait raises, or returns an earlier response, which is no approval."""
    for number in itertools.count():
        # The step is entered once for each wait that a response fits, so only one may fit.
        request_id = f"{pending['approval_id']}:{call.call_id}:{number}"
        await context.wait_for_event(
            HumanResponseEvent,
            InputRequiredEvent(**pending | {"request_id": request_id}),
            waiter_id=request_id,
            requirements={"request_id": request_id},
            timeout=None,
        )


def _output(value: ToolOutput) -> Output:
    parts = (block for block in value.blocks if not isinstance(block, _MEDIA))
    texts = (b.text if isinstance(b, TextBlock) else b.model_dump_json() for b in parts)
    return Output(value, "\n".join(texts), failed=value.is_error)


def _failure(error: Exception) -> Output:
    if isinstance(error, WaitingForEvent):
        return Output(error, paused=True)
    return Output(error, str(error), failed=True)


def _reply(answer: Answer, call: Call) -> ToolOutput:
    result, value = answer.result, answer.value
    if answer.is_paused:
        raise value
    blocks: list[Any] = [TextBlock(text=result.text)]
    blocks += [ImageBlock(url=f"data:{kind};base64,{data}") for kind, data in answer.images]
    if isinstance(value, ToolOutput) and result.ok:
        media = [block for block in value.blocks if isinstance(block, _MEDIA)]
        return value if answer.is_unchanged else value.model_copy(update={"blocks": blocks + media})
    return ToolOutput(
        call.tool.name,
        blocks=blocks,
        raw_input=call.arguments,
        raw_output=result.text,
        is_error=not result.ok,
        exception=value if isinstance(value, Exception) else None,
    )
