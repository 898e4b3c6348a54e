package twogate.branches

protected := ["main", "master", "release/**"]

deny contains {
	"id": "protected-branch",
	"reason": sprintf("The branch %s is protected.", [branch]),
	"hint": "Push a branch of your own, and open a pull request.",
} if {
	some branch in input.action.branches
	some pattern in protected
	glob.match(pattern, ["/"], branch)
}

deny contains {
	"id": "unnamed-branch",
	"reason": "This push could change any branch.",
	"hint": "Name the branch: git push origin BRANCH.",
} if {
	"*" in input.action.branches
}
