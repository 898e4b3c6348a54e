"""What the model APIs are sent. `refusals` holds the rules that their errors and SDKs state."""

import base64
import copy
import json
import re
import struct
from pathlib import Path

import jsonschema
import pytest

from support.images import png
from twogate.entrances import model_apis
from twogate.formats.images import identify
from twogate.model import Result, Retry, Status, Tool
from twogate.tools.schema.gate import Schema, SchemaError

REAL_SCHEMAS = Path(__file__).parents[3] / "shared/public-data/tool_schemas.jsonl"
TEXT, NUMBER = {"type": "string"}, {"type": "number"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/N"}}, "required": ["next"]}
LIST = {"$defs": {"N": {"anyOf": [TEXT, NODE]}}, "properties": {"a": {"$ref": "#/$defs/N"}}}


def offered(schema, api="anthropic"):
    [tool] = model_apis.tool_list(api, [Tool("t", {"inputSchema": {"type": "object", **schema}})])
    if api == "gemini":
        return tool["functionDeclarations"][0]["parametersJsonSchema"]
    return tool.get("input_schema") or tool.get("function", tool)["parameters"]


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value:
        if isinstance(each, dict | list):
            yield from objects_in(each)


def refusals(schema):
    yield from (each.message for each in META.iter_errors(schema))
    yield from schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not", "$ref"}
    yield from (
        n for n in schema.get("properties", ()) if not re.fullmatch(r"[\w.-]{1,64}", n, re.A)
    )
    for part in objects_in(schema):
        if {"object": "properties", "array": "items"}.get(str(part.get("type"))) not in (
            None,
            *part,
        ):
            yield f"incomplete: {part}"
        if part.get("type") == "object":
            yield from set(part.get("required", ())) - set(part.get("properties", ()))
        if isinstance(ref := part.get("$ref"), str) and (
            len(part) > 1 or ref.removeprefix("#/$defs/") not in schema.get("$defs", ())
        ):
            yield ref


META = jsonschema.Draft202012Validator(
    jsonschema.Draft202012Validator.META_SCHEMA, format_checker=jsonschema.FormatChecker(["regex"])
)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({}, {}, None),
        (
            {"anyOf": [{"properties": {"a": each}, "required": ["a"]} for each in (TEXT, NUMBER)]},
            {"a": 1},
            {},
        ),
        ({"oneOf": [{"properties": {"a": TEXT}}, {"required": ["b"]}]}, {"a": ""}, {"a": 1}),
        ({"allOf": [{"$ref": "#/$defs/A"}], "$defs": {"A": {"required": ["a"]}}}, {"a": 1}, {}),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": TEXT}}}}, {"a": ""}, {"a": 1}),
        ({"not": {"required": ["a"]}, "enum": [{}]}, {}, None),
        ({"properties": {"a": {"type": "array"}, "b": {"type": "object"}}}, {"a": [1]}, {"b": 1}),
        ({"properties": {"a": True}, "required": ["b"]}, {"a": 1, "b": 1}, {}),
        (
            {**DRAFT_7, "properties": {"a": {"items": [TEXT], "additionalItems": False}}},
            {"a": ["x"]},
            {"a": ["x", "y"]},
        ),
        (
            {**DRAFT_4, "properties": {"a": {"minimum": 0, "exclusiveMinimum": True}}},
            {"a": 1},
            {"a": 0},
        ),
        (
            {"properties": {"a": TEXT, "b": {"$ref": "#/properties/a", "description": "d"}}},
            {"b": ""},
            {"b": 1},
        ),
        (
            {**DRAFT_7, "definitions": {"A": {"$id": "#a", **TEXT}}}
            | {"properties": {"a": {"$ref": "#a"}}},
            {"a": ""},
            {"a": 1},
        ),
        ({"properties": {"a": TEXT, "b": {"$ref": "#"}}}, {"b": {"a": ""}}, {"b": {"a": 1}}),
        ({"properties": {"a": {**TEXT, "pattern": r"^\p{L}+$"}}}, {"a": "é"}, {"a": 1}),
        ({**DRAFT_7, "dependentSchemas": 3}, {}, None),
        (LIST, {"a": {"next": "end"}}, {"a": {"next": 1}}),
    ],
)
def test_a_schema_that_an_api_refuses_is_rewritten(schema, good, bad):
    Schema({"type": "object", **schema}).check(good)
    before = copy.deepcopy(schema)
    for api in ("anthropic", "openai", "openai-responses", "gemini"):
        rewritten = offered(schema, api)
        assert list(refusals(rewritten)) == []
        validator = jsonschema.Draft202012Validator(rewritten)
        assert validator.is_valid(good)
        assert bad is None or not validator.is_valid(bad)
    assert schema == before


def test_the_model_is_told_the_rule_that_was_taken_out():
    schema = {"properties": {"a": TEXT}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
    assert offered(schema) == {
        "type": "object",
        "properties": {"a": TEXT, "b": {}},
        "description": 'The arguments must also satisfy: {"oneOf":[{"required":["a"]},'
        '{"required":["b"]}]}',
    }


def test_only_gemini_has_its_loops_made_optional():
    required = [
        offered(LIST, api)["$defs"]["N"]["anyOf"][1]["required"] for api in ("openai", "gemini")
    ]
    assert required == [["next"], []]


@pytest.mark.skipif(not REAL_SCHEMAS.exists(), reason="the public data is absent")
@pytest.mark.slow
def test_real_schemas_are_accepted_and_keep_their_arguments():
    for line in REAL_SCHEMAS.read_text("utf-8").splitlines():
        try:
            Schema(schema := json.loads(line)["inputSchema"])
        except SchemaError:
            continue  # it is never offered
        assert list(refusals(rewritten := offered(schema, "gemini"))) == []
        assert len(rewritten["properties"]) >= len(schema.get("properties", ()))


def reply(*images, mime_type="image/png"):
    data = (each if isinstance(each, str) else base64.b64encode(each).decode() for each in images)
    content = tuple({"type": "image", "mimeType": mime_type, "data": each} for each in data)
    result = Result("c", "s", "t", Status.OK, True, Retry.NEVER, "OK", content, noteworthy=False)
    return model_apis.answer(result, "anthropic")["reply"]


def kinds(message):
    return [block["type"] for result in message["content"] for block in result["content"]]


@pytest.mark.parametrize(
    ("image", "why"),
    [
        (png(8001, 1), "8001x1 pixels"),
        (png(1, 1, padding=4 << 20), "over 5 MB"),
        (b"<svg/>", "not a PNG"),
        (png(1, 1)[:20], "not a PNG"),
        ("not base64!é", "not a PNG"),
        ("", "not a PNG"),
    ],
    ids=range(6),
)
def test_an_image_that_anthropic_refuses_becomes_a_line(image, why):
    [block] = reply(image)["content"][0]["content"]
    assert why in block["text"]


def test_an_image_gets_its_real_type_and_plain_base64():
    data = png(8000, 1, padding=99)
    for written in (data, f"data:image/png;base64,{base64.encodebytes(data).decode()}"):
        [block] = reply(written, mime_type="image/jpg")["content"][0]["content"]
        assert block["source"]["media_type"] == "image/png"
        assert base64.b64decode(block["source"]["data"], validate=True) == data


def test_a_turn_has_no_more_images_than_a_request_may():
    assert kinds(reply(*[png(1, 1)] * 101)) == ["image"] * 100 + ["text"]
    [turn] = model_apis.joined([reply(png(2001, 1)), reply(*[png(1, 1)] * 20)])
    assert kinds(turn) == ["image"] * 20 + ["text"]


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("gif", b"GIF89a" + struct.pack("<HH", 300, 200)),
        ("jpeg", b"\xff\xd8\xff\xe0\0\4ab\xff\xff\xc2\0\x11\x08" + struct.pack(">HH", 200, 300)),
        ("webp", b"RIFF....WEBPVP8 ..........\x2c\x01\xc8\x00"),
        ("webp", b"RIFF....WEBPVP8L..../" + struct.pack("<I", 299 | 199 << 14)),
        ("webp", b"RIFF....WEBPVP8X........\x2b\x01\0\xc7\0\0"),
    ],
)
def test_each_format_gives_its_size(kind, start):
    assert identify(start) == (f"image/{kind}", 300, 200)
    assert identify(start[:-1]) is None
