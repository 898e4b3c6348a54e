import asyncio

import jsonschema
import pytest
import regress
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from support.harness import eventually
from twogate.errors import GatewayError, InputError
from twogate.threads import at_once_or_in_thread
from twogate.tools.schema import gate
from twogate.tools.schema.gate import Schema
from twogate.tools.schema.patterns import matches

DRAFT4 = "http://json-schema.org/draft-04/schema#"
DRAFT7 = "http://json-schema.org/draft-07/schema#"
DRAFT2019 = "https://json-schema.org/draft/2019-09/schema"
ORDER = {"pattern": r"^[A-Z]-\d{4}$"}
A, B = {"properties": {"a": {"type": "integer"}}}, {"properties": {"b": {}}}
TAGGED = [
    {"properties": {"kind": {"const": kind}, kind: {"type": "integer"}}} for kind in ("x", "y")
]


def fault(schema, arguments, **options):
    try:
        Schema({"type": "object", **schema}, **options).check(arguments)
    except InputError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    ("rule", "value", "message"),
    [
        ({"type": "integer"}, "5", 'v: expected integer, got the string "5"'),
        ({"items": A}, [{}, {"a": True}], "v[1].a: expected integer, got true"),
        ({**A, "required": ["a"]}, {}, "v.a: required (integer), but missing"),
        ({"enum": ["open", "shut"]}, "OPEN", 'one of "open", "shut", got the string "OPEN" (did'),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, 1, "v: expected string or null, got"),
        ({"anyOf": [{"minimum": 2}, {"type": "null"}]}, 1, "v: expected at least 2, got"),
        ({"oneOf": TAGGED}, {"kind": "y", "y": ""}, "v.y: expected integer"),
        ({"oneOf": TAGGED}, {"kind": "z"}, 'or (v.kind: expected exactly "y"'),
        ({"oneOf": [A, B]}, {}, "only one of"),
        ({"anyOf": [False, {"type": "null"}]}, 1, "or null"),
        (False, 1, "v: expected no value here"),
        ({"uniqueItems": True}, [{"a": 1}, {"a": 1.0}], "no item twice"),
        ({"multipleOf": 0.01}, 19.995, "a multiple of 0.01"),
    ],
)
def test_a_fault_names_the_field_the_rule_and_the_value(rule, value, message):
    assert message in fault({"properties": {"v": rule}}, {"v": value})


def test_several_faults_come_at_once_and_stay_short():
    schema = {"properties": {"path": {}, "v": {"items": {"type": "null"}}}, "required": ["path"]}
    assert fault(schema, {"pth": 1}) == (
        'path: required, but missing; pth: not a declared field (did you mean "path"?)'
    )
    assert len(fault(schema, {"v": ["x" * 10_000] * 1000})) < 1000
    assert "as an object, got null" in fault(schema, None)


@pytest.mark.parametrize("dialect", [{}, {"$schema": DRAFT7}, {"$schema": DRAFT4}])
@pytest.mark.parametrize("bad", ["A-1042\n", "A-١٢٣٤"])
def test_patterns_are_ecma_262_everywhere(dialect, bad):
    nested = {"$schema": DRAFT7, "allOf": [ORDER]}
    for rule in (ORDER, nested, {"$ref": "#/definitions/id"}):
        schema = {**dialect, "properties": {"v": rule}, "definitions": {"id": nested}}
        assert fault(schema, {"v": "A-1042"}) is None
        assert "matches" in fault(schema, {"v": bad})
    keyed = {"patternProperties": {ORDER["pattern"]: {}}}
    for schema in (
        {**dialect, **keyed},
        {**dialect, **keyed, "additionalProperties": False},
        {"allOf": [keyed], "unevaluatedProperties": {"type": "null"}},
        {"$schema": DRAFT2019, "allOf": [keyed], "unevaluatedProperties": {"type": "null"}},
    ):
        assert fault(schema, {"A-1042": 1}) is None
        assert fault(schema, {bad: 1})


def test_patterns_that_python_lacks():
    assert matches(r"^(?<word>\p{L}+)$", "héllo")
    assert matches(r"^[\w\_]+\@$", "a_@")


def test_a_pattern_too_long_to_compile_quickly_is_refused():
    assert matches("|".join(map(str, range(9000))), "8999")
    with pytest.raises(gate.SchemaError, match="longer than the limit"):
        Schema({"type": "object", "properties": {"v": {"pattern": "a" * 300_000}}})


def test_costly_rules_finish():
    assert not matches("^(a+)+$", "a" * 10_000 + "!")
    rules = {"properties": {"v": {"uniqueItems": True}, "price": {"multipleOf": 0.01}}}
    items = [1, True, "1", *({"n": n} for n in range(50_000))]
    assert fault(rules, {"v": items, "price": 19.99}) is None


SYNTAX = [*"ab-^$.*+?|()[]é😀:", "[^", "(?:", "{2}", "{1,}", "[:alpha:]", r"\x61", r"\-", r"\]"]
SYNTAX += [rf"\{letter}" for letter in "sSdDwWbn."]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(SYNTAX), max_size=6), st.text("ab1-:[] \n\r\v\xa0é😀", max_size=4))
@pytest.mark.slow
def test_linear_matching_agrees_with_regress(pieces, text):
    try:
        exact = regress.Regex("".join(pieces), "u")
    except regress.RegressError:
        assume(False)
    assert matches("".join(pieces), text) == (exact.find(text) is not None)


@pytest.mark.parametrize(
    "schema",
    [
        A,
        {"allOf": [A]},
        {"anyOf": [A, B]},
        {"oneOf": [A]},
        {"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [A]}}},
        {"if": B, "then": A},
        {"required": ["a"]},
        {"anyOf": [A, {"required": ["z"], "additionalProperties": True}]},
    ],
)
def test_undeclared_top_level_arguments(schema):
    assert fault(schema, {"a": 1}) is None
    assert "extra: not a declared field" in fault(schema, {"a": 1, "extra": 1})
    assert fault(schema, {"a": 1, "extra": 1}, strict_arguments=False) is None
    for admits in (True, {}, {"type": "integer"}):
        assert fault({**schema, "additionalProperties": admits}, {"a": 1, "extra": 1}) is None


def test_dialects():
    rules = {"properties": {"v": {"prefixItems": [{"type": "null"}]}}}
    assert fault(rules, {"v": [1]})
    assert fault({"$schema": DRAFT7, **rules}, {"v": [1]}) is None
    old = {"$schema": DRAFT4, "properties": {"v": {"minimum": 1, "exclusiveMinimum": True}}}
    assert "more than 1" in fault({**old, "additionalProperties": False}, {"v": 1})


def test_recursive_schemas():
    tree = {"properties": {"v": {"anyOf": [{"type": "integer"}, {"$ref": "#"}]}}}
    good, bad = 1, "x"
    for _ in range(64):
        good, bad = {"v": good}, {"v": bad}
    assert fault(tree, good) is None
    assert "expected integer or object" in fault(tree, bad)
    assert "loops" in fault({"properties": {"v": {"$ref": "#/properties/v"}}}, {"v": 1})


def test_exponential_schema_is_cut_off(monkeypatch):
    steps = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    rules = {"properties": {"v": {"$ref": "#/$defs/0"}}, "$defs": {**steps, "40": {}}}
    schema = Schema({"type": "object", **rules})
    monkeypatch.setattr(gate, "SECONDS_TO_CHECK", 0.05)
    with pytest.raises(InputError, match="to check"):
        schema.check({"v": 1})


BACKTRACKS, NEVER_ENDS = "^(?=a)(a+)+$", "a" * 60 + "!"


@pytest.mark.parametrize(
    ("rule", "value"),
    [
        ({"pattern": BACKTRACKS}, NEVER_ENDS),
        ({"patternProperties": {BACKTRACKS: {}}}, {NEVER_ENDS: 1}),
        ({"propertyNames": {"pattern": r"^(a+)+\1$"}}, {NEVER_ENDS: 1}),
    ],
    ids=["pattern", "patternProperties", "propertyNames"],
)
def test_a_match_that_never_ends_is_cut_off(monkeypatch, rule, value):
    schema = Schema({"type": "object", "properties": {"v": rule}})
    monkeypatch.setattr(gate, "SECONDS_TO_CHECK", 0.05)
    with pytest.raises(InputError, match=r"over 0\.05 s to check"):
        schema.check({"v": value})


@pytest.mark.anyio
async def test_other_checks_go_on_beside_one_that_never_ends(monkeypatch):
    schema = Schema({"type": "object", "properties": {"v": {"pattern": BACKTRACKS}}})
    monkeypatch.setattr(gate, "SECONDS_TO_CHECK", 120)
    taken, take = [], gate._worker
    monkeypatch.setattr(gate, "_worker", lambda: taken.append(one := take()) or one)
    slow = asyncio.create_task(at_once_or_in_thread(schema.check, {"v": NEVER_ENDS}))
    await asyncio.to_thread(eventually, lambda: taken)
    try:
        await at_once_or_in_thread(schema.check, {"v": "aaa"})
        with pytest.raises(InputError, match="v: expected a string that matches"):
            await at_once_or_in_thread(schema.check, {"v": "aaa\n"})
        assert not slow.done()
    finally:
        taken[0].kill()
    with pytest.raises(GatewayError, match="crashed"):
        await slow


LEAVES = st.sampled_from([True, False, {"type": "integer"}])
KEYS = st.sampled_from("abc")
SCHEMAS = st.recursive(
    st.fixed_dictionaries({"properties": st.dictionaries(KEYS, LEAVES)}),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            **dict.fromkeys(["allOf", "anyOf", "oneOf"], st.lists(inner, min_size=1, max_size=2)),
            **dict.fromkeys(["if", "then", "else"], inner),
            **dict.fromkeys(["additionalProperties", "unevaluatedProperties"], LEAVES),
            "patternProperties": st.dictionaries(KEYS, LEAVES),
        },
    ),
    max_leaves=6,
)


@given(SCHEMAS, st.dictionaries(KEYS, st.sampled_from([1, "x"])))
def test_replaced_keywords_agree_with_jsonschema(schema, arguments):
    schema = {**schema, "unevaluatedProperties": False}
    valid = jsonschema.Draft202012Validator(schema).is_valid(arguments)
    assert (fault(schema, arguments, strict_arguments=False) is None) == valid
