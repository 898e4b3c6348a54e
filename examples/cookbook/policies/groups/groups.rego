package twogate.groups

tools_by_group := {
	"support": {"lookup_order"},
	"fulfilment": {"lookup_order", "update_order"},
}

granted if {
	some group in input.principal.groups
	input.tool.name in tools_by_group[group]
}

allow contains {"id": "group-tool", "reason": "The user's group may use this tool."} if {
	input.action.kind == "call"
	granted
}

deny contains {"id": "other-group", "reason": "This tool is for another group."} if {
	some tools in tools_by_group
	input.tool.name in tools
	not granted
}
