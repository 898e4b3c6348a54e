package twogate.hosts

domains := {"example.com", "example.org"}

listed if {
	input.action.port == 443
	some domain in domains

	# With the dot, so that evil-example.com does not pass.
	endswith(concat("", [".", input.action.host]), concat("", [".", domain]))
}

allow contains {"id": "listed-host", "reason": "The host is on the list."} if listed

deny contains {
	"id": "unlisted-host",
	"reason": "This host or port is not on the list.",
	"hint": sprintf("Use HTTPS to %s.", [concat(" or ", domains)]),
} if {
	input.action.kind == "connect"
	not listed
}
