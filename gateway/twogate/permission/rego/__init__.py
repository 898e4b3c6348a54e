"""Rego as a language: its syntax tree, and the faults for which either engine refuses a policy."""
