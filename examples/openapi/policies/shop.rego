package twogate.shop

reads if startswith(input.tool.name, "get_")

allow contains {"id": "api-read", "reason": "Reading from the shop is allowed."} if {
	input.tool.server == "shop"
	input.action.kind == "call"
	reads
}

ask contains {"id": "api-write", "reason": "This changes the shop's data."} if {
	input.tool.server == "shop"
	not reads
}
