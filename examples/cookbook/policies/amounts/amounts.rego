package twogate.amounts

free_up_to := 50

never_above := 500

refund := input.args.amount if input.tool.name == "refund_order"

allow contains {"id": "small-refund", "reason": "Small refunds need no approval."} if {
	input.action.kind == "call"
	refund <= free_up_to
}

ask contains {"id": "large-refund", "reason": sprintf("This refunds %v.", [refund])} if {
	refund > free_up_to
}

deny contains {
	"id": "refund-limit",
	"reason": sprintf("Agents may refund at most %v.", [never_above]),
	"hint": "Pass the case to the billing team.",
} if {
	refund > never_above
}
