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

# METADATA
# description: A package manager fetches packages.
# scope: document
installs if {
	is_string(input.action.subcommand)
	some command in _installs[_manager]
	words := split(command, " ")
	array.slice(_words, 0, count(words)) == words
}

installs if {
	input.action.program == "yarn"
	input.action.subcommand == null
	every argument in input.action.args {
		not argument in {"-v", "--version", "-h", "--help"}
	}
}

# `.venv/bin/pip3.12` is pip.
_manager := trim_right(regex.replace(input.action.program, `^.*/`, ""), "0123456789.")

_words := array.concat([input.action.subcommand], input.action.args)

_installs := {
	"npm": ["install", "ci", "install-test", "install-ci-test", "update"],
	"pnpm": ["install", "add", "update", "fetch"],
	"yarn": ["install", "add", "up", "upgrade"],
	"bun": ["install", "add", "update"],
	"deno": ["install", "add"],
	"pip": ["install", "download", "wheel"],
	"python": ["pip install", "pip download", "pip wheel"],
	"pipx": ["install", "upgrade"],
	"uv": ["add", "sync", "lock", "pip install", "pip sync", "pip compile", "tool install", "python install"],
	"poetry": ["install", "add", "update", "lock", "sync"],
	"pdm": ["install", "add", "update", "lock", "sync"],
	"pipenv": ["install", "update", "lock", "sync"],
	"conda": ["install", "create", "update", "env create", "env update"],
	"mamba": ["install", "create", "update", "env create", "env update"],
	"micromamba": ["install", "create", "update", "env create", "env update"],
	"cargo": ["install", "add", "fetch", "update"],
	"go": ["get", "install", "mod download", "mod tidy"],
	"gem": ["install", "update"],
	"bundle": ["install", "add", "update"],
	"composer": ["install", "require", "update"],
	"dotnet": ["restore", "add package", "tool install"],
}
