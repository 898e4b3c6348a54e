"""From a block to a prompt to success, in each real agent and over MCP and HTTP."""

import json
import sys

import pytest
from mcp.types import ElicitResult

from mcp import Client, StdioServerParameters
from support.harness import ROOT, TWOGATE, needs, output
from support.real_agents import APPROVE, Claude, Codex, Gemini, user
from support.serving import Service

pytestmark = needs("bwrap")


@pytest.fixture
def line(site):
    """The line that would open what `job.sh` lacks."""
    site.write("job.sh", f"cp {site.out}/data.txt got.txt\n")
    return f"twogate open --read {site.out}/data.txt"


def governed(kind, site):
    del site.env["TWOGATE_CONFIG"]
    site.outside("rm -r twogate.yaml policies && git init -q")
    agent = kind(site)
    done = site.twogate("init", agent.name, "--yes")
    assert done.returncode == 0, done.stdout + done.stderr
    return agent


def statuses(site):
    return [each["status"] for each in site.listing("audit", "list")]


@pytest.mark.parametrize("kind", [Codex, Gemini])
def test_in_an_agent_whose_hooks_cannot_prompt(site, line, kind):
    agent = governed(kind, site)
    told = agent.run(
        agent.shell("blocked", "touch begun && sh job.sh"),
        agent.shell("pending", "sh job.sh"),
        user("shown", "ls; twogate approvals list"),
        user("approval", APPROVE),
        agent.shell("approved", "sh job.sh"),
    )
    assert "or just the part that is left, and the user is asked" in told["blocked"]
    assert "got.txt" not in told["shown"]
    assert line in told["shown"]
    assert line in told["pending"]
    assert (site.ws / "got.txt").read_text() == "outside\n"
    assert statuses(site) == ["sandbox_denied", "approval_pending", "ok"]


def test_in_claude_codes_own_prompt(site, line):
    agent, shown = governed(Claude, site), site.folder / "prompt.json"
    person = f"{ROOT}/tests/support/servers/person.py"
    agent.add_server("person", [sys.executable, person, "allow", str(shown)])
    agent.run(
        agent.shell("blocked", "sh job.sh", description="Copy the data"),
        agent.shell("asked", "sh job.sh", description="Try again"),
        flags=["--permission-prompt-tool", "mcp__person__answer"],
    )
    assert json.loads(shown.read_text())["description"] == "Try again"
    assert (site.ws / "got.txt").read_text() == "outside\n"
    assert statuses(site) == ["sandbox_denied", "ok"]
    assert site.listing("approvals", "list") == []


@pytest.mark.anyio
@pytest.mark.slow
async def test_over_mcp(site, line):
    site.configure(approvals={"elicit": True})
    shown = []

    async def person(_, params):
        shown.append(params.message)
        return ElicitResult(action="accept", content={"answer": "Approve once"})

    command, *args = *TWOGATE, "mcp"
    server = StdioServerParameters(command=command, args=args, env=site.env, cwd=site.ws)
    async with Client(server, elicitation_callback=person) as client:
        blocked = await client.call_tool("run_shell_command", {"command": "sh job.sh"})
        assert "the user is asked" in "".join(block.text for block in blocked.content)
        assert not shown
        assert not (await client.call_tool("run_shell_command", {"command": "sh job.sh"})).is_error
    [prompt] = shown
    assert line in prompt
    assert (site.ws / "got.txt").read_text() == "outside\n"


@pytest.mark.slow
def test_over_http_with_an_approval_for_the_session(site, line):
    service = Service(site)
    call = {"name": "run_shell_command", "arguments": {"command": "sh job.sh && cat got.txt"}}
    access = service.post("agent", "/v1/calls", call)["isolation"]["offered"]
    assert service.post("agent", "/v1/calls", call)["status"] == "approval_pending"
    [approval] = service.get("approver", "/v1/approvals")["approvals"]
    assert approval["open_line"] == line
    assert approval["access"] == access == {"read": [f"{site.out}/data.txt"]}
    service.post("approver", f"/v1/approvals/{approval['id']}/approve", {"scope": "session"})
    for _ in range(2):
        assert output(service.post("agent", "/v1/calls", call)) == "outside\n"
