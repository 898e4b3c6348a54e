"""Codex."""

from twogate.known_agents import AgentFacts


class Facts(AgentFacts):
    name = "codex"
    title = "Codex"

    hook_files = (".codex/hooks.json",)

    protected_in_project = (".codex",)
    protected_in_home = (*hook_files, ".codex/config.toml")
    protected_in_system = ("/etc/codex",)
    secrets_in_home = (".codex/auth.json",)

    mcp_call_id_key = "callId"
    reports_failed_calls = False
