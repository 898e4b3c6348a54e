"""Every tool that a real agent offers its default model is one that Twogate knows."""

import json
import re

from support.hooks import before
from support.real_agents import Claude, Codex, Gemini, call
from twogate.agents.adapter import adapter_of
from twogate.config.settings import Limits
from twogate.entrances.hooks.payloads import read_event


def unknown(site, agent, names):
    def is_known(name):
        payload = json.dumps(before(site, agent, name, {})).encode()
        event = read_event(agent, payload, str(site.ws), site.env, Limits())
        adapter = adapter_of(agent)
        return adapter.own_tool(event, adapter.called_tool(event, None)) is not None

    return sorted(name for name in names if not is_known(name))


def test_claude(site):
    agent = Claude(site)
    # Without this, it only names the tools that it expects to need less often.
    agent.env["ENABLE_TOOL_SEARCH"] = "false"
    agent.run()
    assert {"Bash", "SendMessage", "Monitor"} <= agent.offered.keys()
    assert "ToolSearch" not in agent.offered
    assert unknown(site, "claude", [*agent.offered, "Novel"]) == ["Novel"]


def test_codex(site):
    agent = Codex(site)
    # It offers its web tool only to a provider that it takes for OpenAI's own.
    config, own = (
        agent.folder / "config.toml",
        'name = "OpenAI"\nsupports_standalone_web_search = true',
    )
    config.write_text(config.read_text().replace('name = "scripted"', own))
    told = agent.run(agent.script("all", "text(ALL_TOOLS.map(tool => `<${tool.name}>`).join())"))
    nested = {name.replace("__", "") for name in re.findall(r"<(\w+)>", told["all"])}
    names = {*agent.offered, *nested}
    assert {"collaborationspawn_agent", "clocksleep", "goalsget_goal", "webrun"} <= names
    # No hook is called for `exec` or `write_stdin`, and `exec_command` reaches one as `Bash`.
    assert unknown(site, "codex", names) == ["exec", "exec_command", "write_stdin"]


def test_gemini(site):
    agent = Gemini(site)
    agent.run(call("plan", "enter_plan_mode", reason="Some tools are offered only then."))
    assert {"run_shell_command", "exit_plan_mode"} <= agent.offered.keys()
    assert unknown(site, "gemini", [*agent.offered, "novel"]) == ["novel"]
