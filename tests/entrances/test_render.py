import pytest

from twogate.entrances.mcp.render import tool_result
from twogate.model import Result, Retry, Status, text_block

STRUCTURED = {"structuredContent": {"a": 1}}


@pytest.mark.parametrize(
    ("status", "extras", "noteworthy", "texts", "structured"),
    [
        (Status.OK, None, False, ["output"], False),
        (Status.OK, None, True, ["output", "message"], False),
        (Status.TOOL_ERROR, None, False, ["message", "output"], False),
        (Status.OK, STRUCTURED, True, ["output", "message"], True),
        (Status.TOOL_ERROR, STRUCTURED, False, ["output"], True),
        (Status.TOOL_ERROR, {}, True, ["output", "message"], False),
        (Status.SANDBOX_DENIED, STRUCTURED, True, ["message", "output"], False),
        (Status.GATEWAY_ERROR, STRUCTURED, True, ["message", "output"], False),
    ],
)
def test_where_the_message_goes(status, extras, noteworthy, texts, structured):
    rest = {"content": (text_block("output"),), "upstream_extras": extras, "noteworthy": noteworthy}
    shown = tool_result(Result("c", "s", "t", status, True, Retry.NEVER, "message", **rest))
    assert [block["text"] for block in shown["content"]] == texts
    assert ("structuredContent" in shown) == structured
    assert shown["isError"] == (status is not Status.OK)
    assert shown["_meta"]["twogate/result"]["status"] == status
