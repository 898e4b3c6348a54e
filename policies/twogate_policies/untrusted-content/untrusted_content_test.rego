package twogate.packs.untrusted_content_test # regal ignore:directory-package-mismatch

import data.twogate.packs.untrusted_content

test_only_the_untrusted_label_counts if {
	call := _call(false, {"kind": "connect", "host": "example.com"})
	_asked(call) == {"untrusted-connect"}
	_asked(object.union(call, {"session": {"labels": ["private"]}})) == set()
}

test_commands_ask_unless_the_sandbox_is_offline if {
	every action in [{"kind": "opaque"}, {"kind": "exec", "program": "make", "read_only": false}] {
		_asked(_call(true, action)) == set()
		_asked(_call(false, action)) == {"untrusted-command"}
		_asked(object.union(_call(true, action), {"isolation": {"enforced": false}})) == {"untrusted-command"}
	}
}

test_reading_goes_on_anywhere if {
	every action in [{"kind": "exec", "read_only": true}, {"kind": "read", "in_workspace": true, "secret": false}] {
		call := _call(false, action)
		_asked(call) == set()
		count(untrusted_content.allow) == 1 with input as call
	}
}

test_a_push_an_install_or_a_wider_profile_asks if {
	_asked(_call(true, {"kind": "exec", "program": "git", "subcommand": "push"})) == {"untrusted-command"}
	_asked(_call(true, {"kind": "exec", "program": "npm", "downloads": true})) == {"untrusted-command"}
	docker := _call(true, {"kind": "exec", "program": "docker", "subcommand": "run", "read_only": false})
	_asked(object.union(docker, {"tool": {"name": "Bash", "server": null}})) == {"untrusted-command"}
}

test_a_claim_to_only_read_is_not_taken if {
	claim := {"tool": {"annotations": {"readOnlyHint": true, "openWorldHint": false}}}
	_asked(object.union(_call(false, {"kind": "call"}), claim)) == {"untrusted-tool"}
}

test_an_offline_server_and_an_inert_tool_go_on if {
	_asked(_call(true, {"kind": "call"})) == set()
	_asked(object.union(_call(false, {"kind": "call"}), {"tool": {"inert": true}})) == set()
}

test_only_a_command_has_its_own_loopback if {
	call := _call(true, {"kind": "connect", "host": "localhost"})
	_asked(call) == {"untrusted-connect"}
	_asked(object.union(call, {"actions": [{"kind": "exec"}]})) == set()
}

_asked(call) := {reason.id |
	some reason in untrusted_content.ask with input as call # regal ignore:with-outside-test-context
}

_call(offline, action) := {
	"session": {"labels": ["untrusted"]},
	"isolation": {"enforced": true, "offline": offline},
	"action": action,
	"actions": [action],
}
