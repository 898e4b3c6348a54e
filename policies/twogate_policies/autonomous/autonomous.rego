# METADATA
# title: autonomous
# description: |
#   Lets an agent edit its workspace and run any command that the sandbox confines.
#   A person is asked only about commands that need more than the sandbox gives.
package twogate.packs.autonomous # regal ignore:directory-package-mismatch

import data.twogate_packs.actions

# METADATA
# entrypoint: true
allow contains {"id": "read-workspace", "reason": "Reading inside the workspace is allowed."} if {
	actions.reads_workspace
}

allow contains {"id": "read-command", "reason": "This command only reads."} if actions.only_reads

allow contains {"id": "subagents", "reason": "Subagents and skills are allowed."} if actions.delegates

allow contains {"id": "worktrees", "reason": "Working in a worktree is allowed."} if actions.switches_worktree

allow contains {"id": "temporary-files", "reason": "The session's temporary files are its own."} if {
	input.action.kind in {"read", "write"}
	input.action.temporary == true
	input.action.secret == false
}

allow contains {"id": "edit-workspace", "reason": "Editing inside the workspace is allowed."} if {
	input.action.kind == "write"
	input.action.in_workspace == true
	input.action.secret == false
}

allow contains {"id": "new-secret-file", "reason": "The sandbox hides this file if it exists already."} if {
	makes_secret_file
}

allow contains {"id": "sandboxed-command", "reason": "The sandbox confines this command."} if {
	_sandboxed
	not input.action.unfollowed
	not input.action.kind in {"access", "request", "push"}
}

# Twogate denies the call if anything else would give it a network too.
ask contains {
	"id": "load-env-file",
	"reason": sprintf(
		"This loads %s, and has no network. Its values are masked in the output, but the agent could still learn them.",
		[input.action.path],
	),
	"access": {"read": [input.action.path]},
} if {
	loads_env_file
}

# A yes adds the public hosts and the user's registries.
ask contains {"id": "install-packages", "reason": "Installing packages needs the network, and runs their code."} if {
	input.action.downloads == true
	_sandboxed
	not input.isolation.needs_met
}

ask contains wish if {
	input.action.kind == "exec"
	not input.action.read_only
	_sandboxed
	some wish in _wishes
}

# A call gets a wider profile only if all of it asks, and agents add `| tail` to most commands.
ask contains wish if {
	input.action.program in {"head", "tail"}
	regex.match(`^(head|tail)( -\d+| -n ?\d+)?$`, concat(" ", input.action.argv))
	_sandboxed
	some other in input.actions
	other.read_only == false
	some wish in _wishes with input.action as other # regal ignore:with-outside-test-context
}

_wishes contains {"id": "git-download", "reason": "This needs a remote that the sandbox cannot reach."} if {
	_git_downloads
	not _over_ssh
}

_wishes contains {"id": "git-over-ssh", "reason": "This needs your SSH keys, which stay outside the sandbox."} if {
	_git_downloads
	_over_ssh
}

_wishes contains {"id": "git-push", "reason": "A push changes a remote, with your credentials."} if {
	_git_pushes
	not input.action.needs_access == false
}

_wishes contains {
	"id": "docker",
	"reason": "Containers can reach the whole machine, so this would run outside the sandbox.",
	"profile": "none",
} if {
	input.action.program in {"docker", "docker-compose", "podman"}
	input.action.subcommand != null
}

# METADATA
# description: The call itself makes a file with a secret's name, so the rules on secrets let it.
# scope: document
makes_secret_file if {
	input.action.new == true
	input.action.in_workspace == true
	input.isolation.enforced == true
	input.tool.server == null
}

makes_secret_file if {
	input.action.temporary == true
	input.isolation.enforced == true
	_sandboxed
}

# METADATA
# description: The call may not make this secret file, but a command in the sandbox could.
shell_could_make_secret_file if {
	input.action.new == true
	input.action.in_workspace == true
}

# METADATA
# description: A program takes the project's .env into its variables, which a person may allow.
loads_env_file if {
	would_load_env_file
	input.isolation.offline == true
}

# METADATA
# description: The same, whether or not the sandbox has a network.
would_load_env_file if {
	_names_env_file_to_load
	input.action.secret == true
	input.action.in_workspace == true
	input.isolation.enforced == true
	_sandboxed
}

_names_env_file_to_load if {
	input.action.kind == "read"
	input.action.loads == true
}

# The sandbox has stopped a program that was seen to load it.
_names_env_file_to_load if {
	input.action.kind == "access"
	input.action.key == "read"
	regex.match(`/\.env(\.[^/]*)?$`, input.action.path)
}

# An MCP server may run its commands anywhere, so its own sandbox says nothing of them.
_sandboxed if {
	_confined
	input.tool.name in {"run_shell_command", "Bash", "Monitor", "Shell"}
	input.tool.server == null
}

_confined if input.isolation.enforced == true

_confined if input.isolation.agent_sandbox == true

_has_network if input.isolation.profile in {"install", "online"}

_git_pushes if input.action.pushes

_git_pushes if {
	input.action.program == "git"
	input.action.subcommand == "push"
}

_git_downloads if {
	input.action.needs_access == true
	not _git_pushes
	not input.isolation.needs_met
}

# No remote is known, as in an agent's own sandbox.
_git_downloads if {
	input.action.program == "git"
	not "needs_access" in object.keys(input.action)
	not _has_network
	_usually_downloads
}

_usually_downloads if input.action.subcommand in {"fetch", "pull", "ls-remote"}

_usually_downloads if {
	input.action.subcommand == "submodule"
	"update" in input.action.args
}

_usually_downloads if {
	input.action.subcommand == "clone"
	some action in input.actions
	action.kind == "connect"
}

_over_ssh if {
	some url in input.action.fetches
	not regex.match(`^(/|(https?|git)://)`, url)
}
