"""`policy lint`: finds mistakes in rules that load, but do not do what they say.

`tracer` works out how each rule uses `input`, in the terms of `values` and `traces`. The checks in
`fields`, `impossible` and `rules` read the result, and `linter` runs them all.
"""
