import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twogate.config.settings import Limits
from twogate.entrances.call_shapes import read_call, read_mcp_call
from twogate.formats.lines import Line
from twogate.model import Caller, Principal

CALLER = Caller(Principal("ada"), "default")
ARGS = {"a": 1}
TEXT = json.dumps(ARGS)


def read(line):
    data = line if isinstance(line, bytes) else json.dumps(line).encode()
    return read_call(Line(data), CALLER, Limits())


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "tool_use", "id": "c1", "name": "t", "input": ARGS, "caller": {"type": "direct"}},
        {"id": "c1", "type": "function", "function": {"name": "t", "arguments": TEXT}},
        {"type": "function_call", "id": "fc_9", "call_id": "c1", "name": "t", "arguments": TEXT},
        {"functionCall": {"id": "c1", "name": "t", "args": ARGS}, "thoughtSignature": "x"},
        {"function_call": {"id": "c1", "name": "t", "args": ARGS}, "text": None},
        {"id": "c1", "name": "t", "args": ARGS},
        {"call_id": "c1", "name": "t", "arguments": ARGS},
        {"name": "t", "arguments": ARGS, "_meta": {"callId": "c1"}},
    ],
)
def test_every_shape_reads_alike(fields):
    call = read({**fields, "session_id": "s1", "turn": 3, "context": {"customer": "c"}})
    assert (call.malformed, call.call_id, call.tool, call.arguments) == (None, "c1", "t", ARGS)
    assert (call.caller.session_id, call.turn, call.context) == ("s1", 3, {"customer": "c"})


@pytest.mark.parametrize("rest", [{}, {"arguments": ""}, {"arguments": " "}, {"input": None}])
def test_no_arguments_are_an_empty_object(rest):
    call = read({"name": "t", **rest})
    assert (call.malformed, call.arguments, call.caller) == (None, {}, CALLER)


def test_arguments_cannot_name_the_session_or_the_call():
    fields = {"name": "t", "arguments": {"session_id": "s", "id": "c", "context": {"a": 1}}}
    first, second = read(fields), read(fields)
    assert (first.caller, first.context) == (CALLER, {})
    assert first.call_id.startswith("call_")
    assert first.call_id != second.call_id


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ({"arguments": '{"a": 1, "a": 2}'}, "duplicate key"),
        ({"arguments": '{"a": NaN}'}, "NaN"),
        ({"arguments": '{"a": "\\ud800"}'}, "surrogate"),
        ({"arguments": "[" * 100}, "nested"),
        ({"arguments": "[]"}, "'arguments' must be a JSON object, not an array"),
        ({"input": TEXT}, "'input' must be a JSON object, not a string"),
        ({"input": ARGS, "arguments": ARGS}, "ambiguous"),
        ({"parameters": ARGS}, "go under 'arguments'"),
        ({"type": "custom_tool_call", "input": "text"}, "'type'"),
        ({"session_id": 7}, "'session_id' must be a string"),
        ({"session_id": "s" * 5000}, "longer"),
        ({"turn": True}, "'turn'"),
        ({"turn": -1}, "'turn'"),
        ({"context": []}, "'context'"),
        ({"arguments": {"a": float("inf")}}, "Infinity"),
        ({"arguments": {"a": "\ud800"}}, "surrogate"),
    ],
)
def test_a_malformed_call_keeps_its_id_and_name(rest, cause):
    call = read({"name": "t", **rest, "id": "c1"})
    assert cause in call.malformed
    assert (call.call_id, call.tool, call.arguments) == ("c1", "t", {})


def test_a_json_rpc_id_is_never_the_call_id():
    call = read({"jsonrpc": "2.0", "id": "1", "method": "tools/call", "params": {"name": "t"}})
    assert call.call_id.startswith("call_")


def test_an_mcp_client_cannot_choose_its_session():
    params = {"name": "t", "session_id": "s", "_meta": {"claudecode/toolUseId": "toolu_1"}}
    call = read_mcp_call(params, CALLER)
    assert (call.caller, call.call_id, call.malformed) == (CALLER, "toolu_1", None)


KEYS = st.sampled_from(
    ["type", "id", "name", "input", "arguments", "function", "session_id", "turn", "_meta"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(["t", "", "\udc80", "tool_use", 1]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=5),
)


@given(VALUES | st.binary())
def test_any_line_gives_a_call_that_can_be_answered(line):
    call = read(line)
    assert call.malformed or call.tool
    assert call.call_id.encode()
    assert call.caller.session_id.encode()
    assert f"{call.tool}{call.malformed}".encode()
