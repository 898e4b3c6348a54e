package twogate.packs.denials_test # regal ignore:directory-package-mismatch

import data.twogate.packs.denials

test_a_secret_is_denied_even_without_a_path if {
	_denied({"kind": "read", "secret": true}) == {"read-secret"}
	_denied({"kind": "write", "secret": true}) == {"write-secret"}
	_denied({"kind": "read", "secret": false}) == set()
}

test_only_the_system_sudo_is_sudo if {
	_denied({"kind": "exec", "program": "sudo"}) == {"privilege"}
	_denied({"kind": "exec", "program": "$PATH/su"}) == {"privilege"}
	_denied({"kind": "exec", "program": "/ws/docs/sudo"}) == set()
}

test_only_a_forced_push_is_denied if {
	_denied({"kind": "exec", "program": "git", "force": true}) == {"force-push"}
	_denied({"kind": "exec", "program": "git", "force": false}) == set()
}

test_only_removing_all_of_home_is_denied if {
	_denied({"kind": "write", "removes": true, "whole_home": true}) == {"remove-home"}
	_denied({"kind": "write", "removes": true, "whole_home": false}) == set()
	_denied({"kind": "write", "removes": false, "whole_home": true}) == set()
}

test_only_downloaded_code_is_denied if {
	_denied({"kind": "exec", "program": "sh", "fed_by": ["curl", "tee"]}) == {"run-download"}
	_denied({"kind": "exec", "program": "sh", "fed_by": ["cat"]}) == set()
}

_denied(action) := {reason.id | some reason in reasons} if {
	# regal ignore:with-outside-test-context
	reasons := denials.deny with input.action as action
}
