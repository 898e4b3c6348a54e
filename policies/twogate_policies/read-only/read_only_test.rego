package twogate.packs.read_only_test # regal ignore:directory-package-mismatch

import data.twogate.packs.read_only

test_reading_is_allowed if {
	count(read_only.allow) == 1 with input.action as {"kind": "exec", "read_only": true}
	count(read_only.allow) == 0 with input.action as {"kind": "exec", "read_only": false}
}

test_only_the_workspace_is_read if {
	count(read_only.allow) == 1 with input.action as {"kind": "read", "in_workspace": true, "secret": false}
	count(read_only.allow) == 0 with input.action as {"kind": "read", "in_workspace": false, "secret": false}
}

test_what_autonomous_allows_is_asked_about_unless_it_only_reads if {
	count(read_only.ask) == 0 with input.action as {"kind": "opaque"} with data.twogate.packs.autonomous.allow as set()
	every only_reads, asked in {false: 1, true: 0} {
		count(read_only.ask) == asked with input.action as {"kind": "exec", "read_only": only_reads}
			with data.twogate.packs.autonomous.allow as {"yes"}
	}
}

test_changes_are_denied if {
	_denied({"kind": "write", "in_workspace": true}) == {"no-writes"}
	_denied({"kind": "exec", "program": "git", "subcommand": "commit", "args": []}) == {"no-changes"}
	_denied({"kind": "request", "method": "POST", "read_only": false}) == {"no-remote-changes"}
	_denied({"kind": "exec", "program": "pip", "installs": true}) == {"no-changes"}
}

test_sql_that_writes_is_denied_and_sql_that_may_is_asked_about if {
	_denied({"kind": "sql", "operation": "delete", "read_only": false}) == {"no-sql-writes"}
	_denied({"kind": "sql", "operation": "select", "read_only": false}) == set()
	count(read_only.ask) == 1 with input.action as {"kind": "sql", "operation": "select", "read_only": false}
	count(read_only.ask) == 0 with input.action as {"kind": "sql", "operation": "select", "read_only": true}
	count(read_only.ask) == 1 with input.action as {"kind": "opaque", "sql": true}
		with data.twogate.packs.autonomous.allow as set()
}

test_an_unknown_program_is_not_denied if {
	_denied({"kind": "exec", "program": "pytest", "subcommand": null, "args": []}) == set()
}

_denied(action) := {reason.id | some reason in reasons} if {
	# regal ignore:with-outside-test-context
	reasons := read_only.deny with input.action as action
}
