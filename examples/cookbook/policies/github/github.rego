package twogate.github

allow contains {"id": "open-pull-request", "reason": "Agents may open pull requests."} if {
	input.action.kind == "request"
	input.action.credential == "gh"
	input.action.method == "POST"
	opens_pull_request
}

deny contains {"id": "keep-repository", "reason": "Only people delete a repository."} if {
	input.action.kind == "request"
	input.action.credential == "gh"
	deletes_repository
}

opens_pull_request if regex.match(`^(/api/v3)?/repos/[^/]+/[^/]+/pulls$`, input.action.path)

opens_pull_request if {
	input.action.path in {"/graphql", "/api/graphql"}
	input.action.fields == ["createPullRequest"]
}

deletes_repository if {
	input.action.method == "DELETE"
	regex.match(`(?i)^(/api/v3)?/(repos/[^/]+|repositories)/[^/]+$`, input.action.path)
}

deletes_repository if "deleteRepository" in input.action.fields
