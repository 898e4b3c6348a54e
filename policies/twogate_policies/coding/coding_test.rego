package twogate.packs.coding_test # regal ignore:directory-package-mismatch

import data.twogate.packs.coding

test_reading_the_workspace_is_allowed if {
	matched := coding with input.action as _file("read", true, false)
	_ids(matched) == {"allow": {"read-workspace"}, "deny": set()}
}

test_reading_a_secret_is_denied_anywhere if {
	every inside in [true, false] {
		matched := coding with input.action as _file("read", inside, true)
		_ids(matched) == {"allow": set(), "deny": {"read-secret"}}
	}
}

test_writing_a_secret_is_denied_anywhere if {
	every inside in [true, false] {
		matched := coding with input.action as _file("write", inside, true)
		_ids(matched) == {"allow": set(), "deny": {"write-secret"}}
	}
}

test_a_secret_without_a_path_is_still_denied if {
	matched := coding with input.action as {"kind": "read", "secret": true}
	_ids(matched).deny == {"read-secret"}
}

test_all_else_is_left_to_the_default if {
	every action in [
		_file("read", false, false),
		_file("write", true, false),
		{"kind": "read", "in_workspace": true},
		{"kind": "connect", "host": "example.com", "port": 443},
		{"kind": "opaque", "why": "a shell command"},
		{"kind": "call"},
	] {
		matched := coding with input.action as action
		_ids(matched) == {"allow": set(), "deny": set()}
	}
}

_file(kind, inside, secret) := {"kind": kind, "path": "/a", "in_workspace": inside, "secret": secret}

_ids(matched) := {
	"allow": {reason.id | some reason in matched.allow},
	"deny": {reason.id | some reason in matched.deny},
}
