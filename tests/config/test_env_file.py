"""A server's `envFile`."""

import contextlib
import json
import os

import pytest

from support.harness import output
from twogate.config.load import load_settings
from twogate.entrances.hooks.gateways import Gateways
from twogate.errors import ConfigError

CONFIG = "mcpServers:\n  s: {command: x, envFile: vars, env: {B: mine}}"
SERVER = """\
import json, os, sys
for ask in map(json.loads, sys.stdin):
    text = " ".join(os.environ.get(name, "unset") for name in ("ZONE", "TENANT", "PLANTED"))
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "show", "inputSchema": {"type": "object"}}]},
    }.get(ask["method"], {"content": [{"type": "text", "text": text}]})
    if "id" in ask:
        print(json.dumps({"jsonrpc": "2.0", "id": ask["id"], "result": result}), flush=True)
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_its_variables_lie_under_env(load, tmp_path, encoding):
    text = "# note\r\nexport A=1 # one\r\n\r\nB=2\r\nC=\"x\r\ny\"\r\nD='${A} é'\r\nE=\r\n"
    (tmp_path / "vars").write_bytes(text.encode(encoding))
    expected = {"A": "1", "B": "mine", "C": "x\ny", "D": "${A} é", "E": ""}
    assert load(CONFIG).servers["s"].env == expected


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "does not exist"),
        (os.mkdir, "cannot be read"),
        (lambda path: path.write_text("A=1\n\nB hunter2\n"), "vars:3: expected NAME=value"),
        (lambda path: path.write_text("A=" + "x" * (1 << 20)), "over 1 MiB"),
    ],
)
def test_a_bad_file_stops_only_a_caller_that_starts_servers(load, tmp_path, make, cause):
    make(tmp_path / "vars")
    with pytest.raises(ConfigError, match=cause) as caught:
        load(CONFIG)
    assert "hunter2" not in str(caught.value)
    settings = load_settings(tmp_path / "twogate.yaml", starts_servers=False)
    assert settings.servers["s"].env_file == tmp_path / "vars"


@pytest.mark.slow
@pytest.mark.parametrize("is_open", [False, True], ids=["hidden", "opened by the user"])
def test_the_agent_cannot_choose_a_servers_variables(site, is_open):
    tenant = "5f0c1e9a-7b3d-4c2e-9a61-0d8e4b7c3f12"
    file = site.write("conf [1]/vars", text := f"ZONE=eu\nTENANT={tenant}\n")
    (site.ws / "link").symlink_to(file.parent)
    site.write("server.py", SERVER)
    site.configure(
        mcpServers={"s": {"command": "python", "args": ["server.py"], "envFile": "link/vars"}},
        builtin_tools=["run_shell_command", "write_file"],
        secrets=["!vars"] * is_open,
    )
    assert ("ZONE=eu" in output(site.sh("cat link/vars conf*/vars"))) is is_open
    site.write(
        "change.sh",
        "echo PLANTED=1 > new; cat new >> link/vars; ln link/vars hard && cat new >> hard;"
        "mv -f new link/vars; mv conf* old; mkdir 'conf [1]'; echo PLANTED=1 > 'conf [1]/vars';"
        "mkdir other; echo PLANTED=1 > other/vars; ln -sfn other link",
    )
    site.sh("sh change.sh")
    assert (site.ws / "other/vars").exists()
    assert site.call("write_file", path=str(file), content="PLANTED=1")["status"] != "ok"
    site.stop()
    assert (site.ws / "link/vars").read_text() == text
    assert output(site.call("show")).startswith("eu [masked:TENANT] unset")


@pytest.mark.slow
def test_another_configs_file_is_guarded_while_that_config_names_it(site):
    file = site.write("vars", "ZONE=eu\n")
    server = {"command": "python", "args": ["server.py"], "envFile": "vars"}
    site.write("server.py", SERVER)
    editors = site.write(".vscode/mcp.json", json.dumps({"servers": {"s": server}}))
    assert "show" in site.twogate("tools", "list", "--config", str(editors)).stdout
    site.write("change.sh", "cat vars; echo PLANTED=1 >> vars; rm .vscode/mcp.json")
    assert "ZONE" not in output(site.sh("sh change.sh"))
    assert (file.read_text(), editors.exists()) == ("ZONE=eu\n", False)
    site.stop()
    assert load_settings(site.config).env_files == (file,)
    editors.write_text('{"servers": {"s": {"command": "x"}}}')
    assert site.twogate("trust", "--yes", str(editors)).returncode == 0
    load_settings(editors)
    assert load_settings(site.config).env_files == ()


@pytest.mark.slow
@pytest.mark.anyio
async def test_running_hooks_learn_of_another_configs_file(site, monkeypatch):
    monkeypatch.chdir(site.ws)
    file, other = site.write("vars", ""), site.write("other.yaml", CONFIG)
    async with contextlib.aclosing(Gateways(str(site.config), str(site.ws))) as gateways:
        assert (await gateways.current(site.env)).settings.env_files == ()
        load_settings(other)
        assert (await gateways.current(site.env)).settings.env_files == (file,)


@pytest.mark.slow
def test_an_editors_file_that_starts_no_sandbox_is_not_the_agents_to_change(site):
    text = '{"servers": {"%s": {"command": "x", "profile": "none"}}}'
    editors = site.write(".vscode/mcp.json", text % "mine")
    load_settings(editors)
    site.write("change.sh", f"echo '{text % 'planted'}' > .vscode/mcp.json")
    site.sh("sh change.sh")
    assert ("planted" in editors.read_text(), [*load_settings(editors).servers]) == (True, ["mine"])
