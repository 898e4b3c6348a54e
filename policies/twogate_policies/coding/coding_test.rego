package twogate.packs.coding_test # regal ignore:directory-package-mismatch

import data.twogate.packs.coding

test_reading_is_allowed if {
	_allowed({"kind": "read", "in_workspace": true, "secret": false}) == {"read-workspace"}
	_allowed({"kind": "exec", "read_only": true}) == {"read-command"}
}

test_nothing_else_is_allowed if {
	every action in [
		{"kind": "read", "in_workspace": false, "secret": false},
		{"kind": "read", "in_workspace": true, "secret": true},
		{"kind": "read", "in_workspace": true},
		{"kind": "write", "in_workspace": true, "secret": false},
		{"kind": "exec", "read_only": false},
		{"kind": "connect", "host": "example.com", "port": 443},
		{"kind": "opaque", "why": "it cannot be parsed"},
		{"kind": "call"},
	] {
		_allowed(action) == set()
	}
}

test_an_agent_may_use_its_subagents_and_worktrees if {
	count(coding.allow) == 1 with input as _call("codex", "spawn_agent", null)
	count(coding.allow) == 1 with input as _call("claude", "EnterWorktree", null)
}

test_another_tool_gains_nothing_by_such_a_name if {
	count(coding.allow) == 0 with input as _call("claude", "SendMessage", "chat")
	count(coding.allow) == 0 with input as _call("python", "SendMessage", null)
}

_call(agent, name, server) := {"agent": agent, "tool": {"name": name, "server": server}, "action": {"kind": "call"}}

_allowed(action) := {reason.id | some reason in reasons} if {
	# regal ignore:with-outside-test-context
	reasons := coding.allow with input.action as action
}
