"""What step 6 makes of an agent's own settings."""

import json

import pytest

from support.harness import needs
from support.hooks import before, configure, shell

pytestmark = [pytest.mark.anyio, needs("bwrap")]


async def test_a_rule_that_asks_does_not_outweigh_an_imported_secret(site, hooks):
    configure(site, profile="workspace")
    policy = site.home / ".gemini/policies/own.toml"
    policy.parent.mkdir(parents=True)
    policy.write_text('[[rule]]\ncommandPrefix = "ls"\ndecision = "ask_user"\n')
    site.write("sub/.env", "A=1")
    call = before(site, "gemini", "run_shell_command", {"command": "ls", "dir_path": "sub"})
    assert "Approval pending" in (await hooks("gemini", call)).reason
    site.write("sub/GEMINI.md", "@.env")
    assert "imported-secret" in (await hooks("gemini", call)).reason


@pytest.mark.parametrize(
    ("agent", "variable", "value", "settings"),
    [
        (
            "gemini",
            "GEMINI_CLI_SYSTEM_SETTINGS_PATH",
            "cli-config.json",
            {"tools": {"sandbox": True}},
        ),
        (
            "gemini",
            "GEMINI_CLI_SYSTEM_DEFAULTS_PATH",
            "cli-config.json",
            {"security": {"toolSandboxing": True}},
        ),
        ("cursor", "CURSOR_CONFIG_DIR", "", {"sandbox": {"mode": "enabled"}}),
    ],
)
async def test_an_own_sandbox_is_found_wherever_the_rules_are(
    site, hooks, agent, variable, value, settings
):
    configure(site, profile="workspace")
    (site.out / "cli-config.json").write_text(json.dumps(settings))
    assert (await hooks(agent, shell(site, agent, "ls"))).command
    hooks.env[variable] = str(site.out / value)
    answer = await hooks(agent, shell(site, agent, "ls"))
    assert (answer.decision, answer.command) == ("allow", None)
