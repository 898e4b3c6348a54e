import json
import os
import sys

import pytest

from support.harness import ALLOW_ALL, ROOT, needs, output
from twogate.actions.argument_roles import argument_typos
from twogate.actions.files import Paths
from twogate.actions.interpreter import Interpreter
from twogate.config.settings import Server, Settings
from twogate.errors import GatewayError
from twogate.isolation.secrets import Secrets
from twogate.model import Tool


@pytest.fixture
def intent(tmp_path):
    def intent(roles, arguments, **server):
        server = {"command": "server", "cwd": tmp_path, "arguments": {"t": roles}} | server
        settings = Settings(tmp_path, tmp_path / "state", servers={"s": Server("s", **server)})
        schema = {"properties": {name: {} for name in ("where", "files", "url", "run")}}
        tool = Tool("s_t", {"name": "t", "inputSchema": schema}, "s")
        paths = Paths(str(tmp_path), Secrets(settings))
        return Interpreter(settings, paths).intent(tool, arguments)

    return intent


def brief(intent):
    keys = ("path", "host", "program")
    return [
        (action.kind, *(os.path.basename(action.facts[k]) for k in keys if k in action.facts))
        for action in intent.actions
    ]


def test_each_role(intent):
    roles = {
        "files.path": ("read", "write"),
        "url": ("url",),
        "run": ("command",),
        "where": ("read",),
    }
    found = intent(roles, {"files": [{"path": "a"}], "url": "https://a.example/", "run": "make"})
    assert brief(found) == [
        *(("call",), ("read", "a"), ("write", "a"), ("connect", "a.example"), ("exec", "make"))
    ]
    assert found.command_args == {"run"}


@pytest.mark.parametrize(
    ("role", "value"),
    [
        ("read", ["a", ".env"]),
        ("read", "file:///srv/%2Eenv"),
        ("read", "~/.ssh/config"),
        ("url", "file:///srv/.env"),
        ("command", ["cat", ".env"]),
        ("command", ["ls", "cat .env"]),
    ],
)
def test_a_secret_shows_however_it_is_named(intent, role, value):
    assert any(a.facts.get("secret") for a in intent({"where": (role,)}, {"where": value}).actions)


def test_a_path_is_read_both_as_the_kernel_and_as_a_tidy_server_would(intent, tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    (tmp_path / "link").symlink_to("deep/er")
    found = intent({"where": ("read",)}, {"where": "link/../a"}).actions[1:]
    assert [a.facts["path"] for a in found] == [f"{tmp_path}/deep/a", f"{tmp_path}/a"]


@pytest.mark.parametrize(("role", "value"), [("read", 5), ("read", {"a": 1}), ("url", "ftp://a")])
def test_what_cannot_be_read_is_opaque(intent, role, value):
    assert brief(intent({"where": (role,)}, {"where": value})) == [("call",), ("opaque",)]


def test_a_slip_in_the_config_stops_the_call(intent):
    with pytest.raises(GatewayError, match="did you mean 'where'"):
        intent({"wher": ("read",)}, {"where": ".env"})


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *(("outputs.pth", ["outputs.path"]), ("otputs.path", ["outputs.path"])),
        *(("source.path", ["source"]), ("zzz", [None])),
        *(("outputs.path", []), ("extras.anything", [])),
    ],
)
def test_a_slip_is_found_at_any_depth(tmp_path, name, meant):
    outputs = {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/a"}}, {"type": "null"}]}
    schema = {
        "properties": {"source": {"type": "string"}, "outputs": outputs, "extras": {}},
        "$defs": {"a": {"properties": {"path": {}}}},
    }
    server = Server("s", "server", tmp_path, arguments={"t": {name: ("read",)}})
    typos = argument_typos(server, Tool("t", {"name": "t", "inputSchema": schema}, "s"))
    assert [typo.nearest for typo in typos] == meant


def orders(site, arguments, **more):
    script = ROOT / "examples/orders/orders.py"
    server = {"command": sys.executable, "args": [script], "profile": "none"} | more
    site.configure(mcpServers={"orders": server | {"arguments": arguments}})
    site.config.write_text(json.dumps(json.loads(site.config.read_text()), indent=1))


@pytest.mark.parametrize(
    ("tool", "argument", "more", "meant"),
    [
        ("lookup_ordr", "order_id", {}, "lookup_order"),
        ("lookup_ordr", "order_id", {"tools": ["lookup_order"]}, "lookup_order"),
        ("my_lookup_order", "order_id", {"prefix": "my_"}, "lookup_order"),
        ("lookup_order", "order_di", {}, "order_id"),
    ],
)
@pytest.mark.slow
def test_a_misspelt_mapping_fails_closed_and_is_a_finding(site, tool, argument, more, meant):
    orders(site, {tool: {argument: "read"}}, **more)
    result = site.call(more.get("prefix", "") + "lookup_order", order_id="A-1042")
    assert result["status"] == "gateway_error"
    assert f"did you mean '{meant}'?" in result["message"]
    done = site.twogate("policy", "lint", "--json")
    (found,) = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, found["code"], found["nearest"]) == (1, "unknown-mapping", meant)
    line = site.config.read_text().splitlines()[found["line"] - 1]
    assert (argument if meant == "order_id" else tool) in line


def test_a_tool_that_is_not_offered_may_stay_mapped(site):
    orders(site, {"refund_order": {"order_id": "read"}}, tools=["lookup_order"])
    assert "A-1042" in output(site.call("lookup_order", order_id="A-1042"))


@needs("mcp-server-filesystem")
def test_one_rule_on_secrets_covers_the_filesystem_server(site):
    site.write("src/.env", "KEY=1")
    site.write("src/a.txt", "plain")
    site.policy(ALLOW_ALL)
    server = {"command": "mcp-server-filesystem", "args": ["src"], "profile": "none"}
    site.configure(policy={"paths": ["policies"]}, mcpServers={"files": server})
    assert output(site.call("read_text_file", path="a.txt")) == "plain"
    refused = [
        site.call("read_text_file", path=".env"),
        site.call("read_multiple_files", paths=["a.txt", str(site.ws / "src/.env")]),
        site.call("move_file", source=".env", destination="b.txt"),
        site.call("write_file", path=".env", content=""),
    ]
    assert [result["status"] for result in refused] == ["permission_denied"] * 4
    assert str(site.ws / "src/.env") in refused[0]["message"]
    assert sorted(os.listdir(site.ws / "src")) == [".env", "a.txt"]
