# METADATA
# title: grants
# description: What a person has allowed with `twogate allow`.
package twogate.grants # regal ignore:directory-package-mismatch

import data.twogate_grants as granted

# METADATA
# entrypoint: true
allow contains _reason(grant) if {
	input.action.kind == "exec"
	some grant in granted.commands
	input.action.program == grant.program
	array.slice(input.action.argv, 1, count(grant.arguments) + 1) == grant.arguments
}

allow contains _reason(grant) if {
	input.action.kind == "connect"
	some grant in granted.hosts
	_names(grant.host, input.action.host)
	grant.port in {null, input.action.port}
}

allow contains _reason(grant) if {
	input.action.kind in {"read", "write"}
	input.action.secret == false
	some grant in granted.paths
	input.action.kind in grant.kinds
	startswith(concat("", [input.action.path, "/"]), grant.prefix)
}

allow contains _reason(grant) if {
	input.action.kind == "call"
	some grant in granted.tools
	input.tool.name == grant.text
}

# Claude Code's spelling names the server too, so another server's tool of that name gains nothing.
allow contains _reason(grant) if {
	input.action.kind == "call"
	is_string(input.tool.server)
	some grant in granted.tools
	concat("__", ["mcp", input.tool.server, input.tool.name]) == grant.text
}

_names(pattern, host) if pattern in {"*", host}

_names(pattern, host) if {
	startswith(pattern, "*.")
	endswith(host, substring(pattern, 1, -1))
}

_reason(grant) := {"id": "granted", "reason": sprintf("The user has allowed `%s`.", [grant.text])}
