"""Loads a policy, keeps it current, and asks it about a call.

`sources` reads the files, `policy_set` checks them, and `live` puts them in force. `active`
decides, and `pushed` and `central` do so on an OPA server.
"""
