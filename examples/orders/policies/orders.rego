package twogate.orders

allow contains {"id": "lookups", "reason": "Lookups only read."} if {
	input.tool.name == "lookup_order"
}

ask contains {"id": "updates", "reason": "This changes an order."} if {
	input.tool.name == "update_order"
}

deny contains {
	"id": "no-refunds",
	"reason": "Agents may not refund orders.",
	"hint": "Ask the customer to contact the billing team.",
} if {
	input.tool.name == "refund_order"
}

# Permission for the shell opens nothing in the sandbox: the profile still decides what it reaches.
allow contains {"id": "sandboxed-shell", "reason": "The shell runs in a sandbox."} if {
	input.tool.name == "run_shell_command"
	input.isolation.enforced
}
