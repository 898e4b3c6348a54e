"""Loads a policy, keeps it current, and asks it about a call.

`sources` reads the files, `policy_set` checks them, `load` puts them in force, `active` decides,
and `live` reloads after an edit.
"""
