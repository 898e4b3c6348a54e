"""Rego itself: its syntax, what is refused at load, and the embedded engine."""
