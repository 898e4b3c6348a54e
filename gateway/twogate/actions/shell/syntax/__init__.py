"""Parses a command into a tree. Start at `parser.py`."""
