"""The quick test of a schema passes nothing that its metaschema would refuse."""

import jsonschema
import pytest

from twogate.tools.builtin.definitions import DEFINITIONS
from twogate.tools.schema.gate import Schema, SchemaError
from twogate.tools.schema.plain import _Plain, is_plainly_valid

DRAFTS = ("Draft6", "Draft7", "Draft201909", "Draft202012")
VALUES = [
    *(None, True, 0, -1, 1.5, "", "string", "strng"),
    *([], ["string"], ["string", "string"], [1, 1.0], [{}], [{"type": 1}], [None], [[]]),
    *({}, {"a": {}}, {"a": 1}, {"a": {"type": 1}}, {"type": "null"}, {"type": 1}),
]


@pytest.mark.parametrize("draft", DRAFTS)
def test_what_is_plainly_valid_is_valid(draft):
    kind = getattr(jsonschema, f"{draft}Validator")
    metaschema, passed = kind(kind.META_SCHEMA), set()
    for keyword in (*_Plain.__struct_encode_fields__, "not", "multipleOf", "defs", "$id"):
        for value in VALUES:
            if is_plainly_valid(schema := {keyword: value}):
                assert metaschema.is_valid(schema), schema
                passed.add(keyword)
    assert passed == set(_Plain.__struct_encode_fields__)


def test_usual_schemas_are_plainly_valid():
    assert all(is_plainly_valid(tool.definition["inputSchema"]) for tool in DEFINITIONS.values())


def test_draft_4_keeps_its_own_rules():
    schema = {"type": "object", "properties": {"n": {"exclusiveMinimum": 1}}}
    Schema(schema)
    with pytest.raises(SchemaError, match="not valid JSON Schema"):
        Schema(schema | {"$schema": "http://json-schema.org/draft-04/schema#"})
