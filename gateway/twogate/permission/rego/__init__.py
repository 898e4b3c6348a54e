"""Rego as a language: its syntax tree, and the faults for which a policy is refused at load."""
