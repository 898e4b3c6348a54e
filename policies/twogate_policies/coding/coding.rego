# METADATA
# title: coding
# description: |
#   Lets an agent read its workspace, with the file tools or with commands that only read.
#   All else is left to policy.default, so that a user's own rules can allow it.
package twogate.packs.coding # regal ignore:directory-package-mismatch

import data.twogate_packs.actions

# METADATA
# entrypoint: true
allow contains {"id": "read-workspace", "reason": "Reading inside the workspace is allowed."} if {
	actions.reads_workspace
}

allow contains {"id": "read-command", "reason": "This command only reads."} if actions.only_reads

allow contains {"id": "subagents", "reason": "Subagents and skills are allowed."} if actions.delegates

allow contains {"id": "worktrees", "reason": "Working in a worktree is allowed."} if actions.switches_worktree
