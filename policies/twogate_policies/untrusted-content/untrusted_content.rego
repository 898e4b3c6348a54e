# METADATA
# title: untrusted-content
# description: |
#   Asks before anything leaves a session that is labelled `untrusted`.
#   Work in a sandbox with no network goes on as before.
package twogate.packs.untrusted_content # regal ignore:directory-package-mismatch

import data.twogate_packs.actions

# METADATA
# entrypoint: true
allow contains {"id": "read-workspace", "reason": "Reading inside the workspace is allowed."} if {
	actions.reads_workspace
}

allow contains {"id": "read-command", "reason": "This command only reads."} if actions.only_reads

allow contains {"id": "subagents", "reason": "Subagents and skills are allowed."} if actions.delegates

# No reason names a profile, so the profile that another rule asks for still applies.
ask contains {
	"id": way.id,
	"reason": sprintf("This session has read untrusted content, and %s.", [way.how]),
} if {
	"untrusted" in input.session.labels
	some way in _ways_out
}

_ways_out contains {"id": "untrusted-connect", "how": "this connects to a host"} if {
	input.action.kind == "connect"
	not _stays_in_sandbox
}

_ways_out contains {"id": "untrusted-command", "how": "this command could send data out"} if {
	input.action.kind in {"exec", "opaque"}
	not actions.only_reads
	_command_has_a_way_out
}

_ways_out contains {"id": "untrusted-access", "how": "this access could send data out"} if {
	input.action.kind == "access"
	input.action.key != "read"
}

# A tool that claims to only read still takes its arguments to wherever it runs.
_ways_out contains {"id": "untrusted-tool", "how": "this tool could send data out"} if {
	input.action.kind == "call"
	not input.tool.inert
	not _offline
}

_command_has_a_way_out if not _offline

_command_has_a_way_out if {
	input.action.program == "git"
	input.action.subcommand == "push"
}

_command_has_a_way_out if input.action.needs_access == true

_command_has_a_way_out if input.action.downloads == true

# Whoever approves more access should know what the session has read.
_command_has_a_way_out if {
	some wish in data.twogate.packs.autonomous.ask
	some key in {"profile", "access"}
	wish[key]
}

_offline if {
	input.isolation.enforced == true
	input.isolation.offline == true
}

# A command's sandbox has a loopback of its own. `fetch_url` has the host's.
_stays_in_sandbox if {
	_offline
	input.action.host in {"localhost", "127.0.0.1", "::1"}
	some action in input.actions
	action.kind == "exec"
}
