"""`--config` with an agent's or an editor's own file."""

import json
from pathlib import Path

import pytest

from twogate.config.load import load_settings, written_command
from twogate.errors import ConfigError

URL = "https://orders.test/mcp"
RUN = {"command": "npx", "args": ["-y", "a"], "env": {"A": "1"}}
OTHER = {"command": "other"}


@pytest.fixture
def read(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "below").mkdir()
    monkeypatch.chdir(project / "below")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def read(content, name="agent.json"):
        (file := project / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return load_settings(file)

    read.project = project
    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".mcp.json", {"preferences": {}, "model": "m", "mcpServers": {"s": RUN, "//": "a note"}}),
        (".mcp.json", {"s": RUN}),
        (".vscode/mcp.json", {"inputs": [], "servers": {"s": RUN | {"gallery": True, "dev": {}}}}),
        (".vscode/settings.json", {"editor.tabSize": 2, "mcp": {"servers": {"s": RUN}}}),
        ("a.code-workspace", {"folders": [], "settings": {"mcp": {"servers": {"s": RUN}}}}),
        (".kiro/settings/mcp.json", {"version": "1.2.0", "mcpServers": [{"name": "s", **RUN}]}),
        (".cursor/mcp.json", {"mcpServers": {"s": {"command": "npx -y a", "env": {"A": 1}}}}),
        (".roo/mcp.json", {"mcpServers": {"s": {"transport": {"type": "stdio", **RUN}}}}),
        (
            ".gemini/settings.json",
            {"mcp": {"allowed": ["s"]}, "mcpServers": {"s": RUN | {"env": {"A": "$ONE"}}}},
        ),
        (".zed/settings.json", {"context_servers": {"s": RUN | {"source": "custom"}}}),
        (".zed/settings.json", {"context_servers": {"s": RUN}, "profiles": {"a": {"theme": "b"}}}),
        (".vscode/mcp.json", {"servers": {"s": RUN | {"env": {"A": 1, "B": None}, "cwd": ""}}}),
        (
            ".zed/settings.json",
            '//a\n{/* b */"context_servers": {"s": {"settings": {}, "command":'
            '{"path": "npx", "args": ["-y", "a",], "env": {"A": "1"}}}}, "x": 1, "x": 2}',
        ),
        (
            "opencode.jsonc",
            {
                "mode": {"build": {}},
                "mcp": {
                    "s": {"type": "local", "command": ["npx", "-y", "a"]}
                    | {"environment": {"A": "{env:ONE}"}}
                },
            },
        ),
        (
            ".codex/config.toml",
            'profile = "fast"\n[mcp_servers.s]\ncommand = "npx"\nargs = ["-y", "a"]\n'
            'env = {A = "1"}\nstartup_timeout_sec = 9\ntools.x.approval_mode = "prompt"',
        ),
    ],
)
def test_each_agents_file_means_the_same(read, monkeypatch, name, content):
    monkeypatch.setenv("ONE", "1")
    settings = read(content, name)
    [server] = settings.servers.values()
    assert (server.name, server.command, server.args) == ("s", "npx", ("-y", "a"))
    assert (server.env, server.cwd, settings.builtin_tools) == ({"A": "1"}, read.project, ())
    assert written_command(settings.file, "s") == ["npx", "-y", "a"]


def test_what_no_remote_server_needs_is_dropped(read):
    entry = {"httpUrl": URL, "headers": {"Accept": "*/*", "X": "1"}, "env": {"A": "1"}}
    assert read({"mcpServers": {"s": entry}}).servers["s"].headers == {"X": "1"}


def test_the_users_file_has_this_projects_servers_and_switches(read):
    own = {"mcpServers": {"c": RUN}, "disabledMcpServers": ["a"]}
    projects = {str(Path.cwd()): own, "/elsewhere": {"mcpServers": {"d": RUN}}}
    file = {"mcpServers": {"a": RUN, "b": RUN}, "projects": projects}
    assert list(read(file).servers) == ["c", "b"]


def test_codex_expands_only_the_variables_that_it_names(read, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    text = f"""[mcp_servers]
    a = {{command = "sh", args = ["${{KEY}}"], env_vars = ["KEY"]}}
    b = {{url = "{URL}", bearer_token_env_var = "KEY", env_http_headers = {{X = "KEY"}}}}
    c = {{url = "{URL}", scopes = ["read"]}}"""
    a, b, c = read(text, "config.toml").servers.values()
    assert (a.args, a.env) == (("${KEY}",), {"KEY": "k"})
    assert (b.headers, c.oauth.scopes) == ({"X": "k", "Authorization": "Bearer k"}, ("read",))


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("twogate.yaml", ""),
        (".cursor/mcp.json", ""),
        ("a.json", "below"),
        ("../home/.cursor/mcp.json", "below"),
    ],
)
def test_an_editors_variables(read, name, folder):
    args = ["${workspaceFolder}${/}a", "${workspaceFolderBasename}", "${userHome}"]
    server = read({"mcpServers": {"s": {"command": "x", "args": args}}}, name).servers["s"]
    meant = read.project / folder
    assert server.args == (str(meant / "a"), meant.name, str(Path.home()))


def test_an_input_comes_from_the_environment_or_its_default(read, monkeypatch, capsys):
    inputs = [{"id": "api-key", "password": True}, {"id": "zone", "default": "eu"}]
    servers = {"s": {"command": "x", "args": ["${input:api-key}", "${input:zone}"]}}
    with pytest.raises(ConfigError, match="set TWOGATE_INPUT_API_KEY"):
        read({"inputs": inputs, "servers": servers})
    file = {"inputs": inputs, "servers": servers | {"o": OTHER}}
    assert list(read(file).servers) == ["o"]
    assert "set TWOGATE_INPUT_API_KEY" in capsys.readouterr().err
    monkeypatch.setenv("TWOGATE_INPUT_API_KEY", "hunter2")
    assert read(file).servers["s"].args == ("hunter2", "eu")
    assert read(file).server_variables["api-key-password"] == "hunter2"


@pytest.mark.parametrize(
    ("beside", "inside", "offered"),
    [
        ({}, {"disabled_tools": ["drop"]}, ["read"]),
        ({}, {"disabled_tools": ["drop"], "excludeTools": ["read"]}, []),
        ({}, {"enabled_tools": ["read"]}, ["read"]),
        ({}, {"tools": {"drop": {"enabled": False}}}, ["read"]),
        ({"permissions": {"deny": ["mcp__db__drop", "Bash(*)", "mcp__o__x"]}}, {}, ["read"]),
        ({"tools": {"exclude": ["drop"]}}, {}, ["read"]),
        ({"excludeTools": ["mcp_db_drop"]}, {}, ["read"]),
        ({"tools": {"db_drop": False}}, {}, ["read"]),
        (
            {"permission": {"*": "deny", "o_*": "ask", "db_*": "ask", "db_drop": "deny"}},
            {},
            ["read"],
        ),
        ({"permissions": {"deny": ["mcp__db"]}}, {}, None),
        ({"permissions": {"deny": ["mcp__db__dr*"]}}, {}, None),
        ({"tools": {"db*": False}}, {}, None),
        ({"mcp": {"excluded": ["db"]}}, {}, None),
        ({"mcp": {"allowed": ["o"]}}, {}, None),
        ({"disabledMcpjsonServers": ["db"]}, {}, None),
        ({"deniedMcpServers": [{"serverName": "db"}]}, {}, None),
        ({}, {"readOnly": True}, None),
        ({}, {"sandboxEnabled": True}, None),
        ({}, {"args": ["${command:pick}"]}, None),
    ],
)
def test_a_restriction_holds_or_the_server_is_left_out(read, capsys, beside, inside, offered):
    servers = read({**beside, "mcpServers": {"db": RUN | inside, "o": OTHER}}).servers
    assert servers["o"].offers("read")
    if offered is None:
        assert "db" not in servers
        assert "db: left out" in capsys.readouterr().err
    else:
        assert list(filter(servers["db"].offers, ("read", "drop"))) == offered


@pytest.mark.parametrize("servers", [{}, {"s": RUN | {"isActive": False}}])
def test_a_file_with_no_server_on_offers_no_shell(read, servers):
    settings = read({"servers": servers})
    assert (settings.servers, settings.builtin_tools) == ({}, ())


def test_twogates_own_keys_hold_and_the_others_are_named(read, capsys):
    file = {"theme": 1, "policy": {"default": "deny"}, "servers": {"s": RUN | {"color": "red"}}}
    assert read(file).policy.default == "deny"
    said = capsys.readouterr().err
    assert ("off: theme" in said, "not applied: color" in said) == (True, True)


@pytest.mark.parametrize(
    ("name", "content", "cause", "line"),
    [
        ("twogate.yaml", {"theme": 1, "mcpServers": {}}, "unknown key 'theme'", 2),
        ("twogate.json", {"theme": 1, "mcpServers": {}}, "unknown key 'theme'", 2),
        ("a.yaml", {"servers": {"s": RUN}}, "unknown key 'servers'", 2),
        ("a.json", {"mcpServers": {}, "polcy": {}}, "did you mean 'policy'", 3),
        ("a.json", {"mcpServer": {"s": RUN}}, "did you mean 'mcpServers'", 2),
        ("a.json", {"servers": {"o": OTHER, "s": {"excludeTool": []}}}, "'excludeTools'", 7),
        ("a.json", {"version": 2, "mcpServers": {}}, "only config version", 2),
        ("a.json", '{"servers": {"s": {"disabled": true,\n"disabled": false}}}', "duplicate", 2),
        ("a.json", '/* a */ {"servers": {}\n"b": 1}', "not valid JSON", 2),
        ("a.toml", "[mcp_servers", "not valid TOML", None),
        ("a.toml", "[mcp_servers.s]\ncommand = ''", "not empty", None),
    ],
)
def test_a_mistake_is_still_an_error(read, name, content, cause, line):
    with pytest.raises(ConfigError, match=cause) as caught:
        read(content, name)
    assert caught.value.line == line
