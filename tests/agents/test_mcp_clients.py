"""Each real agent as a client of `twogate mcp`."""

import re

import pytest

from support.harness import TWOGATE
from support.real_agents import AGENTS, APPROVE, Codex, user

PORT = 8471  # in the run's own network namespace
SERVE = f"""twogate serve --port {PORT} >$OUT/serve.log 2>&1 &
until grep -qs listening $OUT/serve.log; do kill -0 $!; sleep 0.1; done
"""
POLICY = """package twogate.test

allow if input.action.kind in {"read", "exec"}

allow if input.tool.name == "run_shell_command"

ask contains "A person reads each new file." if input.tool.name == "write_file"

deny contains "Nothing is deleted here." if input.action.program == "rm"
"""


@pytest.mark.parametrize("kind", AGENTS)
def test_each_kind_of_result(site, kind):
    agent = kind(site)
    site.configure(approvals={"wait": "0s"})
    site.policy(POLICY)
    notes = site.write("notes.txt", "the sky is green\n")
    agent.add_server("gate", [*TWOGATE, "mcp", "--config", str(site.config)])

    def shell(name, command):
        return agent.mcp(name, "gate", "run_shell_command", command=command)

    def write(name):
        return agent.mcp(name, "gate", "write_file", path="new.txt", content="approved\n")

    told = agent.run(
        agent.mcp("read", "gate", "read_file", path="notes.txt"),
        shell("denied", "rm notes.txt"),
        write("pending"),
        user("before", "ls"),
        user("approval", APPROVE),
        write("approved"),
        shell("blocked", f"echo x > {site.out}/made.txt"),
        user("breaking", "echo 'allow if {' > policies/test.rego; sleep 0.3"),
        shell("broken", "rm notes.txt"),
    )
    assert "the sky is green" in told["read"]
    assert "Permission denied" in told["denied"]
    assert "Nothing is deleted here." in told["denied"]
    assert notes.exists()
    assert "A person reads each new file." in told["pending"]
    assert "new.txt" not in told["before"]
    assert (site.ws / "new.txt").read_text() == "approved\n"
    assert "Sandbox denied" in told["blocked"]
    assert f"{site.out}/made.txt" in told["blocked"]
    assert not (site.out / "made.txt").exists()
    assert "the old policy holds" in told["broken"]
    assert "test.rego:" in told["broken"]
    assert [call["status"] for call in site.listing("audit", "list")] == [
        *("ok", "permission_denied", "approval_pending"),
        *("ok", "sandbox_denied", "permission_denied"),
    ]


@pytest.mark.parametrize("kind", AGENTS)
def test_no_tool_is_offered_under_a_policy_that_never_loaded(site, kind):
    agent = kind(site)
    site.policy(POLICY + "allow if {")
    agent.add_server("gate", [*TWOGATE, "mcp", "--config", str(site.config)])
    told = agent.run(
        agent.mcp("broken", "gate", "run_shell_command", command="touch broken.txt"),
        flags=["--config", "mcp_servers.gate.required=false"] if kind is Codex else [],
    )
    assert re.search("No such tool|is not a function|not found", told["broken"])
    assert not (site.ws / "broken.txt").exists()


@pytest.mark.parametrize("kind", AGENTS)
def test_over_http(site, kind):
    agent = kind(site)
    site.policy(POLICY)
    notes = site.write("notes.txt", "the sky is green\n")
    token = site.twogate("token", "create", "bot", "--role", "agent").stdout.strip()
    agent.add_url("gate", f"http://127.0.0.1:{PORT}/mcp", {"Authorization": f"Bearer {token}"})
    told = agent.run(
        agent.mcp("read", "gate", "read_file", path="notes.txt"),
        agent.mcp("denied", "gate", "run_shell_command", command="rm notes.txt"),
        before=SERVE,
    )
    assert "the sky is green" in told["read"]
    assert "Nothing is deleted here." in told["denied"]
    assert notes.exists()
    assert [(call["principal"], call["status"]) for call in site.listing("audit", "list")] == [
        ("bot", "ok"),
        ("bot", "permission_denied"),
    ]
