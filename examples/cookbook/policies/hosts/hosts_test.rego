package twogate.hosts_test

import data.twogate.hosts

connect(host, port) := {"action": {"kind": "connect", "host": host, "port": port}}

test_a_domain_and_its_subdomains_are_allowed if {
	every host in ["example.com", "a.b.example.org"] {
		count(hosts.allow) == 1 with input as connect(host, 443)
		count(hosts.deny) == 0 with input as connect(host, 443)
	}
}

test_a_lookalike_is_denied if {
	every host in ["evil-example.com", "example.com.evil.test"] {
		count(hosts.deny) == 1 with input as connect(host, 443)
	}
}
