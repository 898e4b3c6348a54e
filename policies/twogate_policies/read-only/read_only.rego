# METADATA
# title: read-only
# description: |
#   Lets an agent read its workspace, and denies what is known to change something.
#   A program that may or may not is left to policy.default.
package twogate.packs.read_only # regal ignore:directory-package-mismatch

import data.twogate_packs.actions

# METADATA
# entrypoint: true
allow contains {"id": "read-workspace", "reason": "Reading inside the workspace is allowed."} if {
	actions.reads_workspace
}

allow contains {"id": "read-command", "reason": "This command only reads."} if actions.only_reads

allow contains {"id": "subagents", "reason": "Subagents and skills are allowed."} if actions.delegates

deny contains {
	"id": "no-writes",
	"reason": "This session may not change files.",
	"hint": "Describe the change, or show it as a diff, and let the user make it.",
} if {
	input.action.kind == "write"
}

deny contains {
	"id": "no-changes",
	"reason": "This session may not change the repository or install packages.",
	"hint": "Give the user the command to run.",
} if {
	_changes
}

deny contains {
	"id": "no-remote-changes",
	"reason": "This session may only read with a credential.",
	"hint": "Give the user the command to run.",
} if {
	input.action.kind == "request"
	input.action.read_only == false
}

deny contains {
	"id": "no-sql-writes",
	"reason": "This session may not change a database.",
	"hint": "Give the user the statement to run.",
} if {
	input.action.kind == "sql"
	input.action.operation in {
		"alter", "comment", "create", "delete", "drop", "grant", "insert", "merge", "replace",
		"revoke", "truncate", "update",
	}
}

ask contains {"id": "sql-may-write", "reason": "This SQL may change the database."} if _sql_may_write

# Listed beside `autonomous`, this pack is the stricter one, and wins.
ask contains {"id": "may-change", "reason": "This command may change something."} if {
	input.action.kind in {"exec", "opaque"}
	not actions.only_reads
	count(data.twogate.packs.autonomous.allow) > 0
}

_sql_may_write if {
	input.action.kind == "sql"
	input.action.read_only == false
}

_sql_may_write if input.action.sql == true

_changes if input.action.installs == true

_changes if input.action.kind == "push"

_changes if {
	input.action.program == "git"
	input.action.subcommand in {
		"add", "am", "checkout", "cherry-pick", "clone", "commit", "gc", "init", "merge", "mv",
		"pull", "push", "rebase", "reset", "restore", "revert", "rm", "switch",
	}
}
