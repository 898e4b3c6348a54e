"""Gemini CLI."""

from twogate.known_agents import AgentFacts


class Facts(AgentFacts):
    name = "gemini"
    title = "Gemini CLI"

    project_variable = "GEMINI_PROJECT_DIR"
    worktrees_folder = ".gemini/worktrees"
    hook_files = (".gemini/settings.json",)

    protected_in_project = (".gemini",)
    protected_in_home = hook_files
    protected_in_system = ("/etc/gemini-cli",)
    secrets_in_home = (".gemini/oauth_creds.json",)

    expands_bare_variables = True
