# METADATA
# title: coding
# description: |
#   Lets an agent read its workspace, and keeps it away from secrets.
#   All else is left to policy.default, so that a user's own rules can allow it.
package twogate.packs.coding # regal ignore:directory-package-mismatch

# METADATA
# entrypoint: true
allow contains {"id": "read-workspace", "reason": "Reading inside the workspace is allowed."} if {
	input.action.kind == "read"
	input.action.in_workspace == true
	input.action.secret == false
}

deny contains {
	"id": "read-secret",
	"reason": sprintf("%s may hold secrets, so it may not be read.", [_path]),
	"hint": "Do not try another way to read it. Work from the code that uses it, or ask the user for what you need.",
} if {
	input.action.kind == "read"
	input.action.secret == true
}

deny contains {
	"id": "write-secret",
	"reason": sprintf("%s may hold secrets, so it may not be changed.", [_path]),
	"hint": "Do not try another way to change it. Tell the user what should change, and let them make the edit.",
} if {
	input.action.kind == "write"
	input.action.secret == true
}

# A reason that read an absent field would switch its rule off.
_path := object.get(input.action, "path", "This file")
