"""Tools and results as MCP clients expect them."""

from twogate.model import JsonObject, Result, Status, Tool, text_block

RESULT_KEY = "twogate/result"


def tool_definition(tool: Tool) -> JsonObject:
    # `execution` advertises tasks, which are not relayed.
    definition = {key: value for key, value in tool.definition.items() if key != "execution"}
    return {**definition, "name": tool.name}


def tool_result(result: Result) -> JsonObject:
    """A refusal has no `structuredContent`: some agents would show that instead of the reason."""
    message, failed = text_block(result.message), result.status is not Status.OK
    from_server = result.upstream_extras is not None and result.status is Status.TOOL_ERROR
    if failed and not from_server:
        extras: JsonObject = {}
        content = [message, *result.content]
    else:
        extras = result.upstream_extras or {}
        content = [*result.content, message] if result.noteworthy else list(result.content)
    summary = result.to_json()
    for bulky in ("content", "structured_content"):
        summary.pop(bulky, None)
    meta = {**extras.get("_meta", {}), RESULT_KEY: summary}
    return {**extras, "content": content, "isError": failed, "_meta": meta}
