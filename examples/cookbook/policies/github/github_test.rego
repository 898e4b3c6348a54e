package twogate.github_test

import data.twogate.github

rules(method, path, fields) := ids if {
	request := {"kind": "request", "credential": "gh", "method": method, "path": path, "fields": fields}
	ids := {reason.id | some reason in (github.allow | github.deny)} with input.action as request
}

test_a_pull_request_can_be_opened if {
	rules("POST", "/repos/acme/app/pulls", []) == {"open-pull-request"}
	rules("POST", "/graphql", ["createPullRequest"]) == {"open-pull-request"}
}

test_other_writes_are_left_to_a_person if {
	count(rules("PUT", "/repos/acme/app/pulls/7/merge", [])) == 0
	count(rules("POST", "/graphql", ["createPullRequest", "mergePullRequest"])) == 0
}

test_the_repository_stays if {
	rules("DELETE", "/repos/acme/app", []) == {"keep-repository"}
	rules("POST", "/graphql", ["deleteRepository"]) == {"keep-repository"}
}
