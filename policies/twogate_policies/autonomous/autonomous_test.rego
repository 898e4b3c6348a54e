package twogate.packs.autonomous_test # regal ignore:directory-package-mismatch

import data.twogate.packs.autonomous

test_any_command_is_allowed_only_in_a_sandbox if {
	count(autonomous.allow) == 1 with input as _shell("workspace", {"kind": "opaque"})
	count(autonomous.allow) == 0 with input as _shell("none", {"kind": "opaque"})
}

test_an_agents_own_sandbox_counts if {
	call := _shell("none", {"kind": "opaque"})
	count(autonomous.allow) == 1 with input as call with input.isolation.agent_sandbox as true
}

test_the_file_tools_edit_only_the_workspace if {
	every inside, allowed in {true: 1, false: 0} {
		call := _shell("workspace", {"kind": "write", "in_workspace": inside, "secret": false})
		count(autonomous.allow) == allowed with input as call with input.tool.name as "write_file"
	}
}

test_the_file_tools_use_the_sessions_temporary_files_but_no_secret if {
	every secret, allowed in {false: 1, true: 0} {
		call := _shell("none", {"kind": "write", "in_workspace": false, "temporary": true, "secret": secret})
		count(autonomous.allow) == allowed with input as call
	}
}

test_a_server_with_the_same_tool_name_gets_nothing if {
	call := _shell("workspace", {"kind": "call"})
	count(autonomous.allow) == 0 with input as call with input.tool.server as "remote"
}

test_commands_ask_for_the_profile_that_they_need if {
	_wishes("online", "docker", "ps", []) == {"none"}
}

test_reading_is_allowed_without_a_sandbox if {
	count(autonomous.allow) == 1 with input as _shell("none", {"kind": "read", "in_workspace": true, "secret": false})
	count(autonomous.allow) == 1 with input as _shell("none", {"kind": "exec", "read_only": true})
}

test_only_an_offline_program_that_loads_an_env_file_asks_for_it if {
	every loads, asks in {true: 1, false: 0} {
		read := {"kind": "read", "path": "/ws/.env", "in_workspace": true, "secret": true, "loads": loads}
		call := _shell("workspace", read)
		count(autonomous.ask) == asks with input as call with input.isolation.offline as true
		count(autonomous.ask) == 0 with input as call with input.isolation.offline as false
	}
}

test_an_install_asks_while_it_lacks_access if {
	call := _shell("workspace", {"kind": "exec", "installs": true, "downloads": true})
	count(autonomous.ask) == 1 with input as call
	count(autonomous.ask) == 0 with input as call with input.isolation.needs_met as true
	count(autonomous.ask) == 0 with input as _shell("workspace", {"kind": "exec", "installs": true})
}

test_git_asks_for_a_remote_that_the_sandbox_cannot_reach if {
	_git({"subcommand": "pull", "needs_access": true, "fetches": ["https://a.test/r"]}) == {"git-download"}
	_git({"subcommand": "clone", "needs_access": true, "fetches": ["git@a.test:r"]}) == {"git-over-ssh"}
	_git({"subcommand": "subtree", "needs_access": true, "pushes": ["/srv/r.git"]}) == {"git-push"}
	_git({"subcommand": "pull", "needs_access": false, "fetches": ["/ws/r.git"]}) == set()
	_git({"subcommand": "push", "needs_access": false, "pushes": ["/ws/r.git"]}) == set()
}

test_git_asks_by_its_subcommand_where_no_remote_is_known if {
	_git({"subcommand": "push"}) == {"git-push"}
	_git({"subcommand": "submodule", "args": ["update"]}) == {"git-download"}
	_git({"subcommand": "submodule", "args": ["status"]}) == set()
	_git({"subcommand": "push", "program": "/ws/git"}) == set()
}

test_nothing_is_asked_for_in_vain if {
	_wishes("workspace", "npm", "test", []) == set()
}

_shell(profile, action) := {
	"tool": {"name": "run_shell_command", "server": null},
	"isolation": {"profile": profile, "enforced": profile != "none"},
	"action": action,
	"actions": [action],
}

_git(facts) := {reason.id | some reason in reasons} if {
	action := object.union({"kind": "exec", "program": "git", "args": []}, facts)

	# regal ignore:with-outside-test-context
	reasons := autonomous.ask with input as _shell("workspace", action)
}

_wishes(profile, program, subcommand, arguments) := {reason.profile | some reason in reasons} if {
	action := {"kind": "exec", "program": program, "subcommand": subcommand, "args": arguments}

	# regal ignore:with-outside-test-context
	reasons := autonomous.ask with input as _shell(profile, action)
}
