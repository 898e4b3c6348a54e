"""OpenAI Agents: `RunConfig.group_id` is the session."""

import copy
from collections.abc import Iterable
from typing import Any, Unpack

from twogate import Gateway
from twogate.frameworks._gate import Answer, Call, Definition, Gate, Options, Output, extra

with extra("openai-agents"):
    from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
    from agents.tool_context import ToolContext
    from openai.types.responses import ResponseFunctionToolCall

    from agents import FunctionTool, ItemHelpers, Tool, ToolOutputImage, ToolOutputText
    from agents import tool as sdk

__all__ = ["Governor"]

_DECIDED = "_twogate_decides"


class Governor:
    def __init__(self, gateway: Gateway, **options: Unpack[Options]) -> None:
        self._gate = Gate(gateway, options)

    def gateway_tools(self) -> list[Tool]:
        return [self._offered(each) for each in self._gate.definitions()]

    def govern(self, tools: Iterable[Tool]) -> list[Tool]:
        """Return governed copies of function tools."""
        return [tool if hasattr(tool, _DECIDED) else self._governed(tool) for tool in tools]

    def _offered(self, about: Definition) -> FunctionTool:
        async def invoke(context: ToolContext[Any], arguments: str) -> object:
            answer = await self._gate.acall(_call(about, arguments, context))
            urls = [f"data:{kind};base64,{data}" for kind, data in answer.images]
            return _with_media(answer, [ToolOutputImage(image_url=url) for url in urls])

        description, schema = about.description or "", about.schema or {}
        # Strict would make every argument a required one.
        tool = FunctionTool(about.name, description, schema, invoke, strict_json_schema=False)
        setattr(tool, _DECIDED, True)
        return tool

    def _governed(self, tool: Tool) -> FunctionTool:
        if not isinstance(tool, FunctionTool):
            raise TypeError(
                f"only a FunctionTool can be governed, not a {type(tool).__name__}. "
                "For a shell or files, use gateway_tools()"
            )
        about = Definition(tool.qualified_name, tool.description, tool.params_json_schema)

        async def invoke(context: ToolContext[Any], arguments: str) -> object:
            call = _call(about, arguments, context)
            answer = await self._gate.agovern(call, lambda: _run(tool, context, arguments))
            if answer.is_unchanged or answer.is_paused:
                return answer.value
            # As with the SDK's own errors, these words need not fit the tool's output schema.
            # The SDK has no public way to say so.
            setattr(context, sdk._DEFAULT_FAILURE_HANDLED_ATTR, True)  # noqa: SLF001
            parts = answer.value if isinstance(answer.value, list | tuple) else [answer.value]
            return _with_media(answer, [p for p in parts if answer.result.ok and _is_media(p)])

        governed = copy.copy(tool)
        governed.on_invoke_tool = invoke
        if prepare := getattr(tool.on_invoke_tool, "prepare_arguments", None):
            # The tool's own `needs_approval` relies on this check of the arguments.
            vars(invoke)["__agents_prepare_arguments__"] = prepare
            handled = sdk.with_function_tool_failure_error_handler(invoke, lambda *_: None)
            governed.on_invoke_tool = handled
        setattr(governed, _DECIDED, True)
        return copy.copy(governed)  # which binds the handler to its tool


def _call(tool: Definition, arguments: str, context: ToolContext[Any]) -> Call:
    group = context.run_config.group_id if context.run_config else None
    used = context.usage.requests, context.usage.total_tokens
    return Call(tool, arguments or {}, context.tool_call_id, group or None, context, *used)


async def _run(tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Output:
    # Left to itself, the tool would return its failure as if it were a result.
    raising = sdk.set_function_tool_failure_error_function(copy.copy(tool), None)
    try:
        value = await raising.on_invoke_tool(context, arguments)
    except Exception as error:
        if not hasattr(tool.on_invoke_tool, "prepare_arguments"):  # so it handles no failure
            raise
        describe = sdk.maybe_invoke_function_tool_failure_error_function
        if (text := await describe(function_tool=tool, context=context, error=error)) is None:
            raise
        return Output(text, str(text), failed=True)
    sent = context.tool_call or ResponseFunctionToolCall(
        type="function_call", call_id=context.tool_call_id, name=tool.name, arguments=arguments
    )
    nested = peek_agent_tool_run_result(sent, scope_id=get_agent_tool_state_scope(context))
    if nested and nested.interruptions:
        return Output(value, paused=True)
    # Only the SDK's private adapter gives the very text that the model will read.
    schema, adapter = tool.output_json_schema, tool._output_type_adapter  # noqa: SLF001
    shown = ItemHelpers.tool_call_output_item(
        sent, value, output_json_schema=schema, output_type_adapter=adapter
    )["output"]
    if not isinstance(shown, str):
        shown = "\n".join(part["text"] for part in shown if part["type"] == "input_text")
    return Output(value, shown)


def _is_media(part: object) -> bool:
    sent = ResponseFunctionToolCall(type="function_call", call_id="", name="", arguments="")
    shown = ItemHelpers.tool_call_output_item(sent, [part])["output"]
    return not isinstance(shown, str) and any(each["type"] != "input_text" for each in shown)


def _with_media(answer: Answer, media: list[Any]) -> object:
    return [ToolOutputText(text=answer.result.text), *media] if media else answer.result.text
