package twogate.amounts_test

import data.twogate.amounts

refund(amount) := {"tool": {"name": "refund_order"}, "args": {"amount": amount}, "action": {"kind": "call"}}

test_a_small_refund_is_allowed if {
	count(amounts.allow) == 1 with input as refund(50)
	count(amounts.ask) == 0 with input as refund(50)
}

test_the_approver_is_told_the_amount if {
	some reason in amounts.ask with input as refund(80)
	reason.reason == "This refunds 80."
}

test_the_limit_itself_is_not_denied if {
	count(amounts.deny) == 0 with input as refund(500)
	count(amounts.deny) == 1 with input as refund(500.01)
}
