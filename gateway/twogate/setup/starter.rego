# Your rules. `deny` beats `ask`, which beats `allow`.
# To see why a call gets its decision: twogate policy explain 'npm test'
package twogate.starter

# These send their arguments to the model's provider or to an MCP server. A file or a host that an
# argument names is an action of its own, which this does not allow.
_agent_tools := {
	# EVERYDAY_TOOLS
}

allow contains {"id": "agent-tools", "reason": "The agent's everyday tools are allowed."} if {
	input.action.kind == "call"
	input.tool.server == null
	input.tool.name in _agent_tools
}

allow contains {"id": "agent-files", "reason": "An agent may read its own skills and notes."} if {
	input.action.kind == "read"
	input.action.secret == false
	some place in [
		# READABLE_PLACES
	]
	regex.match(place, input.action.path)
}

allow contains {"id": "agent-notes", "reason": "An agent may write its own plans and notes."} if {
	input.action.kind == "write"
	input.action.secret == false
	some place in [
		# WRITABLE_PLACES
	]
	regex.match(place, input.action.path)
}

# A rule of your own looks like this:
#
# deny contains {"id": "no-deploys", "reason": "Only people deploy."} if {
# 	input.action.program == "terraform"
# 	"apply" in input.action.argv
# }
