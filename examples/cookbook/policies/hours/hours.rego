package twogate.hours

deploy_programs := {"helm", "kubectl", "terraform"}

now := [time.parse_rfc3339_ns(input.time), "Europe/Berlin"]

working_hours if {
	not time.weekday(now) in {"Saturday", "Sunday"}
	hour := time.clock(now)[0]
	hour >= 9
	hour < 17
}

deny contains {
	"id": "after-hours",
	"reason": "Deployments run from Monday to Friday, 09:00 to 17:00 Berlin time.",
	"hint": "Prepare the change, and tell the user that it is ready.",
} if {
	input.action.program in deploy_programs
	not working_hours
}
