"""Cursor."""

from twogate.known_agents import AgentFacts


class Facts(AgentFacts):
    name = "cursor"
    title = "Cursor"

    project_variable = "CURSOR_PROJECT_DIR"
    roots_field = "workspace_roots"
    hook_files = (".cursor/hooks.json",)

    protected_in_project = (".cursor",)
    protected_in_home = (*hook_files, ".cursor/mcp.json")
    protected_in_system = ("/etc/cursor",)
    ignore_files = (".cursorignore",)
