"""Claude Code."""

from twogate.known_agents import AgentFacts


class Facts(AgentFacts):
    name = "claude"
    title = "Claude Code"

    project_variable = "CLAUDE_PROJECT_DIR"
    roots_field = "workspace_roots"  # Cursor also runs the hooks in Claude Code's settings
    worktrees_folder = ".claude/worktrees"
    hook_files = (".claude/settings.local.json", ".claude/settings.json")

    protected_in_project = (".claude", ".mcp.json")
    protected_in_main_checkout = (".claude/settings.local.json",)
    protected_in_home = (*hook_files, ".claude/hooks", ".claude.json")
    protected_in_system = ("/etc/claude-code",)
    secrets_in_home = (".claude/.credentials.json",)

    mcp_call_id_key = "claudecode/toolUseId"
