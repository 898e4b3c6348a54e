package twogate.packs.autonomous_test # regal ignore:directory-package-mismatch

import data.twogate.packs.autonomous

test_any_command_is_allowed_only_in_a_sandbox if {
	count(autonomous.allow) == 1 with input as _shell("workspace", {"kind": "opaque"})
	count(autonomous.allow) == 0 with input as _shell("none", {"kind": "opaque"})
}

test_the_file_tools_edit_only_the_workspace if {
	every inside, allowed in {true: 1, false: 0} {
		call := _shell("workspace", {"kind": "write", "in_workspace": inside, "secret": false})
		count(autonomous.allow) == allowed with input as call with input.tool.name as "write_file"
	}
}

test_a_server_with_the_same_tool_name_gets_nothing if {
	call := _shell("workspace", {"kind": "call"})
	count(autonomous.allow) == 0 with input as call with input.tool.server as "remote"
}

test_commands_ask_for_the_profile_that_they_need if {
	_wishes("workspace", "npm", "ci", []) == {"install"}
	_wishes("workspace", "/ws/.venv/bin/python3.12", "pip", ["install", "x"]) == {"install"}
	_wishes("workspace", "git", "fetch", []) == {"install"}
	_wishes("workspace", "git", "push", []) == {"none"}
	_wishes("online", "docker", "ps", []) == {"none"}
}

test_nothing_is_asked_for_in_vain if {
	_wishes("workspace", "npm", "test", []) == set()
	_wishes("workspace", "/ws/git", "push", []) == set()
	_wishes("online", "npm", "ci", []) == set()
	_wishes("none", "git", "push", []) == set()
}

_shell(profile, action) := {
	"tool": {"name": "run_shell_command", "server": null},
	"isolation": {"profile": profile, "enforced": profile != "none"},
	"action": action,
	"actions": [action],
}

_wishes(profile, program, subcommand, arguments) := {reason.profile | some reason in reasons} if {
	action := {"kind": "exec", "program": program, "subcommand": subcommand, "args": arguments}

	# regal ignore:with-outside-test-context
	reasons := autonomous.ask with input as _shell(profile, action)
}
