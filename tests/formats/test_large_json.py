"""JSON that is handled in pieces is the JSON that one call would have given."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twogate.errors import InputError
from twogate.formats import lenient_json, strict_json
from twogate_audit import large_json
from twogate_audit.event_loop import SlowStep, run_on_loop

LARGE = large_json.LARGE
TEXTS = st.text('a"\\ \n,]}é😀\x7f', max_size=4)
BULK = st.sampled_from(
    ["é" * (LARGE + 1), list(range(17_000)), {str(-n): [n] for n in range(9_000)}]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS | BULK,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(VALUES, st.booleans(), st.booleans())
def test_it_writes_and_reads_as_json_does(value, sort_keys, ensure_ascii):
    encoder = json.JSONEncoder(sort_keys=sort_keys, ensure_ascii=ensure_ascii)
    text = encoder.encode(value)
    # Compared apart, since pytest would take minutes to show a difference.
    are_same = (
        large_json.dumps(value, encoder) == text,
        strict_json.parse(text, 1 << 30, 64) == value,
    )
    assert are_same == (True, True)


def test_many_keys_are_sorted():
    value = {str(n * 7919 % 70_001): 0 for n in range(70_000)}
    text = large_json.dumps(value, json.JSONEncoder(sort_keys=True))
    assert list(json.loads(text)) == sorted(value)


@pytest.mark.parametrize("shift", range(-16, 4))
def test_faults_are_found_where_two_blocks_meet(shift):
    def read(tail):
        return strict_json.parse(f'["{"a" * (LARGE + shift)}{tail}', 1 << 30, 2)

    assert read('\\ud83d\\ude00[[\\""]')[0].endswith('😀[["')
    for tail, fault in (('\\ud83d"]', "lone"), ('\\ude00"]', "lone"), ('",[[]]]', "nested")):
        with pytest.raises(InputError, match=fault):
            read(tail)


def test_an_id_is_salvaged_from_behind_a_large_container():
    text = f'{{"v": [{"[], " * LARGE}NaN], "id": 7}}'
    assert lenient_json.salvage(text.encode()) == {"v": None, "id": 7}


@pytest.mark.parametrize(
    "value", ["x" * (LARGE + 1), [0] * LARGE, {"k" * (LARGE + 1): 0}], ids=["text", "items", "key"]
)
def test_only_large_work_leaves_the_event_loop(value):
    assert run_on_loop(lambda: large_json.loads(large_json.dumps({"a": [1]}))) == {"a": [1]}
    for work in (large_json.dumps, lambda value: strict_json.parse(json.dumps(value), 1 << 30, 9)):
        with pytest.raises(SlowStep):
            run_on_loop(lambda work=work: work(value))
