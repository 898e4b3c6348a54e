# Run with: twogate policy test
package twogate.starter_test

import data.twogate.starter

_call(name, server) := {"tool": {"name": name, "server": server}, "action": {"kind": "call"}}

_file(kind, path) := {"action": {"kind": kind, "path": path, "secret": false}}

test_web_search_runs_unasked if {
	count(starter.allow) == 1 with input as _call("WebSearch", null)
}

test_a_server_gains_nothing_by_the_name_of_its_tool if {
	count(starter.allow) == 0 with input as _call("WebSearch", "other")
}

test_skills_can_be_read_but_not_changed if {
	count(starter.allow) == 1 with input as _file("read", "/home/me/.claude/skills/pdf/SKILL.md")
	count(starter.allow) == 0 with input as _file("write", "/home/me/.claude/skills/pdf/SKILL.md")
}
