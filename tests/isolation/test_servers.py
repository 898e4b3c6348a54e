"""MCP servers keep running inside their profile."""

import json
import shutil
import sys

import pytest

from support.harness import ROOT, blocks, eventually, needs, output
from support.servers import package_index

pytestmark = needs("bwrap")

ERRANDS = ROOT / "tests/support/servers/errands.py"


def host(site, command="python", args=(ERRANDS,), grants=None, **more):
    server = {"command": command, "args": args, "profile": "test", **more}
    site.configure(grants, mcpServers={"errands": server})


def reads_only_the_workspace(site, tool="read"):
    inside = site.call(tool, path=site.write("a.txt", "inside"))
    assert (inside["status"], output(inside), blocks(inside)) == ("ok", "inside", []), inside
    outside = site.call(tool, path=site.out / "data.txt")
    assert outside["status"] == "sandbox_denied"
    assert blocks(outside) == [("fs_read", f"{site.out}/data.txt", "read")]


@pytest.mark.parametrize("folder", ["code", "home/code", "home", "."])
def test_a_script_outside_the_workspace_imports_its_siblings(site, folder):
    code = site.folder / folder
    code.mkdir(exist_ok=True)
    shutil.copy(ERRANDS, code)
    (code / "main.py").write_text("import errands\nerrands.main()\n")
    (site.home / "diary.txt").write_text("private")
    host(site, args=[code / "main.py"])
    reads_only_the_workspace(site)
    assert site.call("read", path=site.home / "diary.txt")["status"] == "sandbox_denied"
    site.call("write", path=code / "errands.py", text="")
    assert (code / "errands.py").read_text() == ERRANDS.read_text()


def test_a_console_script_runs_from_its_virtual_environment(site):
    venv, wheel = site.home / "tools/venv", site.folder / package_index.WHEEL
    wheel.write_bytes(package_index.wheel())
    site.outside(f"{sys.executable} -m venv --without-pip {venv}")
    site.outside(f"python -m pip --python {venv}/bin/python install -q --no-index {wheel}")
    host(site, venv / "bin/errands", [])
    reads_only_the_workspace(site)


def test_a_server_has_a_home_of_its_own_that_lasts(site):
    (site.home / "diary.txt").write_text("private")
    host(site)
    saved = site.call("remember", text="kept")
    assert (saved["status"], blocks(saved)) == ("ok", [])
    assert "will not find it" in site.call("write", path="~/report", text="x")["message"]
    site.stop()
    assert output(site.call("read", path="~/.memory")) == "kept"
    assert site.call("read", path="~/diary.txt")["status"] == "sandbox_denied"
    assert [path.name for path in site.home.iterdir()] == ["diary.txt"]
    host(site, args=[ERRANDS, "another"])
    assert site.call("read", path="~/.memory")["status"] == "tool_error"


@needs("npx")
def test_npx_fetches_a_server_once(site, web):
    index = package_index.serve(web)
    args = ["--yes", "--registry", index.url, "errands"]
    host(site, "npx", args, {"network": [index.address]})
    for _ in range(2):
        reads_only_the_workspace(site)
        site.stop()
    assert index.seen.count("/errands.tgz") == 1
    assert not list(site.home.iterdir())


@needs("uvx")
def test_uvx_fetches_a_server(site, web):
    index = package_index.serve(web)
    args = ["--no-config", "--default-index", f"{index.url}/simple", "errands"]
    host(site, "uvx", args, {"network": [index.address]})
    for _ in range(2):
        reads_only_the_workspace(site)
        site.stop()
    assert not list(site.home.iterdir())


def test_a_block_belongs_to_the_call_that_caused_it(site):
    host(site)
    for number in range(200):
        path = (site.out if number % 3 else site.ws) / f"{number}.txt"
        result = site.call("write", path=path, text="x")
        expected = ("sandbox_denied", [("fs_write", str(path), "write")])
        assert (result["status"], blocks(result)) == (expected if number % 3 else ("ok", []))
        assert not result["isolation"]["uncertain"]


def test_overlapping_calls_say_that_it_is_uncertain(site):
    host(site)
    gateway = site.start("mcp")

    def send(**message):
        print(
            json.dumps({"jsonrpc": "2.0", **message}, default=str), file=gateway.stdin, flush=True
        )

    def call(number, name, **arguments):
        send(id=number, method="tools/call", params={"name": name, "arguments": arguments})

    def receive():
        return json.loads(gateway.stdout.readline())["result"]

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    send(id=0, method="initialize", params=hello | {"clientInfo": {"name": "t", "version": "1"}})
    receive()
    send(method="notifications/initialized")
    call(1, "wait_for", path=site.ws / "go", mark=site.ws / "waiting")
    eventually((site.ws / "waiting").exists)
    call(2, "read", path=site.out / "data.txt")
    blocked = receive()["_meta"]["twogate/result"]
    site.write("go", "")
    bystander = receive()["_meta"]["twogate/result"]
    assert (blocked["status"], bystander["status"]) == ("sandbox_denied", "ok")
    for result in (blocked, bystander):
        assert result["isolation"]["uncertain"]
        assert "uncertain" in result["message"]


def test_a_server_that_cannot_start_says_what_was_blocked(site):
    host(site, args=["-c", "import os; open(os.environ['OUT'] + '/data.txt')"])
    done = site.twogate("call", stdin='{"name": "read", "arguments": {}}\n')
    said = done.stdout + done.stderr
    assert f"blocked reading {site.out}/data.txt" in said
    assert "`read`" in said


@needs("mcp-server-filesystem")
def test_what_the_user_changes_is_covered_by_the_next_call(site):
    # Under its own name the first gate knows its tools, and would stop the write itself.
    (site.out / "files").symlink_to(shutil.which("mcp-server-filesystem"))
    host(site, site.out / "files", [site.ws])
    assert output(site.call("read_text_file", path=site.write("a.txt", "inside"))) == "inside"
    secret = site.write(".env", "TOKEN=t0ken\n")
    result = site.call("read_text_file", path=secret)
    assert (result["status"], blocks(result)) == (
        "sandbox_denied",
        [("fs_read", str(secret), "read")],
    )
    assert "t0ken" not in json.dumps(result)
    config = site.config.read_text() + "\n"
    site.write("saved", config).replace(site.config)
    result = site.call("write_file", path=site.config, content="{}")
    assert (result["status"], blocks(result)) == (
        "sandbox_denied",
        [("fs_write", str(site.config), "protected")],
    )
    assert site.config.read_text() == config


@pytest.mark.parametrize(
    ("tool", "arguments", "limit"),
    [
        ("wait_for", {"path": "never", "mark": "waiting"}, {"time": "2s"}),
        ("hoard", {"mebibytes": 300}, {"memory": "128MiB"}),
    ],
)
def test_a_call_ends_at_a_limit_and_the_next_one_works(site, tool, arguments, limit):
    host(site, grants={"limits": limit})
    result = site.call(tool, **arguments)
    assert result["status"] == "sandbox_denied"
    assert [(kind, rule) for kind, _, rule in blocks(result)] == [
        ("limit", f"limits.{name}") for name in limit
    ]
    reads_only_the_workspace(site)
