package twogate.hours_test

import data.twogate.hours

deploy(moment) := {"action": {"kind": "exec", "program": "helm"}, "time": moment}

test_the_hours_follow_summer_time if {
	count(hours.deny) == 1 with input as deploy("2026-01-05T07:30:00Z")
	count(hours.deny) == 0 with input as deploy("2026-07-06T07:30:00Z")
}

test_the_weekend_is_closed if {
	count(hours.deny) == 1 with input as deploy("2026-07-04T10:00:00Z")
}
