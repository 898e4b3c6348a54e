"""The first gate: may this call run?

`gate.py` gives the answer. It asks a policy (`policy/`), which runs in a Rego engine (`engines/`).
`rego/` reads and checks Rego for both engines and for the linter.
"""
