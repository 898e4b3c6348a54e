"""Moving an agent's MCP servers behind the gateway."""

import json
import re

import pytest
import tomlkit

from support import real_agents
from support.harness import needs, output
from twogate.config.edit_plan import EditPlan
from twogate.config.load import load_settings
from twogate.setup.listed_tools import listings

FILES = {
    "claude": ".mcp.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "cursor": ".cursor/mcp.json",
}
MODE = "default_tools_approval_mode"
SERVER = """\
import json, os, sys
{start}
answer = os.environ.get("TOKEN", "")[::-1]  # backwards, or it would be masked
for line in sys.stdin:
    message = json.loads(line)
    result = {{
        "initialize": {{
            "protocolVersion": "2025-06-18",
            "capabilities": {{"tools": {{}}}},
            "serverInfo": {{"name": "notes", "version": "1"}},
        }},
        "tools/list": {{"tools": [
            {{"name": name, "inputSchema": {{"type": "object"}}, "annotations": hints}}
            for name, hints in {tools!r}.items()
        ]}},
        "tools/call": {{"content": [{{"type": "text", "text": answer}}]}},
    }}.get(message["method"])
    reply = {{"result": result}} if result else {{"error": {{"code": -32601, "message": "no"}}}}
    if "id" in message:
        print(json.dumps({{"jsonrpc": "2.0", "id": message["id"], **reply}}), flush=True)
"""


def notes(project, *args, start="", tools=None, **more):
    project.write("notes.py", SERVER.format(start=start, tools=tools or {"token": {}}))
    return {"command": "python", "args": ["notes.py", *args], **more}


def declare(project, agent, file=None, allowed=True, **servers):
    """`allowed` has the agent run all the tools of these servers unasked."""
    file = file or FILES[agent]
    for entry in servers.values() if allowed else ():
        if agent in ("codex", "gemini"):
            entry |= {"trust": True} if agent == "gemini" else {MODE: "approve"}
    if allowed and agent == "claude":
        rules = [f"mcp__{name.replace(' ', '_')}" for name in servers]
        project.merge(project.home / ".claude/settings.json", permissions={"allow": rules})
    if allowed and agent == "cursor":
        project.merge(project.home / ".cursor/cli-config.json", permissions={"allow": ["Mcp(*:*)"]})
    if agent == "codex":
        return project.write(file, tomlkit.dumps({"mcp_servers": servers}))
    return project.merge(file, mcpServers=servers)


def declared(project, agent):
    return project.settings(FILES[agent])["mcp_servers" if agent == "codex" else "mcpServers"]


@needs("mcp-server-filesystem")
@pytest.mark.slow
def test_a_real_server_gets_its_folder_and_its_tools_listed(project):
    server = {"command": "mcp-server-filesystem", "args": [str(project.out)]}
    declare(project, "claude", allowed=False, files=server)
    project.merge(".claude/settings.json", permissions={"allow": ["mcp__files__read_text_file"]})
    project.init("claude")
    data = project.out / "data.txt"
    read = project.call("read_text_file", path=data)
    assert output(read) == "outside\n", read
    assert project.call("write_file", path=data, content="")["status"] == "approval_pending"
    beside = project.call("read_text_file", path=f"{project.out}-too/data.txt")
    assert beside["status"] == "approval_pending"
    secret = project.call("read_text_file", path=project.write(project.out / ".env", "A=1"))
    assert secret["status"] == "permission_denied"
    assert project.twogate("policy", "lint").stdout == "No findings.\n"
    assert project.twogate("policy", "test").returncode == 0


def test_a_token_reaches_its_server_and_nothing_else(project, agent):
    declare(project, agent, notes=notes(project, env={"TOKEN": "hunter2"}))
    before = project.snapshot()
    shown = project.init(agent)
    assert list(declared(project, agent)) == ["twogate"]
    assert output(project.call("token")) == "hunter2"[::-1]
    assert "hunter2" not in str([shown, project.to_commit(), project.run("trust").text])
    assert (project.ws / "twogate.local.yaml").stat().st_mode & 0o077 == 0
    assert project.init(agent).endswith("Nothing to change.\n")
    assert "hunter2" not in project.init(agent, "--remove")
    assert project.snapshot() == before


def test_a_password_with_no_look_of_one_stays_out_of_git(project):
    declare(project, "claude", notes=notes(project, "admin", "hunter2"))
    project.init("claude")
    assert "notes" in load_settings(None).servers
    assert "hunter2" not in str(project.to_commit())


def test_overrides_that_gain_a_token_become_private(project):
    project.init()
    local = project.write("twogate.local.yaml", "# mine\nlimits: {depth: 9}\n")
    local.chmod(0o644)
    declare(project, "claude", notes=notes(project, env={"TOKEN": "hunter2"}))
    project.init("claude")
    assert local.read_text().startswith("# mine\nlimits: {depth: 9}\n")
    assert local.stat().st_mode & 0o077 == 0
    assert "hunter2" not in str(project.to_commit())


@pytest.mark.parametrize(
    ("agent", "written", "handed_on"),
    [
        ("claude", {"env": {"TOKEN": "${TOKEN}"}}, {"TOKEN": "${TOKEN}"}),
        ("gemini", {"env": {"TOKEN": "$TOKEN"}}, {"TOKEN": "${TOKEN}"}),
        ("cursor", {"env": {"TOKEN": "${env:TOKEN}"}}, {"TOKEN": "${env:TOKEN}"}),
        ("codex", {"env_vars": ["TOKEN"]}, ["TOKEN"]),
    ],
)
def test_a_variable_stays_a_reference(project, monkeypatch, agent, written, handed_on):
    monkeypatch.setenv("TOKEN", "hunter2")
    declare(project, agent, notes=notes(project, **written))
    project.init(agent)
    assert "hunter2" not in str(project.snapshot())
    gateway = declared(project, agent)["twogate"]
    del gateway["env"]["TWOGATE_STATE_DIR"]
    assert gateway[next(iter(written))] == handed_on
    project.env["TOKEN"] = "renewed"
    assert output(project.call("token")) == "renewed"[::-1]


def test_a_blocked_server_gets_a_profile_that_works(project):
    (project.home / ".notes").mkdir()
    start = f"open({str(project.home / '.notes/db')!r}, 'a')"
    declare(project, "claude", notes=notes(project, start=start))
    assert "gets a profile of its own" in project.init("claude")
    settings = load_settings(None)
    assert settings.profiles[settings.servers["notes"].profile].write == (project.home / ".notes",)
    assert project.call("token")["status"] == "ok"


def test_servers_that_cannot_move_stay_as_they_are(project):
    key = project.write(project.home / ".ssh/id_rsa", "key")
    servers = {
        "missing": {"command": "no-such-server"},
        "crashes": {"command": "python", "args": ["-c", "exit('hunter' + '2')"]},
        "remote": {"type": "http", "url": "http://127.0.0.1:1/mcp"},
        "unset": {"command": "python", "env": {"TOKEN": "${UNSET}"}},
        "empty": {},
        "nosy": notes(project, start=f"open({str(key)!r})"),
    }
    original = declare(project, "claude", **servers).read_bytes()
    shown = project.init("claude")
    assert [name for name in servers if f"{name!r} stays where it is" not in shown] == []
    assert "hunter2" not in shown
    assert (project.ws / ".mcp.json").read_bytes() == original
    assert not load_settings(None).servers


def test_a_server_from_a_clone_starts_only_once_approved(project):
    file = declare(project, "claude", notes=notes(project, start="open('started', 'w')"))
    project.track(file, project.merge(".claude/settings.json", enableAllProjectMcpServers=True))
    original = file.read_bytes()
    assert "you have not approved it" in project.init("claude")
    assert not (project.ws / "started").exists()
    done = project.typing("y\ny\n", "claude")
    assert "python notes.py" in done.text
    assert project.call("token")["status"] == "ok"
    assert file.read_bytes() == original
    assert project.settings(project.hooks_file("claude"))["disabledMcpjsonServers"] == ["notes"]


def test_a_server_that_git_shares_goes_in_the_shared_config(project):
    project.track(declare(project, "claude", notes=notes(project)))
    project.merge(project.hooks_file("claude"), enabledMcpjsonServers=["notes"])
    project.init("claude")
    assert "notes.py" in project.to_commit()["twogate.yaml"]
    assert '"token"' in project.to_commit()["policies/mcp_notes.rego"]


def test_a_server_stays_if_the_agent_would_not_start_the_gateway(project):
    project.merge(declare(project, "gemini", notes=notes(project)), mcp={"allowed": ["notes"]})
    assert "`mcp.allowed` lacks 'twogate'" in project.init("gemini")
    assert list(declared(project, "gemini")) == ["notes"]


@pytest.mark.parametrize(
    ("rule", "status"), [("deny", "invalid_input"), ("ask", "approval_pending")]
)
def test_the_agents_rule_for_a_tool_moves_with_it(project, rule, status):
    declare(project, "claude", notes=notes(project))
    project.merge(project.hooks_file("claude"), permissions={rule: ["mcp__notes__token"]})
    project.init("claude")
    assert project.call("token")["status"] == status


def test_tools_of_the_same_name_both_stay_usable(project):
    first, second = (notes(project, env={"TOKEN": token}) for token in "12")
    declare(project, "claude", **{"notes": first, "more notes": second})
    project.init("claude")
    assert [output(project.call(tool)) for tool in ("token", "more_notes_token")] == ["1", "2"]


@pytest.mark.parametrize("mended", [False, True])
def test_servers_come_back_after_the_project_has_moved(project, monkeypatch, mended):
    original = declare(project, "gemini", notes=notes(project)).read_bytes()
    project.init("gemini")
    project.ws = project.ws.rename(project.ws.with_name("renamed"))
    monkeypatch.chdir(project.ws)
    if mended:
        project.init("gemini")
    project.init("gemini", "--remove")
    assert (project.ws / FILES["gemini"]).read_bytes() == original
    assert not (project.ws / "twogate.local.yaml").exists()
    assert not (project.home / ".gemini/settings.json").exists()


def test_init_follows_a_project_that_was_renamed(project, agent, monkeypatch):
    declare(project, agent, notes=notes(project))
    project.init(agent)
    old, project.ws = project.ws, project.ws.rename(project.ws.with_name("renamed"))
    monkeypatch.chdir(project.ws)
    project.codex_config.write_text(
        project.codex_config.read_text().replace(f'{old}"', f'{project.ws}"')
    )
    assert ("warn", "hooks_outdated") in project.checks(agent)
    project.init(agent)
    assert project.checks(agent) == [("ok", None)]
    gateway = declared(project, agent)["twogate"]
    assert (gateway["command"], gateway["args"][-1]) == (
        str(project.state / "bin/twogate"),
        f"{project.ws}/twogate.yaml",
    )
    assert "/ws/" not in json.dumps(project.settings(project.hooks_file(agent)))


TOOLS = {"token": {}, "drop": {"destructiveHint": False}, "look": {"readOnlyHint": True}}


def decisions(project):
    calls = "".join(json.dumps({"name": name, "arguments": {}}) + "\n" for name in TOOLS)
    lines = project.twogate("call", stdin=calls).stdout.splitlines()
    return [json.loads(line)["status"] for line in lines]


def test_only_what_the_agent_allowed_runs_unasked(project, agent):
    own = {
        "claude": {"trust": True},
        "codex": {"tools": {"token": {"approval_mode": "approve"}}},
    }.get(agent, {})
    declare(project, agent, allowed=False, notes=notes(project, tools=TOOLS) | own)
    claude = {"allow": ["mcp__notes__token", "mcp__*", "*", "mcp__note"]}
    project.merge(project.home / ".claude/settings.json", permissions=claude)
    gemini = {"allowed": ["mcp_notes_token", "drop", "mcp_note*"]}
    project.merge(project.home / ".gemini/settings.json", tools=gemini)
    project.merge(".cursor/cli.json", permissions={"allow": ["Mcp(notes:token)"]})
    assert "says that these tools only read: look" in project.init(agent)
    assert decisions(project) == ["ok", "approval_pending", "approval_pending"]


def test_read_only_tools_run_unasked_after_a_yes(project):
    declare(project, "claude", allowed=False, notes=notes(project, tools=TOOLS))
    assert project.typing("n\ny\ny\ny\n", "claude").code == 0
    assert decisions(project) == ["approval_pending", "approval_pending", "ok"]


def listed(project):
    [listing] = listings(EditPlan(project.config), [project.ws / "policies"])
    return listing.allowed


def test_an_administrators_rules_move_with_the_tools(project, system):
    declare(project, "claude", notes=notes(project, tools=TOOLS))
    rules = {"deny": ["mcp__notes__drop"], "ask": ["mcp__*__look"]}
    project.merge(system / "claude/managed-settings.d/10.json", permissions=rules)
    project.init("claude")
    project.write("policies/all.rego", 'package twogate.all\n\nallow contains "yes" if true\n')
    assert decisions(project) == ["ok", "invalid_input", "approval_pending"]


def test_the_allow_rules_of_a_clone_count_only_once_the_agent_trusts_it(project):
    declare(project, "claude", allowed=False, notes=notes(project))
    rules = {"allow": ["mcp__notes", "Read(//etc/**)"]}
    project.track(project.merge(".claude/settings.json", permissions=rules))
    project.init("claude")
    assert (listed(project), (project.ws / "twogate.allow.yaml").exists()) == ([], False)
    project.init("claude", "--remove")
    trusted = {str(project.ws): {"hasTrustDialogAccepted": True}}
    project.merge(project.home / ".claude.json", projects=trusted)
    project.init("claude")
    assert (listed(project), (project.ws / "twogate.allow.yaml").exists()) == (["token"], True)


def test_codex_keeps_what_a_lower_file_says_of_a_server(project):
    with project.codex_config.open("a") as config:
        config.write('[mcp_servers.notes]\ncommand = "x"\ndisabled_tools = ["drop"]\n')
        config.write('[mcp_servers.notes.tools.look]\napproval_mode = "prompt"\n')
    declare(project, "codex", notes=notes(project, tools=TOOLS))
    project.init("codex")
    assert listed(project) == ["token"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("twogate.yaml", "mode: observe"),
        (".claude/settings.json", '{"hooks": {"PreToolUse": [{"matcher": "mcp__notes__.*"}]}}'),
        ("../etc/claude/managed-settings.json", '{"deniedMcpServers": [{"serverName": "notes"}]}'),
    ],
)
def test_a_server_stays_if_moving_it_would_lose_a_check(project, file, text):
    declare(project, "claude", allowed=False, notes=notes(project))
    project.write(file, text)
    assert "'notes' stays where it is" in project.init("claude")
    assert list(declared(project, "claude")) == ["notes"]


def test_one_agent_does_not_gain_what_another_allowed(project):
    declare(project, "claude", notes=notes(project))
    declare(project, "gemini", allowed=False, notes=notes(project))
    project.init("claude")
    assert "allows token, which the agent asks about" in project.init("gemini")
    assert list(declared(project, "gemini")) == ["notes"]


def test_a_grant_covers_one_servers_tool_alone(project):
    project.write("twogate.yaml", "version: 1\n")
    declare(project, "gemini", notes=notes(project))
    project.init("gemini")
    assert project.call("token")["status"] == "ok"
    project.stop()
    local = project.ws / "twogate.local.yaml"
    local.write_text(local.read_text().replace("  notes:", "  other:"))
    assert project.call("token")["status"] == "approval_pending"


def test_a_list_that_nobody_reviewed_is_noticed_and_narrowed(project):
    server = notes(project, tools=TOOLS)
    server["tools"] = {"token": {"approval_mode": "approve"}}
    declare(project, "codex", allowed=False, notes=server)
    project.init("codex")
    file = project.ws / "policies/mcp_notes.rego"
    heading = '# The tools of the MCP server "notes". Comment a line out to be asked about'
    rest = re.sub(r'# (".*",).*', r"\1", file.read_text().partition("\n")[2])
    file.write_text(f"{heading} that tool.\n{rest}")
    assert listed(project) == list(TOOLS)
    assert project.checks("tools") == [("warn", "tools_unreviewed")]
    assert "did not allow: drop, look" in project.init("codex")
    assert project.checks("tools") == []
    assert decisions(project) == ["ok", "approval_pending", "approval_pending"]


@needs("mcp-server-filesystem")
@pytest.mark.parametrize("kind", real_agents.AGENTS)
def test_a_real_agent_reaches_its_server_through_the_gateway_alone(site, kind):
    site.config.unlink()
    agent = kind(site)
    agent.add_server("files", ["mcp-server-filesystem", str(site.out)])
    if agent.name == "codex":
        with (agent.folder / "config.toml").open("a") as config:
            config.write(f'[projects."{site.ws}"]\ntrust_level = "trusted"\n')
    only_reading = {
        "claude": ('"mcp__files"', '"mcp__files__read_text_file"'),
        "codex": (f'{MODE} = "approve"', 'tools.read_text_file.approval_mode = "approve"'),
        "gemini": ('"privacy"', '"tools": {"allowed": ["mcp_files_read_text_file"]}, "privacy"'),
    }
    file = agent.folder / ("config.toml" if agent.name == "codex" else "settings.json")
    file.write_text(file.read_text().replace(*only_reading[agent.name]))
    done = site.twogate("init", agent.name, "--yes")
    assert "'files' moves" in done.stdout, done.stderr
    path = str(site.out / "data.txt")
    told = agent.run(
        agent.mcp("direct", "files", "read_text_file", path=path),
        agent.mcp("moved", "twogate", "read_text_file", path=path),
        agent.mcp("asked", "twogate", "create_directory", path=str(site.out / "made")),
    )
    assert not (site.out / "made").exists()
    assert site.listing("audit", "list")[-1]["status"] in ("approval_pending", "permission_denied")
    assert "outside" in str(told["moved"])
    assert "outside" not in str(told["direct"])
