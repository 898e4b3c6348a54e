"""What Twogate knows of MCP by itself agrees with the SDK."""

import subprocess
import sys

import mcp_types
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mcp.shared import subscriptions
from mcp_types import methods, version
from pydantic import ValidationError

from twogate.entrances.mcp.listings import UNCACHED, acceptable
from twogate.entrances.mcp.render import tool_definition
from twogate.mcp import protocol
from twogate.model import Tool

TOOL = {"name": "count", "inputSchema": {"type": "object"}}
FIELDS = ["name", "title", "description", "inputSchema", "outputSchema", "_meta", "annotations"]
KEYS = st.sampled_from(
    [*FIELDS, "icons", "execution", "type", "$schema", "properties", "required", "readOnlyHint"]
)
LEAVES = st.sampled_from([None, True, 0, 1.5, "", "object", "array", [], ["a"], [1], {}, [{}]])
VALUES = st.recursive(LEAVES, lambda inner: st.dictionaries(KEYS, inner, max_size=2), max_leaves=3)
SCHEMAS = st.dictionaries(KEYS, VALUES, max_size=1).map(lambda more: {"type": "object"} | more)


@pytest.mark.parametrize("name", [name for name in vars(protocol) if name.isupper()])
def test_a_constant_is_the_sdks(name):
    sdk = vars(subscriptions) | vars(methods) | vars(version) | vars(mcp_types)
    assert getattr(protocol, name) == sdk[name]


@settings(max_examples=600)
@given(
    st.dictionaries(KEYS, VALUES | SCHEMAS, max_size=1),
    st.sampled_from(version.KNOWN_PROTOCOL_VERSIONS),
)
@example({"inputSchema": {"type": "object", "properties": {"a": 1}}}, "2025-11-25")
@example({"inputSchema": {"type": "object", "required": [1]}}, "2025-11-25")
@example({"outputSchema": {"type": "array"}}, "2025-11-25")
@example({"outputSchema": {"type": "array"}}, "2026-07-28")
@example({"annotations": {"readOnlyHint": []}}, "2026-07-28")
@pytest.mark.slow
def test_a_tool_is_listed_if_the_sdk_accepts_it_and_only_as_it_does(changes, revision):
    def is_accepted(tools):
        try:
            listed = {"tools": tools, "resultType": "complete", **UNCACHED}
            methods.validate_server_result("tools/list", revision, listed)
        except ValidationError:
            return False
        return True

    tool = TOOL | changes
    listed = acceptable([tool_definition(Tool(tool["name"], tool))], "tools/list", revision)
    assert is_accepted(listed)
    assert listed or not is_accepted([tool])


def test_serving_usual_tools_loads_no_sdk():
    script = f"""
import sys, twogate.entrances.http.server, twogate.entrances.mcp.stdio
from twogate.entrances.mcp.listings import acceptable
listed = acceptable([{TOOL}], "tools/list", "2025-11-25")
print(listed == [{TOOL}], {{"mcp", "mcp_types"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True set()\n"
