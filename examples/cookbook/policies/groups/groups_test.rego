package twogate.groups_test

import data.twogate.groups

call(tool, names) := {
	"tool": {"name": tool},
	"principal": {"id": "tester", "groups": names},
	"action": {"kind": "call"},
}

test_any_one_group_is_enough if {
	count(groups.allow) == 1 with input as call("update_order", ["support", "fulfilment"])
	count(groups.deny) == 0 with input as call("update_order", ["support", "fulfilment"])
}

test_a_user_in_no_group_is_denied if {
	count(groups.deny) == 1 with input as call("lookup_order", [])
}

test_other_tools_are_left_alone if {
	count(groups.deny) == 0 with input as call("fetch_url", [])
}
