package twogate.branches_test

import data.twogate.branches

denials(names) := ids if {
	push := {"kind": "exec", "program": "git", "subcommand": "push", "branches": names}
	ids := {reason.id | some reason in branches.deny} with input.action as push
}

test_one_protected_branch_is_enough if {
	every name in ["main", "release/2/1"] {
		denials(["topic", name]) == {"protected-branch"}
	}
}

test_a_push_that_names_no_branch_is_denied if {
	denials(["*"]) == {"unnamed-branch"}
}

test_other_branches_are_left_alone if {
	count(denials(["maintenance"])) == 0
}
