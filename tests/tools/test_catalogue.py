import json
import socket
from pathlib import Path

import pytest

from twogate.errors import InputError
from twogate.model import Tool
from twogate.tools.catalogue import Catalogue

REAL_SCHEMAS = Path(__file__).parents[3] / "shared/public-data/tool_schemas.jsonl"


def tool(name, server="s", **schema):
    return Tool(name, {"name": name, "inputSchema": {"type": "object", **schema}}, server)


def catalogue(*tools):
    made = Catalogue()
    for each in tools:
        made.add(each)
    return made


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (Tool("bad", {}), '"type": "object"'),
        (tool("bad", type="array"), '"type": "object"'),
        (tool("bad", required="a"), "required: expected array"),
        (tool("bad", properties={"a": {"type": "text"}}), "properties.a.type"),
        (tool("bad", properties={"a": {"pattern": "("}}), "does not compile"),
        (tool("bad", patternProperties={"(?P<a>b)": {}}), "does not compile"),
        (tool("bad", properties={"a": {"$ref": "#/$defs/gone"}}), "leads to no schema"),
        (tool("bad", properties={"a": {"$ref": "#/x"}}, x={"pattern": "["}), "does not compile"),
        (tool("bad", properties={"a": {"$ref": "#/x"}}, x=5), "leads to no schema"),
        (tool("bad", properties={"a": {"$ref": "#/x"}}, x={"enum": 1}), "not valid JSON Schema"),
        (tool("bad", allOf=[{"$ref": "#"}]), "loops"),
        (tool("bad", **{"$schema": "urn:mine"}), "unknown dialect"),
    ],
)
def test_a_bad_schema_disables_its_tool_alone(bad, reason):
    good = tool("good")
    made = catalogue(bad, good)
    assert made.tools == [good]
    assert made.check("good", {}) is good
    assert reason in made.disabled["bad"]
    with pytest.raises(InputError, match="'bad' is disabled"):
        made.check("bad", {})


def test_a_reference_is_never_fetched(tmp_path):
    (tmp_path / "s.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for url in (f"http://127.0.0.1:{server.getsockname()[1]}/", (tmp_path / "s.json").as_uri()):
            made = catalogue(tool("t", properties={"a": {"$ref": url}}))
            assert "ever fetched" in made.disabled["t"]
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", ["", "a b", "a\n", "r\u0435ad_file", "x" * 129, None, ["a"]])
def test_an_odd_name_is_disabled(name):
    made = catalogue(tool(name))
    assert made.tools == []
    assert "its name" in next(iter(made.disabled.values()))


def test_a_later_tool_never_shadows():
    first = tool("read_file", None)
    made = catalogue(first, tool("read_file", "files"), tool("t", type="x"), tool("t", "other"))
    assert made.tools == [first]
    assert made.check("read_file", {}) is first
    assert "set `prefix` for server 'files'" in made.disabled["read_file"]


def test_an_unknown_tool_gets_the_nearest_name():
    with pytest.raises(InputError, match="did you mean 'lookup_order'"):
        catalogue(tool("lookup_order")).check("lookupOrder", {})


@pytest.mark.skipif(not REAL_SCHEMAS.exists(), reason="the public data is absent")
def test_real_schemas_load():
    refused = {}
    for line in REAL_SCHEMAS.read_text(encoding="utf-8").splitlines():
        definition = json.loads(line)
        refused |= catalogue(Tool(definition["name"], definition, "s")).disabled
    assert "exclusiveMinimum" in refused.pop("read_pdf")  # draft 4's form, with no $schema
    assert len(refused) == 4
    assert all('"type": "object"' in reason for reason in refused.values())
