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

from twogate.entrances.mcp.listings import UNCACHED, is_acceptable
from twogate.mcp import protocol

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
def test_a_tool_is_listed_if_the_sdk_accepts_it(changes, revision):
    tool = TOOL | changes
    try:
        listed = {"tools": [tool], "resultType": "complete", **UNCACHED}
        methods.validate_server_result("tools/list", revision, listed)
        accepted = True
    except ValidationError:
        accepted = False
    assert is_acceptable(tool, "tools/list", revision) == accepted


def test_serving_usual_tools_loads_no_sdk():
    script = f"""
import sys, twogate.entrances.http.server, twogate.entrances.mcp.stdio
from twogate.entrances.mcp.listings import is_acceptable
print(is_acceptable({TOOL}, "tools/list", "2025-11-25"), {{"mcp", "mcp_types"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True set()\n"
