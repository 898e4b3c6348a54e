import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twogate.errors import InputError
from twogate.formats.lenient_json import salvage
from twogate.formats.strict_json import parse

TRICKY = st.text('"\\[]{}ud8c0e😀')
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TRICKY,
    lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner),
    max_leaves=15,
)


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not valid JSON"),
        (b"{'a': 1}", "not valid JSON"),
        (b"{} {}", "not valid JSON"),
        (b'"caf\xe9"', "UTF-8: 0xe9 at byte 4"),
        (b'[{"a": 1, "\\u0061": 2}]', "duplicate key 'a'"),
        (b"[NaN]", "NaN"),
        (b"-Infinity", "Infinity"),
        (b"1e999", "finite"),
        (b"-1E+999", "finite"),
        (b"9" * 400 + b".0", "finite"),
        (b"9" * 101, "100 digits"),
        (b'"\\ud800"', "lone surrogate"),
        (b'{"\\uDC00": 1}', "lone surrogate"),
        (b'"\\ud83d\\\\\\ude00"', "lone surrogate"),
        ('"\ud800"', "lone surrogate"),
        ("{}".encode("utf-16-le"), "send it as UTF-8"),
        pytest.param(b"[" * 100_000, "64 levels", id="deep"),
        pytest.param('"' + "é" * 100_000 + '"', "200,000 bytes", id="large"),
    ],
)
def test_refusal_names_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        parse(data, 200_000, 64)


def test_an_object_of_very_many_keys_is_read_as_strictly():
    wide = {f"k{n}": n for n in range(120_000)}
    start = json.dumps(wide)[:-1]
    assert parse(start + "}", 10**7, 64) == wide
    for end, cause in [
        (', "\\u006b7": 0}', "duplicate key 'k7'"),
        (', "a": [{"b": 1, "b": 2}]}', "duplicate key 'b'"),
        (', "a": NaN}', "NaN"),
        (', "a": "\\ud800"}', "lone surrogate"),
    ]:
        with pytest.raises(InputError, match=cause):
            parse(start + end, 10**7, 64)


def test_a_generous_depth_limit_is_no_crash():
    with pytest.raises(InputError):
        parse("[" * 500_000, 10**6, 10**6)


def test_byte_order_mark_and_line_end_are_ignored():
    assert parse(b'\xef\xbb\xbf{"a": 1e-999}\r\n', 100, 1) == {"a": 0}


@given(VALUES, st.booleans())
def test_limits_are_exact(value, escaped):
    data = json.dumps([value], ensure_ascii=escaped).encode()
    assert parse(data, len(data), depth([value])) == [value]
    with pytest.raises(InputError, match="deeper"):
        parse(data, len(data), depth(value))
    with pytest.raises(InputError, match="larger"):
        parse(data, len(data) - 1, depth([value]))


@given(st.lists(st.sampled_from([r"\ud83d", r"\uDE00", "\\\\", "ud83d", r"\"", "a"])))
def test_surrogates_are_refused_exactly_when_alone(pieces):
    data = f'"{"".join(pieces)}"'
    if any("\ud800" <= char <= "\udfff" for char in json.loads(data)):
        with pytest.raises(InputError, match="surrogate"):
            parse(data, 10_000, 1)
    else:
        assert parse(data, 10_000, 1) == json.loads(data)


@pytest.mark.parametrize(
    ("data", "found"),
    [
        pytest.param(
            b'{"a":' + b"[" * 9999 + b"]" * 9999 + b',"id":7}', {"a": None, "id": 7}, id="a"
        ),
        (b'{"id":7,"params":{"name":"x","arguments":"cut', {"id": 7, "params": {"name": "x"}}),
        (b'{"a":NaN,"b":1e999,"id":"\\ud800"}', {"a": None, "b": None, "id": "\ufffd"}),
        (b'{"a":"\xff}\\"","id":1}', {"a": '\ufffd}"', "id": 1}),
        (b'{"id":12', {}),
        (b"[1]", {}),
    ],
)
def test_salvage(data, found):
    assert salvage(data) == found


@given(VALUES, st.integers(0, 200), st.binary(max_size=5))
def test_salvage_of_a_damaged_line_is_always_clean_json(value, cut, noise):
    line = json.dumps({"params": value, "id": 7}).encode()
    assert salvage(line)["id"] == 7
    found = salvage(line[:cut] + noise + line[cut + 1 :])
    assert parse(json.dumps(found), 10**6, 3) == found
