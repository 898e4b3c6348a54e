"""Pydantic AI: the conversation is the session."""

import base64
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Unpack

from twogate import Gateway
from twogate.frameworks._gate import Answer, Call, Definition, Gate, Options, Output, extra

with extra("pydantic-ai"):
    from pydantic_ai import RunContext, Tool, ToolDefinition
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import (
        ApprovalRequired,
        CallDeferred,
        ModelRetry,
        SkipToolExecution,
        ToolFailed,
        ToolFailedError,
        ToolRetryError,
    )
    from pydantic_ai.messages import (
        BinaryContent,
        ModelResponse,
        TextContent,
        ToolCallPart,
        ToolReturn,
        ToolReturnPart,
    )

__all__ = ["Governor"]

_DECIDED = "twogate/decides"


class Governor(AbstractCapability[Any]):
    """A capability. With `pause`, a pending approval ends the run in `DeferredToolRequests`."""

    def __init__(
        self, gateway: Gateway, *, pause: bool = False, **options: Unpack[Options]
    ) -> None:
        super().__init__()
        self._gate, self._pause = Gate(gateway, options), pause

    def __eq__(self, other: object) -> bool:
        return self is other

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def gateway_tools(self) -> list[Tool[Any]]:
        return [self._offered(each) for each in self._gate.definitions()]

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        if (tool_def.metadata or {}).get(_DECIDED):
            return await handler(args)
        about = Definition(tool_def.name, tool_def.description, tool_def.parameters_json_schema)
        # `args` are Python objects by now, and a lone model is no longer in the schema's shape.
        sent = _call(about, call.args_as_dict(), call.tool_call_id, ctx)
        return self._reply(await self._gate.agovern(sent, lambda: _run(handler, args)), sent)

    def _offered(self, about: Definition) -> Tool[Any]:
        async def invoke(ctx: RunContext[Any], /, **arguments: Any) -> object:
            call = _call(about, arguments, ctx.tool_call_id, ctx)
            return self._reply(await self._gate.acall(call), call)

        schema = about.schema or {}
        tool = Tool[Any].from_schema(invoke, about.name, about.description, schema, takes_ctx=True)
        tool.metadata = {_DECIDED: True}
        return tool

    def _reply(self, answer: Answer, call: Call) -> object:
        result, value = answer.result, answer.value
        if self._pause and (pending := answer.pending(call)):
            raise ApprovalRequired(pending)
        if answer.is_paused:
            raise value
        if isinstance(value, ToolRetryError):
            raise ToolRetryError(replace(value.tool_retry, content=result.text))
        if not result.ok:
            # Unlike a retry, a failure does not end the run when it comes again.
            raise (ModelRetry if isinstance(value, ModelRetry) else ToolFailed)(result.text)
        if answer.is_unchanged:
            return value
        media = _parts(value)[1]
        media += [BinaryContent(base64.b64decode(data), media_type=t) for t, data in answer.images]
        shown = [result.text, *media] if media else result.text
        is_rich = isinstance(value, ToolReturn)
        return replace(value, return_value=shown, content=None) if is_rich else shown


def _call(tool: Definition, arguments: Any, call_id: str | None, ctx: RunContext[Any]) -> Call:
    # `ctx.usage` covers only this run, and the messages the whole conversation.
    used = [each.usage.total_tokens for each in ctx.messages if isinstance(each, ModelResponse)]
    return Call(tool, arguments, call_id, ctx.conversation_id, ctx, len(used), sum(used))


async def _run(handler: Callable[[dict[str, Any]], Awaitable[Any]], args: dict[str, Any]) -> Output:
    try:
        value = await handler(args)
    except SkipToolExecution as skip:
        value = skip.result
    except (ApprovalRequired, CallDeferred) as pause:
        return Output(pause, paused=True)
    except (ModelRetry, ToolFailed, ToolFailedError, ToolRetryError) as error:
        return Output(error, str(error), failed=True)
    return Output(value, _parts(value)[0])


def _parts(value: Any) -> tuple[str, list[Any]]:
    """Return the text and the media that the model would be sent."""
    rich = value if isinstance(value, ToolReturn) else ToolReturn(value)
    part = ToolReturnPart(tool_name="", content=rich.return_value)
    more = [rich.content] if isinstance(rich.content, str) else rich.content or ()
    beside = [each.content if isinstance(each, TextContent) else each for each in more]
    texts = [part.model_response_str(), *(each for each in beside if isinstance(each, str))]
    return "\n".join(texts), [*part.files, *(e for e in beside if not isinstance(e, str))]
