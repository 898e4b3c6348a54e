# METADATA
# title: actions
# description: Kinds of action that several packs decide on. This package decides nothing.
package twogate_packs.actions # regal ignore:directory-package-mismatch

# METADATA
# description: A file or folder in the workspace is read, and it is no secret.
reads_workspace if {
	input.action.kind == "read"
	input.action.in_workspace == true
	input.action.secret == false
}

# METADATA
# description: The program only reads. The files that it reads are actions of their own.
only_reads if {
	input.action.kind == "exec"
	input.action.read_only == true
}

# METADATA
# description: |
#   An agent starts a subagent, loads a skill or sends a message. What follows is judged call by
#   call, and a file, host or other machine that an argument reaches is an action of its own.
delegates if {
	_calls_own_tool
	input.tool.name in _delegating[input.agent]
}

# METADATA
# description: Claude Code makes, enters or leaves a worktree of the project.
switches_worktree if {
	input.agent == "claude"
	_calls_own_tool
	input.tool.name in {"EnterWorktree", "ExitWorktree"}
}

_calls_own_tool if {
	input.action.kind == "call"
	input.tool.server == null
}

_delegating := {
	"claude": {"Agent", "Task", "Skill", "SendMessage"},
	"codex": {"spawn_agent"},
	"cursor": {"Agent", "Task", "Skill"},
	"gemini": {"invoke_agent", "activate_skill"},
}
